"""Times a lookup and a report on a store of a million trials."""

import argparse
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from common import cold, print_table
from scaling import FILES, simulate

import tunefleet
from tunefleet.workloads.readers.load import restore_workload


def seconds(function, repeats):
    def once():
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def rows(store, folder):
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    path = folder / "simulated.toml"
    page = folder / "report.html"
    assert tunefleet.best(restore_workload(FILES, "simulated.toml", ""), store=store, device="generic").exact
    for label, n in (("a tuned size", 1000), ("another size, unchecked", 1234)):
        look_up = partial(tunefleet.best, path, {"n": n}, store=store, device="generic", verify=False)
        yield [f"`tunefleet.best`, {label}", f"{1e3 * seconds(look_up, 9):.0f} ms"]
    for arguments in (["best", path, "--device=generic"], ["report", "--output", page]):
        command = [sys.executable, "-m", "tunefleet", *arguments, "--store", store]
        run = partial(subprocess.run, command, check=True, capture_output=True)
        yield [f"`tune {arguments[0]}`, Python's start included", f"{seconds(run, 3):.1f} s"]
    yield ["The report's size", f"{page.stat().st_size / 1e6:.2f} MB"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", type=Path, help="one that scaling.py has kept; default: make one")
    given = parser.parse_args().store
    with cold() as store:
        if not given:
            simulate(store, "random", 10**6, 1000, 0.5)
        print_table(["On a million trials", ""], rows(given or store, store.parent))
