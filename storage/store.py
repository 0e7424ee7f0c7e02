"""A store: three Parquet datasets in one folder, here or on S3."""

import contextlib
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tunefleet.core.errors import InputError, StoreError
from tunefleet.core.files import Location
from tunefleet.storage.checksums import Checksums, with_checksums
from tunefleet.storage.schemas import FORMAT, FORMAT_KEY, SCHEMAS
from tunefleet.storage.volume import LocalVolume, Volume

Row = dict[str, Any]

_PARALLEL_READS = 16
_EPOCH = datetime.fromtimestamp(0, UTC)


def _volume(location: str) -> Volume:
    scheme, is_url, _ = location.lower().partition("://")
    if is_url and scheme == "s3":
        from tunefleet.storage.s3 import S3Volume

        return S3Volume(location)
    if is_url and scheme != "file":
        raise InputError(f"--store: a store is a folder or an s3:// URL, not {scheme}://")
    if os.path.isfile(location):
        raise InputError(f"--store: {location} is a file, but a store is a folder")
    return LocalVolume(location)


class Store:
    def __init__(self, location: Location | None = None) -> None:
        self.location = os.fspath(location or os.environ.get("TUNE_STORE") or "tune-results")
        self.volume = _volume(self.location)
        self.damaged: dict[str, str] = {}
        """Why each of our files that has been skipped so far cannot be read, by its name in the store."""
        self._foreign: dict[str, str] = {}

    def warnings(self) -> list[str]:
        """Name the files that could not be read so far. The rest stay usable."""
        return [
            f"warning: {self.location}/{name} is skipped: {why}" for name, why in (self.damaged | self._foreign).items()
        ]

    @contextlib.contextmanager
    def _being(self, used: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"the store {self.location} cannot be {used}: {error.strerror or error}") from None

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return self._being("written")

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return self._being("read")

    def exists(self) -> bool:
        with self.reading():
            return any(self.volume.names(table) for table in SCHEMAS)

    def create(self) -> None:
        """Give each dataset a file with no rows, so that any reader can open it from the start."""
        with self.writing():
            self.volume.names("jobs")  # A listing says so if the bucket is missing.
            for table, schema in SCHEMAS.items():
                if not self.volume.exists(f"{table}/schema.parquet"):
                    self.write(table, "schema", schema.empty_table())

    def write(self, table: str, name: str, rows: Any) -> None:
        """Write or replace a file, with a row group for each of the Arrow table's chunks."""
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, rows.schema, compression="zstd") as file:
            for batch in rows.to_batches():
                file.write_batch(batch)
        with self.writing():
            self.volume.write(f"{table}/{name}.parquet", with_checksums(memoryview(sink.getvalue())))

    def write_rows(self, table: str, name: str, rows: list[Row]) -> None:
        self.write(table, name, pa.Table.from_pylist(rows, SCHEMAS[table]))

    def read(self, table: str, columns: Sequence[str] | None = None, /, **wanted: str | Sequence[str]) -> Any:
        """Return an Arrow table of the rows whose columns have the wanted value, or one of the wanted values."""
        columns = list(columns or SCHEMAS[table].names)
        with self.reading():
            names = self.volume.names(table)
        names = self.files_for(table, names, wanted)
        parts = [part for each in self.read_files(table, names, columns, wanted).values() for part in each]
        return pa.concat_tables([pa.Table.from_batches([], SCHEMAS[table]).select(columns), *parts])

    @staticmethod
    def files_for(table: str, names: list[str], wanted: Mapping[str, str | Sequence[str]]) -> list[str]:
        """A job's row lies in a file of its name, unless the store was put together otherwise."""
        jobs = _listed(wanted["job"]) if table == "jobs" and "job" in wanted else []
        return [name for name in names if any(job in name for job in jobs)] or names

    def read_files(
        self, table: str, names: list[str], columns: list[str], wanted: Mapping[str, str | Sequence[str]]
    ) -> dict[str, list[Any]]:
        """Return the wanted rows of each file that can be read, as Arrow tables."""
        choices = {name: _listed(value) for name, value in wanted.items()}

        def read_one(name: str) -> list[Any] | None:
            # A server that does not answer says nothing about the file, so that is an error and not a warning.
            source = self.volume.open(name) if self.volume.remote else None
            try:
                with source or self.volume.open(name) as file:
                    return _read_file(file, SCHEMAS[table], columns, choices)
            except (OSError, ValueError, pa.ArrowException) as error:
                skipped = self._foreign if isinstance(error, _ForeignError) else self.damaged
                skipped[name] = str(error).splitlines()[0]
                return None

        with self.reading(), ThreadPoolExecutor(_PARALLEL_READS) as pool:
            read = zip(names, (pool.map if self.volume.remote else map)(read_one, names), strict=True)
            return {name: tables for name, tables in read if tables is not None}

    def rows(self, table: str, columns: Sequence[str] | None = None, /, **wanted: str | Sequence[str]) -> list[Row]:
        return rows_of(self.read(table, columns, **wanted))


