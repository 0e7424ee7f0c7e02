"""Runs samples of the built-in kernels on Oclgrind, a second OpenCL that reports races and bad accesses."""

import itertools
import re
from contextlib import closing
from pathlib import Path

import pytest
from kernels import write_workload

from tunefleet import load_workload
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import local_device
from tunefleet.search.messages import Effort
from tunefleet.search.strategies.ordered import shuffled
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

LIBRARY = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not LIBRARY.exists(), reason="needs Debian's oclgrind")]


@pytest.fixture(scope="module")
def run_sample(unpinned, tmp_path_factory):
    """Yield a function that returns each config with its result, for a workload's default and `count` more."""

    def run(name, problem, count):
        workload = load_workload(name)
        instance = Instance(workload, workload.problem | problem, device.facts)
        space = build_space(instance)
        default, _ = default_config(instance, space)
        runnable = (config for config in shuffled(space, 0) if not instance.lacks(config))
        configs = [default, *itertools.islice(runnable, count)]
        return [(config, worker.evaluate(instance, config, default, 0, Effort.VERIFY)) for config in configs]

    vendors = tmp_path_factory.mktemp("vendors")
    (vendors / "oclgrind.icd").write_text(f"{LIBRARY}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCL_ICD_VENDORS", str(vendors))
        patch.setenv("OCLGRIND_DATA_RACES", "1")
        device = local_device(load_workload("gemm"), ["oclgrind"], 1)
        with closing(SingleWorker(device, TimeLimits(launch_s=120), print)) as worker:
            yield run


def complaints(results):
    found = []
    for config, result in results:
        # Its compiler counts its warnings aloud, and warns of every loop that it leaves rolled.
        output = re.sub(r"\d+ warnings? generated.\n", "", result.extra.get("output", ""))
        if result.message or output:
            found.append((config, result.message, output))
    return found


def test_a_planted_race_is_reported(run_sample, tmp_path):
    path = write_workload(tmp_path, {"RACE": "for (int i = 0; i < n; i++) y[i] = get_global_id(0), y[i] = 2 * x[i];"})
    path.write_text(path.read_text().replace("global = [1]\nlocal = [1]", "global = [2]\nlocal = [2]"))
    assert "data race" in complaints(run_sample(path, {"n": 2}, 0))[0][2]


@pytest.mark.parametrize("style", ["cpu", "gpu"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (19, 37, 13), (33, 1, 9)])
def test_gemm(run_sample, style, shape):
    assert complaints(run_sample("gemm", dict(zip("mnk", shape, strict=True), style=style), 8)) == []


@pytest.mark.parametrize("style", ["cpu", "gpu"])
@pytest.mark.parametrize("layer", [(1, 1, 1, 1, 1, 1, 1, 0), (2, 3, 19, 5, 6, 3, 2, 1), (1, 5, 7, 6, 5, 2, 1, 0)])
def test_conv2d(run_sample, style, layer):
    names = ("batch", "in_channels", "out_channels", "height", "width", "filter_size", "stride", "padding")
    assert complaints(run_sample("conv2d", dict(zip(names, layer, strict=True), style=style), 6)) == []


@pytest.mark.parametrize("n", [1, 1037])
def test_convert(run_sample, n):
    assert complaints(run_sample("convert-cl", {"n": n}, 8)) == []


@pytest.mark.parametrize("style", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("op", "dtype", "n"), [("min", "float16", 1), ("max", "float32", 4099), ("minmax", "uint8", 9001)]
)
def test_reduce(run_sample, style, op, dtype, n):
    for config, result in run_sample("reduce-cl", {"op": op, "dtype": dtype, "n": n, "style": style}, 3):
        assert result.ok, (config, result.message)
        assert not result.extra["output"], config
