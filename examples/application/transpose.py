"""An application that tunes its own OpenCL kernel for three sizes, once, and then runs it for any size from a lookup.

python transpose.py 300
"""

import sys

import numpy as np
import pyopencl as cl

import tunefleet

SOURCE = """
__kernel void transpose(int n, __global const float *a, __global float *b)
{
    const int x = get_global_id(0), first = get_global_id(1) * ROWS;
    for (int y = first; y < first + ROWS; y++)
        if (x < n && y < n)
            b[x * n + y] = a[y * n + x];
}
"""


def transposed(a):
    return a.T


WORKLOAD = tunefleet.build_workload(
    SOURCE,
    "transpose",
    problem={"n": 256},
    arguments={
        "n": {"type": "int32", "value": "n"},
        "a": {"type": "float32", "shape": ["n", "n"]},
        "b": {"type": "float32", "shape": ["n", "n"]},
    },
    outputs="b",
    parameters={"WIDTH": [4, 16, 64], "ROWS": [1, 4, 16]},
    global_size=["n", "ceil_div(n, ROWS)"],
    local_size=["WIDTH", 1],
    reference=transposed,
)


def main(n):
    choice = tunefleet.best(WORKLOAD, {"n": n})
    if choice.stale or not choice.tuned_for:
        tunefleet.submit(WORKLOAD, {"n": [64, 256, 1024]}, budget="all", ray=False)
        choice = tunefleet.best(WORKLOAD, {"n": n})

    device = next(
        each for platform in cl.get_platforms() for each in platform.get_devices() if each.name.strip() == choice.device
    )
    queue = cl.CommandQueue(context := cl.Context([device]))
    (launch,) = choice.launches
    kernel = cl.Kernel(cl.Program(context, SOURCE).build(choice.options), launch["function"])
    a, b = np.random.default_rng(0).random((n, n), np.float32), np.empty((n, n), np.float32)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in (a, b)]
    kernel(queue, launch["global"], launch["local"], np.int32(n), *buffers)
    cl.enqueue_copy(queue, b, buffers[1])
    print(f"n={n}: {choice.config}, tuned for {choice.tuned_for}; correct: {np.array_equal(b, a.T)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
