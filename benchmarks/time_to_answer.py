"""Simulates how much sooner than Kernel Tuner a search reaches the score of its 200 evaluations, on recorded spaces.

Kernel Tuner builds and launches one config after the other. It is charged in two ways: the times that it took when the
spaces were recorded, with 32 launches for each config, and the same builds with its default of 7 launches. Neither side
is charged its start, its strategy's own time or a final.
"""

import argparse
import json
import math
import statistics
from pathlib import Path

import pyarrow.parquet as pq
from common import print_table, use_one_blas_thread
from search_quality import BUDGET, kernel_tuner

import tunefleet
from tunefleet.storage.recorded import read_recording

PEER = "adaptive_tabu_greywolf"
PEER_LAUNCHES = 7
COMPILE_CORES = (1, 8)
OUR_BUDGETS = (64, 160, 400)


def peer(path, seeds):
    """Return Kernel Tuner's mean score, and its mean seconds as recorded and with its default launches."""
    known = read_recording(path, with_builds=True)
    benchmark_ms = {known.space.key(row): row["benchmark_ms"] or 0 for row in pq.read_table(path).to_pylist()}
    runs = []
    for seed in range(seeds):
        tried = kernel_tuner(path, seed, (), PEER)[:BUDGET]
        builds_ms = sum(known.compile_ms[key] for key in tried)
        recorded_ms = builds_ms + sum(benchmark_ms[key] for key in tried)
        default_ms = builds_ms + PEER_LAUNCHES * sum(known.times_ms[key] or 0 for key in tried)
        runs.append([known.fractions(tried, BUDGET)[-1], recorded_ms / 1e3, default_ms / 1e3])
    return [statistics.fmean(column) for column in zip(*runs, strict=True)]


def seconds_to_reach(score, path, seeds, cores):
    """Return when the mean score of our searches reaches this one. Short searches are cheap, and are tried first."""
    for budget in OUR_BUDGETS:
        result = tunefleet.replay(path, budget=budget, seeds=seeds, wall_clock=True, compile_cores=cores)
        for second, fraction in result.timeline:
            # Once a search has ended, the mean may understate what a longer one would have reached. That is never
            # in our favour.
            if fraction >= score:
                return second
    return math.inf


def rows(paths, seeds, peers):
    all_ratios = []
    for path in paths:
        score, *peer_s = peers[path.name]
        our_s = [seconds_to_reach(score, path, seeds, cores) for cores in COMPILE_CORES]
        ratios = [theirs / ours for theirs in peer_s for ours in our_s]
        all_ratios.append(ratios)
        yield [path.stem, f"{score:.3f}", *(pair(each) for each in (peer_s, our_s, ratios[:2], ratios[2:]))]
    means = [math.prod(column) ** (1 / len(column)) for column in zip(*all_ratios, strict=True)]
    yield ["geometric mean", "", "", "", pair(means[:2]), pair(means[2:])]


def pair(numbers):
    return ", ".join(f"{number:,.1f}" for number in numbers)


def main():
    use_one_blas_thread()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a file that keeps Kernel Tuner's figures for the next run")
    arguments = parser.parse_args()
    peers = {}
    if arguments.keep and arguments.keep.exists():
        peers = json.loads(arguments.keep.read_text())
    for path in arguments.spaces:
        if path.name not in peers:
            peers[path.name] = peer(path, arguments.seeds)
    if arguments.keep:
        arguments.keep.write_text(json.dumps(peers))
    header = ["Space", "Its score", "Its seconds: as recorded, with 7 launches", "Our seconds: 1 core, 8 cores"]
    header += ["Times sooner than as recorded", "Than with 7 launches"]
    print_table(header, rows(arguments.spaces, arguments.seeds, peers))


if __name__ == "__main__":
    main()
