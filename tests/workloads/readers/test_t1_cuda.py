"""T1 files for CUDA, in Kernel Tuner's dialect and in KTT's."""

import json
import shutil
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import SHARED

import tunefleet
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space

SAMPLES = Path(__file__).with_name("t1")


def edited(name, **keys):
    """Load a sample with some keys of its KernelSpecification replaced."""
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    path = Path(f"{name}.t1.json")
    document = json.loads(path.read_text())
    document["KernelSpecification"] |= keys
    path.write_text(json.dumps(document))
    return tunefleet.load_workload(path)


def last_plan(name, **keys):
    workload = edited(name, **keys)
    workload.require_kernel()
    instance = Instance(workload, {})
    return instance.plan(list(build_space(instance))[-1])


def test_kernel_tuners_macros_options_and_constant_memory():
    plan = last_plan("convolution_kernel_tuner")
    (launch,) = plan.launches
    assert (launch.grid, launch.local_size, launch.shared_bytes) == ((2, 2), (16, 2), 0)
    macros = {"grid_size_x": "2", "grid_size_y": "2", "grid_size_z": "1", "block_size_z": "1", "kernel_tuner": "1"}
    assert macros.items() <= plan.defines.items()
    assert plan.flags == ("-std=c++11", "-Dimage_width=40", "-Dimage_height=10")
    assert plan.instance.arguments["d_filter"].is_constant
    assert launch.arguments == ("output", "input", "d_filter")


def test_ktts_symbols_and_local_arguments_are_not_passed():
    plan = last_plan("coulomb_ktt", SharedMemory=64)
    (launch,) = plan.launches
    assert launch.arguments == ("argument1", "energy")
    assert launch.shared_bytes == 64 + 4 * 8 * 4
    assert plan.elements == {"atoms": 12, "spacing": 1, "energy": 128}
    assert [name for name, each in plan.instance.arguments.items() if each.is_constant] == ["atoms", "spacing"]
    assert "kernel_tuner" not in plan.defines


@pytest.mark.parametrize(("size_type", "grid"), [(None, (8, 8)), ("CUDA", (8, 8)), ("OpenCL", (1, 2))])
def test_a_global_size_counts_blocks_unless_the_file_says_otherwise(size_type, grid):
    assert last_plan("coulomb_ktt", GlobalSizeType=size_type).launches[0].grid == grid


@pytest.mark.parametrize(
    ("name", "function"), [("gemm_ktt", "Xgemm<double>"), ("gemm_kernel_tuner", "Xgemm<float, 4>")]
)
def test_templates(name, function):
    assert last_plan(name).launches[0].function == function


@pytest.mark.parametrize(
    ("parameters", "divisors"),
    [
        ({"block_size_x": 32, "block_size_y": 4, "T": 3}, {"GridDivX": ["block_size_x", "T"], "GridDivY": []}),
        ({"block_size_y": 4, "T": 3}, {"GridDivZ": ["T"]}),
        ({"T": 3}, {"GridDivX": ["2 * T"], "LocalSize": None}),
    ],
)
def test_the_launch_and_the_macros_are_kernel_tuners_own(parameters, divisors):
    from kernel_tuner.util import default_block_size_names, setup_block_and_grid

    listed = [{"Name": name, "Values": [value]} for name, value in parameters.items()]
    document = json.loads((SAMPLES / "gemm_kernel_tuner.t1.json").read_text())
    document["ConfigurationSpace"] = {"TuningParameters": listed}
    unset = dict.fromkeys(["GridDivX", "GridDivY", "SharedMemory"])
    document["KernelSpecification"] |= unset | divisors | {"ProblemSize": [1000, 50, 7]}
    shutil.copy(SAMPLES / "gemm.cu", ".")
    Path("w.json").write_text(json.dumps(document))
    plan = Instance(tunefleet.load_workload("w.json"), {}).plan(parameters)

    grid_div = [divisors.get(f"GridDiv{axis}") or None for axis in "XYZ"]
    block, grid = setup_block_and_grid([1000, 50, 7], grid_div, parameters, default_block_size_names)
    assert (plan.launches[0].grid, plan.launches[0].local_size) == (grid, block)
    assert tuple(int(plan.defines[f"grid_size_{axis}"]) for axis in "xyz") == grid
    assert tuple(int(plan.defines[f"block_size_{axis}"]) for axis in "xyz") == block


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ({"MemoryType": "Symbol"}, "argument0: Name is missing"),
        ({"Name": "s", "MemoryType": "Symbol", "Output": 1}, "s: .* cannot be an output"),
        ({"Name": "s", "MemoryType": "Scalar", "MemType": "Constant"}, "s: a scalar cannot have MemType Constant"),
    ],
)
def test_a_constant_that_cannot_be_is_refused(argument, cause):
    with pytest.raises(tunefleet.InputError, match=cause):
        last_plan("coulomb_ktt", Arguments=[{"Type": "float", "FillValue": 1} | argument])


