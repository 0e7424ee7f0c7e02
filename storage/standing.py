"""The one rule for which of a store's winners stand. Reuse, lookups, exports, reports and SQL all ask it."""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import pyarrow.compute as pc

from tunefleet.core.errors import InputError, StoreError, TuneError
from tunefleet.core.results import Phase, Status
from tunefleet.core.values import Config, Problem
from tunefleet.search.objectives import TIME, Metrics, Objective
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.evidence import Evidence
from tunefleet.storage.file_names import LIVE, for_workloads, is_tagged, job_of, stem_of
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.kept_workloads import workload_of
from tunefleet.storage.origins import LOOKUP, SINGLE_READS, IsHere, Origins
from tunefleet.storage.parquet_files import strings
from tunefleet.storage.remembered import remembered_rows
from tunefleet.storage.rows import measured_of
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.store import Row, Store, oldest_first
from tunefleet.workloads.digests import digest
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.model import Workload

_CLEARLY = 1.25
"""A search's times are rough, so they overrule a final only by this much."""
_SLOW = (Status.PRUNED, Status.TIMEOUT)


@dataclass(frozen=True)
class Won:
    """A row of the winners."""

    row: Row

    @cached_property
    def extra(self) -> dict[str, Any]:
        return dict(json.loads(self.row["extra"]))

    @cached_property
    def problem(self) -> Problem:
        return dict(json.loads(self.row["problem"]))

    @property
    def config(self) -> Config:
        return dict(json.loads(self.row["config"]))

    @property
    def device_class(self) -> str:
        return plain_class(self.row["device_class"])

    @property
    def facts(self) -> DeviceFacts:
        return DeviceFacts.from_json(self.extra["facts"])

    @property
    def objective_key(self) -> str:
        return str(self.extra.get("objective", ""))

    @property
    def objective(self) -> Objective:
        return Objective.from_json(self.extra.get("aims"))

    @property
    def front(self) -> list[dict[str, Any]]:
        """The `config` and the `metrics` of each, the winner first."""
        return list(self.extra.get("front") or [{"config": self.config, "metrics": {TIME: self.row["time_ms"]}}])

    @property
    def metrics(self) -> Metrics:
        """Those of its final. With the plain objective, time and rates are left to their own fields."""
        metrics = self.front[0]["metrics"]
        left_out = () if self.objective_key else (TIME, *self.extra["rates"])
        return {name: value for name, value in metrics.items() if name not in left_out}


def lookup_suffix(workload: str) -> str:
    """Return how the names of a workload's lookup files end, so that a damaged one concerns no other workload."""
    return f"-for-{digest(workload)[:8]}"


def _latest_of_each_config(winners: list[Won], test: Callable[[Won], bool]) -> list[Won]:
    """Of winners that come oldest first, return each config's last one that passes the test."""
    latest: dict[str, Won] = {}
    for won in reversed(winners):
        if won.row["config"] not in latest and test(won):
            latest[won.row["config"]] = won
    return list(reversed(latest.values()))


def _is_clearly_faster(trial: Row, other: Row) -> bool:
    both_are_finals = trial["phase"] == other["phase"] == Phase.FINAL
    margin = 1 if both_are_finals else _CLEARLY
    time_ms: float = trial["time_ms"] or math.inf
    other_ms: float = other["time_ms"] or math.inf
    return other_ms > margin * time_ms


