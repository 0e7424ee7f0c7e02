"""Measures two real workers against one, and the real coordinator and store under many simulated workers."""

import argparse
import random
import resource
import time
from dataclasses import asdict
from pathlib import Path

from common import cold, print_table, run_job
from throughput import rate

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
from tunefleet.workloads.model import DeviceFacts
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
FILES = {"simulated.toml": WORKLOAD, "k.cl": b"__kernel void k(__global float *y) { y[get_global_id(0)] = 1; }"}


class ChargedPool(SimulatedPool):
    """Its clock also runs while the coordinator and the store work, so workers wait for them as real ones would."""

    _left = None

    def poll(self, timeout_s):
        now = self._clock + (time.perf_counter() - self._left if self._left else 0)
        events = super().poll(timeout_s)
        while self._events and self._events[0][0] <= now:
            events += super().poll(0)
        self._clock, self._left = max(now, self._clock), time.perf_counter()
        return events


def simulate(store, strategy, trials, workers, mean_s):
    """Return the trials per second of real time, and the share of the time that workers were busy."""
    draw, busy = random.Random(0), [0.0]

    def evaluate(study, config):
        wall_s = mean_s * min(20, draw.lognormvariate(-0.5, 1))  # One in a hundred takes over six times the mean.
        busy[0] += wall_s
        time_ms = 1 + abs(config["A"] - 17) / 9 + abs(config["B"] - 5) * config["C"] / 400 + (config["E"] == "x")
        if config["D"] == 13 and config["F"]:
            return Result(Status.COMPILE_ERROR, "k.cl:1:1: error: too large", wall_ms=wall_s * 1e3)
        samples = tuple(time_ms * (1 + draw.random() / 50) for _ in range(5))
        return Result(Status.OK, samples_ms=samples, compile_ms=wall_s * 800, wall_ms=wall_s * 1e3)

    workload = restore_workload(FILES, "simulated.toml", "simulated.toml")
    settings, job = Settings([dict(workload.problem)], budget=trials, strategy=strategy), f"{strategy}-{trials}"
    setup = StudySetup(job, workload, settings, settings.problems[0], Device("opencl", "", "", DeviceFacts()))
    record = JobRecord(
        job, workload.name, asdict(settings), [], {}, extra=JobExtra(origin=workload.origin, **source_fields(workload))
    )
    writer, started = JobWriter(Store(store), record), time.perf_counter()
    journal = StoreJournal(setup, writer, lambda text: None)
    study = Study(
        setup.id,
        DEVICE_CLASS,
        STRATEGIES[strategy](setup.space, 0),
        setup.default,
        trials,
        journal,
        controls=True,
    )
    coordinator = Coordinator(pool := ChargedPool(workers, evaluate, min(64, round(6 / mean_s))), [study])
    while not coordinator.finished:
        coordinator.step()
    record.extra.studies = [describe(study, setup)]
    writer.close("finished")
    seconds = time.perf_counter() - started
    assert Store(store).read("trials", ["trial"], job=job, phase="search").num_rows == trials
    return trials / seconds, busy[0] / workers / pool.now()


def simulated_rows(store, strategies, trials=10**6, mean_s=0.5):
    for strategy in strategies:
        per_s, share = simulate(store / strategy, strategy, trials, 1000, mean_s)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        yield [strategy, f"{trials:,}", f"{per_s:,.0f}", f"{share:.1%}", peak]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the stores of the simulated jobs")
    parser.add_argument(
        "parts", nargs="*", default=["random", "guided", "real"], help="strategies to simulate, or real"
    )
    arguments = parser.parse_args()
    with cold() as store:
        header = ["Strategy", "Trials", "Trials/s", "1,000 workers busy", "Peak memory so far, MiB"]
        print_table(
            header, simulated_rows(arguments.keep or store, [each for each in arguments.parts if each != "real"])
        )
    if "real" in arguments.parts:
        runs = (
            run_job(Path(__file__).parent / "kernels/smooth.toml", "--budget=all", "--workers", each) for each in (1, 2)
        )
        one, two = (rate([trial["at"] for trial in trials]) for _, trials, _ in runs)
        print(f"\nOne worker: {one:.1f} configs/s. Two: {two:.1f}, or {two / one:.2f} times as many.")


if __name__ == "__main__":
    main()
