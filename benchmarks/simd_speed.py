"""Tunes convert, reduce and sliding-window on one core, beside NumPy, plain loops and the memory's bandwidth."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import cold, median_ms, print_table, use_one_blas_thread

import tunefleet

PLAIN = Path(__file__).parent / "kernels/plain.c"
LARGE = 1 << 28
RANDOM = np.random.default_rng(0)


def winner_ms(workload, problem=None, budget=60):
    with cold() as store:
        (study,) = tunefleet.submit(workload, problem, budget=budget, store=store, workers=1, ray=False).studies
    return study.best.time_ms


def plain_ms(function, n, x, y):
    """Time a function of plain.c at -O3 -march=native, in the tuner's own loop. `x` and `y` are a type and a length."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "plain.c").write_bytes(PLAIN.read_bytes())
        Path(folder, "plain.toml").write_text(f"""
            kernel = {{ source = "plain.c", function = "{function}" }}
            arguments = [
                {{ name = "n", type = "uint64", value = {n} }},
                {{ name = "x", type = "{x[0]}", shape = [{x[1]}] }},
                {{ name = "y", type = "{y[0]}", shape = [{y[1]}], access = "out" }},
            ]""")
        return winner_ms(Path(folder, "plain.toml"))


def row(label, ours_ms, numpy_ms, loop_ms=None):
    over_loop = f"{loop_ms / ours_ms:.2f}" if loop_ms else ""
    return [label, f"{ours_ms * 1e3:.3g}", f"{numpy_ms / ours_ms:.2f}", over_loop]


def convert_row(n):
    x = RANDOM.integers(-128, 128, n, np.int8)
    y = np.empty(n, np.float32)

    def in_numpy():
        y[:] = x
        np.subtract(y, np.float32(1), out=y)
        np.multiply(y, np.float32(0.25), out=y)

    loop_ms = plain_ms("convert", n, ("int8", n), ("float32", n))
    return row(f"convert, n={n:,}", winner_ms("convert", {"n": n}), median_ms(in_numpy), loop_ms)


def reduce_row(op, dtype, n=32768):
    x = (RANDOM.random(n) * 200).astype(dtype)
    if op == "max":
        numpy_ms = median_ms(x.max)
        outputs = 1
    else:
        numpy_ms = median_ms(lambda: (x.min(), x.max()))
        outputs = 2
    loop_ms = plain_ms(f"{op}_{dtype}", n, (dtype, n), (dtype, outputs))
    ours_ms = winner_ms("reduce", {"n": n, "op": op, "dtype": dtype})
    return row(f"reduce, {op} of {n:,} {dtype}", ours_ms, numpy_ms, loop_ms)


def window_row(m, n=100_000):
    signal = RANDOM.random(n, np.float32)
    weights = RANDOM.random(m, np.float32)
    ours_ms = winner_ms("sliding-window", {"n": n, "m": m})
    return row(f"sliding-window, n={n:,}, {m} weights", ours_ms, median_ms(lambda: np.correlate(signal, weights)))


def in_cache():
    yield from map(convert_row, (5760, 51840))
    yield from (reduce_row(op, dtype) for dtype in ("float16", "float32", "uint8") for op in ("max", "minmax"))
    yield from map(window_row, (5, 64))


def in_memory():
    """Bandwidth is that of an OR over the array for reading, and the better of memset and memcpy for writing."""
    reading = LARGE / plain_ms("read_all", LARGE // 8, ("uint64", LARGE // 8), ("uint64", 1))
    writing = max(
        LARGE / plain_ms("write_all", LARGE, ("uint8", 1), ("uint8", LARGE)),
        2 * LARGE / plain_ms("copy_all", LARGE, ("uint8", LARGE), ("uint8", LARGE)),
    )

    def share(label, ours, peak):
        return [label, f"{ours / 1e6:.1f}", f"{peak / 1e6:.1f}", f"{ours / peak:.2f}"]

    n = LARGE // 4
    bytes_moved = 5 * n  # Each element is read as one byte and written as four.
    yield share("convert", bytes_moved / winner_ms("convert", {"n": n}, 10), writing)
    for dtype in ("float16", "float32", "uint8"):
        problem = {"n": LARGE // np.dtype(dtype).itemsize, "op": "minmax", "dtype": dtype}
        yield share(f"reduce, minmax of {dtype}", LARGE / winner_ms("reduce", problem, 10), reading)


def timing_accuracy():
    """A chain that takes about 200 ns should take a ten-thousandth of one that is 10,000 times as long."""
    word = ("uint64", 1)
    long_steps = 1_500_000
    step_ns = plain_ms("chain", long_steps, word, word) * 1e6 / long_steps
    steps = round(200 / step_ns)
    measured_ns = plain_ms("chain", steps, word, word) * 1e6
    print(f"A kernel of {steps * step_ns:.1f} ns is measured as {measured_ns:.1f} ns.\n")


if __name__ == "__main__":
    use_one_blas_thread()
    if "--large-only" not in sys.argv:
        print_table(["Problem", "Winner, µs", "Times NumPy", "Times a plain loop"], in_cache())
        print()
    timing_accuracy()
    print_table(["256 MiB", "Winner, GB/s", "Bandwidth, GB/s", "Share"], in_memory())
