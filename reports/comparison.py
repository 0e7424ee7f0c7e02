"""What became faster or slower between two jobs."""

import json
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy import stats

from tunefleet.core.errors import InputError
from tunefleet.core.results import Status
from tunefleet.core.values import Array, Config, Problem
from tunefleet.reports.summary import StudyResult, summarise
from tunefleet.search.objectives import Objective
from tunefleet.search.ranking.estimates import CONFIDENCE, NOISY_INTERVAL, SMALLEST_GAIN, ratio_interval
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.provenance import changed_outside_files, changed_own_files, file_hashes
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store

_MOST_MOVERS = 5
_MOST_FAILING = 1000
_SAME_WITHIN = 1.05
_FEWEST_SAMPLES = 3
_FEWEST_FOR_STUDENT = 5


@dataclass(frozen=True)
class Change:
    """`ratio` is the time after over the time before, and `low` to `high` is its 99% interval."""

    before_ms: float
    after_ms: float
    ratio: float
    low: float
    high: float
    verdict: str
    config: Config | None = None

    @classmethod
    def of(cls, before_ms: float, after_ms: float, low: float, high: float, config: Config | None = None) -> "Change":
        if low > 1 + SMALLEST_GAIN:
            verdict = "slower"
        elif high < 1 / (1 + SMALLEST_GAIN):
            verdict = "faster"
        elif low >= 1 / _SAME_WITHIN and high <= _SAME_WITHIN:
            verdict = "same"
        else:
            verdict = "unclear"
        return cls(before_ms, after_ms, after_ms / before_ms, low, high, verdict, config)

    @classmethod
    def between(cls, before: list[float], after: list[float], config: Config | None = None) -> "Change | None":
        """Compare two sets of samples, unless one is empty."""
        if not before or not after:
            return None
        is_one_measurement = before == after  # As when a job has reused the other's. Its noise then cancels.
        _, low, high = ratio_interval(after, before, paired=is_one_measurement)
        if min(len(before), len(after)) < _FEWEST_SAMPLES:  # So few show nothing of their own spread.
            low /= 1 + NOISY_INTERVAL
            high *= 1 + NOISY_INTERVAL
        return cls.of(float(np.median(before)), float(np.median(after)), low, high, config)


@dataclass(frozen=True)
class StudyChange:
    """`overall` is the geometric mean over the `common` configs, which both jobs timed.

    `former` is for the config that won before, if the second job timed it. `former_status` is what that job found.
    """

    problem: Problem
    device_before: str
    device_after: str
    config_before: Config | None
    config_after: Config | None
    best: Change | None
    default: Change | None
    overall: Change | None
    common: int
    movers: list[Change]
    newly_failing: list[dict[str, Any]]
    former: Change | None = None
    former_status: str | None = None


@dataclass(frozen=True)
class Comparison:
    """`unmatched` names the studies that only one job has. `obstacle` says why it cannot serve as a gate, if so.

    `files` differ between the two jobs: the workload's own, and then the outside files that both have read.
    """

    before: str
    after: str
    studies: list[StudyChange]
    unmatched: list[dict[str, Any]] = field(default_factory=list)
    obstacle: str = ""
    commit_before: str | None = None
    commit_after: str | None = None
    dirty_before: bool | None = None
    dirty_after: bool | None = None
    files: list[str] = field(default_factory=list)

    def regressions(self, threshold: float) -> list[StudyChange]:
        """Return the studies that are gone or have lost their winner, and those that are surely slower by this share.

        That is either the winner, or the config that won before, which is the one that programs still use.
        """
        if self.obstacle:
            raise InputError(f"--threshold: {self.obstacle}")
        gone = [_gone(study) for study in self.unmatched if study["job"] == self.before]
        return gone + [study for study in self.studies if _has_regressed(study, threshold)]


def _gone(unmatched: dict[str, Any]) -> StudyChange:
    return StudyChange(
        problem=unmatched["problem"],
        device_before=unmatched["device_class"],
        device_after="",
        config_before=unmatched["config"],
        config_after=None,
        best=None,
        default=None,
        overall=None,
        common=0,
        movers=[],
        newly_failing=[],
    )


def _has_regressed(study: StudyChange, threshold: float) -> bool:
    is_lost = study.config_before is not None and study.config_after is None
    is_slower = any(change and change.low > 1 + threshold for change in (study.best, study.former))
    former_fails = study.former_status not in (None, Status.OK)
    return is_lost or is_slower or former_fails


