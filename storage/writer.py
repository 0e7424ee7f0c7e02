"""Writes a running job to the store from a thread, so that the coordinator never waits for a disk."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable

import pyarrow as pa

from tunefleet.search.errors import InputError, StoreError
from tunefleet.storage.jobs import JobRecord, now, write_job
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Row, Store

FLUSH_S = 0.5
HEARTBEAT_S = 2.0
SEGMENT_ROWS = 10_000
_MOST_ROW_GROUPS = 32


class _Segments:
    """A table's open segment stays in memory, and its file is replaced as it grows.

    DuckDB opens a file once for its footer and again for its data. So each flush adds a row group and leaves the
    earlier ones at their offsets, and they are merged only now and then.
    """

    def __init__(self, store: Store, table: str, prefix: str) -> None:
        self.pending = deque[Row]()
        self._store, self._table, self._prefix = store, table, prefix
        self._open = SCHEMAS[table].empty_table()
        self._number = 0
        self._written = True

    def flush(self) -> None:
        if rows := [self.pending.popleft() for _ in range(len(self.pending))]:
            self._open = pa.concat_tables([self._open, pa.Table.from_pylist(rows, SCHEMAS[self._table])])
            self._written = False
            if self._open["job"].num_chunks > _MOST_ROW_GROUPS or self._open.num_rows >= SEGMENT_ROWS:
                self._open = self._open.combine_chunks()
        if not self._written:
            self._store.write(self._table, f"{self._prefix}-{self._number:05}", self._open)
            self._written = True
            if self._open.num_rows >= SEGMENT_ROWS:
                self._open, self._number = SCHEMAS[self._table].empty_table(), self._number + 1


class JobWriter:
    """Holds the job's lock from its creation until `close`. Replace `record.extra` whole; do not change it."""

    def __init__(self, store: Store, record: JobRecord) -> None:
        self.record = record
        self._store = store
        store.create()
        self._unlock = self._lock()
        prefix = f"{record.job}-{secrets.token_hex(3)}"
        self._tables = {table: _Segments(store, table, prefix) for table in ("trials", "winners")}
        self._failure: StoreError | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="store-writer", daemon=True)
        record.state, record.message, record.finished_at = "running", "", None
        try:
            write_job(store, record)
        except StoreError:
            self._unlock()
            raise
        self._thread.start()

    def _lock(self) -> Callable[[], None]:
        for _ in range(5):  # `tune status` holds the lock for an instant when it asks whether the job is alive.
            with self._store.writing():
                if unlock := self._store.volume.lock(self.record.job):
                    return unlock
            time.sleep(0.02)
        raise InputError(f"job {self.record.job} is still running")

    def add(self, table: str, row: Row) -> None:
        self._tables[table].pending.append(row)

    def check(self) -> None:
        """Raise if the store can no longer be written."""
        if self._failure:
            raise self._failure

    def _flush(self) -> None:
        for segments in self._tables.values():
            segments.flush()

    def _run(self) -> None:
        beat = 0.0
        try:
            while not self._closing.wait(FLUSH_S):
                if time.monotonic() - beat > HEARTBEAT_S:
                    write_job(self._store, self.record)
                    beat = time.monotonic()
                self._flush()
        except StoreError as error:
            self._failure = error
        except Exception as error:  # Were this thread to die unnoticed, the job would go on and store nothing.
            self._failure = StoreError(f"the store {self._store.location} cannot be written: {error!r}")

    def close(self, state: str, message: str = "") -> None:
        """Write what is left, and the job's last state."""
        self._closing.set()
        self._thread.join()
        try:
            try:
                self._flush()
            except StoreError as error:
                state, message = "failed", str(error)
                raise
            finally:
                self.record.state, self.record.message, self.record.finished_at = state, message, now()
                write_job(self._store, self.record)
        finally:
            self._unlock()
