"""Tunes `gemm` from cold caches, and times the winner beside NumPy's one-thread SGEMM."""

import argparse
import time

import numpy as np
from common import cold, median_ms, print_table, use_one_blas_thread
from threadpoolctl import threadpool_info

import tunefleet


def tuned(workload, problem, budget):
    with cold() as store:
        started = time.perf_counter()
        (study,) = tunefleet.submit(workload, problem, budget=budget, store=store).studies
        return study.best, time.perf_counter() - started


def gemm_row(size, budget):
    m, n, k = map(int, size.split("x"))
    best, seconds = tuned("gemm", {"m": m, "n": n, "k": k}, budget)
    random = np.random.default_rng(0)
    a, b, c = (random.random(shape, np.float32) for shape in ((m, k), (k, n), (m, n)))
    numpy_ms = median_ms(lambda: np.matmul(a, b, out=c))
    rates = [f"{2e-6 * m * n * k / each:.0f}" for each in (best.time_ms, numpy_ms)]
    return [f"gemm {size}", budget, f"{seconds:.0f} s", *rates, f"{numpy_ms / best.time_ms:.2f}"]


def main():
    use_one_blas_thread()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("sizes", nargs="*", default=["512x512x512"], metavar="MxNxK")
    arguments = parser.parse_args()
    print("NumPy's BLAS:", ", ".join(f"{each['version']} {each.get('architecture')}" for each in threadpool_info()))
    header = ["Problem", "Budget", "Job took", "Winner, GFLOP/s", "NumPy, GFLOP/s", "Ratio"]
    print_table(header, (gemm_row(size, arguments.budget) for size in arguments.sizes))


if __name__ == "__main__":
    main()
