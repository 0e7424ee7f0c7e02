"""Measures how soon input past a limit is refused, and how time and memory grow below the limits."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from common import cold, print_table

TESTS = str(Path(__file__).parents[1] / "tests")
sys.path.insert(0, TESTS)
import sized  # noqa: E402

TUNE = [sys.executable, "-m", "tunefleet"]
CAP_S = 5
CAP_BYTES = 1 << 30

# A process inherits its parent's peak memory, so a small one in between does the measuring.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(code, time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
PRETEND = f"""
import sys; sys.path.insert(0, {TESTS!r})
from pathlib import Path
from stores import by_size, pretend, write_tiled
pretend(write_tiled(Path()), by_size, {{"n": range(1000, 1000 + int(sys.argv[1]))}}, strategy="guided", budget=8)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float
    """The peak memory of the largest process."""

    def __str__(self):
        return f"{self.seconds:.1f}; {self.mib:.0f}"


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (CAP_S, CAP_S))
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))


def measure(write, limit, exit_code):
    """`write` makes the input files, and returns a whole command or the arguments of `tune`."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), cold():
        command = write()
        if not os.path.isabs(command[0]):
            command = [*TUNE, *command]
        measured = [sys.executable, "-c", MEASURE, *command]
        done = subprocess.run(measured, capture_output=True, text=True, preexec_fn=limit)
    code, seconds, mib = done.stdout.split()
    assert int(code) == exit_code, (code, done.stderr)
    return Cost(float(seconds), float(mib))


def least_of_three(write, limit=None, exit_code=0):
    costs = [measure(write, limit, exit_code) for _ in range(3)]
    return Cost(min(cost.seconds for cost in costs), min(cost.mib for cost in costs))


def refusals():
    yield ["(none: `tune space` on a small workload)", least_of_three(sized.workload, cap)]
    for name, (write, _) in sized.PAST_A_LIMIT.items():
        yield [name, least_of_three(write, cap, exit_code=2)]


def search(parameters):
    sized.parameters(parameters)
    return ["submit", "w.toml", "--no-ray", "--budget", "30"]


def studies(count):
    return [sys.executable, "-c", PRETEND, str(count)]


USUAL = {
    "listed values": (sized.values, 10_000),
    "constraints": (sized.constraints, 100),
    "derived names": (sized.derived, 100),
    "linked configs": (sized.configs, 400_000),
    "a blocked dimension's length": (sized.blockings, 4096),
    "headers": (sized.headers, 300),
    "source lines": (sized.source_lines, 5000),
    "bytes in each of two arguments": (sized.buffer, 16 << 20),
    "imported results": (sized.results, 10_000),
    "a recording's rows": (sized.recording, 100_000),
    "parameters, in a job of 30 trials": (search, 30),
    "studies, with simulated workers": (studies, 100),
}


def growth():
    for name, (write, size) in USUAL.items():
        usual = least_of_three(partial(write, size))
        large = least_of_three(partial(write, 10 * size))
        yield [
            name,
            f"{size:,}",
            f"{usual.seconds:.1f}, {large.seconds:.1f}",
            f"{large.seconds / usual.seconds:.1f}",
            f"{usual.mib:.0f}, {large.mib:.0f}",
            f"{large.mib / usual.mib:.1f}",
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["refusals", "growth"], help="refusals, growth")
    parts = parser.parse_args().parts
    if "refusals" in parts:
        print_table(["Past the limit on", "Seconds; MiB"], refusals())
    if "growth" in parts:
        print_table(["Input", "Usual size", "Seconds at 1× and 10×", "Ratio", "MiB", "Ratio"], growth())
