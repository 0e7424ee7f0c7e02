"""Workloads for a GPU that are built in Python."""

import numpy as np
import pytest

import tunefleet
from tunefleet.workloads.instance import Instance

SOURCE = """
__constant__ float weights[2];
__constant__ int offset;
template <class T> __global__ void blend(const T *x, T *y) {
    extern __shared__ T tile[];
    const int i = blockIdx.x * BLOCK + threadIdx.x;
    tile[threadIdx.x] = x[i];
    __syncthreads();
    y[i] = weights[0] * x[i] + weights[1] * tile[threadIdx.x ^ 1] + offset;
}
"""


def build(function="blend<float>", **changes):
    x = np.random.default_rng(0).random(256, np.float32)
    keys = {
        "outputs": "y",
        "reference": lambda x, weights, offset: weights[0] * x + weights[1] * x[np.arange(256) ^ 1] + offset,
        "language": "CUDA",
        "grid": "256 // BLOCK",
        "block": "BLOCK",
        "shared_bytes": "4 * BLOCK",
        "constants": ["weights", "offset"],
    }
    arguments = {"weights": np.float32([2, 3]), "x": x, "offset": 7, "y": np.empty_like(x)}
    return tunefleet.build_workload(SOURCE, function, arguments, {"BLOCK": [32, 64]}, **keys | changes)


@pytest.mark.slow
def test_a_cuda_workload_is_tuned_and_its_options_serve_nvrtc(cuda):
    from cuda.bindings import nvrtc

    workload = build(flags=["-O3", "--use_fast_math", "'-DUNUSED=pair<int, int>'"])
    (study,) = tunefleet.submit(workload, ray=False).studies
    assert (study.statuses, study.best.verified) == ({"ok": 2}, "reference")
    choice = tunefleet.best(workload)
    block = choice.config["BLOCK"]
    assert {"grid": [256 // block], "block": [block], "shared_bytes": 4 * block}.items() <= choice.launches[0].items()
    assert choice.metrics["shared_bytes"] == 4 * block

    assert choice.as_json()["options"].endswith(r"'-DUNUSED=pair<int\, int>'")  # So nvcc keeps it whole.

    _, program = nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"blend.cu", 0, [], [])
    nvrtc.nvrtcAddNameExpression(program, choice.launches[0]["function"].encode())
    options = [option.encode() for option in [*choice.options, "-no-cache"]]  # The cache would start the driver here.
    assert nvrtc.nvrtcCompileProgram(program, len(options), options) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)


def test_a_grid_with_no_language_is_opencls():
    workload = build("blend", language=None, shared_bytes=None, constants=())
    (launch,) = Instance(workload, {}).plan({"BLOCK": 32}).launches
    assert (workload.kernel.language, launch.global_size, launch.local_size) == ("opencl", (256,), (32,))


def test_a_constant_may_follow_the_problem():
    arguments = {"w": {"type": "float32", "shape": "n"}, "y": np.zeros(4, np.float32)}
    keys = {"language": "cuda", "grid": 1, "block": 4, "problem": {"n": 2}}
    workload = tunefleet.build_workload("", "k", arguments, {}, outputs="y", constants="w", **keys)
    assert workload.arguments[0].is_constant and workload.launches[0].arguments == ("y",)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"language": "cdua"}, "Did you mean 'cuda'"),
        ({"constants": "wieghts"}, "there is no argument 'wieghts'. Did you mean 'weights'"),
        ({"constants": "y"}, "y is among the constants, so it cannot be written"),
        ({"block": None}, "give `grid` together with `block`"),
        ({"global_size": 256}, "neither `global` nor `local`"),
        ({"language": None}, "OpenCL kernels have no constant arguments"),
    ],
)
def test_mistakes_are_named(changes, cause):
    with pytest.raises(tunefleet.InputError, match=cause):
        build(**changes)
