"""A job's report: one HTML file that needs nothing else."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tunefleet.core.labels import format_labels
from tunefleet.core.values import Array, format_config
from tunefleet.reports import charts, units
from tunefleet.reports.effects import best_of_pairs, effects
from tunefleet.reports.export.wide_table import typed_columns
from tunefleet.reports.metrics import Details, is_twin, metric_names, without_twins
from tunefleet.reports.sizes import across_sizes
from tunefleet.reports.summary import StudyResult, summarise
from tunefleet.reports.templating import render
from tunefleet.reports.trend import trend_of
from tunefleet.storage.extras import StudyRecord
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store, rows_of

_JUDGED = ["job", "study", "fingerprint", "device_class", "problem", "config", "status"]
"""The columns that `Hindsight` needs."""
_COLUMNS = ["worker", "phase", "time_ms", "samples_ms", "compile_ms", "wall_ms", "finished_at", "extra"]
_MOST_STUDIES = 12
_MOST_ROWS = 200
_MOST_WORKERS = 24
_MOST_EFFECTS = 4
_MOST_CAUSES = 20
_MOST_DEVICES = 12


def report_page(store: Store, record: JobRecord) -> str:
    job = summarise(store, record)
    trials = store.read("trials", [*_JUDGED, *_COLUMNS], job=record.job)
    details = []
    for study, stored in zip(job.studies[:_MOST_STUDIES], record.extra.studies, strict=False):
        details.append(_details(store, study, stored, trials))
    return render(
        "report.html",
        job=job,
        details=details,
        trend=trend_of(store, record),
        sizes=across_sizes(store, record, job.studies),
        labels=format_labels(job.labels),
        machine=_machine(trials),
        devices=_devices(store, record, job.studies),
        most_causes=_MOST_CAUSES,
        config=lambda values: format_config(values).replace(",", ", "),
        units=units,
    )


def is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b": tuning report</title>\n<style>\nbody { margin: 0;" in file.read(4096)
    except OSError:
        return False


def _finished_s(trials: Any) -> Array:
    microseconds = pc.cast(trials["finished_at"], "int64").to_numpy()
    return np.asarray(microseconds / 1e6)


def _still_correct(store: Store, workload: str, trials: Any) -> Any:
    corrected = Hindsight(store, workload).corrected(trials)
    return corrected.filter(pc.field("status") == "ok")


def _details(store: Store, study: StudyResult, stored: StudyRecord, trials: Any) -> dict[str, Any]:
    """Return a study's charts, and the table of its fastest configs. `trials` are the whole job's."""
    is_searched = (pc.field("study") == study.study) & (pc.field("phase") == "search")
    timed = trials.drop_columns("samples_ms").filter(is_searched & pc.field("time_ms").is_valid())
    timed = _still_correct(store, study.workload, timed)
    known = timed
    if study.reused:  # The trials that it built on belong to its picture of the space.
        known = _all_correct_configs(store, stored)
    details = {"study": study, "earlier": known.num_rows - timed.num_rows, "known": known.num_rows, "rows": []}
    if not known.num_rows:
        return details
    times = known["time_ms"].to_numpy()
    parameters = typed_columns(known["config"])
    in_order = {name: parameters[name] for name in stored.order if name in parameters}
    found = effects(in_order, times)
    with_an_effect = {effect.name for effect in found}
    heat_map = None
    if len(found) > 1:
        strongest, second = found[:2]
        heat_map = charts.heat_map(second, strongest, best_of_pairs(second, strongest, times))
    twins = _twins_by_original(known)
    rows = _fastest_rows(without_twins(known), twins)
    return details | {
        "progress": _progress_chart(timed, stored.default_time_ms),
        "spread": charts.spread(times, stored.default_time_ms),
        "effects": found,
        "effect_charts": [charts.effect_of(effect) for effect in found[:_MOST_EFFECTS]],
        "heat_map": heat_map,
        "names": [name for name in in_order if name in with_an_effect],
        "twins": twins.total(),
        "rows": rows,
        "metric_names": metric_names(row["metrics"] for row in rows),
        "has_throttling": any(row["throttle_reasons"] for row in rows),
    }


def _all_correct_configs(store: Store, study: StudyRecord) -> Any:
    """Return a row for each, with its best time in any job that has the study's fingerprint."""
    trials = store.read(
        "trials",
        [*_JUDGED, "time_ms", "compile_ms", "extra"],
        phase="search",
        status="ok",
        fingerprint=study.fingerprint,
        device_class=study.device_class,
    )
    trials = _still_correct(store, study.workload, trials)
    by_config = trials.sort_by("time_ms").group_by("config", use_threads=False)
    configs = by_config.aggregate([("time_ms", "min"), ("compile_ms", "max"), ("extra", "first")])
    return configs.rename_columns({"time_ms_min": "time_ms", "compile_ms_max": "compile_ms", "extra_first": "extra"})


def _progress_chart(timed: Any, default_ms: float | None) -> str | None:
    if not timed.num_rows:
        return None
    finished_s = _finished_s(timed)
    return charts.best_so_far(finished_s - finished_s.min(), timed["time_ms"].to_numpy(), default_ms)


def _twins_by_original(trials: Any) -> Counter[str]:
    """Count the twins of each config, given as JSON."""
    extras = trials["extra"].filter(is_twin(trials)).to_pylist()
    return Counter(to_json(Details.of(extra).twin_of) for extra in extras)


def _fastest_rows(trials: Any, twins: Counter[str]) -> list[Row]:
    order = np.argsort(trials["time_ms"].to_numpy(), kind="stable")
    fastest = trials.take(order[:_MOST_ROWS]).select(["config", "time_ms", "compile_ms", "extra"])
    rows = []
    for row in fastest.to_pylist():
        details = vars(Details.of(row["extra"]))
        rows.append(row | details | {"config": json.loads(row["config"]), "twins": twins[row["config"]]})
    return rows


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
    finished_s = _finished_s(trials)
    end_s = finished_s - (finished_s - wall_s).min()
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
        [*_JUDGED, "time_ms"],
        phase="search",
        fingerprint=[winner["fingerprint"] for winner in winners],
        config=[winner["config"] for winner in winners],
    )
    tried = {(row["device_class"], row["config"]): row for row in rows_of(hindsight.corrected(trials))}
    entries = []
    for winner in winners:
        elsewhere = [tried.get((other["device_class"], winner["config"])) for other in winners]
        entries.append(winner | {"values": json.loads(winner["config"]), "elsewhere": elsewhere})
    return entries
