"""Measures a built-in workload's whole space, then asks how soon a search comes within 5% of its best config.

The first table replays the real coordinator on those measurements. The second runs real jobs from cold caches.
"""

import argparse
import json
import math
import statistics
from pathlib import Path

from common import instance_here, long_measurement, print_table, run_job
from peer import run_peer

from tunefleet.core.results import Result, Status
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.study import Study
from tunefleet.search.simulation import DEVICE_CLASS, MemoryJournal, SimulatedPool
from tunefleet.search.strategies import STRATEGIES
from tunefleet.workloads.spaces import build_space, default_config

PEERS = ("adaptive_tabu_greywolf", "genetic_algorithm")
WITHIN, REMEASURED = 1.05, 100


def measure(workload, instance, device, space):
    """Return each config's milliseconds from the search, and from a long measurement for the fastest ones."""
    _, trials, _ = run_job(workload, "--budget=all", "--strategy=random")
    seen = {space.key(each["config"]): each["time_ms"] for each in trials}
    leaders = sorted(seen, key=seen.get)[:REMEASURED]
    careful = dict(zip(leaders, long_measurement(instance, device, list(map(space.config, leaders))), strict=True))
    level = statistics.median(careful[key] / seen[key] for key in leaders)
    return [[key, each, careful.get(key, each * level)] for key, each in seen.items()]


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


def soonest(trials, good, space):
    return min((at for at, config in trials if space.key(config) in good), default=math.inf)


def time_to_best(instance, space, good, seeds):
    times = []
    for seed in seeds:
        _, trials, _ = run_job(instance.workload.name, "--budget=100", "--seed", seed)
        times.append(soonest([(each["at"], each["config"]) for each in trials], good, space))
    yield "tunefleet", times
    # Kernel Tuner takes one function, so it searches without the plain kernel, which spares it the slowest config.
    configs = [config for config in space if config["STYLE"] != "PLAIN"]
    for strategy in PEERS:
        runs = (run_peer(instance, configs, strategy, seed, until=good, threads=1)[1] for seed in seeds)
        yield f"Kernel Tuner {strategy}", [soonest([each[:2] for each in run], good, space) for run in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--keep", type=Path, help="a file that keeps the measurements for the next run")
    parser.add_argument("--race", type=int, default=0, metavar="SEEDS", help="also race Kernel Tuner (gemm only)")
    arguments = parser.parse_args()
    instance, device = instance_here(arguments.workload)
    space, kept = build_space(instance), arguments.keep
    rows = (
        json.loads(kept.read_text()) if kept and kept.exists() else measure(arguments.workload, instance, device, space)
    )
    if kept:
        kept.write_text(json.dumps(rows))
    seen, true = ({tuple(row[0]): row[column] for row in rows} for column in (1, 2))
    best = min(true.values())
    good = {key for key, each in true.items() if each <= WITHIN * best}
    print(f"{arguments.workload}: {len(good)} of {space.count} configs are within 5% of the best, {best:.3f} ms\n")
    scores = (
        (strategy, budget, [best / replayed(instance, space, seen, true, strategy, budget, seed) for seed in range(40)])
        for strategy, budget in (("guided", 50), ("random", 50), ("random", 200))
    )
    print_table(
        ["Strategy", "Budget", "Fraction of the best"], ([a, b, f"{statistics.fmean(c):.4f}"] for a, b, c in scores)
    )
    if arguments.race:
        print()
        print_table(
            ["Tuner", "Median, s", "Each seed"],
            (
                [name, f"{statistics.median(times):.1f}", ", ".join(f"{each:.0f}" for each in times)]
                for name, times in time_to_best(instance, space, good, range(arguments.race))
            ),
        )


if __name__ == "__main__":
    main()
