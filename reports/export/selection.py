"""Chooses stored rows by job, workload, problem and device."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.labels import Labels, format_labels, has_labels
from tunefleet.core.values import Wanted, format_config
from tunefleet.reports.export.wide_table import MEASURED, PLACED
from tunefleet.reports.judging import Judges
from tunefleet.search.objectives import PLAIN, Objective
from tunefleet.storage.device_classes import matching_classes, plain_class
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.namesakes import paths_of_namesakes
from tunefleet.storage.provenance import Provenances, read_provenances
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.storage.store import Row, Store
from tunefleet.storage.versions import Versions, by_version
from tunefleet.workloads.problems import matches_problem

_STUDY = ["job", "study", "fingerprint", "device_class", "problem"]
_Place = tuple[str, str]
"""A problem as JSON, and a device class."""


def _place_of(won: Won) -> _Place:
    return won.row["problem"], won.device_class


@dataclass(frozen=True)
class Wishes:
    """What narrows or widens a selection. With no `cache`, the mode is that of its `standing`."""

    problem: Wanted = field(default_factory=dict)
    device: str | None = None
    cache: str | None = None
    all_versions: bool = False
    labels: Labels = field(default_factory=dict)
    aims: Mapping[str, Any] = field(default_factory=dict)
    """The options that name an objective."""


@dataclass(frozen=True)
class Selection:
    """Takes a job's rows, or else a workload's as its files are now. `standing` is the rule for those, if known.

    Where a problem and device class has only rows from before an edit, it takes the latest version's. It takes the
    trials of any objective, and the winners of its own.
    """

    store: Store
    workload: str
    standing: Standing | None
    job: str | None = None
    wishes: Wishes = field(default_factory=Wishes)
    objective: Objective = PLAIN

    @cached_property
    def jobs(self) -> Provenances:
        return read_provenances(self.store, [won.row for won in self._winners], **self._wanted)

    @property
    def _wanted(self) -> dict[str, str]:
        if self.job:
            return {"workload": self.workload, "job": self.job}
        return {"workload": self.workload}

    def trials(self) -> Any:
        """Return the search trials, each with the status that its config has come to. Raise if there are none.

        A job that has only reused trials gives those of its final.
        """
        rows = self._stored_trials()
        studies = rows.group_by(_STUDY, use_threads=False).aggregate([("finished_at", "max")])
        oldest_first = studies.sort_by("finished_at_max").select(_STUDY).to_pylist()
        counting = self._of_counting_versions([study for study in oldest_first if self._is_of_wished_job(study)])
        if not counting:
            if self.standing:
                self.standing.require_intact(surely=True)
            raise InputError(f"the store {self.store.location} has no trials of {self._subject()}")
        chosen = [study["study"] for study in self._asked_for(counting)]
        rows = rows.filter(pc.is_in(rows["study"], pa.array(chosen, pa.string())))
        rows = self._with_context(self._with_formulas(self._corrected(rows)))
        return rows.sort_by([("job", "ascending"), ("study", "ascending"), ("trial", "ascending")])

    def _stored_trials(self) -> Any:
        """Finals count only where jobs are picked out, since the trials that they built on may then be left out."""
        columns = list(dict.fromkeys(["config", *MEASURED, *PLACED, *_STUDY, "phase", "verified", "extra"]))
        if not self.job and not self.wishes.labels:
            return self.store.read("trials", columns, phase="search", **self._wanted)
        rows = self.store.read("trials", columns, phase=["search", "final"], **self._wanted)
        is_search = pc.field("phase") == "search"
        searched = pc.unique(rows.filter(is_search)["study"])
        return rows.filter(is_search | ~pc.field("study").isin(searched))

    def _subject(self) -> str:
        text = self.job or self.workload
        if self.wishes.cache:
            text += f" that were timed {self.wishes.cache}"
        if self.wishes.labels:
            text += f" with {format_labels(self.wishes.labels)}"
        return text

    def _is_of_wished_job(self, row: Row) -> bool:
        job = self.jobs[row["job"]]
        if self.wishes.cache and job.cache not in (None, self.wishes.cache):
            return False
        return has_labels(job.labels, self.wishes.labels)

    def _corrected(self, trials: Any) -> Any:
        if self.job:
            return Hindsight(self.store, self.workload).corrected(trials)
        if not self.wishes.all_versions:
            return Hindsight(self.store, self.workload, self.standing).corrected(trials)
        parts = by_version(trials, self.jobs)
        return pa.concat_tables(self._hindsight(version).corrected(part) for version, part in parts.items())

    def _with_formulas(self, trials: Any) -> Any:
        """A trial may be older than a formula. Those of a job, or of all versions, keep the values that they had."""
        if not self.standing or self.job or self.wishes.all_versions:
            return trials
        return Judges(self.standing.workload, self.objective, self._winners).with_formulas(trials)

    def _hindsight(self, source_hash: str) -> Hindsight:
        """Return one that judges the rows of this version, and reads no files for it."""
        if not source_hash:
            return Hindsight(self.store, self.workload)
        standing = self._versions.standing(source_hash, "warm")  # A config fails in both cache modes.
        return Hindsight(self._versions.excerpt(source_hash), self.workload, standing)

    @cached_property
    def _versions(self) -> Versions:
        return Versions(self.store, self.workload, self.jobs)

    def _with_context(self, trials: Any) -> Any:
        """Add what each trial's job says of it."""
        encoded = pc.dictionary_encode(trials["job"].combine_chunks())
        jobs = [self.jobs[job] for job in encoded.dictionary.to_pylist()]
        context = {
            "cache": [job.cache for job in jobs],
            "source_hash": [job.source_hash or None for job in jobs],
            "commit": [job.commit for job in jobs],
            "labels": [to_json(job.labels) for job in jobs],
        }
        for name, values in context.items():
            trials = trials.append_column(name, pa.array(values, pa.string()).take(encoded.indices))
        return trials

    def _is_of_workload(self, standing: Standing, row: Row) -> bool:
        if self.wishes.all_versions:
            return self.jobs[row["job"]].path not in self._namesakes
        return standing.origins.is_kin(row)

    @cached_property
    def _namesakes(self) -> set[str | None]:
        assert self.standing
        return paths_of_namesakes(self.jobs.values(), self.standing.workload)

    def _of_counting_versions(self, studies: list[Row]) -> list[Row]:
        """Return the studies of the one version that counts for each problem and device class, or of all."""
        if self.job:
            return studies
        standing = self.standing
        if standing:
            studies = [row for row in studies if self._is_of_workload(standing, row) and standing.is_in_mode(row)]
        if self.wishes.all_versions:
            return studies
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
            hint = suggest(str(self.wishes.device), stored_classes)
            raise InputError(f"--device {self.wishes.device}: nothing is stored for that. {hint}")
        chosen = [study for study in studies if self._matches(study, classes)]
        if not chosen:
            stored = sorted({format_config(json.loads(study["problem"])) for study in studies})
            raise InputError(f"--problem: nothing is stored for that. There is: {'; '.join(stored[:10])}")
        return chosen

    def _matches(self, row: Row, classes: set[str]) -> bool:
        is_on_device = plain_class(row["device_class"]) in classes
        return is_on_device and matches_problem(json.loads(row["problem"]), self.wishes.problem)

    def _matching_classes(self, classes: set[str]) -> set[str]:
        if not self.wishes.device:
            return classes
        # Only a winner's row says what kind of device a class is.
        known_kinds = {won.device_class: won.facts.kind for won in self._winners}
        kinds = {device_class: known_kinds.get(device_class, "") for device_class in classes}
        return matching_classes(kinds, self.wishes.device)

    @cached_property
    def _winners(self) -> list[Won]:
        rows = self.store.rows("winners", workload=self.workload)
        return [Won(row) for row in sorted(rows, key=lambda row: row["finished_at"])]

    @cached_property
    def _wished_winners(self) -> list[Won]:
        """Those that are asked for, oldest first, whether they stand or not."""
        winners = [won for won in self._winners if self.job in (None, won.row["job"])]
        winners = [won for won in winners if self._is_of_wished_job(won.row)]
        standing = self.standing
        if standing and not self.job:
            winners = [won for won in winners if won.extra["cache"] == standing.cache]
            winners = [won for won in winners if self._is_of_workload(standing, won.row)]
        classes = self._matching_classes({won.device_class for won in winners})
        return [won for won in winners if self._matches(won.row, classes)]

    def _is_of_objective(self, won: Won) -> bool:
        """A winner from before an edit of a formula is of it too, but does not stand."""
        return str(won.objective) == str(self.objective)

    @cached_property
    def _chosen_winners(self) -> dict[_Place, Won]:
        """The objective's latest of each problem and device class."""
        return {_place_of(won): won for won in self._wished_winners if self._is_of_objective(won)}

    @cached_property
    def _places(self) -> set[_Place]:
        return set(map(_place_of, self._wished_winners))

    def has_study_of(self, won: Won) -> bool:
        """Whether its problem and device class are asked for, whatever its objective."""
        return _place_of(won) in self._places and (bool(self.job) or self._is_of_wished_job(won.row))

    def of_other_objectives(self) -> list[Won]:
        """Return the winners of the problems and device classes that have none for this objective."""
        return [won for won in self._wished_winners if _place_of(won) not in self._chosen_winners]

    def winners(self) -> list[tuple[Won, bool]]:
        """Return a winner for each study, and whether it stands. One that has been found wrong is left out."""
        if self.wishes.all_versions and not self.job:
            return self._winners_of_all_versions()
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

    def _winners_of_all_versions(self) -> list[tuple[Won, bool]]:
        """These are of all objectives too, unless one is named."""
        wished = [won for won in self._wished_winners if self._is_of_objective(won) or not self.wishes.aims]
        standing_studies = self._standing_studies({str(won.objective): won.objective for won in wished}.values())
        by_hash = defaultdict(list)
        for won in wished:
            by_hash[self.jobs[won.row["job"]].source_hash].append(won)
        wrong = set()
        for source_hash, winners in by_hash.items():
            faults = self._hindsight(source_hash).faults([won.row for won in winners])
            wrong |= {won.row["study"] for won, fault in zip(winners, faults, strict=True) if fault}
        sound = [won for won in wished if won.row["study"] not in wrong]
        return [(won, won.row["study"] in standing_studies) for won in sound]

    def _standing_studies(self, objectives: Iterable[Objective]) -> set[str]:
        if not self.standing:
            return set()
        studies: set[str] = set()
        for objective in objectives:
            standing = self.standing.for_objective_of(replace(self.standing.workload, objective=objective))
            studies.update(won.row["study"] for won in standing.winners(self.has_study_of))
        return studies
