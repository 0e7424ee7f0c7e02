"""What a worker keeps for one study: its data on disk, and what it has learnt about timing it."""

import tempfile
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tunefleet.devices import requests
from tunefleet.devices.advice import with_advice
from tunefleet.devices.bench import Bench
from tunefleet.devices.requests import Case, TimeLimits
from tunefleet.search.axes import Config, format_config
from tunefleet.search.messages import Effort, Final, Finalist, Lease, Task
from tunefleet.search.trials import Result
from tunefleet.workloads.dataset import Dataset
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Problem

_WELL_SAMPLED = 2
_FINAL_ATTEMPTS, _WITNESSES = 2, 4
_BUILD_SLACK_S = 10.0


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs for a study. With `explain`, results carry the compiler's log and the comparison."""

    study: str
    instance: Instance
    dataset: Dataset
    default: Config
    limits: TimeLimits
    explain: bool = False


@dataclass(frozen=True)
class FinalData:
    """The new inputs on which a study's final is checked and timed, and the other problems that a winner must solve."""

    study: str
    dataset: Dataset
    seed: int
    edges: tuple[tuple[Problem, Dataset], ...] = ()


class UnanswerableError(Exception):
    """There is no reference, and the default config, whose output would stand in for one, fails."""

    def __init__(self, default: Config, result: Result) -> None:
        super().__init__(
            f"there is no reference, and the default config ({format_config(default)}), whose output would be the "
            f"answer, ends in {result.status}. Mend it, name another in [space] default, or add a [check] reference"
        )
        self.result = result


class Station:
    def __init__(self, bench: Bench, assignment: Assignment, scratch: Path) -> None:
        self.default = assignment.default
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self._bench, self._limits, self._explain = bench, assignment.limits, assignment.explain
        self._case = self._final_case = self._keep(assignment.instance, assignment.dataset)
        self._answers: dict[Path, Result] = {}
        self._fastest: tuple[float, Config] | None = None
        self._edges: list[Case] = []
        self._seed = 0
        self._longest_build_s = 0.0
        self._sound: list[Config] = []
        self._first_good: list[Config] = []
        self._warm_ups = deque[int](maxlen=3)

    def _keep(self, instance: Instance, dataset: Dataset) -> Case:
        case = Case(instance, Path(tempfile.mkdtemp(dir=self.folder)), self._limits, dataset.scales)
        for name, values in dataset.inputs.items():
            np.save(case.input_file(name), values)
        for name, values in dataset.expected.items():
            np.save(case.expected_file(name), values)
        return case

    def take_final_data(self, data: FinalData) -> None:
        instance, self._seed = self._case.instance, data.seed
        self._final_case = self._keep(instance, data.dataset)
        self._edges = [
            self._keep(Instance(instance.workload, problem, instance.facts), each) for problem, each in data.edges
        ]

    def _require_answer(self, case: Case) -> None:
        if case.instance.workload.check.reference is None:
            if case.folder not in self._answers:
                self._answers[case.folder] = self._bench.run(case, requests.TakeAnswer(self.default))
            if not self._answers[case.folder].ok:
                raise UnanswerableError(self.default, with_advice(self._answers[case.folder], case.instance))

    def preparation(self, configs: Sequence[Config], singles: bool) -> tuple[Case, requests.Prepare]:
        """A joint build that takes far longer than its parts should is given up, since one config may never end."""
        limit_s = min(self._limits.build_s, _BUILD_SLACK_S + 2 * len(configs) * self._longest_build_s)
        return self._case, requests.Prepare(tuple(configs), limit_s, singles)

    def evaluate(self, lease: Lease, task: Task) -> Result:
        self._require_answer(self._case)
        if task.effort is Effort.VERIFY:
            return self._bench.run(self._case, requests.Verify(task.config, self._explain))
        own = [self._fastest] if self._fastest else []
        best_ms = min(filter(None, [lease.best_ms, *(time_ms for time_ms, _ in own)]), default=None)
        # The first config here is timed at length, which shows how many launches this kernel takes to warm up.
        thorough = task.effort is not Effort.RACE or not self._warm_ups
        request = requests.Measure(
            task.config,
            best_ms if task.effort is Effort.RACE else None,
            thorough,
            max(self._warm_ups, default=0),
            self._explain,
            requests.Reuse.ALONE if task.effort is Effort.THOROUGH else requests.Reuse.ANY,
        )
        good = [config for _, config in own] + ([lease.leader] if lease.leader else []) + self._first_good
        result = self._bench.run(self._case, request, [config for config in good if config != task.config])
        if result.time_ms is not None:
            self._longest_build_s = max(self._longest_build_s, (result.compile_ms or 0) / 1e3)
            self._first_good = self._first_good or [task.config]
            if not self._fastest or result.time_ms < self._fastest[0]:
                self._fastest = result.time_ms, task.config
            if thorough or len(result.samples_ms) > _WELL_SAMPLED:
                self._warm_ups.append(sum(each > 3 * result.time_ms for each in result.extra["warm_up_ms"]))
        return with_advice(result, self._case.instance) if task.config == self.default else result

    def final(self, final: Final) -> Sequence[Finalist | None]:
        """Finalists are blamed only if the device still runs them, or others, as it did in the search."""
        for _ in range(_FINAL_ATTEMPTS):
            finalists = self._run_final(final)
            failed = [
                config for config, each in zip(final.configs, finalists, strict=True) if each and not each.result.ok
            ]
            if not failed:
                break
            self._require_answer(self._case)
            good = sorted([*self._first_good, *final.configs], key=failed.__contains__)
            if self._bench.is_sound(self._case, good[:_WITNESSES]):
                break
        return finalists

    def _run_final(self, final: Final) -> Sequence[Finalist | None]:
        """If some configs fail on an edge size, return only those, so that others can take their places."""
        warm_up_launches = max(self._warm_ups, default=0)
        if final.heat_s:
            self._require_answer(self._case)
            return self._bench.run_final(
                self._case, requests.RunFinal(final.configs, None, warm_up_launches, final.heat_s)
            )
        if failures := self._edge_failures([config for config in final.configs if config not in self._sound]):
            return [failures.get(format_config(config)) for config in final.configs]
        self._require_answer(self._final_case)
        request = requests.RunFinal(final.configs, final.baseline, warm_up_launches)
        return self._bench.run_final(self._final_case, request)

    def _edge_failures(self, configs: list[Config]) -> dict[str, Finalist]:
        failures: dict[str, Finalist] = {}
        for case in self._edges:
            for config in filter(case.instance.admits, configs):
                if format_config(config) in failures or case.instance.lacks(config):
                    continue
                self._require_answer(case)
                if not (result := self._bench.run(case, requests.Verify(config))).ok:
                    problem = case.instance.problem
                    message = f"with {format_config(problem)}: {result.message}"
                    extra = {"edge_problem": problem, "seed": self._seed}
                    failures[format_config(config)] = Finalist(replace(result, message=message, extra=extra))
        self._sound += [config for config in configs if format_config(config) not in failures]
        return failures
