"""How soon a job answers, beside Kernel Tuner, and whether its time holds by the clock of `clock.py`.

Every run is from cold. Those that are compared take turns.
"""

import argparse
import os
import statistics
import tempfile
import time

from clock import KERNELS, SIZES, read_clock
from common import print_table, run_job
from measuring import instance_here
from peer import run_peer

from tunefleet.workloads.spaces import build_space

LEADERS = 16


def script_seconds(kernel, config):
    """A plain script builds one config and launches it once."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.time()
        read_clock(kernel, [config], 0, os.environ | {"POCL_CACHE_DIR": folder, "XDG_CACHE_HOME": folder})
        return time.time() - began


def fastest(peer):
    return min(peer.trials, key=lambda trial: trial["time_ms"])["config"]


def clock_of(kernel, configs, winners):
    """Return a function that gives a winner's time, and the best time. A rough reading of all finds the leaders."""
    rough_ms = read_clock(kernel, configs, 3)
    leaders = sorted(configs, key=lambda config: rough_ms[configs.index(config)])[:LEADERS]
    timed = [config for config in configs if config in leaders or config in winners]
    times_ms = read_clock(kernel, timed, 40)
    return lambda config: times_ms[timed.index(config)], min(times_ms)


def spread(values, form):
    return f"{form.format(statistics.median(values))} ({form.format(min(values))} to {form.format(max(values))})"


def within_a_tenth(shares):
    return f"{sum(abs(share) <= 0.1 for share in shares)} of {len(shares)}: {spread(shares, '{:+.1%}')}"


def column(kernel, runs, peer_runs):
    workload = KERNELS / f"{kernel}.toml"
    instance, _ = instance_here(workload)
    configs = list(build_space(instance))
    jobs, peers, scripts, clocks_ms = [], [], [], []
    for seed in range(runs):
        scripts.append(script_seconds(kernel, configs[0]))
        jobs.append(run_job(workload, "--budget=auto", f"--seed={seed}"))
        clocks_ms += read_clock(kernel, [jobs[-1].best["config"]], 50)
        if seed < peer_runs:
            peers.append(run_peer(instance, configs, "adaptive_tabu_greywolf", seed, threads=1, evaluations=100))
    winners = [job.best["config"] for job in jobs]
    true_ms, best_ms = clock_of(kernel, configs, [*winners, *map(fastest, peers)])
    # Either of a winner's two readings may have fallen into a slow spell.
    clocks_ms = [min(clock_ms, true_ms(winner)) for clock_ms, winner in zip(clocks_ms, winners, strict=True)]
    stated = [job.best["time_ms"] / clock_ms - 1 for job, clock_ms in zip(jobs, clocks_ms, strict=True)]
    seconds = statistics.median(job.seconds for job in jobs)
    peer_seconds = statistics.median(peer.seconds for peer in peers)
    peer_ms = statistics.median(true_ms(fastest(peer)) for peer in peers)
    first_s = statistics.median(job.trials[0]["at"] for job in jobs)
    return {
        "Command to winner": f"{seconds:.1f} s",
        "Trials": spread([len(job.trials) for job in jobs], "{:.0f}"),
        "Kernel Tuner": f"{peer_seconds:.1f} s",
        "Times sooner": f"{peer_seconds / seconds:.1f}",
        "The winner's time over Kernel Tuner's": f"{statistics.median(map(true_ms, winners)) / peer_ms - 1:+.1%}",
        "Command to first trial": f"{first_s:.2f} s",
        "Times a plain script's": f"{first_s / statistics.median(scripts):.1f}",
        "Heat and final": spread([job.final_s for job in jobs], "{:.1f}") + " s",
        "Their share of the job": spread([job.final_s / job.seconds for job in jobs], "{:.0%}"),
        "Stated time within 10% of the clock's": within_a_tenth(stated),
        "Winner within 10% of the best": within_a_tenth([true_ms(winner) / best_ms - 1 for winner in winners]),
        "Called noisy": f"{sum(job.best['noisy'] for job in jobs)} of {runs}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(SIZES))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peer-runs", type=int, default=3)
    arguments = parser.parse_args()
    columns = [column(kernel, arguments.runs, arguments.peer_runs) for kernel in arguments.kernels]
    print_table(["", *arguments.kernels], ([row, *(each[row] for each in columns)] for row in columns[0]))
