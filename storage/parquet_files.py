"""One of a store's Parquet files: making its bytes, and reading no more of them than a question needs."""

import struct
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tunefleet.storage.checksums import Checksums, with_checksums
from tunefleet.storage.schemas import FORMAT, FORMAT_KEY

Choices = Mapping[str, list[str]]
"""For some columns, the values of which a wanted row has one."""

_GROUP_ROWS = 5000
_UNBOUNDED = ("message", "extra", "settings", "versions", "launches", "ties")
"""The least and the greatest of these long texts would help no query."""


class ForeignFileError(ValueError):
    """A file is Parquet, but not one of a store's."""


def encode_rows(rows: Any) -> bytes:
    """No row group is empty, since Spark refuses such a file."""
    sink = pa.BufferOutputStream()
    bounded = [name for name in rows.column_names if name not in _UNBOUNDED]
    with pq.ParquetWriter(sink, rows.schema, compression="zstd", write_statistics=bounded) as file:
        if rows.num_rows:
            file.write_table(rows, row_group_size=_GROUP_ROWS)
    return with_checksums(memoryview(sink.getvalue()))


def has_empty_group(source: Any) -> bool:
    metadata = pq.read_metadata(source)
    return any(not metadata.row_group(number).num_rows for number in range(metadata.num_row_groups))


def read_rows(source: Any, schema: Any, columns: list[str], choices: Choices) -> list[Any]:
    """Return the wanted rows of an Arrow file as one table, or no table if it is quick to see that it has none."""
    checksums = Checksums(source)
    file = pq.ParquetFile(source)
    _require_format(file.schema_arrow, schema)
    groups = [number for number in range(file.num_row_groups) if _may_hold(file.metadata.row_group(number), choices)]
    if not groups:
        return []
    checksums.check_body()
    # Few groups have a given config or problem, and the bounds of these columns seldom show it.
    if "config" in choices or ("problem" in choices and len(groups) > 1):
        groups = [number for number in groups if _holds(file, number, choices)]
    if not groups:
        return []
    needed = list(dict.fromkeys([*columns, *choices]))
    rows = file.read_row_groups(groups, needed, use_threads=False)
    for name, values in choices.items():
        rows = rows.filter(pc.is_in(rows[name], strings(values)))
    wanted_schema = pa.schema([schema.field(name) for name in columns], schema.metadata)
    return [rows.select(columns).cast(wanted_schema)]


def _holds(file: Any, group: int, choices: Choices) -> bool:
    names = [name for name in ("config", "problem") if name in choices]
    rows = file.read_row_group(group, names, use_threads=False)
    return all(pc.any(pc.is_in(rows[name], strings(choices[name]))).as_py() for name in names)


def _require_format(found: Any, expected: Any) -> None:
    metadata = found.metadata or {}
    version = metadata.get(FORMAT_KEY, b"").decode()
    if version.isdigit() and int(version) > FORMAT:
        raise ValueError(f"it has format {version}, and this tunefleet reads up to {FORMAT}: upgrade tunefleet")
    if version != str(FORMAT) or found.names != expected.names:
        raise ForeignFileError("it was not written by tunefleet")


def _may_hold(group: Any, choices: Choices) -> bool:
    """Whether a row group may have wanted rows, by the least and the greatest value of each column."""
    for number in range(group.num_columns):
        column = group.column(number)
        values = choices.get(column.path_in_schema)
        if values is None:
            continue
        bounds = column.statistics
        has_bounds = bounds and bounds.has_min_max
        if has_bounds and not any(bounds.min <= value <= bounds.max for value in values):
            return False
    return bool(group.num_rows)


def strings(values: list[str]) -> Any:
    """`pa.array` would import pandas, which takes longer than a whole lookup."""
    encoded = [value.encode(errors="replace") for value in values]
    offsets = accumulate(map(len, encoded), initial=0)
    packed_offsets = struct.pack(f"{len(values) + 1}i", *offsets)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(packed_offsets), pa.py_buffer(b"".join(encoded)))
