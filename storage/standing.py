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
from tunefleet.storage.store import Row, Store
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


class Standing:
    """See `Origins` for `is_here` and `as_of`."""

    def __init__(
        self, store: Store, workload: Workload, is_here: IsHere, cache: str = "warm", as_of: str | None = None
    ) -> None:
        self.store, self.workload, self.cache = store, workload, cache.lower()
        self._is_here = is_here
        self.origins = Origins(store, workload, is_here, as_of)
        self.evidence = Evidence(store, workload, self.origins)

    @cached_property
    def all_winners(self) -> list[Won]:
        """Those of this name and cache mode, oldest first, whether they stand or not."""
        rows = remembered_rows(self.store, "winners", SCHEMAS["winners"].names, workload=self.workload.name)
        winners = list(map(Won, sorted(rows, key=lambda row: row["finished_at"])))
        for device_class, won in {each.device_class: each for each in winners}.items():
            self.origins.facts.setdefault(device_class, won.facts)
        return [each for each in winners if each.extra["cache"] == self.cache]

    def winners(self, wanted: Callable[[Won], bool] = lambda won: True) -> list[Won]:
        """Return the winner that stands for each problem and device class that has one, oldest first."""
        studies = defaultdict[tuple[str, str], list[Won]](list)
        for won in filter(wanted, self.all_winners):
            studies[won.row["problem"], won.device_class].append(won)
        hopeful = [self._latest_of_each_config(each, self.is_allowed) for each in studies.values()]
        self.evidence.read(won.row["config"] for each in hopeful for won in each)
        rivals = [self._latest_of_each_config(each, self.holds) for each in studies.values()]
        return sorted((reduce(self._better, each) for each in rivals if each), key=lambda won: won.row["finished_at"])

    def _latest_of_each_config(self, winners: list[Won], test: Callable[[Won], bool]) -> list[Won]:
        latest: dict[str, Won] = {}
        for won in reversed(winners):
            if won.row["config"] not in latest and test(won):
                latest[won.row["config"]] = won
        return list(reversed(latest.values()))

    def is_current(self, won: Won) -> bool:
        # A winner from before hashes were kept with the job may have the same files under another hash.
        is_other = won.extra.get("audited") and won.row["source_hash"] != self.workload.source_hash
        return not is_other and self.origins.is_current(won.row)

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
        where, evidence = (won.row["config"], won.row["problem"], won.device_class), self.evidence
        if not self.is_allowed(won) or evidence.fault(*where) or evidence.dispute(won.device_class, won.row["problem"]):
            return False
        return (self.origins.is_sure(won.row) and evidence.covers_edges(won.row)) or evidence.has_passed(*where)

    def awaits_check(self, won: Won) -> bool:
        """Whether it would hold if it passed a lookup's check."""
        where = won.row["config"], won.row["problem"], won.device_class
        return self.is_allowed(won) and not self.holds(won) and not self.evidence.fault(*where)

    def afresh(self) -> "Standing":
        """Return the rule on the store as it is now."""
        return Standing(self.store, self.workload, self._is_here, self.cache)

    def _better(self, earlier: Won, later: Won) -> Won:
        """The latest measurement that has both configs decides. If there is none, the larger gain does."""
        first, second = self._measured(earlier), self._measured(later)
        for study in sorted(first.keys() & second.keys(), key=lambda each: second[each]["finished_at"], reverse=True):
            winner = self._won_in.get(study)
            if winner in (earlier.row["config"], later.row["config"]):
                return earlier if winner == earlier.row["config"] else later
            a, b = first[study], second[study]
            margin = 1 if a["phase"] == b["phase"] == Phase.FINAL else _CLEARLY
            a_ms, b_ms = a["time_ms"] or math.inf, b["time_ms"] or math.inf
            if max(a_ms, b_ms) > margin * min(a_ms, b_ms):
                return earlier if a_ms < b_ms else later
        gains, defaults = [each.row["speedup"] for each in (earlier, later)], map(self._default_of, (earlier, later))
        if all(gains) and len(set(defaults)) == 1:  # A gain depends less on the machine's mood than a time does.
            return earlier if gains[0] > gains[1] else later
        return earlier if earlier.row["time_ms"] < later.row["time_ms"] else later

    def _measured(self, won: Won) -> dict[str, Row]:
        """Return the last time that each study of a winner's problem took of its config."""
        return {
            row["study"]: row
            for row in self.evidence.trials(won.row["config"], won.row["problem"])
            if (row["problem"], plain_class(row["device_class"])) == (won.row["problem"], won.device_class)
            and row["phase"] in (Phase.SEARCH, Phase.FINAL)
            and (row["time_ms"] or row["status"] in _SLOW)
            and self.is_in_mode(row)
            and self.origins.is_current(row)
        }

    def is_in_mode(self, row: Row) -> bool:
        """Whether a row was timed in this cache mode."""
        origin = self.origins.of(row)
        return origin.cache == self.cache if origin else row["study"] in self._won_in or self.cache == "warm"

    @cached_property
    def _won_in(self) -> dict[str, str]:
        return {each.row["study"]: each.row["config"] for each in self.all_winners}

    def _default_of(self, won: Won) -> str:
        return to_json(origin.defaults.get(won.row["study"])) if (origin := self.origins.of(won.row)) else ""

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