def compare_jobs(old_store: Store, before: JobRecord, new_store: Store, after: JobRecord) -> Comparison:
    old_studies = list(summarise(old_store, before).studies)
    new_studies = list(summarise(new_store, after).studies)
    pairs = _take_pairs(old_studies, new_studies)
    if not pairs and before.workload != after.workload:
        raise InputError(f"the jobs {before.job} and {after.job} have no problem and device in common")
    unmatched = [_unmatched(before, study) for study in old_studies]
    unmatched += [_unmatched(after, study) for study in new_studies]
    changes = [_study_change(_Side(old_store, old), _Side(new_store, new)) for old, new in pairs]
    own_files = changed_own_files(file_hashes(before.files), file_hashes(after.files))
    return Comparison(
        before=before.job,
        after=after.job,
        studies=changes,
        unmatched=unmatched,
        obstacle=_obstacle(old_store, before, after) or _obstacle(new_store, before, after),
        commit_before=before.extra.commit,
        commit_after=after.extra.commit,
        dirty_before=before.extra.dirty,
        dirty_after=after.extra.dirty,
        files=own_files + changed_outside_files(before.extra.depends, after.extra.depends),
    )


def _take_pairs(
    old_studies: list[StudyResult], new_studies: list[StudyResult]
) -> list[tuple[StudyResult, StudyResult]]:
    """Take the studies that belong together out of both lists.

    Studies of one problem are paired by device class, then by device name, then by being the only ones left.
    """
    pairs = []

    def take(old: StudyResult, new: StudyResult) -> None:
        pairs.append((old, new))
        old_studies.remove(old)
        new_studies.remove(new)

    for key in (attrgetter("problem", "device_class"), attrgetter("problem", "device")):
        for old in list(old_studies):
            if alike := [new for new in new_studies if key(new) == key(old)]:
                take(old, alike[0])
    for old in list(old_studies):
        old_alike = [study for study in old_studies if study.problem == old.problem]
        new_alike = [study for study in new_studies if study.problem == old.problem]
        if len(old_alike) == len(new_alike) == 1:
            take(old, new_alike[0])
    return pairs


def _best_config(study: StudyResult) -> Config | None:
    return study.best.config if study.best else None


def _unmatched(job: JobRecord, study: StudyResult) -> dict[str, Any]:
    return {"job": job.job, "problem": study.problem, "device_class": study.device_class, "config": _best_config(study)}


def _obstacle(store: Store, before: JobRecord, after: JobRecord) -> str:
    old_cache = before.settings["cache"].lower()
    new_cache = after.settings["cache"].lower()
    if old_cache != new_cache:
        return f"job {before.job} was timed {old_cache} and {after.job} {new_cache}. Give both the same --cache."
    old_objective, new_objective = (Objective.from_json(job.settings.get("objective")) for job in (before, after))
    if str(old_objective) != str(new_objective):
        return f"job {before.job} was to {old_objective}, and {after.job} to {new_objective}"
    if not old_objective.is_time_alone:
        return f"it compares times, and these jobs were to {old_objective}. `tune gate` times the same configs again."
    for name in store.damaged:
        if before.job in name or after.job in name:
            return f"{store.location}/{name} is damaged. Put back a copy, or run that job again."
    return ""


class _Side:
    """One of the two studies that are compared, with its trials."""

    def __init__(self, store: Store, study: StudyResult) -> None:
        self.study = study
        columns = ["phase", "config", "status", "message", "time_ms", "samples_ms"]
        trials = store.read("trials", columns, workload=study.workload, study=study.study)
        self.search = trials.filter(pc.equal(trials["phase"], "search")).drop_columns("phase")
        final = trials.filter(pc.equal(trials["phase"], "final"))
        self._final: dict[str, Row] = {row["config"]: row for row in final.to_pylist()}
        self._won = store.rows("winners", ["extra"], workload=study.workload, study=study.study)

    def last_row(self, config: Config) -> Row | None:
        """Return a config's row in the final, or else its last in the search."""
        config_json = to_json(config)
        if config_json in self._final:
            return self._final[config_json]
        searched: list[Row] = self.search.filter(pc.equal(self.search["config"], config_json)).to_pylist()
        return searched[-1] if searched else None

    def samples(self, config: Config) -> list[float]:
        return _samples(self.last_row(config))

    @property
    def best_samples(self) -> list[float]:
        if self._won:
            return list(json.loads(self._won[0]["extra"])["samples_ms"])
        if self.study.best:
            return self.samples(self.study.best.config)
        return []


