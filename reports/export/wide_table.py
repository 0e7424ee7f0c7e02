"""Gives trials one typed column for each parameter and problem value."""

import contextlib
import io
import json
from typing import Any

import pyarrow as pa
import pyarrow.json

from tunefleet.core.values import Value

MEASURED = ["status", "time_ms", "compile_ms", "wall_ms", "flops_per_s", "bytes_per_s", "elements_per_s", "message"]
PLACED = ["workload", "device", "device_class", "job", "study", "trial", "worker", "finished_at", "samples_ms"]


def typed_columns(objects: Any) -> dict[str, Any]:
    """Return a column for each key of a column of JSON objects. One that mixes numbers and strings has strings."""
    if not len(objects):
        return {}
    with contextlib.suppress(pa.ArrowException):
        lines = "\n".join(objects.to_pylist()).encode()
        parsed = pyarrow.json.read_json(io.BytesIO(lines))
        if parsed.num_rows == len(objects) and not any(map(pa.types.is_temporal, parsed.schema.types)):
            return {name: parsed[name] for name in parsed.column_names}
    rows = list(map(json.loads, objects.to_pylist()))
    return {
        name: _column([row.get(name) for row in rows]) for name in dict.fromkeys(name for row in rows for name in row)
    }


def _column(values: list[Value | None]) -> Any:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def wide_table(trials: Any) -> Any:
    """Return parameters, results, problem values and origin. A name that is taken gets `config_` or `problem_`."""
    taken, parts = {*MEASURED, *PLACED}, dict[str, dict[str, Any]]()
    for part in ("config", "problem"):
        parts[part] = {}
        for name, column in typed_columns(trials[part]).items():
            while name in taken:
                name = f"{part}_{name}"
            parts[part][name] = column
            taken.add(name)
    measured, placed = ({name: trials[name] for name in names} for names in (MEASURED, PLACED))
    return pa.table(parts["config"] | measured | parts["problem"] | placed)
