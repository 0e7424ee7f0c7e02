"""Scores strategies on recorded spaces named KERNEL-DEVICE.parquet, beside Kernel Tuner's and Optuna's."""

import argparse
import contextlib
import io
import json
import random
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import print_table, use_one_blas_thread

from tunefleet.search.replay import replay_once
from tunefleet.search.strategies import describe_strategy, find_strategy
from tunefleet.search.strategies.hints import Hint
from tunefleet.storage.recorded import read_recording

BUDGET = 200
STEPS = (25, 50, 100, 200)
TPE = f"{Path(__file__).parents[1]}/examples/optuna_strategy.py:Tpe"
recording = cache(read_recording)


def ours(path, seed, others, strategy="guided", **options):
    return replay_once(recording(path), find_strategy(*describe_strategy(strategy)), seed, BUDGET, **options).tried


@cache
def unhinted(path, seed):
    """The plain guided search, which warm starts on the other devices also draw on."""
    return ours(path, seed, ())


def warm(path, seed, others, found_by="guided", spoil=lambda times, draw: times):
    """Each other device gives the 200 trials of a search of its own, which had another seed."""
    hints = []
    draw = random.Random(seed)
    for other in others:
        known = recording(other)
        keys = unhinted(other, seed + 1) if found_by == "guided" else draw.sample(list(known.times_ms), BUDGET)
        times = spoil([known.times_ms[key] for key in keys], draw)
        configs = map(known.space.config, keys)
        hints.append(Hint(other.name, list(zip(configs, times, strict=True))))
    return ours(path, seed, others, hints=hints)


def shuffle(times, draw):
    return draw.sample(times, len(times))


def reverse(times, draw):
    """Make the fastest the slowest. A failure has no time, and stays one."""
    return [time_ms and 1 / time_ms for time_ms in times]


def kernel_tuner(path, seed, others, strategy):
    """Its own simulation mode, with a fresh search space for each run."""
    from kernel_tuner import tune_kernel

    known = recording(path)
    parameters = {name: sorted(known.space.values(name)) for name in known.names}
    costs = dict.fromkeys(("compile_time", "benchmark_time", "verification_time", "strategy_time", "framework_time"), 0)
    header = {"device_name": "recorded", "kernel_name": "k", "problem_size": 1, "objective": "time"}
    header |= {"tune_params_keys": known.names, "tune_params": parameters}
    header["cache"] = {}
    for key, time_ms in known.times_ms.items():
        outcome = {"time": time_ms or "RuntimeFailedConfig", "times": [0]}
        header["cache"][",".join(map(str, key))] = known.space.config(key) | costs | outcome

    def allowed(config):
        return known.space.key(config) in known.times_ms

    random.seed(seed)
    np.random.seed(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        Path(folder, "cache.json").write_text(json.dumps(header))
        results, _ = tune_kernel(
            "k", "__global__ void k() {}", 1, [], parameters, cache=f"{folder}/cache.json", simulation_mode=True,
            restrictions=allowed, strategy=strategy, strategy_options={"max_fevals": BUDGET}, quiet=True,
        )  # fmt: skip
    return list(dict.fromkeys(known.space.key(result) for result in results))


RUNS = {
    "guided": lambda path, seed, others: unhinted(path, seed),
    "guided, 8 in flight": partial(ours, in_flight=8),
    "guided, warm": warm,
    "guided, warm from random trials": partial(warm, found_by="random"),
    "guided, 5% noise": partial(ours, noise=0.05),
    "guided, warm from shuffled times": partial(warm, spoil=shuffle),
    "guided, warm from reversed times": partial(warm, spoil=reverse),
    "random": partial(ours, strategy="random"),
    "Kernel Tuner genetic_algorithm": partial(kernel_tuner, strategy="genetic_algorithm"),
    "Kernel Tuner adaptive_tabu_greywolf": partial(kernel_tuner, strategy="adaptive_tabu_greywolf"),
    "Optuna TPE": partial(ours, strategy=TPE),
}


@dataclass(frozen=True)
class Score:
    curves: list[list[float]]
    proposal_ms: float
    """The mean CPU time of one proposal."""


def score(paths, seeds, names):
    """Return the score of each of these runs, on the spaces of one kernel."""
    scores = {}
    for name in names:
        started = time.process_time()
        curves = []
        for path in paths:
            others = [other for other in paths if other != path]
            for seed in range(seeds):
                tried = RUNS[name](path, seed, others)
                curves.append(recording(path).fractions(tried, BUDGET))
        cpu_ms = (time.process_time() - started) * 1e3
        scores[name] = Score(curves, cpu_ms / len(curves) / BUDGET)
    return scores


def plot(curves, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    for name, curve in curves.items():
        if not any(word in name for word in ("from", "noise")):
            style = "-" if name.startswith("guided") else "--"
            axes.plot(range(1, BUDGET + 1), curve, style, label=name)
    axes.set(xlabel="Evaluations", ylabel="Fraction of the optimum", xlim=(0, BUDGET), ylim=(0.6, 1.005))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main():
    use_one_blas_thread()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", default="", help="run only the rows whose names hold this")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    kernels = {}
    for path in arguments.spaces:
        kernels.setdefault(path.stem.partition("-")[0], []).append(path)
    names = [name for name in RUNS if arguments.only in name]
    with ProcessPoolExecutor() as pool:
        by_kernel = list(pool.map(partial(score, seeds=arguments.seeds, names=names), kernels.values()))
    curves = {}
    rows = []
    for name in names:
        all_curves = [curve for scores in by_kernel for curve in scores[name].curves]
        curves[name] = np.mean(all_curves, axis=0)
        rows.append([name, *(f"{curves[name][step - 1]:.3f}" for step in STEPS)])
    print_table(["Strategy", *map(str, STEPS)], rows)
    if "guided" in names:
        proposal_ms = max(scores["guided"].proposal_ms for scores in by_kernel)
        print(f"\nFor the costliest kernel, a guided proposal takes {proposal_ms:.1f} ms on average.")
    if arguments.plot:
        plot(curves, arguments.plot)


if __name__ == "__main__":
    main()
