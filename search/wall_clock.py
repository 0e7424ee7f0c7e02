"""Pretend GPU workers that spend time as real ones do: on builds, and on the launches of a race."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from tunefleet.core.results import Result
from tunefleet.core.values import Config
from tunefleet.search.messages import Evaluated, Lease, Order, Recall, Returned, Task
from tunefleet.search.objectives import PLAIN, Objective
from tunefleet.search.simulation import SimulatedPool

_APPETITE = 64


@dataclass(frozen=True)
class WallClock:
    """`launches` gets a config's time, the one that it races if any, and whether it is its worker's first.

    It returns how often a trial would launch the config.
    """

    compile_cores: int
    launches: Callable[[float, float | None, bool], int]


class BuildingPool(SimulatedPool):
    """Each worker has cores that build its leased configs ahead, while its device measures them in order.

    A result's `compile_ms` is charged to the first core that is free.
    """

    def __init__(
        self, workers: int, evaluate: Callable[[str, Config], Result], clock: WallClock, objective: Objective = PLAIN
    ) -> None:
        super().__init__(workers, evaluate)
        self._launches = clock.launches
        self._objective = objective
        self._cores_free_at = defaultdict[str, list[float]](lambda: [0.0] * clock.compile_cores)
        """A heap for each worker."""
        self._device_free_at = defaultdict[str, float](float)
        self._own_best_ms: dict[str, float] = {}

    def send(self, worker: str, order: Order) -> None:
        match order:
            case Lease():
                for task in order.tasks:
                    self._carry_out(worker, order, task)
            case Recall():
                self._schedule(0, Returned(worker, ()))  # Their builds have begun.
            case _:
                super().send(worker, order)

    def _carry_out(self, worker: str, lease: Lease, task: Task) -> None:
        result = self._evaluate(lease.study, task.config)
        cores = self._cores_free_at[worker]
        built_at = max(self.now(), cores[0]) + (result.compile_ms or 0) / 1e3
        heapq.heapreplace(cores, built_at)
        run_ms = 0.0
        if result.time_ms:
            own_best_ms = self._own_best_ms.get(worker)
            best_ms = lease.best_ms
            if self._objective.is_plain:  # Under another objective, the fastest may be one that cannot win.
                best_ms = min(filter(None, [best_ms, own_best_ms]), default=None)
            is_first = not best_ms and not own_best_ms
            run_ms = result.time_ms * self._launches(result.time_ms, best_ms, is_first)
            self._own_best_ms[worker] = min(result.time_ms, own_best_ms or result.time_ms)
        done_at = max(built_at, self._device_free_at[worker]) + run_ms / 1e3
        self._device_free_at[worker] = done_at
        builders = len(cores) + 1  # A real worker counts the core that drives the device.
        evaluated = Evaluated(worker, task.id, replace(result, wall_ms=run_ms), _APPETITE, _APPETITE // 2, builders)
        self._schedule(done_at - self.now(), evaluated)
