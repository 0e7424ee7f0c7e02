"""Runs jobs while another process disturbs the cores, and checks their winners against a quiet, long measurement."""

import argparse
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from common import cold, instance_here, long_measurement, print_table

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
    with cold() as store, disturbed():
        jobs = (
            tunefleet.submit(workload, budget=None, store=store, fresh=True, ray=False, seed=seed)
            for seed in range(runs)
        )
        return [job.studies[0].best for job in jobs]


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


def rows(runs, planted_too):
    workload = KERNELS / "smooth.toml"
    found = winners(workload, runs)
    instance, device = instance_here(workload)
    space = build_space(instance)
    rough = dict(zip(map(space.key, space), long_measurement(instance, device, list(space), 5), strict=True))
    keys = list({*sorted(rough, key=rough.get)[:24], *(space.key(each.config) for each in found)})
    true = dict(zip(keys, long_measurement(instance, device, list(map(space.config, keys)), 150), strict=True))
    behind = [true[space.key(each.config)] / min(true.values()) - 1 for each in found]
    yield ["Winner within 3% of the best", sum(each <= 0.03 for each in behind), f"at worst {max(behind):.1%} behind"]
    if not planted_too:
        return
    with tempfile.TemporaryDirectory() as folder:
        found = winners(chains(folder, [1000] * 200), runs)
        yield ["200 identical configs: no gain claimed", sum(each.speedup == 1 for each in found), ""]
        planted = random.Random(0).randrange(1, 200)
        found = winners(chains(folder, [870 if number == planted else 1000 for number in range(200)]), runs)
    gains = [each.speedup for each in found if each.config == {"COPY": planted}]
    yield ["One of 200 is 15% faster: found", len(gains), f"gains of {min(gains):.3f} to {max(gains):.3f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--first-only", action="store_true", help="leave the identical and planted configs out")
    arguments = parser.parse_args()
    print_table(["Check", f"Of {arguments.runs} runs", ""], rows(arguments.runs, not arguments.first_only))
