"""What the benchmarks share."""

import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


def use_one_blas_thread():
    """Start this script again, if need be, with NumPy's BLAS on one thread and free to pick its best kernels."""
    forced = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1" or any(name in os.environ for name in forced):
        environment = {name: value for name, value in os.environ.items() if name not in forced}
        os.execve(sys.executable, [sys.executable, *sys.argv], environment | {"OPENBLAS_NUM_THREADS": "1"})


@contextmanager
def cold():
    """Give an empty store and an empty build cache. Yields the store's path."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNE_CACHE_DIR"] = f"{folder}/cache"
        try:
            yield Path(folder, "store")
        finally:
            del os.environ["TUNE_CACHE_DIR"]


def median_ms(function, seconds=1.0):
    """Time a function on one core, in batches long enough to hide the clock's own cost."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        function()
        began = time.perf_counter()
        function()
        repeats = max(1, int(1e-3 / (time.perf_counter() - began)))
        samples = []
        while len(samples) < 5 or time.perf_counter() < began + seconds:
            started = time.perf_counter()
            for _ in range(repeats):
                function()
            samples.append((time.perf_counter() - started) / repeats * 1e3)
        return statistics.median(samples)
    finally:
        os.sched_setaffinity(0, allowed)


def print_table(header, rows):
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
