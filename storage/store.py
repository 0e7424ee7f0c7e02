"""A store: four Parquet datasets in one folder, here or on S3."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.errors import InputError, StoreError
from tunefleet.core.files import Location
from tunefleet.storage.access import EVERYONE, Readers, readers_of
from tunefleet.storage.file_names import LIVE, file_name, for_jobs, for_workloads, stem_of, untagged_name
from tunefleet.storage.metric_rows import METRICS, METRICS_SCHEMA, metric_rows, metrics_file
from tunefleet.storage.outbox import outboxes_for
from tunefleet.storage.outlines import COLUMNS as OUTLINED
from tunefleet.storage.outlines import Outlines
from tunefleet.storage.parquet_files import Choices, ForeignFileError, encode_rows, read_rows
from tunefleet.storage.repeats import TELLING, without_repeats
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.volume import LocalVolume, Volume

Row = dict[str, Any]
Wanted = Mapping[str, str | Sequence[str]]

FEW_FILES = 32
"""Up to this many are simply opened."""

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
        if os.path.isfile(self.location) and self.location.lower().endswith(".json"):
            raise InputError(f"{self.location} is a file. A winners file serves only lookups; this needs a store.")
        self.volume = _volume(self.location)
        self.damaged: dict[str, str] = {}
        """Why each of our files that has been skipped so far cannot be read, by its name in the store."""
        self._foreign: dict[str, str] = {}
        """The same for the files of other programs, on which no answer depends."""
        self._outlines: dict[str, Outlines] = {}
        self._turn = threading.RLock()
        """One thread reads at a time, since each takes what is new in `damaged` for its own."""
        self._job_files: dict[str, str] = {}

    def warnings(self) -> list[str]:
        """Name the files that could not be read so far, and the rows that have not arrived. The rest stay usable."""
        skipped = self.damaged | self._foreign
        warnings = [f"warning: {self.location}/{name} is skipped: {why}" for name, why in skipped.items()]
        with contextlib.suppress(OSError, StoreError):
            for outbox in outboxes_for(self.volume):
                if outbox.has_waiting_rows and self.rows("jobs", ["job"], job=outbox.job):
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
            return any(self.volume.exists(f"{table}/schema.parquet") or self.volume.names(table) for table in SCHEMAS)

    def create(self) -> None:
        """Give each dataset a file with no rows, so that any reader can open it from the start."""
        with self.writing():
            self.volume.names(LIVE + "jobs")  # A listing says so if the bucket is missing.
            for table, schema in (SCHEMAS | {METRICS: METRICS_SCHEMA}).items():
                if not self.volume.exists(f"{table}/schema.parquet"):
                    self.write(table, "schema", schema.empty_table())

    def write(self, table: str, stem: str, rows: Any, readers: Readers = EVERYONE) -> None:
        """Write a file, and for trials their metrics.

        Only the file of a job's row, whose `stem` is the job's id, may be there already.
        """
        name = self.write_alone(table, stem, rows, readers)
        if table == "trials":
            self.write_metrics(name, rows, readers)

    def write_alone(self, table: str, stem: str, rows: Any, readers: Readers = EVERYONE) -> str:
        """Return the file's name."""
        content = encode_rows(rows)
        with self.writing():
            name = self.name_for(table, stem, rows)
            self.volume.write(name, content, readers)
        return name

    def write_metrics(self, trials_file: str, trials: Any, readers: Readers) -> None:
        metrics = metric_rows(trials)
        if metrics.num_rows:
            with self.writing():
                self.volume.write(metrics_file(trials_file), encode_rows(metrics), readers)

    def readers_of(self, table: str, name: str) -> Readers:
        """Return whom a copy of a file's rows may be open to. A bucket has no modes."""
        if self.volume.remote:
            return EVERYONE
        with self.reading():
            return readers_of(Path(self.volume.url, name), Path(self.volume.url, table))

    def name_for(self, table: str, stem: str, rows: Any) -> str:
        """A job's row that lies in a file without the workload's name stays there."""
        if table != "jobs":
            return file_name(table, stem, rows)
        if stem not in self._job_files:
            name = untagged_name(table, stem)
            if not self.volume.exists(name):
                name = file_name(table, stem, rows)
            self._job_files[stem] = name
        return self._job_files[stem]

    def write_rows(self, table: str, stem: str, rows: list[Row]) -> None:
        self.write(table, stem, pa.Table.from_pylist(rows, SCHEMAS[table]))

    def read(self, table: str, columns: Sequence[str] | None = None, /, **wanted: str | Sequence[str]) -> Any:
        """Return an Arrow table of the rows whose columns have the wanted value, or one of the wanted values."""
        columns = list(columns or SCHEMAS[table].names)
        needed = list(dict.fromkeys([*columns, *TELLING[table]]))
        rows = None
        if table == "jobs" and isinstance(wanted.get("job"), str):
            rows = self._finished_job(needed, wanted)
        if rows is None:
            rows = self.steadily(table, lambda: self._read(table, self.files(table, wanted), needed, wanted))
        return rows.select(columns)

    def _read(self, table: str, names: list[str], columns: list[str], wanted: Wanted) -> Any:
        parts = [part for each in self.read_files(table, names, columns, wanted).values() for part in each if part]
        rows = pa.concat_tables([pa.Table.from_batches([], SCHEMAS[table]).select(columns), *parts])
        if len(parts) > 1:
            return without_repeats(table, rows)
        return rows

    def _finished_job(self, columns: list[str], wanted: Wanted) -> Any:
        """No other file can have a later row of a job whose own file says that it has finished."""
        job = str(wanted["job"])

        def read_own_file() -> Any:
            own = [name for name in self.names("jobs") if job in name and stem_of(name) == job]
            return self._read("jobs", own, columns, wanted)

        rows = self.steadily("jobs", read_own_file)
        return rows if rows["state"].to_pylist() == ["finished"] else None

    def steadily(self, table: str, read: Callable[[], _Outcome]) -> _Outcome:
        """Read again if a file has gone since it was listed. Its rows then lie in another."""
        with self._turn:
            while True:
                known = set(self.damaged)
                outcome = read()
                unread = self.damaged.keys() - known
                gone = unread - set(self.names(table)) if unread else set()
                if not gone:
                    return outcome
                for name in gone:
                    del self.damaged[name]

    def names(self, table: str) -> list[str]:
        """Return a dataset's files, with those that only tunefleet sees yet."""
        with self.reading():
            # A file moves out of the hidden folder, so that is listed first.
            live = [] if self.volume.remote else self.volume.names(LIVE + table)
            return self.volume.names(table) + live

    def files(self, table: str, wanted: Wanted) -> list[str]:
        """Return those that may have wanted rows."""
        everything = self.names(table)
        names = _by_name(everything, wanted)
        if len(names) <= FEW_FILES or not wanted.keys() & set(OUTLINED[table]):
            return names
        holding = set(self._outline(table, names, everything, wanted)["file"].unique().to_pylist())
        return [name for name in names if name in holding]

    def outline(self, table: str, among: Callable[[str], bool] | None = None, /, **wanted: str | Sequence[str]) -> Any:
        """Return what the files hold, as `outlines.COLUMNS` describes it. A row that lies in two files counts twice."""

        def read() -> Any:
            everything = self.names(table)
            names = list(filter(among, _by_name(everything, wanted)))
            return self._outline(table, names, everything, wanted)

        return self.steadily(table, read)

    def _outline(self, table: str, names: list[str], everything: list[str], wanted: Wanted) -> Any:
        with self._turn, self.reading():
            if table not in self._outlines:
                read = partial(self.read_files, table, columns=OUTLINED[table], wanted={})
                self._outlines[table] = Outlines(self.volume, table, read)
            return self._outlines[table].of(names, everything, as_choices(wanted))

    def read_files(self, table: str, names: list[str], columns: list[str], wanted: Wanted) -> dict[str, list[Any]]:
        """Return the wanted rows of each file that can be read, as Arrow tables."""
        choices = as_choices(wanted)

        def read_one(name: str) -> list[Any] | None:
            fetched = None
            if self.volume.remote:
                # A server that does not answer says nothing about the file, so that is an error and not a warning.
                try:
                    fetched = self.volume.open(name)
                except FileNotFoundError:
                    self.damaged[name] = "it is gone"
                    return None
            try:
                with fetched or self._open(name) as file:
                    return read_rows(file, SCHEMAS[table], columns, choices)
            except ForeignFileError as error:
                self._foreign[name] = str(error)
            except (OSError, ValueError, pa.ArrowException) as error:
                self.damaged[name] = str(error).splitlines()[0]
            return None

        with self.reading():
            results = self.each(read_one, names)
        return {name: parts for name, parts in zip(names, results, strict=True) if parts is not None}

    def _open(self, name: str) -> Any:
        """A running job shows its hidden file every few seconds. A longer read that began anew would never end."""
        try:
            return self.volume.open(name)
        except FileNotFoundError:
            if not name.startswith(LIVE):
                raise
            return self.volume.open(name.removeprefix(LIVE))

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


def as_choices(wanted: Wanted) -> Choices:
    return {name: [value] if isinstance(value, str) else list(value) for name, value in wanted.items()}


def _by_name(names: list[str], wanted: Wanted) -> list[str]:
    choices = as_choices(wanted)
    if "job" in choices:
        names = for_jobs(names, choices["job"])
    if "workload" in choices:
        names = for_workloads(names, choices["workload"])
    return names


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
