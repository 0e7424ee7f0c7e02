"""A job's report: one HTML file that needs nothing else."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tunefleet.core.values import Array, format_config
from tunefleet.reports import charts, units
from tunefleet.reports.effects import best_of_pairs, effects
from tunefleet.reports.export.wide_table import typed_columns
from tunefleet.reports.summary import StudyResult, summarise
from tunefleet.reports.templating import render
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Store, rows_of

_JUDGED = ["job", "study", "fingerprint", "device_class", "problem", "config", "status"]
_COLUMNS = ["worker", "phase", "time_ms", "samples_ms", "compile_ms", "wall_ms", "finished_at"]
_MOST_STUDIES, _MOST_ROWS, _MOST_WORKERS, _MOST_EFFECTS, _MOST_CAUSES, _MOST_DEVICES = 12, 200, 24, 4, 20, 12


def report_page(store: Store, record: JobRecord) -> str:
    job = summarise(store, record)
    trials = store.read("trials", [*_JUDGED, *_COLUMNS], job=record.job)
    details = [_details(store, study, record, trials) for study in job.studies[:_MOST_STUDIES]]
    return render(
        "report.html",
        job=job,
        details=details,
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


def _seconds(trials: Any) -> Array:
    return np.asarray(pc.cast(trials["finished_at"], "int64").to_numpy() / 1e6)


def _still_correct(store: Store, record: JobRecord, trials: Any) -> Any:
    corrected = Hindsight(store, record.workload).corrected(trials)
    return corrected.filter(pc.field("status") == "ok")


def _details(store: Store, study: StudyResult, record: JobRecord, trials: Any) -> dict[str, Any]:
    trials = trials.drop_columns("samples_ms")
    timed = trials.filter(
        (pc.field("study") == study.study) & (pc.field("phase") == "search") & pc.field("time_ms").is_valid()
    )
    timed = _still_correct(store, record, timed)
    described = next(each for each in record.extra["studies"] if each["study"] == study.study)
    details: dict[str, Any] = {"study": study, "timed": timed.num_rows, "earlier": 0}
    if study.reused:  # The trials that it built on belong to its picture of the space.
        wanted = {name: described[name] for name in ("fingerprint", "device_class")}
        stored = store.read("trials", [*_JUDGED, "time_ms", "compile_ms"], phase="search", status="ok", **wanted)
        stored = _still_correct(store, record, stored)
        known = stored.group_by("config").aggregate([("time_ms", "min"), ("compile_ms", "max")])
        known = known.rename_columns({"time_ms_min": "time_ms", "compile_ms_max": "compile_ms"})
        details["earlier"] = known.num_rows - timed.num_rows
    else:
        known = timed
    if not known.num_rows:
        return details | {"rows": []}
    times, default_ms = known["time_ms"].to_numpy(), described["default_time_ms"]
    parameters = typed_columns(known["config"])
    names = [name for name in described["order"] if name in parameters]
    found = effects({name: parameters[name] for name in names}, times)
    fastest = known.take(np.argsort(times, kind="stable")[:_MOST_ROWS]).select(["config", "time_ms", "compile_ms"])
    moments = _seconds(timed)
    return details | {
        "progress": timed.num_rows
        and charts.best_so_far(moments - moments.min(), timed["time_ms"].to_numpy(), default_ms),
        "spread": charts.spread(times, default_ms),
        "effects": found,
        "effect_charts": [charts.effect_of(each) for each in found[:_MOST_EFFECTS]],
        "heat_map": len(found) > 1 and charts.heat_map(found[1], found[0], best_of_pairs(found[1], found[0], times)),
        "names": [name for name in names if any(each.name == name for each in found)],
        "rows": [row | {"config": json.loads(row["config"])} for row in fastest.to_pylist()],
        "known": known.num_rows,
    }


def _machine(trials: Any) -> dict[str, Any] | None:
    """Return each worker's timeline and where the time went. Imported trials have neither."""
    trials = trials.filter(pc.field("wall_ms").is_valid() & (pc.field("worker") != ""))
    if not trials.num_rows:
        return None
    wall, building = (pc.fill_null(trials[name], 0).to_numpy() / 1e3 for name in ("wall_ms", "compile_ms"))
    ends, ok = _seconds(trials), pc.equal(trials["status"], "ok").to_numpy()
    ends -= (ends - wall).min()
    workers = pc.dictionary_encode(trials["worker"]).combine_chunks()
    names, numbers = workers.dictionary.to_pylist(), workers.indices.to_numpy()
    spans = {}
    for name in sorted(names)[:_MOST_WORKERS]:
        own = numbers == names.index(name)
        spans[name] = [
            (colour, (ends - wall)[own & kind], ends[own & kind])
            for colour, kind in ((charts.BLUE, ok), (charts.ORANGE, ~ok))
        ]
    first, last = np.full(len(names), np.inf), np.zeros(len(names))
    np.minimum.at(first, numbers, ends - wall)
    np.maximum.at(last, numbers, ends)
    building = np.minimum(building, wall)
    timing = min((pc.sum(pc.list_flatten(trials["samples_ms"])).as_py() or 0) / 1e3, (wall - building)[ok].sum())
    parts = {
        "Building": building.sum(),
        "Timed launches": timing,
        "Checks and warm-up": (wall - building)[ok].sum() - timing,
        "Configs that failed": (wall - building)[~ok].sum(),
        "Waiting": max(0.0, (last - first).sum() - wall.sum()),
    }
    return {
        "timeline": charts.timeline(spans, ends.max()),
        "shown": len(spans),
        "workers": len(names),
        "parts": parts,
        "total": sum(parts.values()) or 1,
    }


def _devices(store: Store, record: JobRecord, studies: list[StudyResult]) -> list[dict[str, Any]]:
    """For each problem, the winner that stands on every stored device class, and how each fares on the others."""
    problems = list(dict.fromkeys(to_json(each.problem) for each in studies))[:_MOST_STUDIES]
    hindsight = Hindsight(store, record.workload)
    standing = hindsight.as_of(record.job)
    rows = [won.row for won in standing.winners(lambda won: won.row["problem"] in problems)] if standing else []
    tables = []
    for problem in problems:
        alike = sorted((row for row in rows if row["problem"] == problem), key=lambda row: row["time_ms"])
        if len(winners := alike[:_MOST_DEVICES]) < 2:
            continue
        wanted = {name: [row[name] for row in winners] for name in ("fingerprint", "config")}
        trials = rows_of(hindsight.corrected(store.read("trials", [*_JUDGED, "time_ms"], phase="search", **wanted)))
        seen = {(row["device_class"], row["config"]): row for row in trials}
        entries = [
            row
            | {
                "values": json.loads(row["config"]),
                "elsewhere": [seen.get((other["device_class"], row["config"])) for other in winners],
            }
            for row in winners
        ]
        tables.append({"problem": json.loads(problem), "entries": entries})
    return tables