class _ForeignError(ValueError):
    pass


def _listed(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def rows_of(table: Any) -> list[Row]:
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*map(_values, table.columns), strict=True)]


def split_by(table: Any, *keys: str) -> dict[tuple[str, ...], Any]:
    """Return an Arrow table's rows for each value of these columns, in the order in which they first come."""
    numbered = table.select(keys).append_column("row", pa.array(np.arange(table.num_rows)))
    groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list"), ("row", "min")])
    groups = groups.sort_by("row_min")
    ordered = table.take(pc.list_flatten(groups["row_list"])) if groups.num_rows > 1 else table
    ends = pairwise(accumulate(pc.list_value_length(groups["row_list"]).to_pylist(), initial=0))
    values = zip(*(groups[key].to_pylist() for key in keys), strict=True)
    return {value: ordered[start:stop] for value, (start, stop) in zip(values, ends, strict=True)}


def _values(column: Any) -> list[Any]:
    """Arrow would import pandas to convert a moment."""
    if not pa.types.is_timestamp(column.type):
        return list(column.to_pylist())
    counts = column.cast(pa.int64()).to_pylist()
    return [None if each is None else _EPOCH + timedelta(microseconds=each) for each in counts]


def _read_file(source: Any, schema: Any, columns: list[str], choices: Mapping[str, list[str]]) -> list[Any]:
    checksums = Checksums(source)
    file = pq.ParquetFile(source)
    version = (file.schema_arrow.metadata or {}).get(FORMAT_KEY, b"").decode()
    if version.isdigit() and int(version) > FORMAT:
        raise ValueError(f"it has format {version}, and this tunefleet reads up to {FORMAT}: upgrade tunefleet")
    if version != str(FORMAT) or file.schema_arrow.names != schema.names:
        raise _ForeignError("it was not written by tunefleet")
    groups = [number for number in range(file.num_row_groups) if _may_hold(file.metadata.row_group(number), choices)]
    if not groups:
        return []
    checksums.check_body()
    if "config" in choices:  # Few files have a given config, and the bounds of a shuffled column rule none out.
        configs = file.read_row_groups(groups, ["config"], use_threads=False)["config"]
        if not pc.any(pc.is_in(configs, _strings(choices["config"]))).as_py():
            return []
    rows = file.read_row_groups(groups, list(dict.fromkeys([*columns, *choices])), use_threads=False)
    for name, values in choices.items():
        rows = rows.filter(pc.is_in(rows[name], _strings(values)))
    return [rows.select(columns).cast(pa.schema([schema.field(name) for name in columns], schema.metadata))]


def _strings(values: list[str]) -> Any:
    """`pa.array` would import pandas, which takes longer than a whole lookup."""
    encoded = [value.encode(errors="replace") for value in values]
    ends = struct.pack(f"{len(values) + 1}i", 0, *accumulate(map(len, encoded)))
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded)))


def _may_hold(group: Any, choices: Mapping[str, list[str]]) -> bool:
    for number in range(group.num_columns):
        column = group.column(number)
        if (values := choices.get(column.path_in_schema)) is not None:
            bounds = column.statistics
            if bounds and bounds.has_min_max and not any(bounds.min <= value <= bounds.max for value in values):
                return False
    return bool(group.num_rows)
