"""What a job came to, read from the store. It is the same for a running, a finished and a dead job."""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pyarrow.compute as pc

from tunefleet.core.results import Phase, Status
from tunefleet.core.values import Config, format_config
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store, split_by
from tunefleet.workloads.model import Problem

_RATES = ("flops_per_s", "bytes_per_s", "elements_per_s")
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
    """`trials` and `statuses` count this job's search trials. `reused` counts stored ones that it built on."""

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


@dataclass(frozen=True)
class JobResult:
    """`state` is running, finished, interrupted, cancelled, failed or dead."""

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

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def summarise(store: Store, record: JobRecord) -> JobResult:
    columns = ["study", "phase", "status", "config", "message", "time_ms", "extra", *_RATES]
    trials = store.read("trials", columns, job=record.job)
    winners = {row["study"]: row for row in store.rows("winners", job=record.job)}
    by_study = split_by(trials, "study")
    studies = [
        _study(described, by_study.get((described["study"],), trials[:0]), winners.get(described["study"]))
        for described in record.extra.get("studies", [])
    ]
    if record.state != "running":
        studies = _in_hindsight(store, record, studies)
    return JobResult(
        job=record.job,
        state=record.state,
        message=record.message,
        workload=record.workload,
        origin=record.extra["origin"],
        store=store.location,
        started_at=record.started_at.isoformat(),
        elapsed_s=record.elapsed_s,
        settings=record.settings,
        notices=list(dict.fromkeys([*record.extra.get("notices", []), *store.warnings()])),
        studies=studies,
    )


def _in_hindsight(store: Store, record: JobRecord, studies: list[StudyResult]) -> list[StudyResult]:
    """Leave out the configs that other jobs and lookups have found wrong."""
    rows = [
        described | {"config": to_json(config)}
        for study, described in zip(studies, record.extra.get("studies", []), strict=True)
        for config in [
            *(each["config"] for each in study.top),
            *([study.best.config, *study.best.ties] if study.best else []),
        ]
    ]
    found = zip(rows, Hindsight(store, record.workload).faults(rows), strict=True)
    faults = {(row["study"], row["config"]): fault for row, fault in found if fault}
    return [_without(study, faults) for study in studies] if faults else studies


def _without(study: StudyResult, faults: dict[tuple[str, str], Row]) -> StudyResult:
    def fault(config: Config) -> Row | None:
        return faults.get((study.study, to_json(config)))

    top, best, message = [each for each in study.top if not fault(each["config"])], study.best, study.message
    if best and (found := fault(best.config)):
        cause = f"{found['status']}: {found['message'].splitlines()[0]}" if found["message"] else found["status"]
        message = message or f"its best config, {format_config(best.config)}, has since ended in {cause}"
        best = None
    elif best:
        best = replace(best, ties=[each for each in best.ties if not fault(each)])
    return replace(study, top=top, best=best, message=message)


def list_jobs(store: Store) -> list[Row]:
    counts = pc.value_counts(store.read("trials", ["job"], phase=str(Phase.SEARCH))["job"]).to_pylist()
    trials = {each["values"]: each["counts"] for each in counts}
    winners = Counter(row["job"] for row in store.rows("winners", ["job"]))
    return [
        {
            "job": record.job,
            "workload": record.workload,
            "state": record.state,
            "studies": len(record.extra.get("studies", [])),
            "winners": winners[record.job],
            "trials": trials.get(record.job, 0),
            "started_at": record.started_at.isoformat(),
            "elapsed_s": record.elapsed_s,
        }
        for record in read_jobs(store)
    ]


def _study(described: Row, trials: Any, winner: Row | None) -> StudyResult:
    search = trials.filter(pc.equal(trials["phase"], str(Phase.SEARCH)))
    statuses = Counter({each["values"]: each["counts"] for each in pc.value_counts(search["status"]).to_pylist()})
    failed = trials.filter(pc.not_equal(trials["status"], str(Status.OK))).select(
        ["status", "phase", "config", "message", "extra"]
    )
    top = _top(described, search, {row["config"] for row in failed.select(["config"]).to_pylist()})
    is_outvoted = any('"outvoted"' in each for each in failed["extra"].to_pylist())
    result = StudyResult(
        study=described["study"],
        workload=described["workload"],
        problem=json.loads(described["problem"]),
        device=described["device"],
        device_class=described["device_class"],
        trials=search.num_rows,
        planned=described["planned"],
        reused=described["reused"],
        learned_from=described.get("learned_from", []),
        statuses=dict(statuses.most_common()),
        default=described["default"],
        best=_winner(winner) if winner else None if is_outvoted else _best_so_far(described, top),
        top=top,
        failures=_failures(failed.to_pylist()),
        message=described["failure"],
    )
    best = [result.best.config, *result.best.ties] if result.best else []
    for values in [result.problem, result.default, *best, *(each["config"] for each in top)]:
        # The store sorts keys. People read them in the order of the workload file.
        values.update({name: values.pop(name) for name in described["order"] if name in values})
    return result


def _top(described: Row, search: Any, failed: set[str]) -> list[Row]:
    """The job's row lists leaders that it reused, and its trials may be newer than that row."""
    leaders = {json.dumps(each["config"], sort_keys=True): each for each in described["leaders"]}
    for row in search.filter(pc.is_valid(search["time_ms"])).sort_by("time_ms").slice(0, 4 * _TOP).to_pylist():
        rates = {name: row[name] for name in _RATES if row[name] is not None}
        leaders[row["config"]] = {"config": json.loads(row["config"]), "time_ms": row["time_ms"], "rates": rates}
    correct = [{"rates": {}} | each for config, each in leaders.items() if config not in failed]
    return sorted(correct, key=lambda each: each["time_ms"])[:_TOP]


def _best_so_far(described: Row, top: list[Row]) -> Best | None:
    if not top:
        return None
    default_ms = described["default_time_ms"]
    speedup = default_ms / top[0]["time_ms"] if default_ms else None
    return Best(top[0]["config"], top[0]["time_ms"], False, default_ms, speedup, rates=top[0]["rates"])


def _winner(row: Row) -> Best:
    extra = json.loads(row["extra"])
    plain = ("time_ms", "default_time_ms", "speedup", "speedup_low", "speedup_high", "verified")
    return Best(
        final=True,
        noisy=extra["noisy"],
        rates=extra["rates"],
        **{name: row[name] for name in plain},
        **{name: json.loads(row[name]) for name in ("config", "ties", "launches")},
    )


def cause_of(message: str) -> str:
    """Return the part of a message that failures of one cause share."""
    lines = message.splitlines() or [""]
    line = next((each for each in lines if re.search(r"\berror\b", each)), lines[0])
    return re.sub(r"-?\b\d[\d,.e+-]*", "#", line.partition("; first at")[0])


def _failures(rows: list[Row]) -> list[Failure]:
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["status"], row["phase"], cause_of(row["message"])), []).append(row)
    return [
        Failure(
            status,
            len(group),
            phase,
            json.loads(group[0]["config"]),
            group[0]["message"],
            *map(json.loads(group[0]["extra"]).get, ("edge_problem", "seed")),
        )
        for (status, phase, _), group in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]
