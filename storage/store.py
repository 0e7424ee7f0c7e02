"""A store: three Parquet datasets in one folder, here or on S3."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.errors import InputError, StoreError
from tunefleet.core.files import Location
from tunefleet.storage.outbox import outboxes_for
from tunefleet.storage.parquet_files import ForeignFileError, encode_rows, read_rows
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.volume import LocalVolume, Volume

Row = dict[str, Any]

_Outcome = TypeVar("_Outcome")

_PARALLEL_REQUESTS = 16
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
        """The same for the files of other programs, on which no answer depends."""

    def warnings(self) -> list[str]:
        """Name the files that could not be read so far, and the rows that have not arrived. The rest stay usable."""
        skipped = self.damaged | self._foreign
        warnings = [f"warning: {self.location}/{name} is skipped: {why}" for name, why in skipped.items()]
        with contextlib.suppress(OSError):
            for outbox in outboxes_for(self.volume):
                if outbox.has_waiting_rows and self.volume.exists(f"jobs/{outbox.job}.parquet"):
                    warnings.append(
                        f"warning: the store lacks rows of job {outbox.job} that lie in {outbox.folder}. "
                        "A resume on this machine sends them."
                    )
        return warnings

    @contextlib.contextmanager
    def _raising_store_errors(self, used: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"the store {self.location} cannot be {used}: {error.strerror or error}") from None

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return self._raising_store_errors("written")

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return self._raising_store_errors("read")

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
        content = encode_rows(rows)
        with self.writing():
            self.volume.write(f"{table}/{name}.parquet", content)

    def write_rows(self, table: str, name: str, rows: list[Row]) -> None:
        self.write(table, name, pa.Table.from_pylist(rows, SCHEMAS[table]))

    def read(self, table: str, columns: Sequence[str] | None = None, /, **wanted: str | Sequence[str]) -> Any:
        """Return an Arrow table of the rows whose columns have the wanted value, or one of the wanted values."""
        columns = list(columns or SCHEMAS[table].names)
        with self.reading():
            names = self.volume.names(table)
        names = self.files_for(table, names, wanted)
        parts = [pa.Table.from_batches([], SCHEMAS[table]).select(columns)]
        for parts_of_file in self.read_files(table, names, columns, wanted).values():
            parts += parts_of_file
        return pa.concat_tables(parts)

    @staticmethod
    def files_for(table: str, names: list[str], wanted: Mapping[str, str | Sequence[str]]) -> list[str]:
        """A job's row lies in a file of its name, unless the store was put together otherwise."""
        if table != "jobs" or "job" not in wanted:
            return names
        matching = []
        for name in names:
            if any(job in name for job in _listed(wanted["job"])):
                matching.append(name)
        return matching or names

    def read_files(
        self, table: str, names: list[str], columns: list[str], wanted: Mapping[str, str | Sequence[str]]
    ) -> dict[str, list[Any]]:
        """Return the wanted rows of each file that can be read, as Arrow tables."""
        choices = {name: _listed(value) for name, value in wanted.items()}

        def read_one(name: str) -> list[Any] | None:
            fetched = None
            if self.volume.remote:
                # A server that does not answer says nothing about the file, so that is an error and not a warning.
                fetched = self.volume.open(name)
            try:
                with fetched or self.volume.open(name) as file:
                    return read_rows(file, SCHEMAS[table], columns, choices)
            except ForeignFileError as error:
                self._foreign[name] = str(error)
            except (OSError, ValueError, pa.ArrowException) as error:
                self.damaged[name] = str(error).splitlines()[0]
            return None

        with self.reading():
            results = self.each(read_one, names)
        return {name: parts for name, parts in zip(names, results, strict=True) if parts is not None}

    def each(self, use: Callable[[str], _Outcome], names: list[str]) -> list[_Outcome]:
        """Do something with each of many files, several at a time if they are far away."""
        if not self.volume.remote:
            return [use(name) for name in names]
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            try:
                return list(pool.map(use, names))
            except KeyboardInterrupt:
                self.volume.hurry()
                raise

    def rows(self, table: str, columns: Sequence[str] | None = None, /, **wanted: str | Sequence[str]) -> list[Row]:
        return rows_of(self.read(table, columns, **wanted))


def _listed(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def rows_of(table: Any) -> list[Row]:
    names = table.column_names
    columns = [_values(column) for column in table.columns]
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def oldest_first(rows: Iterable[Row]) -> list[Row]:
    """Sort trials or winners."""
    return sorted(rows, key=lambda row: row["finished_at"])


def split_by(table: Any, *keys: str) -> dict[tuple[str, ...], Any]:
    """Return an Arrow table's rows for each value of these columns, in the order in which they first come."""
    numbered = table.select(keys).append_column("row", pa.array(np.arange(table.num_rows)))
    groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list"), ("row", "min")])
    groups = groups.sort_by("row_min")
    if groups.num_rows > 1:  # Bring each group's rows together, so that it is a slice.
        table = table.take(pc.list_flatten(groups["row_list"]))
    sizes = pc.list_value_length(groups["row_list"]).to_pylist()
    bounds = pairwise(accumulate(sizes, initial=0))
    values = zip(*(groups[key].to_pylist() for key in keys), strict=True)
    return {value: table[start:stop] for value, (start, stop) in zip(values, bounds, strict=True)}


def _values(column: Any) -> list[Any]:
    """Arrow would import pandas to convert a moment."""
    if not pa.types.is_timestamp(column.type):
        return list(column.to_pylist())
    return [_moment(microseconds) for microseconds in column.cast(pa.int64()).to_pylist()]


def _moment(microseconds: int | None) -> datetime | None:
    if microseconds is None:
        return None
    return _EPOCH + timedelta(microseconds=microseconds)
