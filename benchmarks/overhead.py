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


def per_trial(language, *options):
    _, trials, _ = job(language, "--budget=all", *options)
    whole = (trials[-1]["at"] - trials[1]["at"]) / (len(trials) - 2) * 1e3
    outside = whole - statistics.fmean(each["wall_ms"] for each in trials[2:])
    launches = statistics.fmean(
        len(each["samples_ms"]) + len(json.loads(each["extra"])["warm_up_ms"]) for each in trials
    )
    return [f"{language} {' '.join(options)}", f"{whole:.2f}", f"{outside:.2f}", f"{launches:.0f}"]


def start_up(*options):
    runs = []
    for _ in range(3):
        _, (trial,), moments = job("opencl", "--budget=1", *options)
        runs.append([*moments, trial["at"]])
    return [" ".join(options) or "Ray", *(f"{statistics.median(each):.1f}" for each in zip(*runs, strict=True))]


if __name__ == "__main__":
    cases = [("opencl",), ("opencl", "--no-ray"), ("c",)]
    print_table(
        ["An empty kernel", "Whole trial, ms", "Outside the child, ms", "Samples"], (per_trial(*each) for each in cases)
    )
    print()
    header = [
        "Seconds from the command",
        "Job made",
        "Inputs made",
        "Devices probed",
        "Worker ready",
        "First trial done",
    ]
    print_table(header, (start_up(*each) for each in [(), ("--no-ray",)]))
