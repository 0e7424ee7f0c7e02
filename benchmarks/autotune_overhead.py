"""Times what `autotune` adds to a call whose winner is in a winners file, and to the first call of a new process."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from common import cold, median_ms, print_table

import tunefleet

TARGET_US = 5
FILE = "scale.winners.json"


@tunefleet.autotune({"BLOCK": [32, 64]}, ["n"], outputs=["y"], store=FILE)
def scale(n, x, y, BLOCK):
    y[0] = x[0]


def arrays(library):
    if library == "numpy":
        return np.ones(1), np.zeros(1)
    import torch

    return torch.ones(1), torch.zeros(1)


def first_call(library):
    x, y = arrays(library)
    began = time.perf_counter()
    scale(1, x, y)
    print(1e3 * (time.perf_counter() - began), *sorted({"ray", "pyarrow"} & set(sys.modules)))


def measure(library, rounds):
    x, y = arrays(library)
    scale(1, x, y)
    tunefleet.export("scale", FILE)
    plain = scale.__wrapped__
    added_us = [
        1e3 * (median_ms(lambda: scale(1, x, y), 0.1) - median_ms(lambda: plain(1, x, y, 32), 0.1))
        for _ in range(rounds)
    ]
    command = [sys.executable, SCRIPT, "--arrays", library, "--first-call"]
    environment = os.environ | {"TUNE_MODE": "require"}
    runs = [subprocess.check_output(command, env=environment, text=True).split() for _ in range(3)]
    return statistics.median(added_us), statistics.median(float(run[0]) for run in runs), runs[0][1:]


SCRIPT = os.path.abspath(__file__)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arrays", choices=["numpy", "torch"], default="numpy")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--first-call", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.first_call:
        first_call(options.arrays)
        return
    os.environ.pop("TUNE_STORE", None)
    with cold(), tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        added_us, first_ms, heavy = measure(options.arrays, options.rounds)
    header = ["Two arrays of", "µs added to a call", "ms for the first call", "Of Ray and Arrow, it imports"]
    print_table(header, [[options.arrays, f"{added_us:.2f}", f"{first_ms:.0f}", ", ".join(heavy) or "neither"]])
    sys.exit(added_us >= TARGET_US or bool(heavy))


if __name__ == "__main__":
    main()
