"""Tunes `gemm` and `conv2d` from cold caches, and times the winners beside NumPy on one thread."""

import argparse
import time

import numpy as np
from common import cold, median_ms, print_table, use_one_blas_thread
from threadpoolctl import threadpool_info

import tunefleet

SIZES = ["512x512x512", "1024x1024x1024", "1000x1023x1031"]


def row(label, workload, problem, budget, flops, peer):
    with cold() as store:
        started = time.perf_counter()
        (study,) = tunefleet.submit(workload, problem, budget=budget, store=store).studies
        seconds = time.perf_counter() - started
    ours_ms = study.best.time_ms
    peer_ms = median_ms(peer)
    rates = [f"{flops / time_ms / 1e6:.0f}" for time_ms in (ours_ms, peer_ms)]
    return [label, budget, f"{seconds:.0f} s", *rates, f"{peer_ms / ours_ms:.2f}"]


def random_array(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def gemm_row(size, budget):
    m, n, k = map(int, size.split("x"))
    a = random_array(m, k)
    b = random_array(k, n)
    c = random_array(m, n)
    return row(f"gemm {size}", "gemm", {"m": m, "n": n, "k": k}, budget, 2 * m * n * k, lambda: np.matmul(a, b, out=c))


def conv2d_row(budget):
    """The default problem: ResNet's 3x3 layer with 64 channels on 56x56 pixels."""
    image = random_array(56, 56, 64)
    weights = random_array(576, 64)
    padded = np.zeros((58, 58, 64), np.float32)
    columns = np.empty((56, 56, 3, 3, 64), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
    output = np.empty((56 * 56, 64), np.float32)

    def im2col():
        padded[1:-1, 1:-1] = image
        columns[...] = windows
        np.matmul(columns.reshape(-1, 576), weights, out=output)

    return row("conv2d, beside im2col", "conv2d", {}, budget, 2 * 56 * 56 * 576 * 64, im2col)


def rows(problems, budget):
    for problem in problems:
        if problem == "conv2d":
            yield conv2d_row(budget)
        else:
            yield gemm_row(problem, budget)


def main():
    use_one_blas_thread()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=200)
    parser.add_argument("problems", nargs="*", default=[*SIZES, "conv2d"], metavar="MxNxK|conv2d")
    arguments = parser.parse_args()
    libraries = [f"{library['version']} {library.get('architecture')}" for library in threadpool_info()]
    print("NumPy's BLAS:", ", ".join(libraries))
    header = ["Problem", "Budget", "Job took", "Winner, GFLOP/s", "NumPy, GFLOP/s", "Ratio"]
    print_table(header, rows(arguments.problems, arguments.budget))


if __name__ == "__main__":
    main()
