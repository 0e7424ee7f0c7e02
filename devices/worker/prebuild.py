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
    """With `spare_cpus`, children there build while the device measures. Otherwise the two take turns.

    Whenever the next config is not ready, the measuring child builds too.
    """

    def __init__(
        self, supervisor: Supervisor, make_supervisor: Callable[[], Supervisor], spare_cpus: Sequence[int]
    ) -> None:
        self.appetite = 1
        self.reserve = 0
        self._supervisor = supervisor
        self._background = BackgroundBuilds(make_supervisor, spare_cpus)
        self.builders = 1 + len(self._background)
        self._built: dict[int, Future[float]] = {}
        self._usual_ms: float | None = None

    def evaluate(self, study_state: StudyState, lease: Lease, task: Task, waiting: Sequence[Task]) -> Result:
        """`waiting` has the study's tasks that follow this one."""
        self._prepare(study_state, task, waiting)
        build_share_ms = 0.0
        if task.id in self._built:
            built = self._built.pop(task.id)
            self._background.help_until(built, self._supervisor)
            build_share_ms = built.result()
        result = study_state.evaluate(lease, task)
        wall_ms = result.wall_ms or 0
        if not self._background:
            wall_ms += build_share_ms
        if result.ok:
            self._adapt(wall_ms)
        compile_ms = build_share_ms + result.compile_ms if result.compile_ms else None
        return replace(result, compile_ms=compile_ms, wall_ms=wall_ms)

    def _prepare(self, study_state: StudyState, task: Task, waiting: Sequence[Task]) -> None:
        unbuilt = [each for each in [task, *waiting] if each.effort is Effort.RACE and each.id not in self._built]
        if self._background:
            self._build_in_background(study_state, unbuilt)
        elif self._supervisor.traits.joins_builds and len(unbuilt) > 1 and unbuilt[0] is task:
            self._build_now(study_state, unbuilt)

    def _build_in_background(self, study_state: StudyState, tasks: list[Task]) -> None:
        size = 1
        if self._supervisor.traits.joins_builds:  # Each builder gets about two batches, so that all finish together.
            size = min(_LARGEST_BATCH, 1 + len(tasks) // (2 * self.builders))
        for start in range(0, len(tasks), size):
            batch = tasks[start : start + size]
            case, request = study_state.preparation([task.config for task in batch], singles=True)
            built = self._background.submit(case, request)
            self._built |= {task.id: built for task in batch}

    def _build_now(self, study_state: StudyState, tasks: list[Task]) -> None:
        """Build the first of as few batches as can be, of even sizes."""
        batch_count = ceil_div(len(tasks), _LARGEST_BATCH)
        batch = tasks[: ceil_div(len(tasks), batch_count)]
        case, request = study_state.preparation([task.config for task in batch], singles=False)
        built = Future[float]()
        built.set_result(self._supervisor.prepare(case, request))
        self._built |= {task.id: built for task in batch}

    def _adapt(self, wall_ms: float) -> None:
        if self._usual_ms is None:
            self._usual_ms = wall_ms
        self._usual_ms = 0.7 * self._usual_ms + 0.3 * wall_ms
        fitting = min(_LARGEST_LEASE, round(_LEASE_MS / max(1, self._usual_ms)))
        self.appetite = max(1, fitting)
        if self._background:
            self.appetite = max(self.appetite, 4 * self.builders)
            self.reserve = self.appetite // 2

    def forget(self) -> None:
        """Drop the builds of tasks that were recalled."""
        for built in self._built.values():
            built.cancel()
        self._built.clear()

    def close(self) -> None:
        self.forget()
        self._background.close()
