"""Gives a study the stored trials that still hold for it."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tunefleet.cluster.settings import Settings
from tunefleet.cluster.study_setup import StudySetup
from tunefleet.core.results import Phase, Result, Status
from tunefleet.core.values import Key
from tunefleet.search.scheduling.study import Stage, Study
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.evidence import COLUMNS
from tunefleet.storage.faults import FAULTS, is_wrong, problem_of, sketches_of
from tunefleet.storage.reuse import key_in, still_good, stopped_after_s
from tunefleet.storage.rows import stored_metrics
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Row
from tunefleet.workloads.outside_files import OutsideFiles


class StoredTrials:
    """What the store holds for a job's studies. `relied_on` has, by class, the outside files of what was reused."""

    def __init__(self, standing: Standing, job: str, settings: Settings, setups: Sequence[StudySetup]) -> None:
        self.relied_on: dict[str, OutsideFiles] = defaultdict(dict)
        self._standing = standing
        self._job = job
        self._settings = settings
        self._rows = self._read_trials(setups)
        self._finished_studies = {
            row["study"] for row in standing.store.rows("winners", ["study"], job=job, workload=standing.workload.name)
        }
        self._wrong_on = standing.evidence.wrong_configs([setup.identity["problem"] for setup in setups])
        standing.origins.facts |= {setup.device_class: setup.instance.facts for setup in setups}

    def _read_trials(self, setups: Sequence[StudySetup]) -> dict[tuple[str, str], list[Row]]:
        """Return them by problem and device class, oldest first."""
        wanted: dict[str, Sequence[str]] = {
            "phase": [Phase.SEARCH, Phase.FINAL, Phase.CONTROL],
            "workload": sorted({setup.identity["workload"] for setup in setups}),
            "problem": sorted({setup.identity["problem"] for setup in setups}),
        }
        if self._settings.fresh:
            wanted["job"] = [self._job]
        table = self._standing.store.read("trials", [*COLUMNS, "trial"], **wanted)
        rows = defaultdict(list)
        for row in table.sort_by("finished_at").drop_columns("finished_at").to_pylist():
            rows[row["problem"], plain_class(row["device_class"])].append(row)
        return rows

    def restore(self, study: Study, setup: StudySetup) -> list[str]:
        """Give the study the trials of other jobs and of its own earlier runs. Return notices of what was reused."""
        problem = setup.identity["problem"]
        rows = self._rows[problem, setup.device_class]
        own = [row for row in rows if row["study"] == study.id]
        of_other_jobs = [row for row in rows if row["job"] != self._job and row["phase"] == Phase.SEARCH]
        current = [row for row in of_other_jobs if self._is_current(row, setup)]
        barred = self._barred(setup)
        limits = {"timeout_s": self._settings.timeout_s, "build_timeout_s": self._settings.build_timeout_s}
        searched = still_good(current, setup.instance, study.space, barred, limits)
        for row in own:
            study.log.next_number = max(study.log.next_number, row["trial"] + 1)
            key = key_in(study.space, row["config"])
            if key is None:
                continue
            if row["phase"] == Phase.SEARCH:
                searched[key] = row
            elif row["phase"] == Phase.FINAL and row["status"] in FAULTS:
                barred.add(key)
        barred |= self._condemn_wrong_code(study, setup, searched)

        study.findings.ranking.bar(map(study.space.config, barred))
        study.findings.dissent.is_upheld = bool(self._standing.evidence.dispute(setup.device_class, problem))
        for key, row in searched.items():
            result = _result(row, key in barred, with_metrics=not study.findings.judge.objective.is_plain)
            study.restore(study.space.config(key), result, own=row["job"] == self._job)
        if study.id in self._finished_studies:
            study.stage = Stage.DONE
        self._rely_on(current, setup.device_class)
        stale = [] if current or own else of_other_jobs
        return self._notices(study.reused, len(barred), stale)

    def _notices(self, reused: int, barred: int, stale: list[Row]) -> list[str]:
        notices = []
        if reused:
            notices.append(f"building on {reused:,} stored trial(s); --fresh would ignore them")
        if barred and self._settings.fresh:
            notices.append(f"{barred:,} config(s) cannot win, since earlier jobs or lookups have found them wrong")
        return notices + self._why_stale(stale)

    def _rely_on(self, rows: list[Row], device_class: str) -> None:
        for job in {row["job"] for row in rows}:
            if origin := self._standing.origins.of_job(job):
                self.relied_on[device_class] |= origin.depends.get(device_class, {})

    def _is_current(self, row: Row, setup: StudySetup) -> bool:
        """Whether a row of the study's problem and device class measured the same thing as the study does."""
        origins = self._standing.origins
        if not origins.is_current(row) or not origins.is_sure(row):
            return False
        if row["fingerprint"] == setup.fingerprint:
            return True
        # The same compiler under another name gave another fingerprint.
        origin = origins.of(row)
        if origin is None or not self._standing.is_in_mode(row):
            return False
        if setup.instance.workload.needs_default:
            return to_json(origin.defaults.get(row["study"])) == to_json(setup.default)
        return True

    def _barred(self, setup: StudySetup) -> set[Key]:
        """Return the configs that have been seen wrong. Even --fresh does not let those win."""
        wrong = self._wrong_on(setup.identity["problem"], setup.device_class)
        keys = [key_in(setup.space, config) for config in wrong]
        return {key for key in keys if key is not None}

    def _condemn_wrong_code(self, study: Study, setup: StudySetup, searched: dict[Key, Row]) -> set[Key]:
        """Tell the study which machine code was seen wrong at its size, and return the stored configs that have it."""
        problem = setup.identity["problem"]
        failures = [row for row in self._rows[problem, setup.device_class] if is_wrong(row)]
        failures = [row for row in failures if row["study"] == study.id or self._is_current(row, setup)]
        wrong = {row["config"] for row in failures if problem_of(row) == problem}
        identities = {_identity(row) for row in searched.values() if row["config"] in wrong} - {""}
        if not identities:
            return set()
        for identity in identities:
            study.findings.twins.condemn(identity)
        return {key for key, row in searched.items() if _identity(row) in identities}

    def _why_stale(self, rows: list[Row]) -> list[str]:
        """Return a notice, unless the rows never were this study's to reuse."""
        origins = self._standing.origins
        last_by_study = {row["study"]: row for row in rows if self._standing.is_in_mode(row)}
        stale = {}
        for study, row in last_by_study.items():
            if not origins.is_of_a_namesake(row) and not row["job"].startswith("import"):
                stale[study] = row
        if not stale:
            return []
        latest = list(stale.values())[-1]
        if changed := origins.changed(latest):
            cause = f"{changed[0]} has changed since"
        elif origins.is_unchecked(latest):
            cause = "their job had --no-check"
        elif origins.is_current(latest) and not origins.is_sure(latest):
            cause = "they may depend on files that were not noted then"
        else:
            cause = "the workload has been edited since"
        count = sum(row["study"] in stale for row in rows)
        return [f"{count:,} stored trial(s) are stale and not reused: {cause}"]


def _identity(row: Row) -> str:
    return str(json.loads(row["extra"]).get("identity", ""))


def _result(row: Row, is_barred: bool, with_metrics: bool) -> Result:
    """Return as much of a trial's result as a study needs. A barred config gets no time, so that it cannot lead."""
    status = Status(row["status"])
    extra: dict[str, Any] = {}
    if status is Status.OK and with_metrics:
        extra["metrics"] = stored_metrics(row)
    elif status is Status.WRONG_RESULT:
        extra["sketches"] = sketches_of(row)
    elif status is Status.PRUNED:
        extra["stopped_after_s"] = stopped_after_s(row)
    if is_barred or not row["time_ms"]:
        return Result(status, extra=extra)
    return Result(status, samples_ms=(row["time_ms"],), extra=extra)
