"""Compares the hypervolume that the guided search reaches in 100 trials with what Optuna's samplers reach in 200."""

import argparse
import json
import statistics
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import print_table, use_one_blas_thread
from front_spaces import HELD_OUT, SPACES

from tunefleet.search.replay import replay_once
from tunefleet.search.scoring import Scoring
from tunefleet.search.strategies import STRATEGIES

OUR_TRIALS = 100
PEER_TRIALS = 200


def ours(recording, objective, seed, strategy="guided", trials=OUR_TRIALS, in_flight=1):
    return replay_once(recording, STRATEGIES[strategy], seed, trials, in_flight, objective=objective).tried


def told_losses(recording, objective):
    """Return a row for each config. A goal that is always positive is told as its logarithm, a failure as the worst."""
    losses = np.full((len(recording.times_ms), len(objective.goals)), np.nan)
    for row, (key, time_ms) in zip(losses, recording.times_ms.items(), strict=True):
        if time_ms:
            metrics = {"time_ms": time_ms, **recording.metrics[key]}
            row[:] = [goal.loss(metrics[goal.metric]) for goal in objective.goals]
    for column in losses.T:
        if np.nanmin(column) > 0:
            column[:] = np.log(column)
    return np.where(np.isnan(losses), np.nanmax(losses, axis=0), losses)


def optuna_run(recording, objective, seed, sampler, **options):
    """Optuna draws a number's place in its list, and a name as a category.

    It knows neither the constraints nor what was tried, and pays for neither: such a proposal becomes the nearest
    config that is allowed and new, and Optuna is told of that one.
    """
    import optuna
    from optuna.distributions import CategoricalDistribution, IntDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    keys = list(recording.times_ms)
    losses = told_losses(recording, objective)
    values, places = zip(*(np.unique(column, return_inverse=True) for column in zip(*keys, strict=True)), strict=True)
    places = np.transpose(places)
    is_name = np.array([each.dtype.kind == "U" for each in values])
    last = places.max(axis=0)
    distributions = {
        name: CategoricalDistribution(range(top + 1)) if is_category else IntDistribution(0, top)
        for name, top, is_category in zip(recording.names, last.tolist(), is_name, strict=True)
    }
    directions = ["minimize"] * len(objective.goals)
    study = optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=seed, **options), directions=directions)
    tie_breaks = np.random.default_rng(seed).random(len(keys)) * 1e-6
    tried = []
    for _ in range(PEER_TRIALS):
        trial = study.ask(distributions)
        steps = abs(places - [trial.params[name] for name in recording.names])
        distances = steps @ np.where(is_name, 0, 1 / last) + (steps[:, is_name] > 0).sum(axis=1) + tie_breaks
        distances[tried] = np.inf
        row = int(distances.argmin())
        tried.append(row)
        if not steps[row].any():
            study.tell(trial, losses[row].tolist())
            continue
        dropped = study.tell(trial, state=optuna.trial.TrialState.FAIL)
        repaired = optuna.trial.create_trial(
            params=dict(zip(recording.names, places[row].tolist(), strict=True)),
            distributions=distributions,
            values=losses[row].tolist(),
            system_attrs=dropped.system_attrs,  # NSGA-II keeps a trial's generation there.
        )
        study.add_trial(repaired)
    return [keys[row] for row in tried]


RUNS = {
    "guided": ours,
    "guided-8": partial(ours, in_flight=8),
    "guided-auto": partial(ours, trials="auto"),
    "random": partial(ours, strategy="random", trials=PEER_TRIALS),
    "tpe": partial(optuna_run, sampler="TPESampler"),
    "nsga2": partial(optuna_run, sampler="NSGAIISampler"),
    "nsga2-20": partial(optuna_run, sampler="NSGAIISampler", population_size=20),
    "gp": partial(optuna_run, sampler="GPSampler"),
}


def tried_by(name, space, recording, objective, seed, keep):
    """Return the configs of one run. With a folder to `keep` them in, a run is made only once."""
    file = keep and keep / f"{space}.{name}.{seed}.json"
    if file and file.exists():
        return list(map(tuple, json.loads(file.read_text())))
    tried = RUNS[name](recording, objective, seed)
    if file:
        file.write_text(json.dumps(tried))
    return tried


def summary(shares):
    """Return the mean and its standard error."""
    error = f" ± {statistics.stdev(shares) / len(shares) ** 0.5:.4f}" if len(shares) > 1 else ""
    return f"{statistics.fmean(shares):.4f}{error}"


def row(space, arguments):
    recording, objective = SPACES[space](arguments.folder)
    scoring = Scoring(recording.losses(objective), is_time=False)
    cells = [space + " (held out)" * (space in HELD_OUT)]
    for name in arguments.runs:
        runs = [tried_by(name, space, recording, objective, seed, arguments.keep) for seed in range(arguments.seeds)]
        cells.append(summary([scoring.fractions(tried, len(tried))[-1] for tried in runs]))
        if name == "guided-auto":
            cells[-1] += f" in {statistics.fmean(map(len, runs)):.0f} trials"
    return cells


def main():
    use_one_blas_thread()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the recorded spaces, named KERNEL-DEVICE.parquet")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--spaces", nargs="+", choices=SPACES, default=list(SPACES))
    usual = [name for name in RUNS if name != "gp"]
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=usual, help="gp needs PyTorch, and is slow")
    parser.add_argument("--keep", type=Path, help="a folder that keeps each run's configs for the next time")
    arguments = parser.parse_args()
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    print_table(["Space", *arguments.runs], (row(space, arguments) for space in arguments.spaces))


if __name__ == "__main__":
    main()
