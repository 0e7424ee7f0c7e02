"""The one rule for which of a store's winners stand. Reuse, lookups, exports, reports and SQL all ask it."""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from tunefleet.core.errors import InputError, StoreError
from tunefleet.core.results import Phase, Status
from tunefleet.core.values import Config
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.evidence import Evidence
from tunefleet.storage.origins import LOOKUP, IsHere, Origins
from tunefleet.storage.remembered import remembered_rows
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.store import Row, Store, oldest_first
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.model import DeviceFacts, Problem, Workload, digest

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
        self.origins = Origins(store, workload, is_here, as_of)
        self.evidence = Evidence(store, workload, self.origins)

    @cached_property
    def all_winners(self) -> list[Won]:
        """Those of this name and cache mode, oldest first, whether they stand or not."""
        rows = remembered_rows(self.store, "winners", SCHEMAS["winners"].names, workload=self.workload.name)
        winners = [Won(row) for row in oldest_first(rows)]
        latest_by_class = {won.device_class: won for won in winners}
        for device_class, won in latest_by_class.items():
            self.origins.facts.setdefault(device_class, won.facts)
        return [won for won in winners if won.extra["cache"] == self.cache]

    def winners(self, wanted: Callable[[Won], bool] = lambda won: True) -> list[Won]:
        """Return the winner that stands for each problem and device class that has one, oldest first."""
        groups: dict[tuple[str, str], list[Won]] = defaultdict(list)
        for won in filter(wanted, self.all_winners):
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

    def _better(self, earlier: Won, later: Won) -> Won:
        """The latest measurement that has both configs decides. If there is none, the larger gain does."""
        if decided := self._better_in_one_study(earlier, later):
            return decided
        have_gains = earlier.row["speedup"] and later.row["speedup"]
        if have_gains and self._default_of(earlier) == self._default_of(later):
            # A gain depends less on the state of the machine than a time does.
            is_earlier_better = earlier.row["speedup"] > later.row["speedup"]
        else:
            is_earlier_better = earlier.row["time_ms"] < later.row["time_ms"]
        return earlier if is_earlier_better else later

    def _better_in_one_study(self, earlier: Won, later: Won) -> Won | None:
        """Go by the latest study that timed both configs, and that one of them won or was clearly faster in."""
        earlier_trials = self._measured(earlier)
        later_trials = self._measured(later)
        shared = earlier_trials.keys() & later_trials.keys()
        for study in sorted(shared, key=lambda study: later_trials[study]["finished_at"], reverse=True):
            for won in (earlier, later):
                if won.row["config"] == self._winner_by_study.get(study):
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
            if row["problem"] != won.row["problem"] or plain_class(row["device_class"]) != won.device_class:
                continue
            tells_speed = row["time_ms"] or row["status"] in _SLOW
            if row["phase"] not in (Phase.SEARCH, Phase.FINAL) or not tells_speed:
                continue
            if self.is_in_mode(row) and self.origins.is_current(row):
                by_study[row["study"]] = row
        return by_study

    def is_in_mode(self, row: Row) -> bool:
        """Whether a row was timed in this cache mode. Where neither its job nor a winner tells, it counts as warm."""
        if origin := self.origins.of(row):
            return origin.cache == self.cache
        return row["study"] in self._winner_by_study or self.cache == "warm"

    @cached_property
    def _winner_by_study(self) -> dict[str, str]:
        return {won.row["study"]: won.row["config"] for won in self.all_winners}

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
        table, _, file = name.partition("/")
        if table == "jobs":
            return file.removesuffix(".parquet") in self.origins.missing
        if file.startswith(LOOKUP):
            return "-for-" not in file or lookup_suffix(self.workload.name) in file
        for row in self.store.rows("jobs", ["job", "workload"]):
            if file.startswith(f"{row['job']}-"):
                origin = self.origins.of_job(row["job"])
                is_this_version = not origin or origin.source_hash == self.workload.source_hash
                return bool(row["workload"] == self.workload.name and is_this_version)
        return not surely