def _samples(row: Row | None) -> list[float]:
    if not row or not row["time_ms"]:
        return []
    return list(row["samples_ms"] or [row["time_ms"]])


def _study_change(old: _Side, new: _Side) -> StudyChange:
    tried_again = _tried_again(old, new)
    common = tried_again.filter(pc.is_valid(tried_again["time_ms_after"]))
    logs_before = np.log(common["time_ms"].to_numpy())
    logs_after = np.log(common["time_ms_after"].to_numpy())

    former = None
    former_status = None
    former_row = new.last_row(old.study.best.config) if old.study.best else None
    if former_row:
        former = Change.between(old.best_samples, _samples(former_row), json.loads(former_row["config"]))
        former_status = former_row["status"]

    return StudyChange(
        problem=old.study.problem,
        device_before=old.study.device_class,
        device_after=new.study.device_class,
        config_before=_best_config(old.study),
        config_after=_best_config(new.study),
        best=Change.between(old.best_samples, new.best_samples),
        default=Change.between(old.samples(old.study.default), new.samples(new.study.default)),
        overall=_mean_change(old, new, common["config"], logs_before, logs_after),
        common=common.num_rows,
        movers=_movers(old, new, common["config"], logs_after - logs_before),
        newly_failing=_newly_failing(tried_again),
        former=former,
        former_status=former_status,
    )


def _tried_again(old: _Side, new: _Side) -> Any:
    """Return the configs that the old search timed and the new one tried. The new one's columns end in `_after`."""
    before = old.search.drop_columns("samples_ms")
    after = new.search.drop_columns("samples_ms")
    both = before.join(after, "config", join_type="inner", right_suffix="_after")
    return both.filter(pc.is_valid(both["time_ms"])).sort_by("config")


def _mean_change(old: _Side, new: _Side, configs: Any, logs_before: Array, logs_after: Array) -> Change | None:
    """Return the change of the geometric mean. The arrays have logarithms of paired times."""
    shifts = logs_after - logs_before
    if len(shifts) < 2:
        return None
    if len(shifts) < _FEWEST_FOR_STUDENT:
        bounds = _mean_of_own_bounds(old, new, configs, shifts)
    else:
        margin = stats.t.ppf((1 + CONFIDENCE) / 2, len(shifts) - 1) * stats.sem(shifts)
        bounds = np.clip([shifts.mean() - margin, shifts.mean() + margin], shifts.min(), shifts.max())
    return Change.of(
        before_ms=float(np.exp(logs_before.mean())),
        after_ms=float(np.exp(logs_after.mean())),
        low=float(np.exp(bounds[0])),
        high=float(np.exp(bounds[1])),
    )


def _mean_of_own_bounds(old: _Side, new: _Side, configs: Any, shifts: Array) -> Array:
    """The spread of a few shifts says next to nothing, so each config's own interval is laid around its shift."""
    reaches = []
    for config in map(json.loads, configs.to_pylist()):
        if change := Change.between(old.samples(config), new.samples(config)):
            reaches.append(np.log([change.low / change.ratio, change.high / change.ratio]))
    bounds: Array = shifts.mean() + np.mean(reaches or [np.zeros(2)], axis=0)
    return bounds


def _movers(old: _Side, new: _Side, configs: Any, shifts: Array) -> list[Change]:
    """Of the configs whose times have shifted most, return those that have surely changed."""
    movers = []
    for row in np.argsort(-np.abs(shifts))[:_MOST_MOVERS]:
        config = json.loads(configs[int(row)].as_py())
        change = Change.between(old.samples(config), new.samples(config), config)
        if change and change.verdict in ("faster", "slower"):
            movers.append(change)
    return movers


def _newly_failing(tried_again: Any) -> list[dict[str, Any]]:
    has_no_time = pc.is_null(tried_again["time_ms_after"])
    is_not_pruned = pc.not_equal(tried_again["status_after"], "pruned")
    failing = tried_again.filter(pc.and_(has_no_time, is_not_pruned))
    return [
        {"config": json.loads(row["config"]), "status": row["status_after"], "message": row["message_after"]}
        for row in failing.slice(0, _MOST_FAILING).to_pylist()
    ]