class Standing:
    """See `Origins` for `is_here` and `as_of`."""

    def __init__(
        self, store: Store, workload: Workload, is_here: IsHere, cache: str = "warm", as_of: str | None = None
    ) -> None:
        self.store = store
        self.workload = workload
        self.cache = cache.lower()
        self._is_here = is_here
        self._as_of = as_of
        self.origins = Origins(store, workload, is_here, as_of)
        self.evidence = Evidence(store, workload, self.origins)
        self._by_problem: dict[str, list[Won]] = {}

    @cached_property
    def all_winners(self) -> list[Won]:
        """Those of this name, cache mode and objective, oldest first, whether they stand or not."""
        return self._read_winners()

    def winners_on(self, problem: str) -> list[Won]:
        """The same for one problem."""
        if problem not in self._by_problem and len(self._by_problem) < SINGLE_READS:
            self._by_problem[problem] = self._read_winners(problem=problem)
        if problem in self._by_problem:
            return self._by_problem[problem]
        return self._all_by_problem[problem]

    @cached_property
    def _all_by_problem(self) -> dict[str, list[Won]]:
        by_problem = defaultdict(list)
        for won in self.all_winners:
            by_problem[won.row["problem"]].append(won)
        return by_problem

    def _read_winners(self, **wanted: str) -> list[Won]:
        return [won for won in self.of_any_objective(**wanted) if won.objective_key == self.workload.objective_key]

    def of_any_objective(self, **wanted: str) -> list[Won]:
        """Return the winners of this name and cache mode that have the wanted values, oldest first."""
        self._note_facts()
        return [won for won in self._winner_rows(**wanted) if won.extra["cache"] == self.cache]

    def _winner_rows(self, **wanted: str | list[str]) -> list[Won]:
        rows = remembered_rows(self.store, "winners", SCHEMAS["winners"].names, workload=self.workload.name, **wanted)
        return [Won(row) for row in oldest_first(rows)]

    @cached_property
    def _outline(self) -> Any:
        return self.store.outline("winners", workload=self.workload.name)

    @cached_property
    def _latest_winners(self) -> list[Won]:
        """Among them is the latest of each device class and cache mode."""
        jobs = set()
        for device_class in self._outline["device_class"].unique().to_pylist():
            of_class = self._outline.filter(pc.is_in(self._outline["device_class"], strings([device_class])))
            for is_cold in of_class["is_cold"].unique():
                of_mode = of_class.filter(pc.equal(of_class["is_cold"], is_cold))
                latest = pc.top_k_unstable(of_mode["finished_at"], 1)
                jobs.update(of_mode["job"].take(latest).to_pylist())
        return self._winner_rows(job=sorted(jobs))

    @cached_property
    def _latest_in_any_mode(self) -> dict[str, Won]:
        return {won.device_class: won for won in self._latest_winners}

    def _note_facts(self) -> None:
        """Tell `origins` what the latest winners know of their devices."""
        for device_class, won in self._latest_in_any_mode.items():
            self.origins.facts.setdefault(device_class, won.facts)

    def latest_by_class(self) -> dict[str, Won]:
        """Return each device class's latest winner in this cache mode, whether it stands or not."""
        self._note_facts()
        return {won.device_class: won for won in self._latest_winners if won.extra["cache"] == self.cache}

    def cache_modes(self) -> set[str]:
        """Return those in which the workload has winners."""
        return {won.extra["cache"] for won in self._latest_winners}

    def problems(self) -> list[str]:
        """Return those that have a winner, in any mode and on any device."""
        return list(self._outline["problem"].unique().to_pylist())

    def winners(self, wanted: Callable[[Won], bool] = lambda won: True, problem: str | None = None) -> list[Won]:
        """Return the winner that stands for each problem and device class that has one, oldest first."""
        candidates = self.all_winners if problem is None else self.winners_on(problem)
        groups: dict[tuple[str, str], list[Won]] = defaultdict(list)
        for won in filter(wanted, candidates):
            groups[won.row["problem"], won.device_class].append(won)
        # One pass over the trials is far quicker than one for each config that `holds` asks about.
        allowed = []
        for group in groups.values():
            allowed += _latest_of_each_config(group, self.is_allowed)
        self.evidence.read(won.row["config"] for won in allowed)
        best = []
        for group in groups.values():
            if rivals := _latest_of_each_config(group, self.holds):
                best.append(reduce(self._better, rivals))
        return sorted(best, key=lambda won: won.row["finished_at"])

    def is_current(self, won: Won) -> bool:
        # A winner that was not audited is of a version of tunefleet that may hash the same files otherwise.
        if won.extra.get("audited") and won.row["source_hash"] != self.workload.source_hash:
            return False
        return self.origins.is_current(won.row)

    def is_allowed(self, won: Won) -> bool:
        """Whether it won for the files as they are, and the space still has it."""
        if not self.is_current(won) or won.problem.keys() != self.workload.problem.keys():
            return False
        try:
            return is_listed(Instance(self.workload, won.problem, won.facts), won.config)
        except InputError:
            return False

    def holds(self, won: Won) -> bool:
        """Whether it is allowed, has passed the checks that the workload now asks for, and is not shown to be wrong."""
        problem = won.row["problem"]
        if not self.is_allowed(won) or self._fault(won) or self.evidence.dispute(won.device_class, problem):
            return False
        if self.origins.is_sure(won.row) and self.evidence.covers_edges(won.row):
            return True
        return self.evidence.has_passed(won.row["config"], problem, won.device_class)

    def awaits_check(self, won: Won) -> bool:
        """Whether it would hold if it passed a lookup's check."""
        return self.is_allowed(won) and not self.holds(won) and not self._fault(won)

    def _fault(self, won: Won) -> Row | None:
        return self.evidence.fault(won.row["config"], won.row["problem"], won.device_class)

    def afresh(self) -> "Standing":
        """Return the rule on the store as it is now."""
        return Standing(self.store, self.workload, self._is_here, self.cache)

    def for_objective_of(self, workload: Workload) -> "Standing":
        """Return the rule for the same files, with another objective."""
        if workload.objective_key == self.workload.objective_key:
            return self
        return Standing(self.store, workload, self._is_here, self.cache, self._as_of)

    def _better(self, earlier: Won, later: Won) -> Won:
        """The latest measurement that has both configs decides. If there is none, the larger gain does."""
        if not self.workload.objective.is_plain:
            return self._better_by_objective(earlier, later)
        if decided := self._better_in_one_study(earlier, later):
            return decided
        have_gains = earlier.row["speedup"] and later.row["speedup"]
        if have_gains and self._default_of(earlier) == self._default_of(later):
            # A gain depends less on the state of the machine than a time does.
            is_earlier_better = earlier.row["speedup"] > later.row["speedup"]
        else:
            is_earlier_better = earlier.row["time_ms"] < later.row["time_ms"]
        return earlier if is_earlier_better else later

    def _better_by_objective(self, earlier: Won, later: Won) -> Won:
        """A later study that has tried the earlier winner has judged it. Otherwise the first goal decides."""
        if later.row["study"] in self._measured(earlier):
            return later
        goal = self.workload.objective.goals[0]
        return min(later, earlier, key=lambda won: goal.loss(won.metrics[goal.metric]))

    def _better_in_one_study(self, earlier: Won, later: Won) -> Won | None:
        """Go by the latest study that timed both configs, and that one of them won or was clearly faster in."""
        earlier_trials = self._measured(earlier)
        later_trials = self._measured(later)
        shared = earlier_trials.keys() & later_trials.keys()
        winner_by_study = self._winner_by_study(later.row["problem"])
        for study in sorted(shared, key=lambda study: later_trials[study]["finished_at"], reverse=True):
            for won in (earlier, later):
                if won.row["config"] == winner_by_study.get(study):
                    return won
            if _is_clearly_faster(earlier_trials[study], later_trials[study]):
                return earlier
            if _is_clearly_faster(later_trials[study], earlier_trials[study]):
                return later
        return None

    def _measured(self, won: Won) -> dict[str, Row]:
        """Return the last time that each study of a winner's problem took of its config."""
        by_study = {}
        for row in self.evidence.trials(won.row["config"], won.row["problem"]):
            tells_speed = row["time_ms"] or row["status"] in _SLOW
            if tells_speed and self._is_comparable(row, won.device_class):
                by_study[row["study"]] = row
        return by_study

    def last_measured(self, config: str, problem: str, device_class: str) -> Metrics:
        """Return the metrics of a config's latest correct trial, if it has one."""
        for row in reversed(self.evidence.trials(config, problem)):
            if row["time_ms"] and self._is_comparable(row, device_class):
                return measured_of(row)
        return {}

    def _is_comparable(self, trial: Row, device_class: str) -> bool:
        """Whether it is of a search or a final on such a device, in this cache mode, with the files as they are."""
        if trial["phase"] not in (Phase.SEARCH, Phase.FINAL) or plain_class(trial["device_class"]) != device_class:
            return False
        return self.is_in_mode(trial) and self.origins.is_current(trial)

    def is_in_mode(self, row: Row) -> bool:
        """Whether a row was timed in this cache mode. Where neither its job nor a winner tells, it counts as warm."""
        if origin := self.origins.of(row):
            return origin.cache == self.cache
        return self.cache == "warm" or row["study"] in self._winner_by_study(row["problem"])

    def _winner_by_study(self, problem: str) -> dict[str, str]:
        return {won.row["study"]: won.row["config"] for won in self.winners_on(problem)}

    def _default_of(self, won: Won) -> str:
        """Return, as JSON text, the config against which a winner's gain was measured."""
        origin = self.origins.of(won.row)
        if origin is None:
            return ""
        return to_json(origin.defaults.get(won.row["study"]))

    def damage(self, surely: bool = False) -> str | None:
        """Say which file that was needed so far is damaged. What it held might have shown a config to be wrong.

        With `surely`, a file counts only if its name shows that it is this workload's.
        """
        for name, reason in list(self.store.damaged.items()):
            if self._may_concern(name, surely):
                return f"{self.store.location}/{name} cannot be read, and the answer may depend on it: {reason}"
        return None

    def require_intact(self, surely: bool = False) -> None:
        if damage := self.damage(surely):
            raise StoreError(
                f"{damage}\nPut back a copy. With none, move it out of the store and tune again with --fresh."
            )

    def _may_concern(self, name: str, surely: bool) -> bool:
        file = stem_of(name)
        job = job_of(name)
        if not for_workloads([name], [self.workload.name]):
            return False
        if name.removeprefix(LIVE).startswith("jobs/"):
            is_packed = is_tagged(name) and not job
            return file in self.origins.missing or (is_packed and bool(self.origins.missing))
        if file.startswith(LOOKUP):
            return "-for-" not in file or lookup_suffix(self.workload.name) in file
        wanted = {"job": job} if job else {}
        for row in self.store.rows("jobs", ["job", "workload"], **wanted):
            if file.startswith(f"{row['job']}-"):
                origin = self.origins.of_job(row["job"])
                is_this_version = not origin or origin.source_hash == self.workload.source_hash
                return bool(row["workload"] == self.workload.name and is_this_version)
        return is_tagged(name) or not surely


def standing_as_of(store: Store, record: JobRecord, cache: str) -> Standing | None:
    """Return the rule for the files that a job ran, if it has kept them where this user can read them."""
    try:
        workload = workload_of(store, record)
    except (TuneError, KeyError):  # An imported job has no files, and so no entry among them.
        return None
    return Standing(store, workload, lambda _: False, cache, as_of=record.job)
