"""What a worker keeps for one study: its data on disk, and what it has learnt about timing it."""

import tempfile
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tunefleet.core.results import Result
from tunefleet.core.values import Config, format_config
from tunefleet.devices import protocol
from tunefleet.devices.protocol import Case, Reuse, TimeLimits
from tunefleet.devices.worker.audit import Audit, BorrowCores
from tunefleet.devices.worker.cases import Cases, Fetch
from tunefleet.devices.worker.failure_hints import with_advice
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.search.messages import Effort, Finalist, FinalOrder, Lease, Task
from tunefleet.workloads.dataset import Draw
from tunefleet.workloads.instance import Instance

SEARCH_SEED = 0
"""Every job searches on the same inputs, so that its trials can be compared with stored ones."""

_WELL_SAMPLED = 2
_FINAL_ATTEMPTS, _WITNESSES = 2, 4
_BUILD_SLACK_S = 10.0


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs for a study. Trials get the inputs of `seed`, and finalists those of `new_seed` too.

    With `explain`, a config is built afresh, and its result carries the compiler's log and the comparison.
    Without `must_tell`, an answer may be one that wrong work would match, as it often is at the smallest sizes.
    """

    study: str
    instance: Instance
    default: Config
    limits: TimeLimits
    seed: int = SEARCH_SEED
    new_seed: int = 1
    explain: bool = False
    must_tell: bool = True


class StudyState:
    """Its methods raise UnanswerableError if no config can be judged."""

    def __init__(
        self, supervisor: Supervisor, borrow_cores: BorrowCores, fetch: Fetch, assignment: Assignment, scratch: Path
    ) -> None:
        self.default = assignment.default
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self._supervisor, self._borrow_cores, self._assignment = supervisor, borrow_cores, assignment
        self._instance, self._explain = assignment.instance, assignment.explain
        self._cases = Cases(supervisor, fetch, assignment.default, assignment.limits, self.folder)
        self._fastest: tuple[float, Config] | None = None
        self._longest_build_s = 0.0
        self._sound: list[Config] = []
        self._first_good: list[Config] = []
        self._warm_ups = deque[int](maxlen=3)

    @cached_property
    def _case(self) -> Case:
        draw = Draw(self._instance.problem, self._assignment.seed)
        return self._cases.open(self._instance, draw, must_tell=self._assignment.must_tell)

    @cached_property
    def _new_case(self) -> Case:
        return self._cases.open(self._instance, Draw(self._instance.problem, self._assignment.new_seed))

    def preparation(self, configs: Sequence[Config], singles: bool) -> tuple[Case, protocol.Prepare]:
        """A joint build that takes far longer than its parts should is given up, since one config may never end."""
        limit_s = min(self._assignment.limits.build_s, _BUILD_SLACK_S + 2 * len(configs) * self._longest_build_s)
        return self._case, protocol.Prepare(tuple(configs), limit_s, singles)

    def evaluate(self, lease: Lease, task: Task) -> Result:
        if task.effort is Effort.VERIFY:
            result = self._supervisor.run(self._case, protocol.Verify(task.config, explain=self._explain))
        elif task.effort is Effort.AUDIT:
            result = self._audit([task.config], Reuse.ALONE, with_edges=True)[format_config(task.config)]
        else:
            result = self._measure(lease, task)
            if result.ok and self._explain:
                audited = self._audit([task.config], Reuse.ALONE, with_edges=False)[format_config(task.config)]
                result = result if audited.ok else replace(audited, extra={"log": result.extra["log"]})
        return with_advice(result, self._instance) if task.config == self.default else result

    def _measure(self, lease: Lease, task: Task) -> Result:
        own = [self._fastest] if self._fastest else []
        best_ms = min(filter(None, [lease.best_ms, *(time_ms for time_ms, _ in own)]), default=None)
        # The first config here is timed at length, which shows how many launches this kernel takes to warm up.
        thorough = task.effort is not Effort.RACE or not self._warm_ups
        request = protocol.Measure(
            task.config,
            best_ms if task.effort is Effort.RACE else None,
            thorough,
            max(self._warm_ups, default=0),
            self._explain,
            Reuse.NONE if self._explain else Reuse.ALONE if task.effort is Effort.THOROUGH else Reuse.ANY,
        )
        good = [config for _, config in own] + ([lease.leader] if lease.leader else []) + self._first_good
        result = self._supervisor.run(self._case, request, [config for config in good if config != task.config])
        if result.time_ms is not None:
            self._longest_build_s = max(self._longest_build_s, (result.compile_ms or 0) / 1e3)
            self._first_good = self._first_good or [task.config]
            if not self._fastest or result.time_ms < self._fastest[0]:
                self._fastest = result.time_ms, task.config
            if thorough or len(result.samples_ms) > _WELL_SAMPLED:
                self._warm_ups.append(sum(each > 3 * result.time_ms for each in result.extra["warm_up_ms"]))
        return result

    def _audit(self, configs: Sequence[Config], reuse: Reuse, with_edges: bool) -> dict[str, Result]:
        seed = max(self._assignment.seed, self._assignment.new_seed)
        audit = Audit(self._supervisor, self._borrow_cores, self._cases, configs, seed)
        audit.run(self._case, self._new_case, reuse, self._instance.edges() if with_edges else ())
        return audit.results

    def final(self, final: FinalOrder) -> Sequence[Finalist | None]:
        """Finalists are blamed only if the device still runs them, or others, as it did in the search."""
        for _ in range(_FINAL_ATTEMPTS):
            finalists = self._run_final(final)
            failed = [
                config for config, each in zip(final.configs, finalists, strict=True) if each and not each.result.ok
            ]
            if not failed:
                break
            good = sorted([*self._first_good, *final.configs], key=failed.__contains__)
            if self._supervisor.is_sound(self._case, good[:_WITNESSES]):
                break
        return finalists

    def _run_final(self, final: FinalOrder) -> Sequence[Finalist | None]:
        """If some configs fail the audit, return only those, so that others can take their places."""
        warm_up_launches = max(self._warm_ups, default=0)
        if final.heat_s:
            return self._supervisor.run_final(
                self._case, protocol.TimeFinalists(final.configs, None, warm_up_launches, final.heat_s)
            )
        unchecked = [config for config in final.configs if config not in self._sound]
        results = self._audit(unchecked, Reuse.NONE, with_edges=True)
        self._sound += [config for config in unchecked if results[format_config(config)].ok]
        if failures := {text: Finalist(result) for text, result in results.items() if not result.ok}:
            return [failures.get(format_config(config)) for config in final.configs]
        request = protocol.TimeFinalists(final.configs, final.baseline, warm_up_launches)
        return self._supervisor.run_final(self._new_case, request)
