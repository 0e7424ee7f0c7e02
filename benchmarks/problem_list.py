"""Tunes a list of shapes as one job and as a job for each, both with `--budget auto`, and compares time and winners.

Every job starts with an empty store and an empty build cache. With --shared-cache, the separate jobs have one store and
one cache among them, as a shell loop would. The two winners of a shape are then timed side by side, outside any job.
"""

import argparse
import itertools
import json
import random
import resource
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from common import cold, print_table
from measuring import long_measurement
from targets import Targets

from tunefleet.inspection import local_device
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload

WORKLOAD = Path(__file__).parent / "kernels/product.toml"
SIZES = (16, 24, 32, 48, 64, 96, 128, 192, 256)


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    studies: list[dict]


def shapes(count):
    """Return different shapes in no order, the same ones every time."""
    every = [{"m": m, "n": n, "k": k} for m, n, k in itertools.product(SIZES, repeat=3)]
    random.Random(0).shuffle(every)
    return every[:count]


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def tune(problems, store, options):
    file = store.with_name("shapes.jsonl")
    file.write_text("\n".join(map(json.dumps, problems)))
    command = [sys.executable, "-m", "tunefleet", "submit", WORKLOAD, "--problems", file, "--budget", "auto"]
    began, cpu_before = time.monotonic(), cpu_seconds()
    done = subprocess.run([*command, "--store", store, "--json", *options], stdout=subprocess.PIPE, check=True)
    return Run(time.monotonic() - began, cpu_seconds() - cpu_before, json.loads(done.stdout)["studies"])


def separate_jobs(problems, options, shared_cache):
    with cold() if shared_cache else nullcontext() as shared:
        for problem in problems:
            with nullcontext(shared) if shared else cold() as store:
                yield tune([problem], store, options)


def row(label, runs, scale=1):
    seconds = sum(run.seconds for run in runs)
    trials = sum(study["trials"] for run in runs for study in run.studies)
    return [label, *(f"{scale * each:,.0f}" for each in (seconds, sum(run.cpu_seconds for run in runs), trials))]


def slowdowns(listed, separate):
    """Yield the time of the list's winner over that of the separate job's, for each shape that has both."""
    workload = load_workload(WORKLOAD)
    device = local_device(workload, ["cpu"], 1)
    for run in separate:
        (alone,) = run.studies
        (in_list,) = [study for study in listed.studies if study["problem"] == alone["problem"]]
        configs = [in_list["best"]["config"], alone["best"]["config"]]
        in_list_ms, alone_ms = long_measurement(Instance(workload, alone["problem"], device.facts), device, configs)
        yield in_list_ms / alone_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `tune submit`, on both sides.")
    parser.add_argument("--shapes", type=int, default=200)
    parser.add_argument("--every", type=int, default=1, metavar="K", help="run only every K-th separate job")
    parser.add_argument("--shared-cache", action="store_true")
    arguments, options = parser.parse_known_args()
    problems = shapes(arguments.shapes)
    with cold() as store:
        listed = tune(problems, store, options)
    separate = list(separate_jobs(problems[:: arguments.every], options, arguments.shared_cache))
    scale = len(problems) / len(separate)
    label = f"{len(problems)} separate jobs"
    if scale > 1:
        label += f", estimated from {len(separate)} of them"
    rows = [row(f"one job of {len(problems)} shapes", [listed]), row(label, separate, scale)]
    print_table(["", "Seconds", "CPU seconds", "Trials"], rows)
    with cold():
        ratios = list(slowdowns(listed, separate))
    targets = Targets()
    label = f"Time of the list's winner over the separate job's, for {len(ratios)} shapes"
    targets.show(f"{label}, geometric mean", statistics.geometric_mean(ratios), "times")
    print(f"Each: {', '.join(f'{ratio:.2f}' for ratio in sorted(ratios))}")
    separate_s = scale * sum(run.seconds for run in separate)
    targets.judge("Times as fast as separate jobs", separate_s / listed.seconds, least=5)
    targets.exit_if_missed()


if __name__ == "__main__":
    main()
