import itertools
import runpy

import numpy as np
import pytest
from direct import assert_right_on_opencl
from folders import ROOT

import tunefleet
from tunefleet.search.strategies import STRATEGIES
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

WORKLOAD = tunefleet.load_workload("conv2d")
REFERENCE = ROOT / "workloads" / "builtin" / "conv2d" / "reference.py"
SIZES = ("batch", "in_channels", "out_channels", "height", "width", "filter_size", "stride", "padding")
STYLES = {"cpu": "PANELS", "gpu": "TILES"}
DECLARED = (
    *("conv2d_plain", "conv2d_pad", "conv2d_cpu", "conv2d_gpu", "floatv", "unaligned_floatv", "smaller"),
    *("write_zeros", "pack_panels", "multiply_tile", "store_tile", "store_edge_tile", "window_value"),
)


def layer(*sizes):
    return dict(zip(SIZES, sizes, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
def test_each_style_is_correct_on_a_ragged_strided_padded_layer(style):
    problem = layer(2, 13, 37, 11, 14, 3, 2, 1) | {"style": style}
    (study,) = tunefleet.submit("conv2d", problem, budget=4, ray=False, workers=1).studies
    assert set(study.statuses) == {"ok"}
    assert study.default["STYLE"] == "PLAIN"
    assert {each["config"]["STYLE"] for each in study.top} == {"PLAIN", STYLES[style]}


def first_configs(instance):
    """Return those that a job with a budget of three tries."""
    space = build_space(instance)
    default, _ = default_config(instance, space)
    strategy = STRATEGIES["guided"](space, 0)
    strategy.claim(default)
    return [default, *strategy.ask(2)]


@pytest.mark.heavy
@pytest.mark.slow
def test_each_style_is_correct_on_awkward_layers(opencl_device, dataset_of):
    awkward = [
        layer(1, 1, 1, 1, 1, 1, 1, 0),
        layer(3, 5, 17, 9, 7, 2, 3, 0),  # a stride past the filter, and no padding
        layer(2, 3, 19, 1, 2, 3, 1, 4),  # windows of nothing but padding
        layer(1, 67, 70, 6, 9, 5, 1, 2),  # blocks that split a window's rows
    ]
    cases = []
    for problem, style in itertools.product(awkward, STYLES):
        instance = Instance(WORKLOAD, problem | {"style": style}, opencl_device.facts)
        default, *others = first_configs(instance)
        assert default["STYLE"] == "PLAIN"
        assert {config["STYLE"] for config in others} == {STYLES[style]}
        for config, seed in itertools.product([default, *others], (0, 1)):
            cases.append((instance.plan(config), dataset_of(instance, seed)))
    assert_right_on_opencl(cases, DECLARED)


@pytest.mark.parametrize(("size", "stride", "padding"), [(1, 1, 0), (3, 2, 1), (2, 3, 0), (6, 1, 3)])
def test_the_reference_agrees_with_a_naive_loop(size, stride, padding):
    rng = np.random.default_rng(0)
    height, width = 5, 7
    images = rng.uniform(-1, 1, (2, height, width, 3)).astype(np.float32)
    weights = rng.uniform(-1, 1, (size, size, 3, 4)).astype(np.float32)
    tops = range(-padding, height + padding - size + 1, stride)
    lefts = range(-padding, width + padding - size + 1, stride)
    expected = np.zeros((2, len(tops), len(lefts), 4))
    for image, row, col, out, dy, dx, channel in np.ndindex(*expected.shape, size, size, 3):
        y, x = tops[row] + dy, lefts[col] + dx
        if 0 <= y < height and 0 <= x < width:
            expected[image, row, col, out] += images[image, y, x, channel] * weights[dy, dx, channel, out]

    output = runpy.run_path(str(REFERENCE))["conv2d"](images, weights, stride, padding)["output"]

    assert output.dtype == np.float32
    np.testing.assert_allclose(output, expected, atol=1e-5)


@pytest.mark.parametrize(
    "problem",
    [
        {"batch": 0},
        {"stride": 0},
        {"stride": 1.5},
        {"padding": -1},
        {"width": 2, "padding": 0},
        {"batch": 10_000},
        {"style": "fpga"},
    ],
    ids=str,
)
def test_invalid_problems_are_refused(problem):
    with pytest.raises(tunefleet.TuneError, match="problem_constraints"):
        tunefleet.submit("conv2d", problem, budget=1, ray=False, workers=1)
