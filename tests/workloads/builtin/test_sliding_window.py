"""The sliding-window workload: its reference against NumPy, and its kernels against the reference."""

import itertools
import os
import re
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from direct import assert_right_on_opencl

from tunefleet import load_workload
from tunefleet.core.errors import InputError
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import local_device
from tunefleet.search.messages import Effort
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

pytestmark = pytest.mark.usefixtures("unpinned")

WORKLOAD = load_workload("sliding-window")
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
MODES = ("valid", "same", "full")
INTEGERS = ("int32", "uint32", "int64", "uint64")
FLOATS = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
DTYPES = INTEGERS + FLOATS + COMPLEX
DECLARED = (
    *("sliding_window", "element", "pack", "wrapping_pack", "unaligned_pack", "split_pack"),
    *("combine", "padded", "store", "store_lanes", "padded_pack", "unexchanged", "from_lane"),
)


def config(style, small=False, outputs=2, group=32):
    return {
        "STYLE": style,
        "SMALL": small,
        "OUTPUTS": 1 if style == "PLAIN" else outputs,
        "GROUP": group if style in ("LOCAL", "SHUFFLE") else 1,
        "TILES": 4 if style == "VECTORS" else 1,
    }


def bound(facts=None, **problem):
    return Instance(WORKLOAD, WORKLOAD.problem | problem, facts)


def shapes(lengths, weights):
    """Every pair in every mode, with the inputs both ways round, and with pads longer than a tile."""
    for n, m in itertools.product(lengths, weights):
        yield from ({"n": n, "m": m, "mode": mode} for mode in MODES)
        if n > m:
            yield from ({"n": m, "m": n, "mode": mode} for mode in MODES)
        yield {"n": n, "m": m, "mode": "pads", "left": 70 if n % 2 else 0, "right": m + 1}


def few_shapes(m):
    return [
        {"n": 150, "m": m, "mode": "valid"},
        {"n": m, "m": 131, "mode": "same"},
        {"n": 129, "m": m, "mode": "full"},
        {"n": 2, "m": m, "mode": "pads", "left": 40, "right": 3},
    ]


def with_values(problems, dtype, op):
    kinds = [
        "random",
        "wide",
        *["negative", "positive"] * (op != "sum"),
        *["nan", "infinite"] * (dtype not in INTEGERS),
    ]
    return [each | {"dtype": dtype, "op": op, "values": values} for each in problems for values in kinds]


@contextmanager
def checker(device):
    """Yield a function that requires a config to pass a trial, silently, on some problems."""

    def check(chosen, problems):
        for seed, problem in enumerate(problems):
            instance = bound(device.facts, **problem)
            assert instance.admits(chosen), problem
            result = worker.evaluate(instance, chosen, config("PLAIN"), seed, Effort.VERIFY)
            assert result.ok, (chosen, problem, result.message)
            assert not result.extra["output"], (chosen, problem)

    with closing(SingleWorker(device, TimeLimits(launch_s=120), print)) as worker:
        yield check


@pytest.fixture
def device_with_sub_groups(monkeypatch):
    if not (prefix := os.environ.get("TUNE_TEST_POCL")):
        pytest.skip("needs conda-forge's pocl-cpu, with its prefix in TUNE_TEST_POCL")
    monkeypatch.setenv("OCL_ICD_VENDORS", f"{prefix}/etc/OpenCL/vendors")
    return local_device(WORKLOAD, (), 1)


@pytest.fixture
def oclgrind(tmp_path, monkeypatch):
    if not OCLGRIND.exists():
        pytest.skip("needs Debian's oclgrind")
    (tmp_path / "vendors").mkdir()
    (tmp_path / "vendors/oclgrind.icd").write_text(f"{OCLGRIND}\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "vendors"))
    monkeypatch.setenv("OCLGRIND_DATA_RACES", "1")
    return local_device(WORKLOAD, ["oclgrind"], 1)


def answer(a, v, **problem):
    """Return the reference's answer for these inputs, with the pads that the workload derives."""
    instance, reference = bound(n=len(a), m=len(v), **problem), {}
    exec(WORKLOAD.bundle.files["reference.py"], reference)
    named = {name: instance.scope[name] for name in ("op", "before", "after", "exchanged")}
    out = reference["sliding_window"](np.array(a), np.array(v), **named)["out"]
    assert out.shape == instance.shapes["out"]
    return out.tolist()


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        ({}, [21, 32, 43]),
        ({"mode": "same"}, [10, 21, 32, 43]),
        ({"mode": "full"}, [10, 21, 32, 43, 4]),
        ({"mode": "pads", "left": 2}, [0, 10, 21, 32, 43]),
        ({"op": "min"}, [1, 2, 3]),
        ({"op": "min", "mode": "full"}, [0, 1, 2, 3, 0]),
        ({"op": "max"}, [20, 30, 40]),
    ],
)
def test_small_examples(problem, expected):
    assert answer([1, 2, 3, 4], [1, 10], **problem) == expected


def test_an_infinite_weight_over_padding_gives_nan():
    np.testing.assert_equal(answer([1.0, 2.0], [np.inf, 1.0], mode="full"), [np.nan, np.inf, np.inf])


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_reference_agrees_with_numpy(dtype, dataset_of):
    for problem in shapes([1, 4, 7], [2, 3]):
        data = dataset_of(bound(dtype=dtype, **problem), 0)
        a, v, mode = data.inputs["a"], data.inputs["v"], problem["mode"]
        if mode == "pads":
            a, mode = np.pad(a, (problem["left"], problem["right"])), "valid"
        if dtype in INTEGERS:
            np.testing.assert_array_equal(data.expected["out"], np.correlate(a, v, mode), strict=True)
        else:
            np.testing.assert_allclose(data.expected["out"], np.correlate(a, v, mode), atol=1e-5, strict=True)


