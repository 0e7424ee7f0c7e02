"""What a worker keeps for one study: its data on disk, and what it has learnt about timing it."""

import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tunefleet.core.errors import InputError
from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config, format_config
from tunefleet.devices import protocol
from tunefleet.devices.backend import Reuse
from tunefleet.devices.protocol import Case, TimeLimits
from tunefleet.devices.trial.sampling import WARM_UP
from tunefleet.devices.worker.audit import Audit, BorrowCores
from tunefleet.devices.worker.cases import Cases, Fetch, UnanswerableError
from tunefleet.devices.worker.failure_hints import with_hints
from tunefleet.devices.worker.supervisor import Supervisor, Witness, is_plainly_the_configs
from tunefleet.search.messages import Effort, Finalist, FinalOrder, Lease, Original, Task
from tunefleet.workloads.instance import Instance

SEARCH_SEED = 0
"""Every job searches on the same inputs, so that its trials can be compared with stored ones."""

_WELL_SAMPLED = 2
_FINAL_ATTEMPTS = 2
_WITNESSES = 4
_HEAT_BYTES = 256 << 20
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
        self._supervisor = supervisor
        self._borrow_cores = borrow_cores
        self._assignment = assignment
        self._instance = assignment.instance
        self._explain = assignment.explain
        self._cases = Cases(supervisor, fetch, assignment.default, assignment.limits, self.folder)
        self._fastest: Config | None = None
        self._fastest_ms: float | None = None
        self._first_good: Config | None = None
        self._originals: dict[str, Original] = {}
        self._audited: list[Config] = []
        self._longest_build_s = 0.0
        self._warm_ups = deque[int](maxlen=3)
        """How many slow launches the latest well-sampled configs began with."""

    @property
    def case(self) -> Case:
        """The default config's. Any config can be built on it."""
        return self.case_of(self.default)

    def case_of(self, config: Config) -> Case:
        return self._cases.get(self._variant_of(config), self._assignment.seed, self._assignment.must_tell)

    def _new_case_of(self, config: Config) -> Case:
        return self._cases.get(self._variant_of(config), self._assignment.new_seed)

    def _variant_of(self, config: Config) -> Instance:
        try:
            return self._instance.for_config(config)
        except InputError as error:
            raise UnanswerableError(str(error)) from None

    def _as_witnesses(self, configs: Iterable[Config]) -> list[Witness]:
        return [Witness(config, partial(self.case_of, config)) for config in configs]

    def preparation(self, configs: Sequence[Config], singles: bool) -> tuple[Case, protocol.Prepare]:
        """A joint build that takes far longer than its parts should is given up, since one config may never end."""
        limit_s = min(self._assignment.limits.build_s, _BUILD_SLACK_S + 2 * len(configs) * self._longest_build_s)
        return self.case, protocol.Prepare(tuple(configs), limit_s, singles)

    def evaluate(self, lease: Lease, task: Task, built: Result | None = None) -> Result:
        """`built` is the result of building the config, if a spare core has done that."""
        for original in lease.originals:
            self._originals.setdefault(original.identity, original)
        self._cases.trim()
        try:
            case = self.case_of(task.config)
        except UnanswerableError as error:
            return self._without_data(task.config, error)
        if task.effort is Effort.VERIFY:
            result = self._supervisor.run(case, protocol.Verify(task.config, explain=self._explain))
        elif task.effort is Effort.AUDIT:
            result = self._audit_one(task.config, with_edges=True)
        else:
            result = self._measure(lease, task, built)
            if result.ok and self._explain:
                audited = self._audit_one(task.config, with_edges=False)
                if not audited.ok:
                    result = replace(audited, extra={"log": result.extra["log"]})
        traceback = result.extra.pop("traceback", None)
        if task.config != self.default:
            return result
        if traceback:
            raise UnanswerableError(f"check.verify fails on the outputs of the default config:\n{traceback.rstrip()}")
        return with_hints(result, case.instance)

    def _without_data(self, config: Config, error: UnanswerableError) -> Result:
        """Data that cannot be had for one variant fails only that one's configs, unless it is the default config's."""
        if all(config[name] == self.default[name] for name in self._instance.workload.data_parameters):
            raise error
        return Result(Status.LAUNCH_ERROR, str(error), bad_workload=True)

    def _measure(self, lease: Lease, task: Task, built: Result | None) -> Result:
        is_race = task.effort is Effort.RACE
        is_plain = self._instance.workload.objective.is_plain
        best_ms = lease.best_ms if is_race else None
        if is_race and is_plain:  # Under another objective, the fastest may be one that cannot win.
            best_ms = min(filter(None, [lease.best_ms, self._fastest_ms]), default=None)
        # The first config here is timed at length, which shows how many launches this kernel takes to warm up.
        thorough = not is_race or not self._warm_ups
        warm_up_launches = max(self._warm_ups, default=0)
        is_metered = bool(self._instance.workload.metered) and task.effort is not Effort.CONTROL
        reuse = self._reuse(task)
        request = protocol.Measure(task.config, best_ms, thorough, warm_up_launches, self._explain, reuse, is_metered)
        good = (self._fastest, lease.leader, self._first_good)
        witnesses = self._as_witnesses(config for config in good if config is not None and config != task.config)
        if is_race and is_plain and self._supervisor.traits.finds_twins:  # A twin has no metrics of its own.
            return self._measure_unless_twin(request, witnesses, built)
        result = self._supervisor.run(self.case_of(request.config), request, witnesses)
        self._learn(task.config, result, thorough)
        return result

    def _measure_unless_twin(self, request: protocol.Measure, witnesses: list[Witness], built: Result | None) -> Result:
        if built is None or not (built.ok or is_plainly_the_configs(built)):
            built = self._supervisor.run(self.case, protocol.Build(request.config), witnesses)
        if not built.ok:
            return built
        if original := self._originals.get(built.extra["identity"]):
            return _twin_result(built, original)
        result = self._supervisor.run(self.case_of(request.config), request, witnesses)
        wall_ms = (built.wall_ms or 0) + (result.wall_ms or 0)
        result = replace(result, compile_ms=built.compile_ms, wall_ms=wall_ms)
        self._learn(request.config, result, request.thorough)
        return result

    def _reuse(self, task: Task) -> Reuse:
        if self._explain:
            return Reuse.NONE
        if task.effort is Effort.THOROUGH:
            return Reuse.ALONE
        return Reuse.ANY

    def _learn(self, config: Config, result: Result, thorough: bool) -> None:
        time_ms = result.time_ms
        if time_ms is None:
            return
        if identity := result.extra.get("identity"):
            self._originals.setdefault(identity, Original(identity, config, result.samples_ms))
        self._longest_build_s = max(self._longest_build_s, (result.compile_ms or 0) / 1e3)
        if self._first_good is None:
            self._first_good = config
        if self._fastest_ms is None or time_ms < self._fastest_ms:
            self._fastest = config
            self._fastest_ms = time_ms
        if thorough or len(result.samples_ms) > _WELL_SAMPLED:
            slow_launches = [launch_ms for launch_ms in result.extra["warm_up_ms"] if launch_ms > WARM_UP * time_ms]
            self._warm_ups.append(len(slow_launches))

    def _audit_one(self, config: Config, with_edges: bool) -> Result:
        return self._audit([config], Reuse.ALONE, with_edges)[format_config(config)]

    def _audit(self, configs: Sequence[Config], reuse: Reuse, with_edges: bool) -> dict[str, Result]:
        seed = max(self._assignment.seed, self._assignment.new_seed)
        by_variant = defaultdict(list)
        for config in configs:
            by_variant[repr(self._variant_of(config).variant)].append(config)
        results: dict[str, Result] = {}
        for alike in by_variant.values():
            audit = Audit(self._supervisor, self._borrow_cores, self._cases, alike, seed)
            edges = self._instance.edges() if with_edges else ()
            try:
                audit.run(self.case_of(alike[0]), self._new_case_of(alike[0]), reuse, edges)
            except UnanswerableError as error:
                audit.fail_the_rest(self._without_data(alike[0], error))
            results |= audit.results
        return results

    def unaudited(self, configs: Sequence[Config]) -> list[Config]:
        return [config for config in configs if config not in self._audited]

    def final(self, final: FinalOrder, are_rebuilt: bool = False) -> Sequence[Finalist | None]:
        """Finalists are blamed only if the device still runs them, or others, as it did in the search.

        They are built afresh, unless they `are_rebuilt` already.
        """
        reuse = Reuse.ALONE if are_rebuilt else Reuse.RECENT
        for _ in range(_FINAL_ATTEMPTS):
            finalists = self._run_final(final, reuse)
            pairs = zip(final.configs, finalists, strict=True)
            failed = [config for config, finalist in pairs if finalist and not finalist.result.ok]
            if not failed or self._supervisor.is_sound(self._as_witnesses(self._witnesses(final, failed))):
                break
        return finalists

    def _witnesses(self, final: FinalOrder, failed: list[Config]) -> list[Config]:
        """Return a few configs that have run well on this device, those that have just failed last."""
        configs = list(final.configs)
        if self._first_good is not None:
            configs.insert(0, self._first_good)
        return sorted(configs, key=lambda config: config in failed)[:_WITNESSES]

    def _run_final(self, final: FinalOrder, reuse: Reuse) -> Sequence[Finalist | None]:
        """If some configs fail the audit, return only those, so that others can take their places."""
        warm_up_launches = max(self._warm_ups, default=0)
        if final.heat_s:
            cases = self._cases_for_heat(final.configs)
            heat = protocol.TimeFinalists(final.configs[: len(cases)], cases, None, warm_up_launches, final.heat_s)
            return self._supervisor.run_final(heat) + [None] * (len(final.configs) - len(cases))
        unchecked = self.unaudited(final.configs)
        results = self._audit(unchecked, reuse, with_edges=True)
        self._audited += [config for config in unchecked if results[format_config(config)].ok]
        failures = {text: Finalist(result) for text, result in results.items() if not result.ok}
        if failures:
            return [failures.get(format_config(config)) for config in final.configs]
        cases = tuple(map(self._new_case_of, final.configs))
        request = protocol.TimeFinalists(
            final.configs, cases, final.baseline, warm_up_launches, patience=final.patience
        )
        return self._supervisor.run_final(request)

    def _cases_for_heat(self, configs: Sequence[Config]) -> tuple[Case, ...]:
        """Return those of the first configs, as many as may have their data in memory together."""
        cases: list[Case] = []
        for config in configs:
            cases.append(self.case_of(config))
            sizes = {case.folder: case.instance.data_bytes for case in cases}
            if len(sizes) > 2 and sum(sizes.values()) > _HEAT_BYTES:
                return tuple(cases[:-1])
        return tuple(cases)


def _twin_result(built: Result, original: Original) -> Result:
    message = f"it has the machine code, the launch and so the time of {format_config(original.config)}"
    extra = {name: value for name, value in built.extra.items() if name != "log"}
    extra["twin_of"] = original.config
    return replace(built, message=message, samples_ms=original.samples_ms, extra=extra)
