"""Measures two real workers against one, and the real coordinator and store under many simulated workers."""

import argparse
import random
import resource
import time
from dataclasses import asdict
from pathlib import Path

import pyarrow.dataset as ds
from common import cold, print_table, rate, run_job

from tunefleet.cluster.job.journal import StoreJournal
from tunefleet.cluster.job.status import describe
from tunefleet.cluster.settings import Settings
from tunefleet.cluster.study_setup import StudySetup
from tunefleet.core.results import Result, Status
from tunefleet.devices.device import Device
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.study import Study
from tunefleet.search.simulation import DEVICE_CLASS, SimulatedPool
from tunefleet.search.strategies import STRATEGIES
from tunefleet.storage.extras import JobExtra, source_fields
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.readers.load import restore_workload

WORKLOAD = b"""
name = "simulated"
kernel = { source = "k.cl", function = "k" }
problem.n = 1000
launch.global = ["n"]
arguments = [{ name = "y", type = "float", shape = ["n"], access = "out" }]
work.flops = "2 * n"
[space.parameters]
A = "range(40)"
B = "range(40)"
C = "range(40)"
D = "range(20)"
E = ["x", "y"]
F = [false, true]
"""
KERNEL = b"__kernel void k(__global float *y) { y[get_global_id(0)] = 1; }"
FILES = {"simulated.toml": WORKLOAD, "k.cl": KERNEL}


class ChargedPool(SimulatedPool):
    """Its clock also runs while the coordinator and the store work, so workers wait for them as real ones would."""

    _returned_at = None

    def poll(self, timeout_s):
        now = self._clock
        if self._returned_at:
            now += time.perf_counter() - self._returned_at
        events = super().poll(timeout_s)
        while self._events and self._events[0][0] <= now:
            events += super().poll(0)
        self._clock = max(now, self._clock)
        self._returned_at = time.perf_counter()
        return events


class MadeUpKernel:
    """Invents results for WORKLOAD. `busy_s` adds up how long its trials have taken."""

    def __init__(self, mean_s):
        self.busy_s = 0.0
        self._mean_s = mean_s
        self._draw = random.Random(0)

    def evaluate(self, study, config):
        # One trial in a hundred takes over six times the mean.
        wall_s = self._mean_s * min(20, self._draw.lognormvariate(-0.5, 1))
        self.busy_s += wall_s
        if config["D"] == 13 and config["F"]:
            return Result(Status.COMPILE_ERROR, "k.cl:1:1: error: too large", wall_ms=wall_s * 1e3)
        time_ms = 1 + abs(config["A"] - 17) / 9 + abs(config["B"] - 5) * config["C"] / 400 + (config["E"] == "x")
        samples = tuple(time_ms * (1 + self._draw.random() / 50) for _ in range(5))
        return Result(Status.OK, samples_ms=samples, compile_ms=wall_s * 800, wall_ms=wall_s * 1e3)


def open_study(store, workload_text, strategy, budget, thread=None):
    """Return a study that writes to the store, and a function that ends its job."""
    workload = restore_workload(FILES | {"simulated.toml": workload_text}, "simulated.toml", "simulated.toml")
    settings = Settings([dict(workload.problem)], budget=budget, strategy=strategy)
    job = f"{strategy}-{budget}"
    setup = StudySetup(job, workload, settings, settings.problems[0], Device("opencl", "", "", DeviceFacts()))
    extra = JobExtra(origin=workload.origin, **source_fields(workload))
    record = JobRecord(job, workload.name, asdict(settings), [], {}, extra=extra)
    writer = JobWriter(Store(store), record)
    journal = StoreJournal(setup, writer, lambda text: None)
    chooser = STRATEGIES[strategy](setup.space, 0)
    study = Study(setup.id, DEVICE_CLASS, chooser, setup.default, budget, journal, controls=True, thread=thread)

    def close():
        record.extra.studies = [describe(study, setup)]
        writer.close("finished")

    return study, close


def simulate(store, strategy, trials, workers, mean_s):
    """Return the trials per second of real time, and the share of the time that workers were busy."""
    study, close = open_study(store, WORKLOAD, strategy, trials)
    started = time.perf_counter()
    kernel = MadeUpKernel(mean_s)
    pool = ChargedPool(workers, kernel.evaluate, appetite=min(64, round(6 / mean_s)))
    coordinator = Coordinator(pool, [study])
    while not coordinator.finished:
        coordinator.step()
    close()
    seconds = time.perf_counter() - started
    # Counted without being loaded, so that the peak memory is the job's.
    assert ds.dataset(Path(store, "trials")).count_rows(ds.field("phase") == "search") == trials
    return trials / seconds, kernel.busy_s / workers / pool.now()


def simulated_rows(store, strategies, trials=10**6, mean_s=0.5):
    for strategy in strategies:
        per_s, share = simulate(store / strategy, strategy, trials, 1000, mean_s)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        yield [strategy, f"{trials:,}", f"{per_s:,.0f}", f"{share:.1%}", peak]


def real_rate(workers):
    workload = Path(__file__).parent / "kernels/smooth.toml"
    return rate(run_job(workload, "--budget=all", "--workers", workers).trials)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the stores of the simulated jobs")
    parser.add_argument(
        "parts", nargs="*", default=["random", "guided", "real"], help="strategies to simulate, or real"
    )
    arguments = parser.parse_args()
    strategies = [part for part in arguments.parts if part != "real"]
    if strategies:
        header = ["Strategy", "Trials", "Trials/s", "1,000 workers busy", "Peak memory so far, MiB"]
        with cold() as store:
            print_table(header, simulated_rows(arguments.keep or store, strategies))
    if "real" in arguments.parts:
        one = real_rate(workers=1)
        two = real_rate(workers=2)
        print(f"\nOne worker: {one:.1f} configs/s. Two: {two:.1f}, or {two / one:.2f} times as many.")


if __name__ == "__main__":
    main()
