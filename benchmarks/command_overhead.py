"""Measures what one run of a command costs in tunefleet, beside hyperfine. The program is `true`."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from common import on_one_core, print_table, run_job

CONFIGS = 60
HYPERFINE_RUNS = 2000


def tunefleet(label, files):
    """The whole cost is the time from trial to trial over the runs, so it has the search and the store in it too."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            Path(folder, f"{number}.c").touch()
        Path(folder, "empty.toml").write_text(f"""
            command = {{ run = ["true", "{{UNUSED}}"], files = {["*.c"] if files else []} }}
            space.parameters.UNUSED = "range({CONFIGS})" """)
        options = ["--workers=1", "--strategy=random", "--budget=all", "--no-ray", "--no-check"]
        trials = run_job(Path(folder, "empty.toml"), *options).trials
    steady = trials[2:]  # The first bear the worker's start.
    runs = sum(len(trial["samples_ms"]) + len(json.loads(trial["extra"])["warm_up_ms"]) for trial in steady)
    whole_ms = (steady[-1]["at"] - trials[1]["at"]) * 1e3 / runs
    return row(label, statistics.median(ms for trial in steady for ms in trial["samples_ms"]), whole_ms)


def hyperfine():
    with tempfile.NamedTemporaryFile() as report, on_one_core():
        words = ["hyperfine", "--shell=none", "--style=none", f"--runs={HYPERFINE_RUNS}", "--export-json", report.name]
        began = time.perf_counter()
        subprocess.run([*words, "true"], check=True, capture_output=True)
        whole_ms = (time.perf_counter() - began) * 1e3 / HYPERFINE_RUNS
        (result,) = json.loads(Path(report.name).read_text())["results"]
    return row("hyperfine --shell=none", result["median"] * 1e3, whole_ms)


def row(label, stated_ms, whole_ms):
    return [label, f"{stated_ms:.2f}", f"{whole_ms:.2f}", f"{whole_ms - stated_ms:.2f}"]


if __name__ == "__main__":
    rows = [hyperfine(), tunefleet("tunefleet", 0), tunefleet("tunefleet, with 200 files", 200)]
    print_table(["One run of `true`", "Stated time, ms", "Whole cost, ms", "Own cost, ms"], rows)
