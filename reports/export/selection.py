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
_Place = tuple[str, str]
"""A problem as JSON, and a device class."""


def matching_classes(kinds: Mapping[str, str], wish: str) -> set[str]:
    """`kinds` has each device class's kind. A whole name counts before a part of one, and A100 is no part of A1000."""
    wish = plain_class(wish.strip()).lower()
    whole_matches = set()
    for device_class, kind in kinds.items():
        device_name = device_class.partition(" | ")[0]
        if wish in ("all", kind, device_class.lower(), device_name.lower()):
            whole_matches.add(device_class)
    if whole_matches:
        return whole_matches
    not_within_a_number = r"(?!(?<=\d)\d)"
    part = re.compile(re.escape(wish) + not_within_a_number)
    return {device_class for device_class in kinds if part.search(device_class.lower())}


def _place_of(won: Won) -> _Place:
    return won.row["problem"], won.device_class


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
        wanted = {"workload": self.workload, "phase": "search"}
        if self.job:
            wanted["job"] = self.job
        columns = list(dict.fromkeys(["config", *MEASURED, *PLACED, *_STUDY, "extra"]))
        rows = self.store.read("trials", columns, **wanted)
        studies = rows.group_by(_STUDY, use_threads=False).aggregate([("finished_at", "max")])
        oldest_first = studies.sort_by("finished_at_max").select(_STUDY).to_pylist()
        counting = self._of_counting_versions(oldest_first)
        if not counting:
            if self.standing:
                self.standing.require_intact(surely=True)
            raise InputError(f"the store {self.store.location} has no trials of {self.job or self.workload}")
        chosen = [study["study"] for study in self._asked_for(counting)]
        rows = rows.filter(pc.is_in(rows["study"], pa.array(chosen, pa.string())))
        standing = None if self.job else self.standing
        rows = Hindsight(self.store, self.workload, standing).corrected(rows)
        return rows.sort_by([("job", "ascending"), ("study", "ascending"), ("trial", "ascending")])

    def _of_counting_versions(self, studies: list[Row]) -> list[Row]:
        """Return the studies of the one version that counts for each problem and device class."""
        if self.job:
            return studies
        standing = self.standing
        if standing:
            studies = [study for study in studies if standing.origins.is_kin(study) and standing.is_in_mode(study)]
        by_place = defaultdict[_Place, list[Row]](list)
        for study in studies:
            by_place[study["problem"], plain_class(study["device_class"])].append(study)
        chosen = []
        for alike in by_place.values():
            current = [study for study in alike if standing and standing.origins.is_current(study)]
            latest = [study for study in alike if study["fingerprint"] == alike[-1]["fingerprint"]]
            chosen += current or latest
        return chosen

    def _asked_for(self, studies: list[Row]) -> list[Row]:
        """Return the studies that match `device` and `problem`. Raise if there are none."""
        stored_classes = {plain_class(study["device_class"]) for study in studies}
        classes = self._matching_classes(stored_classes)
        if not classes:
            hint = suggest(str(self.device), stored_classes)
            raise InputError(f"--device {self.device}: nothing is stored for that. {hint}")
        chosen = [study for study in studies if self._matches(study, classes)]
        if not chosen:
            stored = sorted({format_config(json.loads(study["problem"])) for study in studies})
            raise InputError(f"--problem: nothing is stored for that. There is: {'; '.join(stored[:10])}")
        return chosen

    def _matches(self, row: Row, classes: set[str]) -> bool:
        return plain_class(row["device_class"]) in classes and matches_problem(json.loads(row["problem"]), self.problem)

    def _matching_classes(self, classes: set[str]) -> set[str]:
        if not self.device:
            return classes
        # Only a winner's row says what kind of device a class is.
        known_kinds = {won.device_class: won.facts.kind for won in self._winners}
        kinds = {device_class: known_kinds.get(device_class, "") for device_class in classes}
        return matching_classes(kinds, self.device)

    @cached_property
    def _winners(self) -> list[Won]:
        rows = self.store.rows("winners", workload=self.workload)
        return [Won(row) for row in sorted(rows, key=lambda row: row["finished_at"])]

    @cached_property
    def _chosen_winners(self) -> dict[_Place, Won]:
        """The latest of each problem and device class that is asked for, whether it stands or not."""
        winners = [won for won in self._winners if self.job in (None, won.row["job"])]
        standing = self.standing
        if standing and not self.job:
            winners = [
                won for won in winners if won.extra["cache"] == standing.cache and standing.origins.is_kin(won.row)
            ]
        classes = self._matching_classes({won.device_class for won in winners})
        return {_place_of(won): won for won in winners if self._matches(won.row, classes)}

    def has_study_of(self, won: Won) -> bool:
        return _place_of(won) in self._chosen_winners

    def winners(self) -> list[tuple[Won, bool]]:
        """Return a winner for each study, and whether it stands. One that has been found wrong is left out."""
        standing_winners = {}
        if self.standing:
            standing_winners = {_place_of(won): won for won in self.standing.winners(self.has_study_of)}
        winners = dict(self._chosen_winners)
        if not self.job:
            winners |= standing_winners
        doubtful = {
            place: won
            for place, won in winners.items()
            if place not in standing_winners or standing_winners[place].config != won.config
        }
        hindsight = Hindsight(self.store, self.workload, self.standing)
        faults = hindsight.faults([won.row for won in doubtful.values()])
        for place, fault in zip(doubtful, faults, strict=True):
            if fault:
                del winners[place]
        is_intact = not (self.standing and self.standing.damage())
        return [(won, is_intact and place not in doubtful) for place, won in winners.items()]
