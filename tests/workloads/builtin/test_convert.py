import platform
import runpy
import shutil
import subprocess
from contextlib import closing

import numpy as np
import pytest
from folders import ROOT

import tunefleet
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import local_device
from tunefleet.search.messages import Effort
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

REFERENCE = ROOT / "workloads/builtin/convert/reference.py"
KINDS = ("mixed", "negative", "positive")


def lengths(tile):
    return [*range(1, 2 * tile), *range(2 * tile, 10 * tile, tile)]


def sweep(name, wanted, sizes_of):
    """Return the configs that ran. Each length gets its own zero point and kind of input."""
    workload = tunefleet.load_workload(name)
    device = local_device(workload, [], 1)
    instance = Instance(workload, dict(workload.problem), device.facts)
    space = build_space(instance)
    configs = [config for config in space if wanted(config) and not instance.lacks(config)]
    with closing(SingleWorker(device, TimeLimits(), print)) as worker:
        for config in configs:
            for n in sizes_of(config):
                problem = {"n": n, "zero_point": (1, -128, 127, -5)[n % 4], "scale": 0.3, "values": KINDS[n % 3]}
                sized = instance.resized(problem)
                result = worker.evaluate(sized, config, default_config(instance, space)[0], n, Effort.VERIFY)
                assert result.ok, (config, problem, result.message)
    return configs


def test_the_reference_gives_the_specified_values():
    convert = runpy.run_path(str(REFERENCE))["convert"]
    assert convert(np.array([-128, 0, 1, 127], np.int8), 1, 0.25)["y"].tolist() == [-32.25, -0.25, 0, 31.5]


def test_each_instruction_set_is_exact_on_ragged_lengths():
    assert sweep("convert", lambda config: config["TILE"] in (3, 32) and not config["STREAM"], lambda _: [1, 31, 75])


def test_what_the_processor_lacks_is_unsupported_and_costs_no_budget():
    job = tunefleet.submit("convert", budget=2, strategy="random", seed=1, ray=False, workers=1)
    (study,) = job.studies
    assert study.statuses["ok"] == 2
    assert set(study.statuses) == {"ok", "unsupported"}
    assert study.best.rates["bytes_per_s"] == pytest.approx(5 * study.best.rates["elements_per_s"])


@pytest.mark.slow
def test_every_native_variant_passes_the_length_sweep():
    assert len(sweep("convert", lambda _: True, lambda config: lengths(config["TILE"]))) >= 8


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user and gcc-aarch64-linux-gnu")
def test_neon_passes_the_length_sweep_under_an_emulator(monkeypatch):
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    monkeypatch.setenv("TUNE_C_EMULATOR", "qemu-aarch64 -L /usr/aarch64-linux-gnu")
    assert len(sweep("convert", lambda config: config["ISA"] == "neon", lambda config: lengths(config["TILE"]))) == 4


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_x86_variant_compiles(compiler):

    if platform.machine() != "x86_64" or not shutil.which(compiler):
        pytest.skip(f"needs {compiler} on x86-64")
    workload = tunefleet.load_workload("convert")
    instance = Instance(workload, dict(workload.problem))
    for config in build_space(instance):
        if config["ISA"] != "neon" and (config["ISA"] == "avx512f" or config["TILE"] == 24):
            plan = instance.plan(config)
            defines = [f"-D{name}={value}" for name, value in plan.defines.items()]
            source = REFERENCE.with_name("convert.c")
            subprocess.run([compiler, "-Werror", "-c", source, *plan.flags, *defines], check=True)


@pytest.mark.slow
def test_the_opencl_twin_passes_the_length_sweep():
    def sizes(config):
        span = config["WIDTH"] * config["STEPS"] * config["GROUP"]
        return [*lengths(config["WIDTH"]), span + 1, 2 * span - 1, 2 * span]

    assert len(sweep("convert-cl", lambda config: config["STEPS"] == 4 and config["GROUP"] < 256, sizes)) == 12


def test_the_opencl_twin_is_exact():
    chosen = {"WIDTH": 8, "STEPS": 4, "GROUP": 64, "INTERLEAVED": True}
    assert sweep("convert-cl", lambda config: config == chosen, lambda _: [1, 9, 2047, 4100])
