"""Builds a worker's next configs before their turn, and decides how many it should ask for."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace

from tunefleet.core.results import Result
from tunefleet.devices.worker.background_builds import BackgroundBuilds
from tunefleet.devices.worker.study_state import StudyState
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.search.expressions.operators import ceil_div
from tunefleet.search.messages import Effort, Lease, Task

_LARGEST_BATCH = 16
_LARGEST_LEASE = 64
_LEASE_MS = 6000.0
"""A lease should repay its trip and a joint build, and still be short enough for workers to finish together."""


class Prebuilder:
    """With `spare_cpus`, children there build while the device measures. Otherwise the two take turns."""

    def __init__(
        self, supervisor: Supervisor, make_supervisor: Callable[[], Supervisor], spare_cpus: Sequence[int]
    ) -> None:
        self.appetite = 1
        self.reserve = 0
        self._supervisor = supervisor
        self._background = BackgroundBuilds(make_supervisor, spare_cpus)
        self._built: dict[int, Future[float]] = {}
        self._usual_ms: float | None = None

    def evaluate(self, study_state: StudyState, lease: Lease, task: Task, waiting: Sequence[Task]) -> Result:
        """`waiting` has the study's tasks that follow this one."""
        self._prepare(study_state, task, waiting)
        share_ms = self._built.pop(task.id).result() if task.id in self._built else 0.0
        result = study_state.evaluate(lease, task)
        wall_ms = (result.wall_ms or 0) + (0 if self._background else share_ms)
        if result.ok:
            self._adapt(wall_ms)
        return replace(result, compile_ms=share_ms + result.compile_ms if result.compile_ms else None, wall_ms=wall_ms)

    def _prepare(self, study_state: StudyState, task: Task, waiting: Sequence[Task]) -> None:
        new = [each for each in [task, *waiting] if each.effort is Effort.RACE and each.id not in self._built]
        if self._background:
            size = min(_LARGEST_BATCH, 1 + len(new) // (2 * len(self._background)))
            for batch in (new[start : start + size] for start in range(0, len(new), size)):
                built = self._background.submit(*study_state.preparation([each.config for each in batch], singles=True))
                self._built |= {each.id: built for each in batch}
        elif len(new) > 1 and new[0] is task:
            batch, built = new[: ceil_div(len(new), ceil_div(len(new), _LARGEST_BATCH))], Future[float]()
            built.set_result(
                self._supervisor.prepare(*study_state.preparation([each.config for each in batch], singles=False))
            )
            self._built |= {each.id: built for each in batch}

    def _adapt(self, wall_ms: float) -> None:
        self._usual_ms = wall_ms if self._usual_ms is None else 0.7 * self._usual_ms + 0.3 * wall_ms
        self.appetite = max(
            1, 2 * len(self._background), min(_LARGEST_LEASE, round(_LEASE_MS / max(1, self._usual_ms)))
        )
        self.reserve = self.appetite // 2 if self._background else 0

    def forget(self) -> None:
        """Drop the builds of tasks that were recalled."""
        for built in self._built.values():
            built.cancel()
        self._built.clear()

    def close(self) -> None:
        self.forget()
        self._background.close()
