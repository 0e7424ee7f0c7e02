"""Measures a built-in workload's whole space, then asks how soon a search comes within 5% of its best config.

The first table replays the real coordinator on those measurements. The second runs real jobs from cold caches.
"""

import argparse
import json
import math
import statistics
from pathlib import Path

from common import print_table, run_job
from measuring import instance_here, true_times
from peer import run_peer

from tunefleet.core.results import Result, Status
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.study import Study
from tunefleet.search.simulation import DEVICE_CLASS, MemoryJournal, SimulatedPool
from tunefleet.search.strategies import STRATEGIES
from tunefleet.workloads.spaces import build_space, default_config

PEERS = ("adaptive_tabu_greywolf", "genetic_algorithm")
WITHIN = 1.05
REMEASURED = 100
SEARCHES = (("guided", 50), ("random", 50), ("random", 200))
REPLAYS = 40


def measure(workload, instance, device, space):
    """Return a row for each config: its key, its milliseconds in the search, and its true milliseconds.

    Only the fastest get a long measurement. The others' times are scaled by how that differs from the search.
    """
    trials = run_job(workload, "--budget=all", "--strategy=random").trials
    seen = {space.key(trial["config"]): trial["time_ms"] for trial in trials}
    leaders = sorted(seen, key=seen.get)[:REMEASURED]
    careful = true_times(instance, device, space, leaders)
    scale = statistics.median(careful[key] / seen[key] for key in leaders)
    return [[key, seen_ms, careful.get(key, seen_ms * scale)] for key, seen_ms in seen.items()]


def replayed(instance, space, seen, true, strategy, budget, seed):
    """Return the true time of the winner of a search on two workers that sees the search's noisy times."""

    def evaluate(study, config):
        return Result(Status.OK, samples_ms=(seen[space.key(config)],))

    default, _ = default_config(instance, space)
    study = Study("", DEVICE_CLASS, STRATEGIES[strategy](space, seed), default, budget, MemoryJournal())
    coordinator = Coordinator(SimulatedPool(2, evaluate, appetite=16), [study])
    while not study.searched:
        coordinator.step()
    return min(true[space.key(config)] for config in study.final().configs)


def score_rows(instance, space, seen, true):
    best = min(true.values())
    for strategy, budget in SEARCHES:
        found = [replayed(instance, space, seen, true, strategy, budget, seed) for seed in range(REPLAYS)]
        score = statistics.fmean(best / time_ms for time_ms in found)
        yield [strategy, budget, f"{score:.4f}"]


def race_row(tuner, runs, good, space):
    """`runs` has the trials of each seed."""
    times = []
    for trials in runs:
        moments = [trial["at"] for trial in trials if space.key(trial["config"]) in good]
        times.append(min(moments, default=math.inf))
    return [tuner, f"{statistics.median(times):.1f}", ", ".join(f"{seconds:.0f}" for seconds in times)]


def race_rows(instance, space, good, seeds):
    runs = [run_job(instance.workload.name, "--budget=100", "--seed", seed).trials for seed in seeds]
    yield race_row("tunefleet", runs, good, space)
    # Kernel Tuner takes one function, so it searches without the plain kernel, which spares it the slowest config.
    configs = [config for config in space if config["STYLE"] != "PLAIN"]
    for strategy in PEERS:
        runs = [run_peer(instance, configs, strategy, seed, until=good, threads=1).trials for seed in seeds]
        yield race_row(f"Kernel Tuner {strategy}", runs, good, space)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--keep", type=Path, help="a file that keeps the measurements for the next run")
    parser.add_argument("--race", type=int, default=0, metavar="SEEDS", help="also race Kernel Tuner (gemm only)")
    arguments = parser.parse_args()
    instance, device = instance_here(arguments.workload)
    space = build_space(instance)
    kept = arguments.keep
    if kept and kept.exists():
        rows = json.loads(kept.read_text())
    else:
        rows = measure(arguments.workload, instance, device, space)
    if kept:
        kept.write_text(json.dumps(rows))
    seen = {tuple(key): seen_ms for key, seen_ms, _ in rows}
    true = {tuple(key): true_ms for key, _, true_ms in rows}
    best = min(true.values())
    good = {key for key, true_ms in true.items() if true_ms <= WITHIN * best}
    print(f"{arguments.workload}: {len(good)} of {space.count} configs are within 5% of the best, {best:.3f} ms\n")
    print_table(["Strategy", "Budget", "Fraction of the best"], score_rows(instance, space, seen, true))
    if arguments.race:
        print()
        print_table(["Tuner", "Median, s", "Each seed"], race_rows(instance, space, good, range(arguments.race)))


if __name__ == "__main__":
    main()
