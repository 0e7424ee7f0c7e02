"""Tunes a built-in CUDA workload from cold caches, and holds its winner to an independent clock and to the card's best.

`gemm-cuda` is timed beside cuBLAS, which needs PyTorch, and `reduce-cuda` beside a copy within the device.
"""

import argparse
import sys

import gpu_clock
import numpy as np
from common import cold
from measuring import dataset_of
from targets import REHEARSAL_HELP, Targets, gpu_for

import tunefleet
from tunefleet.workloads.instance import Instance

# The vector is so long that neither the cache nor the few microseconds of a launch count.
PROBLEMS = {"gemm-cuda": {"m": 4096, "n": 4096, "k": 4096}, "reduce-cuda": {"n": 1 << 28}}
TINY_PROBLEMS = {"gemm-cuda": {"m": 32, "n": 32, "k": 32}, "reduce-cuda": {"n": 4096}}
BATCH_S = 0.2


def tune(workload, device, options):
    """Return the job's study, which has a winner."""
    problem = PROBLEMS[options.workload]
    budget = None
    if options.rehearse:
        problem = TINY_PROBLEMS[options.workload]
        budget = 2
    with cold() as store:
        job = tunefleet.submit(
            workload, problem, budget=budget, time_s=options.seconds, device=device.uid, store=store, ray=False
        )
        if options.trials:
            tunefleet.export(job.job, options.trials, store=store)
    (study,) = job.studies
    print(f"The job is {job.state} after {job.elapsed_s:.0f} s: {study.statuses}", *job.notices, sep="\n", flush=True)
    for failure in study.failures:
        print(f"{failure.count} × {failure.status}, such as {failure.config}: {failure.message[:300]}")
    if not study.best:
        sys.exit(f"There is no winner: {study.message or job.message}")
    print("Winner:", study.best.config, flush=True)
    return study


def check_outputs(loaded, data):
    """Launches that did less than the job's would make the comparison worthless."""
    for name, expected in data.expected.items():
        tolerance = 1e-2 * data.scales.get(name, 0)
        np.testing.assert_allclose(loaded.output(name), expected, rtol=1e-2, atol=tolerance, err_msg=name)


def beside_cublas(instance, data, winner_ms, targets, options):
    a = data.inputs["a"].reshape(instance.shapes["a"])
    b = data.inputs["b"].reshape(instance.shapes["b"])
    flops = 2 * a.size * b.shape[1]
    targets.show("Winner", flops / winner_ms / 1e9, "TFLOP/s")
    if options.rehearse:
        print("cuBLAS cannot run on the stand-in, and is left out.")
        return
    cublas_ms = gpu_clock.wall_ms(cublas_product(a, b), BATCH_S)
    targets.show("cuBLAS in float32, without TF32", flops / cublas_ms / 1e9, "TFLOP/s")
    targets.judge("Share of cuBLAS's speed", cublas_ms / winner_ms, least=0.85)


def cublas_product(a, b):
    """Return a function that queues the product."""
    import torch

    torch.set_float32_matmul_precision("highest")  # This rules TF32 out.
    left = torch.tensor(a, device="cuda")
    right = torch.tensor(b, device="cuda")
    product = torch.matmul(left, right)
    return lambda: torch.matmul(left, right, out=product)


def beside_a_copy(instance, data, winner_ms, targets, options):
    size = data.inputs["x"].nbytes
    winner_rate = size / winner_ms / 1e6
    copy_rate = 2 * size / gpu_clock.wall_ms(gpu_clock.copier(size), BATCH_S) / 1e6
    targets.show("Winner", winner_rate, "GB/s")
    targets.show("A copy, counting what it reads and what it writes", copy_rate, "GB/s")
    targets.judge("Share of the copy's bandwidth", winner_rate / copy_rate, least=0.9)


RIVALS = {"gemm-cuda": beside_cublas, "reduce-cuda": beside_a_copy}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=PROBLEMS)
    parser.add_argument("--seconds", type=float, default=60, help="the length of the search")
    parser.add_argument("--trials", metavar="FILE.csv", help="where to export the job's trials")
    parser.add_argument("--rehearse", action="store_true", help=REHEARSAL_HELP)
    options = parser.parse_args()
    workload = tunefleet.load_workload(options.workload)
    device = gpu_for(workload, options.rehearse)
    study = tune(workload, device, options)

    instance = Instance(workload, study.problem, device.facts)
    data = dataset_of(instance)
    gpu_clock.open_first_gpu()
    loaded = gpu_clock.LoadedConfig(instance.plan(study.best.config), data.inputs)
    winner_ms = gpu_clock.wall_ms(loaded.queue, BATCH_S)
    check_outputs(loaded, data)

    targets = Targets(options.rehearse)
    targets.show("Stated time", study.best.time_ms, "ms")
    targets.show("Time by the host's clock", winner_ms, "ms")
    ratio = study.best.time_ms / winner_ms
    targets.judge(f"Stated time of {options.workload}, over the host's", ratio, least=0.98, most=1.02)
    RIVALS[options.workload](instance, data, winner_ms, targets, options)
    if not study.best.final:
        sys.exit("The job was cut short before its final.")
    targets.exit_if_missed()


if __name__ == "__main__":
    main()
