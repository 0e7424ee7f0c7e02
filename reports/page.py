"""A job's report: one HTML file that needs nothing else."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.labels import format_labels
from tunefleet.core.values import Array, format_config
from tunefleet.reports import charts, units
from tunefleet.reports.export.wide_table import typed_columns
from tunefleet.reports.judging import Judges
from tunefleet.reports.metrics import metric_columns, without_twins
from tunefleet.reports.search_section import JUDGED, MEASURED, SearchSection, finished_s
from tunefleet.reports.sizes import across_sizes
from tunefleet.reports.summary import StudyResult, summarise
from tunefleet.reports.templating import render
from tunefleet.reports.trend import trend_of
from tunefleet.search.objectives import TIME, Objective
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Won
from tunefleet.storage.store import Row, Store, rows_of
from tunefleet.workloads.aims import check_objective, overridden
from tunefleet.workloads.model import Workload

_COLUMNS = ["worker", "phase", "samples_ms", "wall_ms"]
_MOST_STUDIES = 12
_MOST_WORKERS = 24
_MOST_CAUSES = 20
_MOST_DEVICES = 12


def report_page(store: Store, record: JobRecord, aims: Mapping[str, Any]) -> str:
    """`aims` override the job's objective."""
    job = summarise(store, record)
    trials = store.read("trials", [*JUDGED, *MEASURED, *_COLUMNS], job=record.job)
    own = Objective.from_json(record.settings.get("objective"))
    objective = overridden(own, aims)
    is_own = str(objective) == str(own)
    standing = Hindsight(store, record.workload).as_of(record.job)
    workload = standing.workload if standing else None
    if not is_own:
        _check_names(objective, workload, trials)
    winners = map(Won, store.rows("winners", job=record.job, workload=record.workload))
    section = SearchSection(store, trials, objective, Judges(workload, objective, winners), is_own)
    shown = zip(job.studies[:_MOST_STUDIES], record.extra.studies, strict=False)
    return render(
        "report.html",
        job=job,
        own=own,
        objective=objective,
        is_own=is_own,
        details=[section.of(study, stored) for study, stored in shown],
        trend=trend_of(store, record),
        sizes=across_sizes(store, record, job.studies),
        labels=format_labels(job.labels),
        machine=_machine(trials),
        devices=_devices(store, record, job.studies),
        most_causes=_MOST_CAUSES,
        config=lambda values: format_config(values).replace(",", ", "),
        units=units,
    )


def _check_names(objective: Objective, workload: Workload | None, trials: Any) -> None:
    """Raise for a metric that the job cannot have. Of an imported job, only its trials tell."""
    if workload:
        check_objective(replace(workload, objective=objective), "--")
        return
    metrics = {TIME, *metric_columns(trials)}
    for goal in objective.goals:
        if goal.metric not in metrics:
            raise InputError(
                f"--{goal.direction}: the job has no metric {goal.metric!r}. {suggest(goal.metric, metrics)}"
            )
    for requirement in objective.requirements:
        requirement.require_names({*metrics, *typed_columns(trials["config"]), *typed_columns(trials["problem"])})


def is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b": tuning report</title>\n<style>\nbody { margin: 0;" in file.read(4096)
    except OSError:
        return False


@dataclass(frozen=True)
class _Spans:
    """When each trial ran, in seconds from the start of the first. `worker` has positions in `worker_names`."""

    start_s: Array
    end_s: Array
    wall_s: Array
    passed: Array
    worker: Array
    worker_names: list[str]


def _machine(trials: Any) -> dict[str, Any] | None:
    """Return each worker's timeline and where the time went. Imported trials have neither."""
    trials = trials.filter(pc.field("wall_ms").is_valid() & (pc.field("worker") != ""))
    if not trials.num_rows:
        return None
    spans = _spans(trials)
    shown = sorted(spans.worker_names)[:_MOST_WORKERS]
    parts = _where_the_time_went(trials, spans)
    return {
        "timeline": _timeline(spans, shown),
        "shown": len(shown),
        "workers": len(spans.worker_names),
        "parts": parts,
        "total": sum(parts.values()) or 1,
    }


