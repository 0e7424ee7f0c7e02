"""Trials in the forms that other programs read."""

import io
import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tunefleet.core.errors import InputError
from tunefleet.core.results import Status
from tunefleet.core.values import format_config
from tunefleet.reports.details import Details, metric_columns
from tunefleet.reports.export.selection import Selection
from tunefleet.reports.export.wide_table import typed_columns, wide_table, with_free_names
from tunefleet.search.objectives import TIME, Objective
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.history import objective_of
from tunefleet.storage.provenance import Provenance
from tunefleet.storage.schemas import RATES
from tunefleet.storage.standing import Won
from tunefleet.storage.store import Row

_INVALIDITY = {
    Status.OK: "correct",
    Status.WRONG_RESULT: "correctness",
    Status.MEMORY_ERROR: "correctness",
    Status.COMPILE_ERROR: "compile",
    Status.TIMEOUT: "timeout",
    Status.PRUNED: "timeout",
    Status.UNSUPPORTED: "constraints",
}
_T4_UNITS = {TIME: "ms", "energy_j": "J", "power_w": "W"}
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_WINNER_COLUMNS = [
    "job",
    "study",
    "source_hash",
    "workload",
    "device",
    "device_class",
    "time_ms",
    "default_time_ms",
    "speedup",
    "speedup_low",
    "speedup_high",
    "verified",
]


def csv_bytes(table: Any) -> bytes:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe in front."""
    names = _for_spreadsheet(pa.array(table.column_names, pa.string())).to_pylist()
    columns = [_for_spreadsheet(column) for column in table.columns]
    file = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns, names=names), file)
    return file.getvalue()


def _for_spreadsheet(column: Any) -> Any:
    if pa.types.is_nested(column.type):
        column = pa.array(list(map(_json_or_null, column.to_pylist())), pa.string())
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, _FORMULA_START, r"'\1")
    return column


def _json_or_null(value: object) -> str | None:
    if value is None:
        return None
    return json.dumps(value, default=str)


def _csv(selection: Selection) -> bytes:
    return csv_bytes(wide_table(selection.trials()).drop_columns("samples_ms"))


def _parquet_bytes(table: Any) -> bytes:
    file = io.BytesIO()
    pq.write_table(table.replace_schema_metadata(), file, compression="zstd")
    return file.getvalue()


def _parquet(selection: Selection) -> bytes:
    return _parquet_bytes(wide_table(selection.trials()))


def _json(selection: Selection) -> bytes:
    winners = [_winner_as_json(won, stands, selection.jobs[won.row["job"]]) for won, stands in selection.winners()]
    trials = [_trial_as_json(row) for row in selection.trials().to_pylist()]
    report = {"winners": winners, "trials": trials}
    return json.dumps(report, indent=1, default=lambda moment: moment.isoformat()).encode() + b"\n"


def _trial_as_json(row: Row) -> dict[str, Any]:
    details = Details.of(row.pop("extra"))
    return row | _parsed(row, "problem", "config", "labels") | details.as_json()


def _winner_as_json(won: Won, stands: bool, job: Provenance) -> dict[str, Any]:
    return (
        {name: won.row[name] for name in _WINNER_COLUMNS}
        | _parsed(won.row, "problem", "config", "launches", "ties")
        | {name: won.extra[name] for name in ("defines", "flags", "cache")}
        | {"objective": objective_of(won), "metrics": won.metrics, "front": won.front}
        | {"commit": job.commit, "labels": job.labels, "stale": not stands}
    )


def _parsed(row: Row, *json_columns: str) -> dict[str, Any]:
    return {name: json.loads(row[name]) for name in json_columns}


def _one_study(selection: Selection, form: str) -> Any:
    """Return each config's latest trial. Raise if the selection has several studies."""
    trials = selection.trials()
    distinct = trials.group_by(["problem", "device_class"]).aggregate([]).to_pylist()
    studies = {(row["problem"], plain_class(row["device_class"])) for row in distinct}
    if len(studies) > 1:
        listed = sorted(f"{format_config(json.loads(problem))} on {device_class}" for problem, device_class in studies)
        raise InputError("\n  ".join([f"{form} holds one study. Choose it with --problem and --device:", *listed[:20]]))
    trials = trials.append_column("row", pa.array(range(trials.num_rows)))
    latest_rows = trials.group_by("config").aggregate([("row", "max")])["row_max"]
    return trials.take(latest_rows.sort())


def _space(selection: Selection) -> bytes:
    trials = _one_study(selection, "a recorded space")
    parameters = typed_columns(trials["config"])
    if not parameters or parameters.keys() & {"time_ms", "status", "compile_ms", "fingerprint"}:
        raise InputError("a recorded space needs parameters, and none named time_ms, status, compile_ms or fingerprint")
    outcomes = {name: trials[name] for name in ("time_ms", "status", "compile_ms")}
    if any(map(_is_unchecked, trials.select(["status", "verified", "source_hash"]).to_pylist())):
        outcomes["job_verified" if "verified" in parameters else "verified"] = trials["verified"]
    metrics = with_free_names(metric_columns(trials), "metric", {*parameters, *outcomes, "fingerprint"})
    return _parquet_bytes(pa.table(parameters | outcomes | metrics))


def _is_unchecked(trial: Row) -> bool:
    """Whether it passed with --no-check. An imported trial has no files, and keeps its own tuner's word."""
    return trial["status"] == Status.OK and trial["verified"] == "none" and bool(trial["source_hash"])


def _t4(selection: Selection) -> bytes:
    rows = _one_study(selection, "a T4 file").to_pylist()
    metadata = {
        "timeunit": "milliseconds",
        "workload": rows[0]["workload"],
        "device": rows[0]["device"],
        "problem": json.loads(rows[0]["problem"]),
    }
    if any(map(_is_unchecked, rows)):
        metadata["verified"] = "none"
    results = [_t4_result(row, selection.objective) for row in rows]
    document = {"schema_version": "1.0.0", "metadata": metadata, "results": results}
    return json.dumps(document, indent=1).encode() + b"\n"


def _t4_name(metric: str) -> str:
    """In T4, `time` is the kernel's."""
    if metric == TIME:
        return "time"
    return f"metric_{metric}" if metric.lower() == "time" else metric


def _t4_result(row: Row, objective: Objective) -> dict[str, Any]:
    compile_ms = row["compile_ms"] or 0
    metrics = {name: row[name] for name in (TIME, *RATES) if row[name] is not None} | Details.of(row["extra"]).metrics
    measurements = [
        {"name": _t4_name(name), "value": value, "unit": _T4_UNITS.get(name, "")} for name, value in metrics.items()
    ]
    goals = [goal.metric for goal in objective.goals]
    if objective.is_plain:  # An imported trial has its own file's.
        goals = json.loads(row["extra"]).get("objectives", goals)
    return {
        "timestamp": row["finished_at"].isoformat(" "),
        "configuration": json.loads(row["config"]),
        # The schema has one name for the compile time, and Kernel Tuner the other.
        "times": {"compilation_time": compile_ms, "compilation": compile_ms, "runtimes": row["samples_ms"] or []},
        "invalidity": _INVALIDITY.get(row["status"], "runtime"),
        "correctness": int(row["status"] == Status.OK and not _is_unchecked(row)),
        "measurements": measurements,
        "objectives": list(map(_t4_name, goals)),
    }


WRITERS: dict[str, Callable[[Selection], bytes]] = {
    "json": _json,
    "csv": _csv,
    "parquet": _parquet,
    "t4": _t4,
    "space": _space,
}
