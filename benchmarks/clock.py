"""Times configs of the kernels in `kernels/` on one core, as a user's own program would. It imports no tunefleet.

clock.py KERNEL ROUNDS < CONFIGS.json     prints each config's milliseconds
clock.py KERNEL 0 < CONFIGS.json          only builds and launches them, once
"""

import ctypes
import json
import mmap
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

KERNELS = Path(__file__).parent / "kernels"
SIZES = {"stencil": 1024, "smooth": 262144, "scale": 65536}
BURST = 9
ROUND_S = 0.04
"""Rounds are added until they have taken this long for each that was asked for."""
TIMED_LOOP = """
#include <time.h>
double timed(int n, float *x, float *y) {
    void (*volatile call)(int, const float *, float *) = scale;
    struct timespec a, b;
    clock_gettime(CLOCK_MONOTONIC, &a);
    for (int i = 0; i < 20; i++) call(n, x, y);
    clock_gettime(CLOCK_MONOTONIC, &b);
    return ((b.tv_sec - a.tv_sec) * 1e3 + (b.tv_nsec - a.tv_nsec) / 1e6) / 20;
}
"""


def defines(config):
    return [f"-D{name}={value}" for name, value in config.items()]


def whole_groups(items, group):
    return -(-items // group) * group


def launch_sizes(kernel, n, config):
    width = config["block_size_x"]
    if kernel == "smooth":
        return (whole_groups(-(-n // config["TILE"]), width),), (width,)
    height = config["block_size_y"]
    return (whole_groups(n // config["TILE_X"], width), whole_groups(n // config["TILE_Y"], height)), (width, height)


def opencl_launchers(kernel, configs):
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"
    import pyopencl as cl

    platform = min(cl.get_platforms(), key=lambda platform: "3.0-rc2" in platform.version)
    context = cl.Context(platform.get_devices()[:1])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    n = SIZES[kernel]
    values = np.random.default_rng(0).random((n + 2) ** (2 if kernel == "stencil" else 1), np.float32)
    x, y = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values) for _ in range(2))

    def launcher(config):
        program = cl.Program(context, (KERNELS / f"{kernel}.cl").read_text()).build(defines(config))
        function = cl.Kernel(program, kernel)
        function.set_args(np.int32(n), x, y)
        sizes = launch_sizes(kernel, n, config)

        def launch(buffers=(x, y)):
            event = cl.enqueue_nd_range_kernel(queue, function, *sizes)
            event.wait()
            return (event.profile.end - event.profile.start) / 1e6

        return launch

    return list(map(launcher, configs))


def c_launchers(kernel, configs):
    n = SIZES[kernel]
    x, y = (np.frombuffer(mmap.mmap(-1, 4 * n), np.float32) for _ in range(2))
    x[:] = np.random.default_rng(0).random(n)
    source = (KERNELS / f"{kernel}.c").read_text() + TIMED_LOOP

    def launcher(config):
        library = f"{folder}/{'-'.join(map(str, config.values()))}.so"
        command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", *defines(config), "-xc", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        timed = ctypes.CDLL(library).timed
        timed.restype = ctypes.c_double
        return lambda: timed(n, ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(y.ctypes.data))

    with tempfile.TemporaryDirectory() as folder:
        return list(map(launcher, configs))


def times_ms(launchers, rounds):
    """Each round gives each config, in a new order, a burst of launches, of which the median counts.

    A config's time is the lower decile of those, since a shared machine is slow for seconds on end.
    """
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), os.sched_getaffinity(0))
    bursts = {launch: [] for launch in launchers}
    until = time.monotonic() + rounds * ROUND_S
    while len(bursts[launchers[0]]) < rounds or time.monotonic() < until:
        for launch in random.sample(launchers, len(launchers)):
            bursts[launch].append(statistics.median(launch() for _ in range(BURST)))
    return [sorted(bursts[launch])[len(bursts[launch]) // 10] for launch in launchers]


def read_clock(kernel, configs, rounds, environment=None):
    """Run this file in a process of its own."""
    command = [sys.executable, __file__, kernel, str(rounds)]
    return json.loads(subprocess.check_output(command, input=json.dumps(configs), text=True, env=environment))


if __name__ == "__main__":
    kernel, rounds = sys.argv[1], int(sys.argv[2])
    make_launchers = c_launchers if kernel == "scale" else opencl_launchers
    launchers = make_launchers(kernel, json.load(sys.stdin))
    first_ms = [launch() for launch in launchers]
    print(json.dumps(times_ms(launchers, rounds) if rounds else first_ms))