def _spans(trials: Any) -> _Spans:
    wall_s = trials["wall_ms"].to_numpy() / 1e3
    stored_s = finished_s(trials)
    end_s = stored_s - (stored_s - wall_s).min()
    workers = pc.dictionary_encode(trials["worker"]).combine_chunks()
    return _Spans(
        start_s=end_s - wall_s,
        end_s=end_s,
        wall_s=wall_s,
        passed=pc.equal(trials["status"], "ok").to_numpy(),
        worker=workers.indices.to_numpy(),
        worker_names=workers.dictionary.to_pylist(),
    )


def _timeline(spans: _Spans, workers: list[str]) -> str:
    bars = {}
    for name in workers:
        is_own = spans.worker == spans.worker_names.index(name)
        passed = is_own & spans.passed
        failed = is_own & ~spans.passed
        bars[name] = [
            (charts.BLUE, spans.start_s[passed], spans.end_s[passed]),
            (charts.ORANGE, spans.start_s[failed], spans.end_s[failed]),
        ]
    return charts.timeline(bars, spans.end_s.max())


def _where_the_time_went(trials: Any, spans: _Spans) -> dict[str, float]:
    """Return seconds, summed over the workers."""
    compile_s = pc.fill_null(trials["compile_ms"], 0).to_numpy() / 1e3
    building_s = np.minimum(compile_s, spans.wall_s)
    running_s = spans.wall_s - building_s
    passing_s = running_s[spans.passed].sum()
    launched = without_twins(trials.select(["samples_ms", "extra"]))
    samples_ms = pc.sum(pc.list_flatten(launched["samples_ms"])).as_py() or 0
    timing_s = min(samples_ms / 1e3, passing_s)
    return {
        "Building": building_s.sum(),
        "Timed launches": timing_s,
        "Checks and warm-up": passing_s - timing_s,
        "Configs that failed": running_s[~spans.passed].sum(),
        "Waiting": _waiting_s(spans),
    }


def _waiting_s(spans: _Spans) -> float:
    """Return how long the workers were idle between their first trial and their last."""
    first_start_s = np.full(len(spans.worker_names), np.inf)
    last_end_s = np.zeros(len(spans.worker_names))
    np.minimum.at(first_start_s, spans.worker, spans.start_s)
    np.maximum.at(last_end_s, spans.worker, spans.end_s)
    present_s = (last_end_s - first_start_s).sum()
    return max(0.0, float(present_s - spans.wall_s.sum()))


def _devices(store: Store, record: JobRecord, studies: list[StudyResult]) -> list[dict[str, Any]]:
    """For each problem, the winner that stands on every stored device class, and how each fares on the others."""
    hindsight = Hindsight(store, record.workload)
    standing = hindsight.as_of(record.job)
    if standing is None:
        return []
    distinct_problems = dict.fromkeys(to_json(study.problem) for study in studies)
    problems = list(distinct_problems)[:_MOST_STUDIES]
    winners = standing.winners(lambda won: won.row["problem"] in problems)
    winners.sort(key=lambda won: won.row["time_ms"])
    tables = []
    for problem in problems:
        rows = [won.row for won in winners if won.row["problem"] == problem]
        if len(rows) > 1:
            entries = _side_by_side(store, hindsight, rows[:_MOST_DEVICES])
            tables.append({"problem": json.loads(problem), "entries": entries})
    return tables


def _side_by_side(store: Store, hindsight: Hindsight, winners: list[Row]) -> list[Row]:
    """Add to each winner its config's trial, if any, on the device class of every one."""
    trials = store.read(
        "trials",
        [*JUDGED, "time_ms"],
        phase="search",
        fingerprint=[winner["fingerprint"] for winner in winners],
        config=[winner["config"] for winner in winners],
    )
    tried = {(row["device_class"], row["config"]): row for row in rows_of(hindsight.corrected(trials))}
    entries = []
    for winner in winners:
        elsewhere = [tried.get((other["device_class"], winner["config"])) for other in winners]
        entries.append(winner | {"values": Won(winner).config, "metrics": Won(winner).metrics, "elsewhere": elsewhere})
    return entries
