"""Measures what tunefleet itself costs: for each trial, and from the command to the first trial."""

import json
import statistics
import tempfile
from pathlib import Path

from common import print_table, run_job

EMPTY = {
    "opencl": (
        "empty.cl",
        "__kernel void empty(__global int *y) { *y = 1; }",
        "launch = { global = [1], local = [1] }",
    ),
    "c": ("empty.c", "void empty(int *y) { *y = 1; }", ""),
}
TRIALS = 2000


def job(language, *options):
    """All configs give the same code, which does nothing. So nothing is built after the first."""
    file, source, launch = EMPTY[language]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, file).write_text(source)
        Path(folder, "empty.toml").write_text(f"""
            kernel = {{ source = "{file}", function = "empty" }}
            space.parameters.UNUSED = "range({TRIALS})"
            arguments = [{{ name = "y", type = "int", shape = [1], access = "out" }}]
            {launch}""")
        return run_job(Path(folder, "empty.toml"), "--workers=1", "--strategy=random", *options)


def launches_of(trial):
    return len(trial["samples_ms"]) + len(json.loads(trial["extra"])["warm_up_ms"])


def per_trial(language, *options):
    """The first two trials are left out, since they bear the build and the worker's start."""
    trials = job(language, "--budget=all", *options).trials
    steady = trials[2:]
    whole_ms = (steady[-1]["at"] - trials[1]["at"]) / len(steady) * 1e3
    outside_ms = whole_ms - statistics.fmean(trial["wall_ms"] for trial in steady)
    launches = statistics.fmean(map(launches_of, trials))
    return [" ".join([language, *options]), f"{whole_ms:.2f}", f"{outside_ms:.2f}", f"{launches:.0f}"]


def start_up(label, *options):
    runs = []
    for _ in range(3):
        timed = job("opencl", "--budget=1", *options)
        (trial,) = timed.trials
        runs.append([*timed.start_up, trial["at"]])
    medians = [statistics.median(moments) for moments in zip(*runs, strict=True)]
    return [label, *(f"{seconds:.1f}" for seconds in medians)]


if __name__ == "__main__":
    header = ["An empty kernel", "Whole trial, ms", "Outside the child, ms", "Samples"]
    print_table(header, [per_trial("opencl", "--no-ray"), per_trial("c", "--no-ray")])
    print()
    stages = ["Job made", "Inputs made", "Devices probed", "Worker ready", "First trial done"]
    print_table(["Seconds from the command", *stages], [start_up("OpenCL")])
