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


class ForeignFileError(ValueError):
    """A file is Parquet, but not one of a store's."""


def encode_rows(rows: Any) -> bytes:
    """Return a file with a row group for each of the Arrow table's chunks."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, rows.schema, compression="zstd") as file:
        for batch in rows.to_batches():
            file.write_batch(batch)
    return with_checksums(memoryview(sink.getvalue()))


def read_rows(source: Any, schema: Any, columns: list[str], choices: Choices) -> list[Any]:
    """Return the wanted rows of an Arrow file as one table, or no table if it is quick to see that it has none."""
    checksums = Checksums(source)
    file = pq.ParquetFile(source)
    _require_format(file.schema_arrow, schema)
    groups = [number for number in range(file.num_row_groups) if _may_hold(file.metadata.row_group(number), choices)]
    if not groups:
        return []
    checksums.check_body()
    if "config" in choices:  # Few files have a given config, and the bounds of a shuffled column rule none out.
        configs = file.read_row_groups(groups, ["config"], use_threads=False)["config"]
        is_wanted = pc.is_in(configs, _strings(choices["config"]))
        if not pc.any(is_wanted).as_py():
            return []
    needed = list(dict.fromkeys([*columns, *choices]))
    rows = file.read_row_groups(groups, needed, use_threads=False)
    for name, values in choices.items():
        rows = rows.filter(pc.is_in(rows[name], _strings(values)))
    wanted_schema = pa.schema([schema.field(name) for name in columns], schema.metadata)
    return [rows.select(columns).cast(wanted_schema)]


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


def _strings(values: list[str]) -> Any:
    """`pa.array` would import pandas, which takes longer than a whole lookup."""
    encoded = [value.encode(errors="replace") for value in values]
    offsets = accumulate(map(len, encoded), initial=0)
    packed_offsets = struct.pack(f"{len(values) + 1}i", *offsets)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(packed_offsets), pa.py_buffer(b"".join(encoded)))
