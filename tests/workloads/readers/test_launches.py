"""The forms of `[launch]`, and those of `function` and `access` that only some languages have."""

from pathlib import Path

import pytest

import tunefleet
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance

GRID = 'grid = "n", block = "B"'


def load(suffix, launch=GRID, function="k", access="in"):
    Path(f"k{suffix}").write_text("")
    launch_line = f"launch = {{ {launch} }}" if launch else ""
    Path("w.toml").write_text(f"""
        kernel = {{ source = "k{suffix}", function = "{function}" }}
        problem.n = 10
        derived.half = "n // 2"
        space.parameters.B = [4]
        arguments = [
            {{ name = "x", type = "float", shape = [1], access = "{access}" }},
            {{ name = "y", type = "float", shape = [1], access = "out" }},
        ]
        {launch_line}
    """)
    return tunefleet.load_workload("w.toml")


def launch_of(workload, facts=None):
    (launch,) = Instance(workload, {"n": 10}, facts).plan({"B": 4}).launches
    return launch


@pytest.mark.parametrize("suffix", [".cl", ".cu"])
@pytest.mark.parametrize(
    ("launch", "threads", "block"),
    [
        ('grid = "ceil_div(n, B)", block = "B"', [12], [4]),
        ('grid = ["n - 7", 2], block = "B + 1"', [15, 2], [5, 1]),
        ('grid = 3, block = ["B", 2, 2]', [12, 2, 2], [4, 2, 2]),
        ('global = ["n", 3], local = ["B", 1]', [12, 3], [4, 1]),
    ],
)
def test_either_form_serves_either_language(suffix, launch, threads, block):
    described = launch_of(load(suffix, launch)).as_json()
    expected = {"function": "k", "global": threads, "local": block}
    if suffix == ".cu":
        grid = [size // unit for size, unit in zip(threads, block, strict=True)]
        expected |= {"grid": grid, "block": block, "shared_bytes": 0}
    assert described == expected


def test_a_function_takes_parameters_and_problem_and_derived_values():
    workload = load(".cu", f'{GRID}, shared_bytes = "8 * B"', function=" demo::k_{B}<unsigned int, {n}, {half}> ")
    launch = launch_of(workload)
    assert (launch.function, launch.shared_bytes) == ("demo::k_4<unsigned int, 10, 5>", 32)


def test_a_constant_is_passed_only_if_the_launch_lists_it():
    assert launch_of(load(".cu", access="constant")).arguments == ("y",)
    assert launch_of(load(".cu", f'{GRID}, arguments = ["x", "y"]', access="constant")).arguments == ("x", "y")


def test_a_launch_can_follow_the_architecture_and_the_warp_size():
    launch = """grid = "2 if device.arch else 1", block = "device.warp_size + 1" """
    assert launch_of(load(".cu", launch)).global_size == (66,)
    assert launch_of(load(".cu", launch), DeviceFacts(arch="gfx90a", warp_size=64)).global_size == (130,)
    assert launch_of(load(".cl", launch)).global_size == (1,)


@pytest.mark.parametrize(
    ("suffix", "keys", "cause"),
    [
        (".cu", {"launch": ""}, r"launch: CUDA needs a \[launch\] table with `grid` and `block`"),
        (".cl", {"launch": ""}, r"launch: OpenCL needs a \[launch\] table with a `global` size"),
        (".c", {}, "launch: sizes are for kernels that run on a grid"),
        (".cu", {"launch": "shared_bytes = 4"}, "launch: give `global`, or `grid` and `block`"),
        (".cu", {"launch": "global = 4"}, "launch: CUDA chooses no block size"),
        (".cu", {"launch": "grid = 4"}, "launch: give `grid` together with `block`"),
        (".cl", {"launch": "block = 4"}, "launch: give `grid` together with `block`"),
        (".cu", {"launch": f"{GRID}, local = 4"}, "and then neither `global` nor `local`"),
        (".cu", {"launch": "global = [4, 4], local = 4"}, r"launch.local: give as many sizes as `global` has \(2\)"),
        (".cu", {"launch": "grid = [1, 1, 1, 1], block = 1"}, r"launch\[0\].grid: .* at most 3"),
        (".cu", {"launch": 'grid = "n +", block = 1'}, r'launch.grid: in "n \+"'),
        (".cu", {"launch": 'grid = "m", block = 1'}, "launch.grid: .* unknown name 'm'"),
        (".cu", {"launch": 'grid = 1, block = "C"'}, "launch.block: .* unknown name 'C'"),
        (".cu", {"launch": f'{GRID}, shared_bytes = "C"'}, "launch.shared_bytes: .* unknown name 'C'"),
        (".cu", {"launch": f'{GRID}, arguments = ["z"]'}, "launch.arguments: unknown argument 'z'"),
        (".cl", {"launch": f"{GRID}, shared_bytes = 4"}, 'launch.shared_bytes: OpenCL has no such .*"local"'),
        (".cu", {"access": "local"}, "arguments.x.access: CUDA kernels have no local .* launch.shared_bytes"),
        (".cl", {"access": "constant"}, "arguments.x.access: OpenCL kernels have no constant arguments"),
        (".c", {"access": "constant", "launch": ""}, "arguments.x.access: C kernels have no constant arguments"),
        (".cl", {"function": "k<float>"}, "kernel.function: 'k<float>' is not a name"),
        (".c", {"function": "k<{B}>", "launch": ""}, "kernel.function: 'k<{B}>' is not a name"),
        (".cu", {"function": "k(); int x"}, "kernel.function: .* is not a kernel's name"),
        (".cu", {"launch": f'{GRID}, function = "k<1"'}, "launch.function: 'k<1' is not a kernel's name"),
        (".cu", {"function": "k<{C}>"}, "function: unknown name {C}"),
    ],
)
def test_a_form_that_makes_no_sense_is_refused_by_name(suffix, keys, cause):
    with pytest.raises(tunefleet.InputError, match=cause):
        load(suffix, **keys)


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        ('grid = "n / B", block = "B"', "launch.grid: .* 2.5"),
        ('grid = "n // 11", block = "B"', "launch.grid: .* 0"),
        ('grid = 1, block = "B - 4"', "launch.block: .* 0"),
        (f'{GRID}, shared_bytes = "-B"', "launch.shared_bytes: .* -4"),
    ],
)
def test_a_size_must_be_a_whole_number(launch, cause):
    with pytest.raises(tunefleet.InputError, match=cause):
        launch_of(load(".cu", launch))
