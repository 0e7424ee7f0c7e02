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
from tunefleet.reports.export.selection import Selection
from tunefleet.reports.export.wide_table import typed_columns, wide_table
from tunefleet.storage.device_classes import plain_class

_INVALIDITY = {
    Status.OK: "correct",
    Status.WRONG_RESULT: "correctness",
    Status.MEMORY_ERROR: "correctness",
    Status.COMPILE_ERROR: "compile",
    Status.TIMEOUT: "timeout",
    Status.PRUNED: "timeout",
    Status.UNSUPPORTED: "constraints",
}
_WON = [
    "job",
    "workload",
    "device",
    "device_class",
    "time_ms",
    "default_time_ms",
    "speedup",
    "speedup_low",
    "speedup_high",
]


def csv_bytes(table: Any) -> bytes:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe in front."""

    def as_text(column: Any) -> Any:
        if pa.types.is_nested(column.type):
            column = pa.array(
                [None if each is None else json.dumps(each, default=str) for each in column.to_pylist()], pa.string()
            )
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        return pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1") if is_text else column

    names = as_text(pa.array(table.column_names, pa.string())).to_pylist()
    pyarrow.csv.write_csv(pa.table(list(map(as_text, table.columns)), names=names), file := io.BytesIO())
    return file.getvalue()


def _csv(selection: Selection) -> bytes:
    return csv_bytes(wide_table(selection.trials()).drop_columns("samples_ms"))


def _parquet_bytes(table: Any) -> bytes:
    pq.write_table(table.replace_schema_metadata(), file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def _json(selection: Selection) -> bytes:
    parsed = ["problem", "config", "launches", "ties"]
    report = {
        "winners": [
            {name: won.row[name] for name in _WON}
            | {name: json.loads(won.row[name]) for name in parsed}
            | {name: won.extra[name] for name in ("defines", "flags")}
            | {"stale": not stands}
            for won, stands in selection.winners()
        ],
        "trials": [
            row | {name: json.loads(row[name]) for name in parsed[:2]} for row in selection.trials().to_pylist()
        ],
    }
    return json.dumps(report, indent=1, default=lambda moment: moment.isoformat()).encode() + b"\n"


def _one_study(selection: Selection, form: str) -> Any:
    """Return each config's latest trial."""
    trials = selection.trials()
    spelt = trials.group_by(["problem", "device_class"]).aggregate([]).to_pylist()
    studies = {(each["problem"], plain_class(each["device_class"])) for each in spelt}
    if len(studies) > 1:
        listed = sorted(f"{format_config(json.loads(problem))} on {device_class}" for problem, device_class in studies)
        raise InputError("\n  ".join([f"{form} holds one study. Choose it with --problem and --device:", *listed[:20]]))
    trials = trials.append_column("row", pa.array(range(trials.num_rows)))
    return trials.take(trials.group_by("config").aggregate([("row", "max")])["row_max"].sort())


def _space(selection: Selection) -> bytes:
    trials = _one_study(selection, "a recorded space")
    parameters = typed_columns(trials["config"])
    if not parameters or parameters.keys() & {"time_ms", "status", "compile_ms", "fingerprint"}:
        raise InputError("a recorded space needs parameters, and none named time_ms, status, compile_ms or fingerprint")
    return _parquet_bytes(pa.table(parameters | {name: trials[name] for name in ("time_ms", "status", "compile_ms")}))


def _t4(selection: Selection) -> bytes:
    rows = _one_study(selection, "a T4 file").to_pylist()
    metadata = {name: rows[0][name] for name in ("workload", "device")} | {"problem": json.loads(rows[0]["problem"])}
    results = [
        {
            "timestamp": row["finished_at"].isoformat(" "),
            "configuration": json.loads(row["config"]),
            # The schema has one name for the compile time, and Kernel Tuner the other.
            "times": dict.fromkeys(("compilation_time", "compilation"), row["compile_ms"] or 0)
            | {"runtimes": row["samples_ms"] or []},
            "invalidity": _INVALIDITY.get(row["status"], "runtime"),
            "correctness": int(row["status"] == Status.OK),
            "measurements": [{"name": "time", "value": row["time_ms"], "unit": "ms"}] if row["time_ms"] else [],
            "objectives": ["time"],
        }
        for row in rows
    ]
    document = {"schema_version": "1.0.0", "metadata": {"timeunit": "milliseconds"} | metadata, "results": results}
    return json.dumps(document, indent=1).encode() + b"\n"


WRITERS: dict[str, Callable[[Selection], bytes]] = {
    "json": _json,
    "csv": _csv,
    "parquet": lambda selection: _parquet_bytes(wide_table(selection.trials())),
    "t4": _t4,
    "space": _space,
}
