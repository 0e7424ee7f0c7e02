"""What a job came to, read from the store. It is the same for a running, a finished and a dead job."""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pyarrow.compute as pc

from tunefleet.core.results import Phase, Status
from tunefleet.core.values import Config, Problem, format_config
from tunefleet.reports.details import latest_details, without_twins
from tunefleet.storage.extras import StudyRecord
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.schemas import RATES, to_json
from tunefleet.storage.standing import Won
from tunefleet.storage.store import Row, Store, split_by

_TOP = 5


@dataclass(frozen=True)
class Best:
    """If not `final`, this is only the best so far: its time is from the search, and so somewhat lucky."""

    config: Config
    time_ms: float
    final: bool
    default_time_ms: float | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    ties: list[Config] = field(default_factory=list)
    noisy: bool = False
    verified: str = ""
    launches: list[dict[str, Any]] = field(default_factory=list)
    rates: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    throttle_reasons: list[str] = field(default_factory=list)
    time_low_ms: float | None = None
    time_high_ms: float | None = None
    default_metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    """Trials that failed for one cause, with one of them as an example."""

    status: str
    count: int
    phase: str
    config: Config
    message: str
    edge_problem: Problem | None = None
    seed: int | None = None


@dataclass(frozen=True)
class StudyResult:
    """`trials`, `statuses` and `twins` count this job's search trials. `reused` counts stored ones that it built on.

    Once the final has run, `front` has the `config` and the `metrics` of each that no other beats in all objectives.
    """

    study: str
    workload: str
    problem: Problem
    device: str
    device_class: str
    trials: int
    planned: int
    reused: int
    learned_from: list[dict[str, Any]]
    statuses: dict[str, int]
    default: Config
    best: Best | None
    top: list[dict[str, Any]]
    failures: list[Failure]
    message: str
    twins: int = 0
    stop_reason: str = ""
    front: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class JobResult:
    """`state` is running, unreachable, finished, interrupted, cancelled, failed or dead."""

    job: str
    state: str
    message: str
    workload: str
    origin: str
    store: str
    started_at: str
    elapsed_s: float
    settings: dict[str, Any]
    notices: list[str]
    studies: list[StudyResult]
    labels: dict[str, str] = field(default_factory=dict)
    commit: str | None = None
    branch: str | None = None
    dirty: bool | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def summarise(store: Store, record: JobRecord) -> JobResult:
    columns = ["study", "trial", "phase", "status", "config", "message", "time_ms", "extra", *RATES]
    trials = store.read("trials", columns, job=record.job, workload=record.workload)
    winners = {row["study"]: row for row in store.rows("winners", job=record.job, workload=record.workload)}
    by_study = split_by(trials, "study")
    is_plain = not record.settings.get("objective")
    studies = []
    for stored in record.extra.studies:
        own_trials = by_study.get((stored.study,), trials[:0])
        studies.append(_study(stored, own_trials, winners.get(stored.study), is_plain))
    if record.has_ended:
        studies = _in_hindsight(store, record, studies)
    notices = dict.fromkeys([*record.extra.notices, *store.warnings()])
    return JobResult(
        job=record.job,
        state=record.state,
        message=record.message,
        workload=record.workload,
        origin=record.extra.origin,
        store=store.location,
        started_at=record.started_at.isoformat(),
        elapsed_s=record.elapsed_s,
        settings=record.settings,
        notices=list(notices),
        studies=studies,
        **record.extra.tags(),
    )


def _in_hindsight(store: Store, record: JobRecord, studies: list[StudyResult]) -> list[StudyResult]:
    """Leave out the configs that other jobs and lookups have found wrong."""
    rows = []
    for study, stored in zip(studies, record.extra.studies, strict=True):
        rows += [stored.identity | {"config": to_json(config)} for config in _named_configs(study)]
    found = Hindsight(store, record.workload).faults(rows)
    faults = {(row["study"], row["config"]): fault for row, fault in zip(rows, found, strict=True) if fault}
    if not faults:
        return studies
    return [_without(study, faults) for study in studies]


def _named_configs(study: StudyResult) -> list[Config]:
    """Return those that a summary gives as good."""
    configs = [each["config"] for each in [*study.top, *study.front]]
    if study.best:
        configs += [study.best.config, *study.best.ties]
    return configs


def _without(study: StudyResult, faults: dict[tuple[str, str], Row]) -> StudyResult:
    """`faults` are by study and config."""

    def fault_of(config: Config) -> Row | None:
        return faults.get((study.study, to_json(config)))

    top = [leader for leader in study.top if not fault_of(leader["config"])]
    front = [placed for placed in study.front if not fault_of(placed["config"])]
    study = replace(study, top=top, front=front)
    best = study.best
    if best is None:
        return study
    fault = fault_of(best.config)
    if fault is None:
        ties = [tie for tie in best.ties if not fault_of(tie)]
        return replace(study, best=replace(best, ties=ties))
    cause = fault["status"]
    if fault["message"]:
        cause += f": {fault['message'].splitlines()[0]}"
    message = study.message or f"its best config, {format_config(best.config)}, has since ended in {cause}"
    return replace(study, best=None, message=message)


def _counts(column: Any) -> Counter[str]:
    """Count the values of an Arrow column."""
    return Counter({entry["values"]: entry["counts"] for entry in pc.value_counts(column).to_pylist()})