def test_special_values_reach_the_answer(dataset_of):
    def expected(op, values):
        return dataset_of(bound(n=200, op=op, values=values), 0).expected["out"]

    assert (expected("max", "negative") < 0).all()
    assert (expected("min", "positive") > 0).all()
    assert 0 < np.isnan(expected("min", "nan")).mean() < 0.5


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        ({"n": 0}, "n >= 1"),
        ({"m": 0}, "m >= 1"),
        ({"mode": "wrap"}, "mode in"),
        ({"mode": "pads", "left": -1}, "left >= 0"),
        ({"mode": "pads", "right": -1}, "right >= 0"),
        ({"mode": "same", "left": 1}, "mode == 'pads' or"),
        ({"mode": "pads", "n": 2, "m": 5, "left": 1, "right": 1}, "m <= n + left + right"),
        ({"dtype": "float16"}, "dtype in"),
        ({"op": "product"}, "op in"),
        ({"op": "min", "dtype": "complex64"}, "op == 'sum' or"),
        ({"values": "zeros"}, "values in"),
        ({"values": "nan", "dtype": "int32"}, "values not in"),
    ],
)
def test_refusals(problem, reason):
    with pytest.raises(InputError, match=re.escape(reason)):
        bound(**problem)


def test_what_a_device_lacks_is_unsupported():
    bare, able = DeviceFacts(features=()), DeviceFacts(features=("cl_khr_fp64", "cl_khr_subgroup_shuffle"))
    assert "cl_khr_subgroup_shuffle" in bound(bare).lacks(config("SHUFFLE"))
    for dtype in DTYPES:
        assert bool(bound(bare, dtype=dtype).lacks(config("PLAIN"))) == (dtype in ("float64", "complex128"))
        assert not bound(able, dtype=dtype).lacks(config("SHUFFLE"))


def test_the_default_suits_the_smallest_device():
    instance = bound(DeviceFacts(kind="gpu", max_work_group_size=1, local_mem_size=0, features=()))
    assert default_config(instance, build_space(instance)) == (config("PLAIN"), "")
    assert instance.plan(config("PLAIN")).launches[0].local_size == (1,)


def test_the_small_variant_ends_at_eight_weights():
    assert [bound(m=m).admits(config("LOCAL", small=True)) for m in (8, 9)] == [True, False]


@pytest.mark.slow
def test_a_sample_of_each_style_and_each_type_passes_its_trials(opencl_device):
    with checker(opencl_device) as check:
        for style in ("PLAIN", "VECTORS", "LOCAL"):
            check(config(style), shapes([1, 129], [1, 33]))
        check(config("VECTORS", small=True), with_values(few_shapes(5), "complex64", "sum"))
        check(config("LOCAL", small=True), with_values(few_shapes(5), "float32", "max"))
        # Only a trial compares the arguments with the kernel's signature, which all the styles share.
        others = [dtype for dtype in DTYPES if dtype not in ("float32", "complex64")]
        check(config("PLAIN"), [{"n": 150, "dtype": dtype} for dtype in others])


def length_sweeps(style):
    """A group makes 64 outputs here, and takes 32 weights at a time."""
    yield config(style), shapes([1, 2, 63, 64, 65, 96, 129], [1, 2, 31, 32, 33, 65])
    yield config(style), [{"n": n, "m": 3} for n in range(1, 135)]
    if style != "PLAIN":
        for m, outputs in [(1, 1), (3, 8), (8, 4)]:
            yield config(style, True, outputs), shapes([8, 32, 39, 127, 135, 258, 515], [m])


def type_sweeps(style):
    """Each type's sum. Each kind of real number gets a minimum in one width and a maximum in the other."""
    extremes = zip(INTEGERS + FLOATS, ["min", "max", "max", "min", "min", "max"], strict=True)
    for turn, (dtype, op) in enumerate([*((dtype, "sum") for dtype in DTYPES), *extremes]):
        small = style != "PLAIN" and turn % 3 == 0
        yield config(style, small), with_values(few_shapes(7 if small else 35), dtype, op)


def sweep(device, style, dataset_of):
    cases = []
    for chosen, problems in [*length_sweeps(style), *type_sweeps(style)]:
        for seed, problem in enumerate(problems):
            instance = bound(device.facts, **problem)
            assert instance.admits(chosen) and not instance.lacks(chosen), problem
            cases.append((instance.plan(chosen), dataset_of(instance, seed)))
    assert_right_on_opencl(cases, DECLARED, may_warn=False)


@pytest.mark.heavy
@pytest.mark.slow
@pytest.mark.parametrize("style", ["PLAIN", "VECTORS", "LOCAL"])
def test_sweeps(opencl_device, dataset_of, style):
    sweep(opencl_device, style, dataset_of)


@pytest.mark.slow
def test_sweeps_with_shuffles(device_with_sub_groups, dataset_of):
    sweep(device_with_sub_groups, "SHUFFLE", dataset_of)


@pytest.mark.slow
def test_sub_groups_narrower_than_the_small_variants_weights(device_with_sub_groups):
    with checker(device_with_sub_groups) as check:
        check(config("SHUFFLE", small=True, group=2), few_shapes(7))


@pytest.mark.slow
def test_no_races_or_bad_accesses(oclgrind):
    kinds = [(False, "float32", "sum"), (True, "complex64", "sum"), (True, "int64", "min")]
    with checker(oclgrind) as check:
        for style, (small, dtype, op) in itertools.product(["PLAIN", "VECTORS", "LOCAL"], kinds):
            problems = [each | {"dtype": dtype, "op": op} for each in few_shapes(8 if small else 35)]
            check(config(style, small and style != "PLAIN"), problems)
