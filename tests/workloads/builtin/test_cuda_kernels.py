"""gemm-cuda and reduce-cuda: real trials at small sizes, and NVRTC's builds at the default ones."""

import itertools
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from commands import tune_here, tune_here_json

import tunefleet
from tunefleet.core.values import format_config
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import build_config, local_device, target_device
from tunefleet.search.messages import Effort
from tunefleet.search.strategies.ordered import Ranked, shuffled
from tunefleet.workloads.dataset import Draw
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

H100 = DeviceFacts("gpu", compute_units=132, local_mem_size=232448, arch="sm_90", warp_size=32)
NAMES = ["gemm-cuda", "reduce-cuda"]
load = cache(tunefleet.load_workload)


def instance_of(name, facts, **problem):
    return Instance(load(name), load(name).problem | problem, facts)


def covering_sample(instance):
    """Return few configs that have every value of every parameter between them."""
    configs = list(shuffled(build_space(instance), 0))
    missing = {pair for config in configs for pair in config.items()}
    sample = []
    while missing:
        sample.append(max(configs, key=lambda config: len(missing.intersection(config.items()))))
        missing -= set(sample[-1].items())
    return sample


@pytest.fixture
def gpu(cuda, unpinned):
    """Yield the device's facts, and a function that asserts that a config passes a trial.

    Its worker holds the GPU's lock, so it must end with the test.
    """

    def passes(instance, config):
        assert instance.admits(config)
        result = worker.evaluate(instance, config, config, 0, Effort.VERIFY)
        assert result.ok, (instance.problem, config, result.message)

    device = local_device(load("gemm-cuda"), (), 1)
    with closing(SingleWorker(device, TimeLimits(launch_s=120), print)) as worker:
        yield device.facts, passes


@pytest.mark.slow
def test_gemm_is_right_with_every_parameter_value(gpu):
    facts, passes = gpu
    # Whether k and n are multiples of 4 chooses among four builds.
    extras = itertools.cycle([(0, 0), (1, 3), (0, 2), (3, 0)])
    for config in covering_sample(instance_of("gemm-cuda", facts)):
        extra_n, extra_k = next(extras)
        m = config["GROUP_M"] * config["ITER_M"] + 3
        n = config["GROUP_N"] * config["ITER_N"] + 4 + extra_n
        k = 2 * config["ITER_K"] + 4 + extra_k
        passes(instance_of("gemm-cuda", facts, m=m, n=n, k=k), config)


def test_gemm_is_right_with_whole_slices_and_several_bands_of_tiles(gpu):
    facts, passes = gpu
    config = {"SIMD": 4, "GROUP_M": 8, "GROUP_N": 8, "ITER_M": 4, "ITER_N": 4, "ITER_K": 8}
    config |= {"LANES_N": 8, "RESIDENT_BLOCKS": 4}
    passes(instance_of("gemm-cuda", facts, m=11 * 32, n=3 * 32, k=16), config)


@pytest.mark.slow
def test_reduce_is_right_with_every_parameter_value(gpu):
    facts, passes = gpu
    for config in covering_sample(instance_of("reduce-cuda", facts)):
        # Some blocks take two steps, and both vectors and elements are left over.
        steps = config["GROUPS_PER_UNIT"] * facts.compute_units + 1
        n = 4 * steps * config["TILE"] * config["GROUP_SIZE"] + 4 * 70 + 3
        passes(instance_of("reduce-cuda", facts, n=n), config)


@pytest.mark.slow
def test_reduce_finds_extremes(gpu):
    facts, passes = gpu
    cases = [
        ("minmax", "float32", "nan", "LAST_BLOCK"),
        ("minmax", "float16", "mixed", "SECOND_LAUNCH"),
        ("max", "float16", "negative", "LAST_BLOCK"),
        ("min", "uint8", "positive", "LAST_BLOCK"),
    ]
    for op, dtype, values, finish in cases:
        config = {"GROUP_SIZE": 128, "GROUPS_PER_UNIT": 4, "TILE": 2, "ACCUMULATORS": 2, "FINISH": finish}
        passes(instance_of("reduce-cuda", facts, n=20_011, op=op, dtype=dtype, values=values), config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "problem"), [("gemm-cuda", {"m": 32, "n": 32, "k": 16}), ("reduce-cuda", {"n": 9001})], ids=NAMES
)
def test_a_job_finds_a_winner(cuda, name, problem):
    (study,) = tunefleet.submit(name, problem, budget=2, ray=False, workers=1).studies
    assert study.statuses == {"ok": 2}
    assert len(study.top) == 2


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", NAMES)
def test_the_default_and_the_top_ranked_configs_build_without_spills(name, target):
    instance = instance_of(name, H100)
    space = build_space(instance)
    default, _ = default_config(instance, space)
    device = replace(target_device(load(name), target), facts=replace(H100, arch=target))
    for config in [default, *itertools.islice(Ranked(space, 0).order(), 2)]:
        result = build_config(device, instance, format_config(config), TimeLimits()).result
        assert result.ok, (config, result.message)
        assert result.extra["metrics"]["spill_bytes"] == 0, config
        assert not result.extra["log"], config


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5000, 3), (37, 53, 29), (4096, 4096, 4096)], ids=str)
@pytest.mark.parametrize("warp_size", [32, 64])
def test_gemm_keeps_its_default_and_has_other_configs_for_any_shape(shape, warp_size):
    facts = DeviceFacts("gpu", warp_size=warp_size)
    instance = instance_of("gemm-cuda", facts, **dict(zip("mnk", shape, strict=True)))
    space = build_space(instance)
    default, _ = default_config(instance, space)
    assert instance.plan(default).launches[0].local_size == (256,)
    assert (default["ITER_M"], default["ITER_N"], default["RESIDENT_BLOCKS"]) == (8, 8, 2)
    assert len({(config["GROUP_M"], config["GROUP_N"]) for config in space}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_is_listed_and_built_without_a_driver(name):
    assert name in [each["name"] for each in tune_here_json("workloads")]
    assert "default: " in tune_here("space", name).stdout
    assert tune_here_json("check", name, "--target", "sm_90")["status"] == "built"


@pytest.mark.parametrize("problem", [{"n": 0}, {"op": "mean"}, {"dtype": "float16"}, {"values": "nan"}], ids=str)
def test_reduce_refuses_invalid_problems(problem):
    with pytest.raises(tunefleet.TuneError, match="problem_constraints"):
        instance_of("reduce-cuda", H100, **problem)


def test_the_terms_of_a_sum_all_count_and_add_up_exactly():
    with closing(DataMaker(load("reduce-cuda"), 60)) as maker:
        dataset = maker.make(Draw(load("reduce-cuda").problem | {"n": 2**20}, 0)).result()
    x = dataset.inputs["x"]
    assert x.all()
    assert x.cumsum(dtype=np.float32)[-1] == x[::-1].cumsum(dtype=np.float32)[-1] == dataset.expected["result"][0]
