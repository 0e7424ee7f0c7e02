"""Builds a worker's next configs before their turn, and decides how many it should ask for."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace

from tunefleet.core.results import Result
from tunefleet.devices.backend import Reuse
from tunefleet.devices.protocol import Build
from tunefleet.devices.worker.background_builds import BackgroundBuilds, Prebuilt
from tunefleet.devices.worker.study_state import StudyState
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.search.expressions.operators import ceil_div
from tunefleet.search.messages import Effort, Finalist, FinalOrder, Lease, Task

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
        supervisor.take_charge(make_room=self._background.dismiss)
        self._built: dict[int, Future[Prebuilt]] = {}
        self._usual_ms: float | None = None

    @property
    def builders(self) -> int:
        return 1 + len(self._background)

    def evaluate(self, study_state: StudyState, lease: Lease, task: Task, waiting: Sequence[Task]) -> Result:
        """`waiting` has the study's tasks that follow this one."""
        self._prepare(study_state, task, waiting)
        prebuilt = Prebuilt()
        if task.id in self._built:
            prebuilt = self._background.result(self._built.pop(task.id), self._supervisor)
        result = study_state.evaluate(lease, task, prebuilt.result)
        wall_ms = result.wall_ms or 0
        if not self._background:
            wall_ms += prebuilt.share_ms
        if result.ok:
            self._adapt(wall_ms)
        compile_ms = prebuilt.share_ms + result.compile_ms if result.compile_ms else None
        return replace(result, compile_ms=compile_ms, wall_ms=wall_ms)

    def final(self, study_state: StudyState, final: FinalOrder) -> Sequence[Finalist | None]:
        """Finalists are built afresh, and all at once if there are cores for that."""
        self.forget()
        if final.heat_s or not self._background or self._supervisor.traits.joins_builds:
            return study_state.final(final)
        unaudited = study_state.unaudited(final.configs)
        futures = [self._background.submit(study_state.case, Build(config, Reuse.RECENT)) for config in unaudited]
        results = [self._background.result(future, self._supervisor).result for future in futures]
        return study_state.final(final, are_rebuilt=all(result and result.ok for result in results))

    def _prepare(self, study_state: StudyState, task: Task, waiting: Sequence[Task]) -> None:
        self._keep_only([task, *waiting])
        unbuilt = [each for each in [task, *waiting] if each.effort is Effort.RACE and each.id not in self._built]
        joins_builds = self._supervisor.traits.joins_builds
        if self._background and joins_builds:
            self._join_in_background(study_state, unbuilt)
        elif self._background:
            self._built |= {each.id: self._background.submit(study_state.case, Build(each.config)) for each in unbuilt}
        elif joins_builds and len(unbuilt) > 1 and unbuilt[0] is task:
            self._join_now(study_state, unbuilt)

    def _join_in_background(self, study_state: StudyState, tasks: list[Task]) -> None:
        """Each builder gets about two batches, so that they all finish together."""
        size = min(_LARGEST_BATCH, 1 + len(tasks) // (2 * self.builders))
        for start in range(0, len(tasks), size):
            batch = tasks[start : start + size]
            case, request = study_state.preparation([task.config for task in batch], singles=True)
            built = self._background.submit(case, request)
            self._built |= {task.id: built for task in batch}

    def _join_now(self, study_state: StudyState, tasks: list[Task]) -> None:
        """Build the first of as few batches as can be, of even sizes."""
        batch_count = ceil_div(len(tasks), _LARGEST_BATCH)
        batch = tasks[: ceil_div(len(tasks), batch_count)]
        case, request = study_state.preparation([task.config for task in batch], singles=False)
        built = Future[Prebuilt]()
        built.set_result(Prebuilt(share_ms=self._supervisor.prepare(case, request)))
        self._built |= {task.id: built for task in batch}

    def _adapt(self, wall_ms: float) -> None:
        if self._usual_ms is None:
            self._usual_ms = wall_ms
        self._usual_ms = 0.7 * self._usual_ms + 0.3 * wall_ms
        fitting = min(_LARGEST_LEASE, round(_LEASE_MS / max(1, self._usual_ms)))
        self.appetite = max(1, fitting)
        self.reserve = 0
        if self._background:
            self.appetite = max(self.appetite, 4 * self.builders)
            self.reserve = self.appetite // 2

    def forget(self) -> None:
        self._keep_only([])

    def _keep_only(self, tasks: Sequence[Task]) -> None:
        """Drop the builds of tasks that were recalled, so that no other waits behind them."""
        wanted = {task.id: self._built[task.id] for task in tasks if task.id in self._built}
        for built in set(self._built.values()) - set(wanted.values()):
            built.cancel()
        self._built = wanted

    def close(self) -> None:
        self.forget()
        self._background.close()
