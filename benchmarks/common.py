"""What the benchmarks share."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from threading import Event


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


def median_ms(function, seconds=1.0):
    """Time a function on one core, in batches long enough to hide the clock's own cost."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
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
    finally:
        os.sched_setaffinity(0, allowed)


def print_table(header, rows):
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def run_job(workload, *options):
    """Run `tune submit` from cold caches. Return its seconds, its search trials, and its start-up."""
    from tunefleet.storage.jobs import read_jobs
    from tunefleet.storage.store import Store

    with cold() as store:
        command = [sys.executable, "-m", "tunefleet", "submit", workload, "--store", store, "--json", *options]
        started = time.time()
        subprocess.run(list(map(str, command)), capture_output=True, check=True)
        seconds = time.time() - started
        rows = sorted(Store(store).rows("trials", phase="search"), key=lambda row: row["finished_at"])
        (record,) = read_jobs(Store(store))
    trials = [
        row | {"at": row["finished_at"].timestamp() - started, "config": json.loads(row["config"])} for row in rows
    ]
    began = record.started_at.timestamp() - started
    return (
        seconds,
        trials,
        [began, *(began + record.extra.start_up_s[name] for name in ("inputs", "devices", "worker"))],
    )


def instance_here(workload, **problem):
    """Return a workload bound to one core of this machine, and that device."""
    from tunefleet.inspection import local_device
    from tunefleet.workloads.instance import Instance
    from tunefleet.workloads.readers.load import load_workload

    loaded = load_workload(workload)
    device = local_device(loaded, ["cpu"], 1)
    return Instance(loaded, {**loaded.problem, **problem}, device.facts), device


def dataset_of(instance):
    from tunefleet.devices.user_code.data_maker import DataMaker
    from tunefleet.workloads.dataset import Draw

    with closing(DataMaker(instance.workload, 600)) as maker:
        return maker.make(Draw(instance.problem, 0)).result()


def long_measurement(instance, device, configs, rounds=9):
    """Return each config's milliseconds: the 5th percentile of many samples, taken in shuffled rounds.

    On a shared machine, that repeats to a few percent, where the median can move by half.
    """
    from tunefleet.devices.protocol import TimeLimits
    from tunefleet.devices.worker.study_state import Assignment, Station
    from tunefleet.devices.worker.supervisor import Bench
    from tunefleet.search.messages import Effort, Lease, Task
    from tunefleet.storage.cache_folder import cache_folder

    samples, allowed = [[] for _ in configs], os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Bench(device, cache_folder(), Path(folder), Event())) as bench,
    ):
        assignment = Assignment("", instance, configs[0], TimeLimits())
        station = Station(bench, nullcontext, lambda draw: dataset_of(instance), assignment, Path(folder))
        for _ in range(rounds):
            for number in random.sample(range(len(configs)), len(configs)):
                task = Task(0, configs[number], Effort.CONTROL)
                samples[number] += station.evaluate(Lease("", (), None, None), task).samples_ms
    os.sched_setaffinity(0, allowed)
    return [sorted(each)[len(each) // 20] for each in samples]
