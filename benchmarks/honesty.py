"""Runs jobs while another process disturbs the cores, and checks their winners against a quiet, long measurement."""

import argparse
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

from answer import clock_of
from common import cold, print_table
from measuring import instance_here

import tunefleet
from tunefleet.workloads.spaces import build_space

KERNELS = Path(__file__).parent / "kernels"
DISTURBER = """
import os, random, time, numpy
data, cpus = numpy.ones(1 << 23), sorted(os.sched_getaffinity(0))
while True:
    os.sched_setaffinity(0, [random.choice(cpus)])
    until = time.monotonic() + random.uniform(0.02, 0.5)
    while time.monotonic() < until:
        data *= 1.0
    time.sleep(random.uniform(0, 0.3))
"""


@contextmanager
def disturbed():
    """Another process streams through 64 MiB in bursts, on a core of its choice, about two thirds of the time."""
    process = subprocess.Popen([sys.executable, "-c", DISTURBER])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def winners(workload, runs, surroundings=disturbed):
    found = []
    with cold() as store, surroundings():
        for seed in range(runs):
            job = tunefleet.submit(workload, budget=None, store=store, fresh=True, ray=False, seed=seed)
            found.append(job.studies[0].best)
    return found


def chains(folder, lengths):
    """Write a workload whose config number COPY takes lengths[COPY] thousandths of about 100 µs."""
    Path(folder, "chain.c").write_bytes((KERNELS / "chain.c").read_bytes())
    Path(folder, "chain.toml").write_text(f"""
        kernel = {{ source = "chain.c", function = "chain", defines.LENGTH = "{lengths}[COPY]" }}
        space.parameters.COPY = "range({len(lengths)})"
        arguments = [
            {{ name = "n", type = "uint64", value = 80000 }},
            {{ name = "y", type = "uint64", shape = [1], access = "out" }},
        ]""")
    return Path(folder, "chain.toml")


def near_the_best(runs):
    workload = KERNELS / "smooth.toml"
    found = [winner.config for winner in winners(workload, runs)]
    instance, _ = instance_here(workload)
    true_ms, best_ms = clock_of("smooth", list(build_space(instance)), found)
    behind = [true_ms(config) / best_ms - 1 for config in found]
    near = sum(share <= 0.03 for share in behind)
    return ["Winner within 3% of the best", near, f"at worst {max(behind):.1%} behind"]


def no_false_gain(runs):
    with tempfile.TemporaryDirectory() as folder:
        found = winners(chains(folder, [1000] * 200), runs)
    return ["200 identical configs: no gain claimed", sum(winner.speedup == 1 for winner in found), ""]


def planted_gain(runs, gain, surroundings):
    planted = random.Random(0).randrange(1, 200)
    lengths = [1000] * 200
    lengths[planted] = round(1000 / (1 + gain))
    with tempfile.TemporaryDirectory() as folder:
        found = winners(chains(folder, lengths), runs, surroundings)
    gains = [winner.speedup for winner in found if winner.config == {"COPY": planted}]
    where = "undisturbed" if surroundings is nullcontext else "disturbed"
    detail = f"gains of {min(gains, default=1):.3f} to {max(gains, default=1):.3f}"
    return [f"One of 200 is {gain:.0%} faster, {where}: found", len(gains), detail]


CHECKS = {
    "near": near_the_best,
    "identical": no_false_gain,
    "15%": lambda runs: planted_gain(runs, 0.15, disturbed),
    "5%": lambda runs: planted_gain(runs, 0.05, nullcontext),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=list(CHECKS))
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    print_table(["Check", f"Of {arguments.runs} runs", ""], (CHECKS[name](arguments.runs) for name in arguments.checks))
