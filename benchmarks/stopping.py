"""Sets `--budget auto` beside the fixed budget of the same mean length, on recorded spaces."""

import argparse
import statistics
from pathlib import Path

import numpy as np
from common import print_table, use_one_blas_thread

import tunefleet

LONG_SEARCH = 100


def score_at(result, evaluations):
    """A fixed budget that is not a whole number scores between its neighbours."""
    return np.interp(evaluations, range(1, len(result.curve) + 1), result.curve)


def rows(paths, options):
    autos = [tunefleet.replay(path, budget="auto", **options) for path in paths]
    mean_length = statistics.fmean(auto.mean_evaluations for auto in autos)
    longest = max(LONG_SEARCH, int(mean_length) + 1)
    table = []
    for path, auto in zip(paths, autos, strict=True):
        fixed = tunefleet.replay(path, budget=longest, **options)
        scores = [auto.mean_fraction, score_at(fixed, mean_length), score_at(fixed, LONG_SEARCH)]
        table.append(scores)
        span = f"{min(auto.evaluations)} to {max(auto.evaluations)}"
        yield [path.stem, f"{auto.mean_evaluations:.0f} ({span})", *(f"{score:.3f}" for score in scores)]
    yield ["mean", f"{mean_length:.0f}", *(f"{score:.3f}" for score in np.mean(table, axis=0))]


def main():
    use_one_blas_thread()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--in-flight", type=int, default=1)
    parser.add_argument("--noise", type=float, default=0, help="a share, such as 0.04")
    arguments = parser.parse_args()
    options = {"seeds": arguments.seeds, "in_flight": arguments.in_flight, "noise": arguments.noise}
    header = ["Space", "Trials of auto", "Score of auto", "Of the same mean budget", f"Of {LONG_SEARCH} trials"]
    print_table(header, rows(arguments.spaces, options))


if __name__ == "__main__":
    main()