def list_jobs(store: Store) -> list[Row]:
    trials = _counts(store.read("trials", ["job"], phase=str(Phase.SEARCH))["job"])
    winners = _counts(store.read("winners", ["job"])["job"])
    return [
        {
            "job": record.job,
            "workload": record.workload,
            "state": record.state,
            "studies": len(record.extra.studies),
            "winners": winners[record.job],
            "trials": trials[record.job],
            "started_at": record.started_at.isoformat(),
            "elapsed_s": record.elapsed_s,
            **record.extra.tags(),
        }
        for record in read_jobs(store)
    ]


def _study(stored: StudyRecord, trials: Any, winner: Row | None, is_plain: bool) -> StudyResult:
    search = trials.filter(pc.equal(trials["phase"], str(Phase.SEARCH)))
    has_failed = pc.not_equal(trials["status"], str(Status.OK))
    failed = trials.filter(has_failed).select(["status", "phase", "config", "message", "extra"]).to_pylist()
    originals = without_twins(search)
    # Under another objective only the job can tell who leads, so its row is all there is to go by.
    top = _top(stored, originals if is_plain else originals[:0], {row["config"] for row in failed}, is_plain)
    if winner:
        best = _winner(winner)
    elif any('"outvoted"' in row["extra"] for row in failed):
        best = None  # The default config judged the others, and is itself in doubt.
    else:
        best = _best_so_far(top, stored.default_time_ms)
    if best:
        details = latest_details(trials, to_json(best.config))
        best = replace(best, metrics=best.metrics or details.metrics, throttle_reasons=details.throttle_reasons)
    result = StudyResult(
        study=stored.study,
        workload=stored.workload,
        problem=json.loads(stored.problem),
        device=stored.device,
        device_class=stored.device_class,
        trials=search.num_rows,
        planned=stored.planned,
        reused=stored.reused,
        learned_from=[dict(hint) for hint in stored.learned_from],
        statuses=dict(_counts(search["status"]).most_common()),
        default=stored.default,
        best=best,
        top=top,
        failures=_failures(failed),
        message=stored.failure,
        twins=search.num_rows - originals.num_rows,
        stop_reason=stored.stop_reason,
        front=Won(winner).front if winner else [],
    )
    for values in [result.problem, result.default, *_named_configs(result)]:
        _reorder(values, stored.order)
    return result


def _reorder(values: Config, order: list[str]) -> None:
    """The store sorts keys. People read them in the order of the workload file."""
    for name in order:
        if name in values:
            values[name] = values.pop(name)


def _top(stored: StudyRecord, search: Any, failed: set[str], by_time: bool) -> list[Row]:
    """The job's row lists leaders that it reused, and its trials may be newer than that row."""
    leaders: dict[str, Row] = {}
    for leader in stored.leaders:
        leaders[to_json(leader["config"])] = {"rates": {}, **leader}
    timed = search.filter(pc.is_valid(search["time_ms"]))
    # Some of the fastest may have failed in a final, so more are taken than are shown.
    for row in timed.sort_by("time_ms").slice(0, 4 * _TOP).to_pylist():
        rates = {name: row[name] for name in RATES if row[name] is not None}
        leaders[row["config"]] = {"config": json.loads(row["config"]), "time_ms": row["time_ms"], "rates": rates}
    correct = [leader for config, leader in leaders.items() if config not in failed]
    if by_time:
        correct.sort(key=lambda leader: leader["time_ms"])
    return correct[:_TOP]


def _best_so_far(top: list[Row], default_ms: float | None) -> Best | None:
    if not top:
        return None
    first = top[0]
    speedup = default_ms / first["time_ms"] if default_ms else None
    return Best(
        config=first["config"],
        time_ms=first["time_ms"],
        final=False,
        default_time_ms=default_ms,
        speedup=speedup,
        rates=first["rates"],
        metrics=first.get("metrics", {}),
    )


def _winner(row: Row) -> Best:
    extra = json.loads(row["extra"])
    return Best(
        config=json.loads(row["config"]),
        time_ms=row["time_ms"],
        final=True,
        default_time_ms=row["default_time_ms"],
        speedup=row["speedup"],
        speedup_low=row["speedup_low"],
        speedup_high=row["speedup_high"],
        ties=json.loads(row["ties"]),
        noisy=extra["noisy"],
        time_low_ms=extra.get("time_low_ms"),
        time_high_ms=extra.get("time_high_ms"),
        verified=row["verified"],
        launches=json.loads(row["launches"]),
        rates=extra["rates"],
        metrics=Won(row).metrics,
        default_metrics=extra.get("default_metrics") or {},
    )


def _cause_of(message: str) -> str:
    """Return the part of a message that failures of one cause share: its first error, without the numbers."""
    lines = message.splitlines() or [""]
    errors = (line for line in lines if re.search(r"\berror\b", line))
    line = next(errors, lines[0])
    without_place = line.partition("; first at")[0]
    return re.sub(r"-?\b\d[\d,.e+-]*", "#", without_place)


def _failures(rows: list[Row]) -> list[Failure]:
    """Return the commonest first."""
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        key = (row["status"], row["phase"], _cause_of(row["message"]))
        groups.setdefault(key, []).append(row)
    return [_failure(group) for group in sorted(groups.values(), key=len, reverse=True)]


def _failure(group: list[Row]) -> Failure:
    example = group[0]
    extra = json.loads(example["extra"])
    return Failure(
        status=example["status"],
        count=len(group),
        phase=example["phase"],
        config=json.loads(example["config"]),
        message=example["message"],
        edge_problem=extra.get("edge_problem"),
        seed=extra.get("seed"),
    )
