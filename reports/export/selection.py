"""Chooses stored rows by job, workload, problem and device."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import format_config
from tunefleet.reports.export.wide_table import MEASURED, PLACED
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.standing import Standing, Won
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.problems import Wanted, matches_problem

_STUDY = ["job", "study", "fingerprint", "device_class", "problem"]


def matching_classes(kinds: Mapping[str, str], wish: str) -> set[str]:
    """`kinds` has each device class's kind. A whole name counts before a part of one, and A100 is no part of A1000."""
    wish = plain_class(wish.strip()).lower()
    whole = {
        each for each, kind in kinds.items() if wish in ("all", kind, each.lower(), each.lower().partition(" | ")[0])
    }
    return whole or {each for each in kinds if re.search(rf"{re.escape(wish)}(?!(?<=\d)\d)", each.lower())}


@dataclass(frozen=True)
class Selection:
    """Takes a job's rows, or else a workload's as its files are now. `standing` is the rule for those, if known.

    Where a problem and device class has only rows from before an edit, it takes the latest version's.
    """

    store: Store
    workload: str
    standing: Standing | None
    job: str | None = None
    problem: Wanted = field(default_factory=dict)
    device: str | None = None

    def trials(self) -> Any:
        """Return the search trials, each with the status that its config has come to. Raise if there are none."""
        wanted = {"workload": self.workload, "phase": "search"} | ({"job": self.job} if self.job else {})
        rows = self.store.read("trials", list(dict.fromkeys(["config", *MEASURED, *PLACED, *_STUDY])), **wanted)
        studies = (
            rows.group_by(_STUDY, use_threads=False).aggregate([("finished_at", "max")]).sort_by("finished_at_max")
        )
        versions = self._versions(studies.select(_STUDY).to_pylist())
        if not versions:
            if self.standing:
                self.standing.require_intact(surely=True)
            raise InputError(f"the store {self.store.location} has no trials of {self.job or self.workload}")
        chosen = [each["study"] for each in self._wished(versions)]
        rows = rows.filter(pc.is_in(rows["study"], pa.array(chosen, pa.string())))
        rows = Hindsight(self.store, self.workload, None if self.job else self.standing).corrected(rows)
        return rows.sort_by([("job", "ascending"), ("study", "ascending"), ("trial", "ascending")])

    def _versions(self, studies: list[Row]) -> list[Row]:
        """Return the studies of the one version that counts for each problem and device class."""
        if self.job:
            return studies
        if standing := self.standing:
            studies = [each for each in studies if standing.origins.is_kin(each) and standing.is_in_mode(each)]
        places = defaultdict[tuple[str, str], list[Row]](list)
        for each in studies:
            places[each["problem"], plain_class(each["device_class"])].append(each)
        chosen = []
        for alike in places.values():
            current = [each for each in alike if standing and standing.origins.is_current(each)]
            chosen += current or [each for each in alike if each["fingerprint"] == alike[-1]["fingerprint"]]
        return chosen

    def _wished(self, studies: list[Row]) -> list[Row]:
        classes = {plain_class(each["device_class"]) for each in studies}
        if not (wished := self._classes(classes)):
            raise InputError(
                f"--device {self.device}: nothing is stored for that. {suggest(str(self.device), classes)}"
            )
        if chosen := [each for each in studies if self._matches(each, wished)]:
            return chosen
        stored = sorted({format_config(json.loads(each["problem"])) for each in studies})
        raise InputError(f"--problem: nothing is stored for that. There is: {'; '.join(stored[:10])}")

    def _matches(self, row: Row, classes: set[str]) -> bool:
        return plain_class(row["device_class"]) in classes and matches_problem(json.loads(row["problem"]), self.problem)

    def _classes(self, classes: set[str]) -> set[str]:
        kinds = {won.device_class: won.facts.kind for won in self._winners} if self.device else {}
        return matching_classes({each: kinds.get(each, "") for each in classes}, self.device or "all")

    @cached_property
    def _winners(self) -> list[Won]:
        return sorted(
            map(Won, self.store.rows("winners", workload=self.workload)), key=lambda won: won.row["finished_at"]
        )

    @cached_property
    def _chosen_winners(self) -> dict[tuple[str, str], Won]:
        """The latest of each problem and device class that is asked for, whether it stands or not."""
        winners = [won for won in self._winners if self.job in (None, won.row["job"])]
        if (standing := self.standing) and not self.job:
            winners = [
                won for won in winners if won.extra["cache"] == standing.cache and standing.origins.is_kin(won.row)
            ]
        classes = self._classes({won.device_class for won in winners})
        return {(won.row["problem"], won.device_class): won for won in winners if self._matches(won.row, classes)}

    def has_study_of(self, won: Won) -> bool:
        return (won.row["problem"], won.device_class) in self._chosen_winners

    def winners(self) -> list[tuple[Won, bool]]:
        """Return a winner for each study, and whether it stands. One that has been found wrong is left out."""
        standing = self.standing.winners(self.has_study_of) if self.standing else []
        stands = {(won.row["problem"], won.device_class): won for won in standing}
        winners = self._chosen_winners if self.job else self._chosen_winners | stands
        doubtful = {key: won for key, won in winners.items() if key not in stands or stands[key].config != won.config}
        faults = Hindsight(self.store, self.workload, self.standing).faults([won.row for won in doubtful.values()])
        wrong = {key for key, fault in zip(doubtful, faults, strict=True) if fault}
        is_whole = not (self.standing and self.standing.damage())
        return [(won, is_whole and key not in doubtful) for key, won in winners.items() if key not in wrong]
