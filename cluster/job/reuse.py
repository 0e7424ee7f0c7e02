"""Gives a study the stored trials that still hold for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tunefleet.cluster.settings import Settings
from tunefleet.cluster.study_setup import StudySetup
from tunefleet.core.results import Phase, Result, Status
from tunefleet.core.values import Key
from tunefleet.search.scheduling.study import Stage, Study
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.evidence import COLUMNS
from tunefleet.storage.faults import FAULTS, sketches_of
from tunefleet.storage.reuse import key_in, still_good, stopped_after_s
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Row
from tunefleet.workloads.outside_files import OutsideFiles


class StoredTrials:
    """What the store holds for a job's studies. `relied_on` has, by class, the outside files of what was reused."""

    def __init__(self, standing: Standing, job: str, settings: Settings, setups: Sequence[StudySetup]) -> None:
        self.relied_on = defaultdict[str, OutsideFiles](dict)
        self._standing, self._job, self._settings = standing, job, settings
        wanted = {name: sorted({each.identity[name] for each in setups}) for name in ("workload", "problem")}
        wanted |= {"job": [job]} if settings.fresh else {}
        columns, store = [*COLUMNS, "trial"], standing.store
        table = store.read("trials", columns, phase=[Phase.SEARCH, Phase.FINAL, Phase.CONTROL], **wanted)
        self._rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in table.sort_by("finished_at").drop_columns("finished_at").to_pylist():
            self._rows[row["problem"], plain_class(row["device_class"])].append(row)
        self._won = {row["study"] for row in store.rows("winners", ["study"], job=job)}
        standing.origins.facts |= {each.device_class: each.instance.facts for each in setups}

    def restore(self, study: Study, setup: StudySetup) -> Iterator[str]:
        """Yield notices of what was reused and what was not."""
        rows, space = self._rows[setup.identity["problem"], setup.device_class], study.space
        own = [row for row in rows if row["study"] == study.id]
        earlier = [row for row in rows if row["job"] != self._job and row["phase"] == Phase.SEARCH]
        alike = [row for row in earlier if self._is_alike(row, setup)]
        barred = self._barred(setup)
        limits = {name: getattr(self._settings, name) for name in ("timeout_s", "build_timeout_s")}
        searched = still_good(alike, setup.instance, space, barred, limits)
        for row in own:
            study.next_number = max(study.next_number, row["trial"] + 1)
            key = key_in(space, row["config"])
            if key is not None and row["phase"] == Phase.SEARCH:
                searched[key] = row
            elif key is not None and row["phase"] == Phase.FINAL and row["status"] in FAULTS:
                barred.add(key)
        study.leaders.bar(map(space.config, barred))
        study.dissent.is_upheld = bool(self._standing.evidence.dispute(setup.device_class, setup.identity["problem"]))
        for key, row in searched.items():
            study.restore(space.config(key), _result(row, key in barred), own=row["job"] == self._job)
        for origin in filter(None, map(self._standing.origins.of_job, {row["job"] for row in alike})):
            self.relied_on[setup.device_class] |= origin.depends.get(setup.device_class, {})
        if study.id in self._won:
            study.stage = Stage.DONE
        if study.reused:
            yield f"building on {study.reused:,} stored trial(s); --fresh would ignore them"
        if barred and self._settings.fresh:
            yield f"{len(barred):,} config(s) cannot win, since earlier jobs or lookups have found them wrong"
        if not alike and not own:
            yield from self._why_stale(earlier)

    def _is_alike(self, row: Row, setup: StudySetup) -> bool:
        origins = self._standing.origins
        if not (origins.is_current(row) and origins.is_sure(row)):
            return False
        if row["fingerprint"] == setup.fingerprint:
            return True
        # The same compiler under another name gave another fingerprint.
        origin, has_reference = origins.of(row), not setup.instance.workload.unreferenced
        if origin is None or not self._standing.is_in_mode(row):
            return False
        return has_reference or to_json(origin.defaults.get(row["study"])) == to_json(setup.default)

    def _barred(self, setup: StudySetup) -> set[Key]:
        """Return the configs that have been seen wrong. Even --fresh does not let those win."""
        wrong = self._standing.evidence.wrong_configs(setup.identity["problem"], setup.device_class)
        keys = (key_in(setup.space, config) for config in wrong)
        return {key for key in keys if key is not None}

    def _why_stale(self, rows: list[Row]) -> Iterator[str]:
        origins = self._standing.origins
        studies = {row["study"]: row for row in rows if self._standing.is_in_mode(row)}
        stale = {
            study: row
            for study, row in studies.items()
            if not origins.is_of_a_namesake(row) and not row["job"].startswith("import")
        }
        if not stale:
            return
        last, cause = next(reversed(stale.values())), "the workload has been edited since"
        if changed := origins.changed(last):
            cause = f"{changed[0]} has changed since"
        elif origins.is_current(last) and not origins.is_sure(last):
            cause = "they may depend on files that were not noted then"
        yield f"{sum(row['study'] in stale for row in rows):,} stored trial(s) are stale and not reused: {cause}"


def _result(row: Row, is_barred: bool) -> Result:
    status, extra = Status(row["status"]), dict[str, Any]()
    if status is Status.WRONG_RESULT:
        extra = {"sketches": sketches_of(row)}
    elif status is Status.PRUNED:
        extra = {"stopped_after_s": stopped_after_s(row)}
    return Result(status, samples_ms=(row["time_ms"],) if row["time_ms"] and not is_barred else (), extra=extra)
