"""Gives trials one typed column for each parameter and problem value."""

import contextlib
import io
import json
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.json

from tunefleet.core.values import Value
from tunefleet.reports.details import detail_columns
from tunefleet.storage.schemas import RATES

MEASURED = ["status", "time_ms", "compile_ms", "wall_ms", *RATES, "message"]
PLACED = ["workload", "device", "device_class", "job", "study", "trial", "worker", "finished_at", "samples_ms"]
CONTEXT = ["phase", "verified", "cache", "source_hash", "commit", "labels"]


def typed_columns(objects: Any) -> dict[str, Any]:
    """Return a column for each key of a column of JSON objects. One that mixes numbers and strings has strings."""
    if not len(objects):
        return {}
    texts = objects.to_pylist()
    with contextlib.suppress(pa.ArrowException):
        parsed = pyarrow.json.read_json(io.BytesIO("\n".join(texts).encode()))
        # Arrow's reader is the quick way, but it takes a string that looks like a date for one.
        has_dates = any(map(pa.types.is_temporal, parsed.schema.types))
        if parsed.num_rows == len(texts) and not has_dates:
            return {name: parsed[name] for name in parsed.column_names}
    rows = list(map(json.loads, texts))
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: _column(rows, name) for name in names}


def _column(rows: list[dict[str, Value]], name: str) -> Any:
    values = [row.get(name) for row in rows]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array(list(map(_text_or_null, values)), pa.string())


def _text_or_null(value: Value | None) -> str | None:
    if value is None:
        return None
    return str(value)


def wide_table(trials: Any) -> Any:
    """Return parameters, results, metrics, problem values and origin.

    A name that is taken gets `config_`, `problem_` or `metric_`. Metrics give way, since not all rows have them. So
    does the context, with `job_`, so that a workload's own names stay as they are.
    """
    measured = {name: trials[name] for name in MEASURED}
    placed = {name: trials[name] for name in PLACED}
    taken = {*measured, *placed}
    parameters = with_free_names(typed_columns(trials["config"]), "config", taken)
    problem = with_free_names(typed_columns(trials["problem"]), "problem", taken | parameters.keys())
    metrics = with_free_names(detail_columns(trials), "metric", {*taken, *parameters, *problem})
    columns = parameters | measured | metrics | problem | placed
    context = with_free_names({name: trials[name] for name in CONTEXT}, "job", set(columns))
    return pa.table(columns | context)


def with_free_names(columns: dict[str, Any], prefix: str, taken: set[str]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for name, column in columns.items():
        while name in taken or name in renamed:
            name = f"{prefix}_{name}"
        renamed[name] = column
    return renamed
