"""Measures how soon input past a limit is refused, and how time and memory grow below the limits."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from common import cold, print_table

TESTS = str(Path(__file__).parents[1] / "tests")
sys.path.insert(0, TESTS)
import sized  # noqa: E402

TUNE = [sys.executable, "-m", "tunefleet"]
CAP_S, CAP_BYTES = 5, 1 << 30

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


def measure(write, capped=False):
    """Return the exit code, the seconds, the largest process's MiB, and what was printed on stderr."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (CAP_S, CAP_S))
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))

    with tempfile.TemporaryDirectory() as folder, chdir(folder), cold():
        command = write()
        command = command if os.path.isabs(command[0]) else [*TUNE, *command]
        done = subprocess.run(
            [sys.executable, "-c", MEASURE, *command],
            capture_output=True,
            text=True,
            preexec_fn=cap if capped else None,
        )
    return *map(float, done.stdout.split()), done.stderr


def least(write, capped=False, code=0):
    runs = [measure(write, capped) for _ in range(3)]
    assert all(run[0] == code for run in runs), runs
    return min(run[1] for run in runs), min(run[2] for run in runs)


def refusals():
    yield ["(none: `tune space` on a small workload)", "{:.1f}; {:.0f}".format(*least(sized.workload, True))]
    for name, (write, _) in sized.PAST_A_LIMIT.items():
        yield [name, "{:.1f}; {:.0f}".format(*least(write, True, code=2))]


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
    "studies, with pretend workers": (studies, 100),
}


def growth():
    for name, (write, size) in USUAL.items():
        (usual_s, usual_mib), (large_s, large_mib) = (least(lambda n=n, w=write: w(n)) for n in (size, 10 * size))
        times, memory = f"{usual_s:.1f}, {large_s:.1f}", f"{usual_mib:.0f}, {large_mib:.0f}"
        yield [name, f"{size:,}", times, f"{large_s / usual_s:.1f}", memory, f"{large_mib / usual_mib:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["refusals", "growth"], help="refusals, growth")
    parts = parser.parse_args().parts
    if "refusals" in parts:
        print_table(["Past the limit on", "Seconds; MiB"], refusals())
    if "growth" in parts:
        print_table(["Input", "Usual size", "Seconds at 1× and 10×", "Ratio", "MiB", "Ratio"], growth())
