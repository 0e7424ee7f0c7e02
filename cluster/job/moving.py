"""Moves a job from local workers to the actors of a private Ray, once it promises to last long enough to repay that."""

import bisect
from collections.abc import Callable, Sequence

from tunefleet.cluster.pool.pool import WorkerPool
from tunefleet.cluster.ray.late import LateRay
from tunefleet.cluster.ray.waits import read_waits
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.study import Stage, Study


class Mover:
    """A worker finishes what it holds before it gives its place to an actor, so no trial is lost or run twice."""

    def __init__(
        self, transport: LateRay, pool: WorkerPool, coordinator: Coordinator, notice: Callable[[str], None]
    ) -> None:
        self._transport = transport
        self._pool = pool
        self._coordinator = coordinator
        self._notice = notice
        self._waits = read_waits()
        self._moments_s: list[float] = []
        self._done: list[int] = []
        """How many trials were done at each of those moments of the search."""

    def tend(self, running: Sequence[Study], time_left_s: float | None) -> None:
        searching = [study for study in running if study.stage is Stage.SEARCH]
        if self._transport.failure:
            self._notice(
                f"warning: the job goes on with local workers, since Ray has failed: {self._transport.failure}"
            )
            self._move(still_pays=False)
        elif self._transport.is_up:
            self._move(still_pays=bool(searching))
        elif not self._transport.is_started and self._is_worth_ray(searching, time_left_s):
            self._transport.start_ray()

    def _move(self, still_pays: bool) -> None:
        for worker in self._transport.local_workers:
            load = self._coordinator.loads.get(worker)
            if load is None:  # It is not ready yet.
                continue
            load.is_leaving = still_pays
            if load.is_leaving and not load.busy:
                self._pool.replace(worker)

    def _is_worth_ray(self, searching: Sequence[Study], time_left_s: float | None) -> bool:
        loads = self._coordinator.loads.values()
        searched_s = self._coordinator.searched_s
        self._moments_s.append(searched_s)
        self._done.append(sum(load.done for load in loads))
        if searched_s * len(loads) < self._waits.work_before_ray_s:
            return False
        left_s = sum(study.configs_left for study in searching) * self._recent_pace_s()
        if time_left_s is not None:
            left_s = min(left_s, time_left_s)
        return left_s * len(loads) > self._waits.work_worth_ray_s

    def _recent_pace_s(self) -> float:
        """Return the seconds for each trial, in the later half of the search. The first trials are far slower."""
        middle = bisect.bisect_left(self._moments_s, self._moments_s[-1] / 2)
        trials = self._done[-1] - self._done[middle]
        return (self._moments_s[-1] - self._moments_s[middle]) / max(1, trials)
