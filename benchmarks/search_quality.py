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
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import print_table, use_one_blas_thread

from tunefleet.search.replay import replay_once
from tunefleet.search.strategies import describe_strategy, find_strategy
from tunefleet.search.strategies.hints import Hint
from tunefleet.storage.recorded import read_recording

BUDGET, STEPS = 200, (25, 50, 100, 200)
TPE = f"{Path(__file__).parents[1]}/examples/optuna_strategy.py:Tpe"
recording = cache(read_recording)


def ours(path, seed, others, strategy="guided", **options):
    return replay_once(recording(path), find_strategy(*describe_strategy(strategy)), seed, BUDGET, **options)


cold = cache(lambda path, seed: ours(path, seed, ()))


def warm(path, seed, others, found_by="guided", spoil=lambda times, draw: times):
    """Each other device gives the 200 trials of a search of its own, which had another seed."""
    hints, draw = [], random.Random(seed)
    for other in others:
        known = recording(other)
        keys = cold(other, seed + 1) if found_by == "guided" else draw.sample(list(known.times_ms), BUDGET)
        times = spoil([known.times_ms[key] for key in keys], draw)
        hints.append(Hint(other.name, list(zip(map(known.space.config, keys), times, strict=True))))
    return ours(path, seed, others, hints=hints)


def shuffle(times, draw):
    return draw.sample(times, len(times))


def reverse(times, draw):
    return [each and 1 / each for each in times]


def kernel_tuner(path, seed, others, strategy):
    """Its own simulation mode, with a fresh search space for each run."""
    from kernel_tuner import tune_kernel

    known = recording(path)
    parameters = {name: sorted(known.space.values(name)) for name in known.names}
    costs = dict.fromkeys(("compile_time", "benchmark_time", "verification_time", "strategy_time", "framework_time"), 0)
    header = {"device_name": "recorded", "kernel_name": "k", "problem_size": 1, "objective": "time"}
    header |= {"tune_params_keys": known.names, "tune_params": parameters}
    header["cache"] = {
        ",".join(map(str, key)): known.space.config(key)
        | costs
        | {"time": time_ms or "RuntimeFailedConfig", "times": [0]}
        for key, time_ms in known.times_ms.items()
    }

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
    return list(dict.fromkeys(known.space.key(each) for each in results))


RUNS = {
    "guided": lambda path, seed, others: cold(path, seed),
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


def score(paths, seeds, names):
    """Return each run's curves and its milliseconds of CPU time for a proposal, for spaces of one kernel."""
    scores = {}
    for name in names:
        started = time.process_time()
        curves = [
            recording(path).fractions(RUNS[name](path, seed, [each for each in paths if each != path]), BUDGET)
            for path in paths
            for seed in range(seeds)
        ]
        scores[name] = curves, (time.process_time() - started) / len(curves) / BUDGET * 1e3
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
        scores = list(pool.map(partial(score, seeds=arguments.seeds, names=names), kernels.values()))
    curves = {name: np.mean([curve for each in scores for curve in each[name][0]], axis=0) for name in names}
    print_table(
        ["Strategy", *map(str, STEPS)], ([name, *(f"{curves[name][n - 1]:.3f}" for n in STEPS)] for name in names)
    )
    if "guided" in names:
        print(f"\nA guided proposal takes at most {max(each['guided'][1] for each in scores):.1f} ms, by kernel.")
    if arguments.plot:
        plot(curves, arguments.plot)


if __name__ == "__main__":
    main()
