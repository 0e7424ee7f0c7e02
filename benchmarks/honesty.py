"""Runs jobs while another process disturbs the cores, and checks their winners against a quiet, long measurement."""

import argparse
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from common import cold, print_table
from measuring import instance_here, true_times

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


def winners(workload, runs):
    found = []
    with cold() as store, disturbed():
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
    """The true best is sought among the winners and the 24 fastest of a rough measurement."""
    workload = KERNELS / "smooth.toml"
    found = winners(workload, runs)
    instance, device = instance_here(workload)
    space = build_space(instance)
    winning_keys = [space.key(winner.config) for winner in found]
    rough_ms = true_times(instance, device, space, list(map(space.key, space)), rounds=5)
    leaders = sorted(rough_ms, key=rough_ms.get)[:24]
    true_ms = true_times(instance, device, space, list({*leaders, *winning_keys}), rounds=150)
    best_ms = min(true_ms.values())
    behind = [true_ms[key] / best_ms - 1 for key in winning_keys]
    near = sum(share <= 0.03 for share in behind)
    return ["Winner within 3% of the best", near, f"at worst {max(behind):.1%} behind"]


def no_false_gain(runs):
    with tempfile.TemporaryDirectory() as folder:
        found = winners(chains(folder, [1000] * 200), runs)
    return ["200 identical configs: no gain claimed", sum(winner.speedup == 1 for winner in found), ""]


def planted_gain(runs):
    planted = random.Random(0).randrange(1, 200)
    lengths = [1000] * 200
    lengths[planted] = 870
    with tempfile.TemporaryDirectory() as folder:
        found = winners(chains(folder, lengths), runs)
    gains = [winner.speedup for winner in found if winner.config == {"COPY": planted}]
    return ["One of 200 is 15% faster: found", len(gains), f"gains of {min(gains):.3f} to {max(gains):.3f}"]


def rows(runs, planted_too):
    yield near_the_best(runs)
    if planted_too:
        yield no_false_gain(runs)
        yield planted_gain(runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--first-only", action="store_true", help="leave the identical and planted configs out")
    arguments = parser.parse_args()
    print_table(["Check", f"Of {arguments.runs} runs", ""], rows(arguments.runs, not arguments.first_only))
