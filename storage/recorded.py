"""A recorded space: a Parquet file with a row for each config, whose columns before `time_ms` are the parameters."""

import math
import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.core.results import rankable
from tunefleet.core.values import Key
from tunefleet.search.objectives import PLAIN, TIME, Metrics, Objective
from tunefleet.search.replay import Recording

_NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_null)
_TEXT_TYPES = (pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary)
_VALUE_TYPES = (*_NUMBER_TYPES, *_TEXT_TYPES, pa.types.is_boolean)


def read_recording(path: Location, with_builds: bool = False, objective: Objective = PLAIN) -> Recording:
    """A row fails if it has no believable time or a `status` other than ok. Of repeated configs, the last counts.

    Of the columns after `time_ms`, those that the objective names are read as metrics.
    """
    try:
        names, metric_names, columns = _read_columns(path, with_builds, objective)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"{path} is not a Parquet file, or is damaged: {error}") from None
    for name in names:
        if any(_is_missing(value) for value in set(columns[name])):
            raise InputError(f"{path}: the parameter {name} has rows with no value")
    statuses = ["ok"] * len(columns["time_ms"])
    if "status" in columns and "status" not in names:
        statuses = columns["status"]
    failed = {status for status in set(statuses) if str(status or "ok").lower() != "ok"}
    keys = list(zip(*(columns[name] for name in names), strict=True))
    times: dict[Key, float | None] = {}
    for key, time_ms, status in zip(keys, columns["time_ms"], statuses, strict=True):
        has_passed = rankable(time_ms) and status not in failed
        times[key] = time_ms if has_passed else None
    builds = {}
    if with_builds:
        builds = _builds(path, keys, columns["compile_ms"])
    metrics = _metrics(keys, {name: columns[name] for name in metric_names})
    return Recording(Path(path).name, tuple(names), times, builds, metrics)


def _metrics(keys: list[Key], columns: dict[str, list[float | None]]) -> dict[Key, Metrics]:
    """A cell with no finite number is a missing metric."""
    if not columns:
        return {}
    metrics = {}
    for key, *values in zip(keys, *columns.values(), strict=True):
        cells = zip(columns, values, strict=True)
        metrics[key] = {name: float(value) for name, value in cells if value is not None and math.isfinite(value)}
    return metrics


def _builds(path: Location, keys: list[Key], column: list[float | None]) -> dict[Key, float]:
    """A config with no `compile_ms` was not built, or its build was found in a cache."""
    builds = {key: compile_ms or 0.0 for key, compile_ms in zip(keys, column, strict=True)}
    for compile_ms in builds.values():
        if not 0 <= compile_ms < math.inf:
            raise InputError(f"{path}: compile_ms cannot be {compile_ms}")
    return builds


def _is_missing(value: Any) -> bool:
    return value is None or value != value  # Only NaN differs from itself.


def _read_columns(
    path: Location, with_builds: bool, objective: Objective
) -> tuple[list[str], list[str], dict[str, list[Any]]]:
    """Return the parameters' and the metrics' names, and their columns with `time_ms`, `status` and `compile_ms`."""
    source = os.path.abspath(os.path.expanduser(path))
    file = pq.ParquetFile(source, page_checksum_verification=True)
    names = _parameter_names(path, file.schema_arrow.names)
    wanted = list(names)
    if "status" in file.schema_arrow.names and "status" not in names:
        wanted.append("status")
    wanted.append("time_ms")
    if with_builds:
        if "compile_ms" not in file.schema_arrow.names or "compile_ms" in names:
            raise InputError(f"{path}: --wall-clock needs a column compile_ms, after time_ms")
        wanted.append("compile_ms")
    metric_names = _metric_names(path, file.schema_arrow, names, objective)
    wanted += [name for name in metric_names if name not in wanted]
    _require_types(path, file.schema_arrow, wanted)
    _require_within_limits(path, file.metadata, len(names) + len(metric_names))
    # A string that the file holds once stays one object, however many rows have it.
    sharing = pq.ParquetFile(source, read_dictionary=wanted, page_checksum_verification=True)
    columns = {}
    for name in wanted:
        try:
            column = sharing.read([name])[name]
        except OSError:  # Arrow cannot share strings that are delta-encoded.
            column = file.read([name])[name]
        if len(column) != file.metadata.num_rows:
            raise InputError(f"{path} is damaged: {name} has {len(column):,} of its {file.metadata.num_rows:,} rows")
        column.validate(full=True)
        columns[name] = _values(column)
    return names, metric_names, columns


def _metric_names(path: Location, schema: Any, parameters: list[str], objective: Objective) -> list[str]:
    """Return the columns after `time_ms` that the objective needs. Raises InputError if the file lacks one."""
    further = list(schema)[len(parameters) + 1 :]
    numeric = [column.name for column in further if any(is_number(column.type) for is_number in _NUMBER_TYPES)]
    for goal in objective.goals:
        if goal.metric not in (TIME, *numeric):
            cause = f"{path} has no metric {goal.metric!r}. Its metrics are: {', '.join([TIME, *numeric[:40]])}"
            raise InputError(f"--{goal.direction}: {cause}")
    for requirement in objective.requirements:
        requirement.require_names({TIME, *numeric, *parameters})
    return [name for name in numeric if name in objective.names]


def _parameter_names(path: Location, columns: list[str]) -> list[str]:
    has_parameters_and_time = "time_ms" in columns[1:]
    is_from_a_store = "fingerprint" in columns
    has_repeats = len(set(columns)) < len(columns)
    if not has_parameters_and_time or is_from_a_store or has_repeats:
        raise InputError(
            f"{path}: a recorded space has a column for each parameter, and then time_ms. This has: "
            f"{', '.join(columns[:40])}. `tune export --format space` writes one from a store."
        )
    return columns[: columns.index("time_ms")]


def _require_types(path: Location, schema: Any, columns: list[str]) -> None:
    measures = columns[columns.index("time_ms") :]
    for name in columns:
        found = schema.field(name).type
        allowed = _NUMBER_TYPES if name in measures else _VALUE_TYPES
        if not any(is_allowed(found) for is_allowed in allowed):
            raise InputError(f"{path}: the column {name} cannot hold {found}")


def _require_within_limits(path: Location, metadata: Any, parameters: int) -> None:
    # Asking for a column's own metadata would abort the process if that is damaged.
    inflated = sum(metadata.row_group(number).total_byte_size for number in range(metadata.num_row_groups))
    for what, count, most in (
        ("rows", metadata.num_rows, limits.ENUMERATED_ROWS),
        ("parameters", parameters, limits.ENTRIES),
        ("cells", metadata.num_rows * parameters, limits.RECORDED_CELLS),
        ("bytes once inflated", inflated, limits.RESULTS_FILE_BYTES),
    ):
        if count > most:
            raise InputError(f"{path}: a recorded space may have at most {most:,} {what}, not {count:,}")


def _values(column: Any) -> list[Any]:
    values = []
    for chunk in column.chunks:
        if pa.types.is_dictionary(chunk.type):
            by_position: dict[int | None, Any] = dict(enumerate(chunk.dictionary.to_pylist()))
            by_position[None] = None
            values += [by_position[position] for position in chunk.indices.to_pylist()]
        else:
            values += chunk.to_pylist()
    return values
