"""What the benchmarks share."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


def use_one_blas_thread():
    """Start this script again, if need be, with NumPy's BLAS on one thread and free to pick its best kernels."""
    forced = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1" or any(name in os.environ for name in forced):
        environment = {name: value for name, value in os.environ.items() if name not in forced}
        os.execve(sys.executable, [sys.executable, *sys.argv], environment | {"OPENBLAS_NUM_THREADS": "1"})


@contextmanager
def cold():
    """Give an empty store and an empty build cache. Yields the store's path."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNE_CACHE_DIR"] = f"{folder}/cache"
        try:
            yield Path(folder, "store")
        finally:
            del os.environ["TUNE_CACHE_DIR"]


@contextmanager
def on_one_core():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def median_ms(function, seconds=1.0):
    """Time a function on one core, in batches long enough to hide the clock's own cost."""
    with on_one_core():
        function()
        began = time.perf_counter()
        function()
        repeats = max(1, int(1e-3 / (time.perf_counter() - began)))
        samples = []
        while len(samples) < 5 or time.perf_counter() < began + seconds:
            started = time.perf_counter()
            for _ in range(repeats):
                function()
            samples.append((time.perf_counter() - started) / repeats * 1e3)
    return statistics.median(samples)


def print_table(header, rows):
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


@dataclass(frozen=True)
class TimedJob:
    """All times are seconds from the command. A trial is a search row, whose `at` says when it was done."""

    seconds: float
    trials: list[dict]
    start_up: list[float]
    """When the job was made, the inputs were made, the devices were probed, and a worker was ready."""
    best: dict | None = None
    final_s: float = 0
    """The time from the last trial of the search to the winner."""


def run_job(workload, *options):
    """Run `tune submit` from cold caches."""
    # Scripts that report their own peak memory import this module too.
    from tunefleet.storage.jobs import read_jobs
    from tunefleet.storage.store import Store

    with cold() as store:
        command = [sys.executable, "-m", "tunefleet", "submit", workload, "--store", store, "--json", *options]
        started = time.time()
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
        seconds = time.time() - started
        trials = sorted(Store(store).rows("trials", phase="search"), key=lambda row: row["finished_at"])
        (record,) = read_jobs(Store(store))
        won_at = max(row["finished_at"] for row in Store(store).rows("winners"))
    for trial in trials:
        trial["at"] = trial["finished_at"].timestamp() - started
        trial["config"] = json.loads(trial["config"])
    made = record.started_at.timestamp() - started
    stages = [made + record.extra.start_up_s[stage] for stage in ("inputs", "devices", "worker")]
    best = json.loads(done.stdout)["studies"][0]["best"]
    return TimedJob(seconds, trials, [made, *stages], best, (won_at - trials[-1]["finished_at"]).total_seconds())


def rate(trials):
    """Configs per second, from when the first was done."""
    moments = [trial["at"] for trial in trials]
    return (len(moments) - 1) / (max(moments) - min(moments))
