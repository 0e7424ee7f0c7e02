"""A recorded space: a Parquet file with a row for each config, whose columns before `time_ms` are the parameters."""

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
from tunefleet.search.replay import Recording

_NUMBERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_null)
_VALUES = (*_NUMBERS, pa.types.is_boolean, pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary)


def read_recording(path: Location) -> Recording:
    """A row fails if it has no believable time or a `status` other than ok. Of repeated configs, the last counts."""
    try:
        names, columns = _read_columns(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"{path} is not a Parquet file, or is damaged: {error}") from None
    for name in names:
        if any(value is None or value != value for value in set(columns[name])):
            raise InputError(f"{path}: the parameter {name} has rows with no value")
    times: dict[Key, float | None] = {}
    statuses = columns["status"] if "status" in columns and "status" not in names else ["ok"] * len(columns["time_ms"])
    failed = {status for status in set(statuses) if str(status or "ok").lower() != "ok"}
    for *key, time_ms, status in zip(*(columns[name] for name in names), columns["time_ms"], statuses, strict=True):
        times[tuple(key)] = time_ms if rankable(time_ms) and status not in failed else None
    return Recording(Path(path).name, tuple(names), times)


def _read_columns(path: Location) -> tuple[list[str], dict[str, list[Any]]]:
    """Return the parameters' names, and their columns with `time_ms` and any `status`."""
    source = os.path.abspath(os.path.expanduser(path))
    file = pq.ParquetFile(source, page_checksum_verification=True)
    schema, metadata = file.schema_arrow, file.metadata
    if "time_ms" not in schema.names[1:] or "fingerprint" in schema.names or len({*schema.names}) < len(schema):
        raise InputError(
            f"{path}: a recorded space has a column for each parameter, and then time_ms. This has: "
            f"{', '.join(schema.names[:40])}. `tune export --format space` writes one from a store."
        )
    names = schema.names[: schema.names.index("time_ms")]
    wanted = dict.fromkeys([*names, *{"status"} & {*schema.names}], _VALUES) | {"time_ms": _NUMBERS}
    for name, allowed in wanted.items():
        if not any(test(schema.field(name).type) for test in allowed):
            raise InputError(f"{path}: the column {name} cannot hold {schema.field(name).type}")
    # Asking for a column's own metadata would abort the process if that is damaged.
    inflated = sum(metadata.row_group(number).total_byte_size for number in range(metadata.num_row_groups))
    for what, count, most in (
        ("rows", metadata.num_rows, limits.ENUMERATED_ROWS),
        ("parameters", len(names), limits.ENTRIES),
        ("cells", metadata.num_rows * len(names), limits.RECORDED_CELLS),
        ("bytes once inflated", inflated, limits.RESULTS_FILE_BYTES),
    ):
        if count > most:
            raise InputError(f"{path}: a recorded space may have at most {most:,} {what}, not {count:,}")
    # A string that the file holds once stays one object, however many rows have it.
    sharing = pq.ParquetFile(source, read_dictionary=list(wanted), page_checksum_verification=True)

    def read(name: str) -> list[Any]:
        try:
            column = sharing.read([name])[name]
        except OSError:  # Arrow cannot share strings that are delta-encoded.
            column = file.read([name])[name]
        if len(column) != metadata.num_rows:
            raise InputError(f"{path} is damaged: {name} has {len(column):,} of its {metadata.num_rows:,} rows")
        column.validate(full=True)
        return [value for part in column.chunks for value in _values(part)]

    return names, {name: read(name) for name in wanted}


def _values(part: Any) -> list[Any]:
    if not pa.types.is_dictionary(part.type):
        return list(part.to_pylist())
    distinct = part.dictionary.to_pylist()
    return [None if position is None else distinct[position] for position in part.indices.to_pylist()]