def test_shared_memory_may_name_only_parameters():
    with pytest.raises(tunefleet.InputError, match=r"SharedMemory: .* unknown name 'TILE'"):
        last_plan("gemm_ktt", SharedMemory="4 * TILE")


def test_keys_for_cuda_leave_the_hash_of_an_opencl_file_as_it_was_released():
    path = SAMPLES / "scale_kernel_tuner.t1.json"
    arguments = json.loads(path.read_text())["KernelSpecification"]["Arguments"]
    arguments[0]["MemType"] = "Constant"
    workload = edited("scale_kernel_tuner", Arguments=arguments, SharedMemory=64, KernelTypeNames=["float"])
    assert workload.source_hash == "446985e3c84b8925c9445396"
    assert edited("scale_ktt", GlobalSizeType=None).source_hash == "f6b77b7924a5209342669b35"


@pytest.mark.slow
def test_a_job_finds_that_the_filter_is_the_same_as_a_constant_and_as_an_argument(cuda):
    (study,) = tunefleet.submit(SAMPLES / "convolution_kernel_tuner.t1.json", ray=False).studies
    assert study.statuses == {"ok": 4}, study.failures
    assert study.best.final


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "config", "verified"),
    [
        ("hotspot_kernel_tuner", "tile_size_x=2,loop_unroll_factor_t=2", "default"),
        ("gemm_kernel_tuner", "KWI=4", "default"),
        ("gemm_ktt", "MWG=16,KWG=8", "reference"),
        ("coulomb_ktt", "OUTER_UNROLL_FACTOR=2", "reference"),
    ],
)
def test_a_sample_runs_and_is_correct(name, config, verified, cuda):
    checked = tune_here_json("check", SAMPLES / f"{name}.t1.json", "--config", config)
    assert (checked["status"], checked["verified"]) == ("ok", verified)


def assert_builds(path, target, *options):
    built = tune_here_json("check", path, "--target", target, *options)
    assert (built["status"], built["target"], built["log"]) == ("built", target, "")
    assert built["registers"] > 0
    return built


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", ["convolution_kernel_tuner", "hotspot_kernel_tuner", "gemm_ktt", "coulomb_ktt"])
def test_a_sample_builds_with_no_gpu(name, target):
    assert_builds(SAMPLES / f"{name}.t1.json", target, "--index=1")


@pytest.mark.slow
@pytest.mark.skipif(not (SHARED / "formats").is_dir(), reason="needs the published T1 files in ../shared/formats")
@pytest.mark.parametrize(
    ("name", "target", "grid"), [("convolution", "sm_80", [256, 256]), ("hotspot", "sm_90", [4096, 128])]
)
def test_a_published_file_builds_unedited(name, target, grid):
    path = shutil.copy(SHARED / "formats" / f"{name}_milo.t1.json", ".")
    shutil.copy(SAMPLES / f"{name}.cu", f"{name}_milo.cu")
    built = assert_builds(path, target)
    assert built["launches"][0]["grid"] == grid
    assert built["shared_bytes"] > 0
