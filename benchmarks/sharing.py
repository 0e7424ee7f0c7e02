"""How busy the guided strategy keeps 64 pretend workers whose trials take 50 ms.

All runs on the real clock, with the real coordinator, model, thread and store. So a worker waits for every fit that a
real one would wait for. It counts from when the workers join until the last trial is done.
"""

import argparse
import heapq
import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from common import cold, print_table, use_one_blas_thread
from scaling import WORKLOAD, MadeUpKernel, open_study

from tunefleet.search.messages import Evaluated, Lease
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.simulation import SimulatedPool

WORKERS = 64
TRIAL_MS = 50
APPETITE = 64
"""A real worker asks for this many trials of 50 ms at once."""
SMALL = WORKLOAD.replace(b"range(40)", b"range(0, 40, 6)").replace(b"range(20)", b"range(8, 17)")
JOBS = ((SMALL, 2000), (SMALL, 10_000), (SMALL, None), (WORKLOAD, 2000), (WORKLOAD, 10_000))


class RealTimePool(SimulatedPool):
    """Each worker goes through its leases in order. A trial takes TRIAL_MS, give or take a fifth."""

    def __init__(self):
        self._began = time.perf_counter()
        super().__init__(WORKERS, MadeUpKernel(TRIAL_MS / 1e3).evaluate)
        self.busy_s = 0.0
        self.free_at = defaultdict(float)
        self._draw = random.Random(0)

    def now(self):
        return time.perf_counter() - self._began

    def send(self, worker, order):
        if not isinstance(order, Lease):
            return
        for task in order.tasks:
            wall_ms = TRIAL_MS * self._draw.uniform(0.8, 1.2)
            result = replace(self._evaluate(order.study, task.config), compile_ms=0.8 * wall_ms, wall_ms=wall_ms)
            self.busy_s += wall_ms / 1e3
            self.free_at[worker] = max(self.now(), self.free_at[worker]) + wall_ms / 1e3
            self._schedule(self.free_at[worker], Evaluated(worker, task.id, result, APPETITE))

    def poll(self, timeout_s):
        if self._events:
            timeout_s = min(timeout_s, self._events[0][0] - self.now())
        if timeout_s > 0:
            time.sleep(timeout_s)
        events = []
        while self._events and self._events[0][0] <= self.now():
            _, _, event = heapq.heappop(self._events)
            events.append(event)
        return events


def row(workload, budget):
    with cold() as store, ThreadPoolExecutor(1) as thread:
        study, close = open_study(store, workload, "guided", budget, thread)
        pool = RealTimePool()
        coordinator = Coordinator(pool, [study])
        while not study.searched:
            coordinator.step()
        close()
    seconds = max(pool.free_at.values())
    busy = pool.busy_s / WORKERS / seconds
    return [f"{study.space.size:,}", budget or "all", f"{seconds:.1f}", f"{busy:.1%}"]


if __name__ == "__main__":
    use_one_blas_thread()
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_table(["Configs", "Budget", "Seconds", "Workers busy"], (row(*job) for job in JOBS))
