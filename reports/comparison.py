"""What became faster or slower between two jobs."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy import stats

from tunefleet.core.errors import InputError
from tunefleet.core.results import Status
from tunefleet.core.values import Config
from tunefleet.reports.summary import StudyResult, summarise
from tunefleet.search.ranking.winner import CONFIDENCE, SMALLEST_GAIN, ratio_interval
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.model import Problem

_MOVERS = 5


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
        verdict = "slower" if low > 1 + SMALLEST_GAIN else "faster" if high < 1 / (1 + SMALLEST_GAIN) else "same"
        return cls(before_ms, after_ms, after_ms / before_ms, low, high, verdict, config)

    @classmethod
    def between(cls, before: list[float], after: list[float], config: Config | None = None) -> "Change":
        _, low, high = ratio_interval(after, before, paired=False)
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
    """`unmatched` names the studies that only one job has. `obstacle` says why it cannot serve as a gate, if so."""

    before: str
    after: str
    studies: list[StudyChange]
    unmatched: list[dict[str, Any]] = field(default_factory=list)
    obstacle: str = ""

    def regressions(self, threshold: float) -> list[StudyChange]:
        """Return the studies that are gone or have lost their winner, and those that are surely slower by this share.

        That is either the winner, or the config that won before, which is the one that programs still use.
        """
        if self.obstacle:
            raise InputError(f"--threshold: {self.obstacle}")
        gone = [
            StudyChange(each["problem"], each["device_class"], "", each["config"], None, None, None, None, 0, [], [])
            for each in self.unmatched
            if each["job"] == self.before
        ]
        return gone + [each for each in self.studies if _has_regressed(each, threshold)]


def _has_regressed(study: StudyChange, threshold: float) -> bool:
    is_lost = study.config_before is not None and study.config_after is None
    is_slower = any(each and each.low > 1 + threshold for each in (study.best, study.former))
    return is_lost or is_slower or study.former_status not in (None, Status.OK)


def compare_jobs(store: Store, before: JobRecord, after: JobRecord) -> Comparison:
    """Studies of one problem are paired by device class, then by device name, then by being the only ones left."""
    old, new = (list(summarise(store, each).studies) for each in (before, after))
    pairs = []
    for key in ("device_class", "device", None):
        for a in list(old):
            alike = [b for b in new if b.problem == a.problem and (not key or getattr(a, key) == getattr(b, key))]
            if alike and (key or len(alike) == sum(each.problem == a.problem for each in old) == 1):
                pairs.append((old.pop(old.index(a)), new.pop(new.index(alike[0]))))
    if not pairs and before.workload != after.workload:
        raise InputError(f"the jobs {before.job} and {after.job} have no problem and device in common")
    unmatched = [
        {
            "job": job.job,
            "problem": each.problem,
            "device_class": each.device_class,
            "config": each.best and each.best.config,
        }
        for job, studies in ((before, old), (after, new))
        for each in studies
    ]
    changes = [_change(_Side(store, a), _Side(store, b)) for a, b in pairs]
    return Comparison(before.job, after.job, changes, unmatched, _obstacle(store, before, after))


def _obstacle(store: Store, before: JobRecord, after: JobRecord) -> str:
    modes = [each.settings["cache"].lower() for each in (before, after)]
    if modes[0] != modes[1]:
        return f"job {before.job} was timed {modes[0]} and {after.job} {modes[1]}. Give both the same --cache."
    damaged = [name for name in store.damaged if before.job in name or after.job in name]
    return f"{store.location}/{damaged[0]} is damaged. Put back a copy, or run that job again." if damaged else ""


class _Side:
    def __init__(self, store: Store, study: StudyResult) -> None:
        self.study = study
        trials = store.read(
            "trials", ["phase", "config", "status", "message", "time_ms", "samples_ms"], study=study.study
        )
        self.search = trials.filter(pc.equal(trials["phase"], "search")).drop_columns("phase")
        self._final = {row["config"]: row for row in trials.filter(pc.equal(trials["phase"], "final")).to_pylist()}
        self._won = store.rows("winners", ["extra"], study=study.study)

    def last_row(self, config: Config) -> Row | None:
        key = to_json(config)
        searched = self.search.filter(pc.equal(self.search["config"], key))
        return self._final.get(key) or next(reversed(searched.to_pylist()), None)

    def samples(self, config: Config) -> list[float]:
        return _samples(row) if (row := self.last_row(config)) else []

    @property
    def best_samples(self) -> list[float]:
        if self._won:
            return list(json.loads(self._won[0]["extra"])["samples_ms"])
        return self.samples(self.study.best.config) if self.study.best else []


def _samples(row: Row) -> list[float]:
    return list(row["samples_ms"] or [row["time_ms"]]) if row["time_ms"] else []


def _change(a: _Side, b: _Side) -> StudyChange:
    def change(before: list[float], after: list[float], config: Config | None = None) -> Change | None:
        return Change.between(before, after, config) if before and after else None

    both = a.search.drop_columns("samples_ms").join(
        b.search.drop_columns("samples_ms"), "config", join_type="inner", right_suffix="_after"
    )
    both = both.filter(pc.is_valid(both["time_ms"])).sort_by("config")
    failing = both.filter(pc.and_(pc.is_null(both["time_ms_after"]), pc.not_equal(both["status_after"], "pruned")))
    both = both.filter(pc.is_valid(both["time_ms_after"]))
    logs = np.log([both[name].to_numpy() for name in ("time_ms", "time_ms_after")])
    shifts, overall = logs[1] - logs[0], None
    if len(shifts) > 1:
        reach = stats.t.ppf((1 + CONFIDENCE) / 2, len(shifts) - 1) * stats.sem(shifts)
        overall = Change.of(*map(float, np.exp([*logs.mean(axis=1), shifts.mean() - reach, shifts.mean() + reach])))  # type: ignore[arg-type]
    moved = [json.loads(both["config"][int(row)].as_py()) for row in np.argsort(-np.abs(shifts))[:_MOVERS]]
    movers = (change(a.samples(config), b.samples(config), config) for config in moved)
    former = b.last_row(a.study.best.config) if a.study.best else None
    return StudyChange(
        former=change(a.best_samples, _samples(former), json.loads(former["config"])) if former else None,
        former_status=former["status"] if former else None,
        problem=a.study.problem,
        device_before=a.study.device_class,
        device_after=b.study.device_class,
        config_before=a.study.best.config if a.study.best else None,
        config_after=b.study.best.config if b.study.best else None,
        best=change(a.best_samples, b.best_samples),
        default=change(a.samples(a.study.default), b.samples(b.study.default)),
        overall=overall,
        common=both.num_rows,
        movers=[each for each in movers if each and each.verdict != "same"],
        newly_failing=[
            {"config": json.loads(row["config"]), "status": row["status_after"], "message": row["message_after"]}
            for row in failing.slice(0, 1000).to_pylist()
        ],
    )
