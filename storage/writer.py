"""Writes a running job to the store from a thread, so that the coordinator never waits for a disk."""

import contextlib
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tunefleet.core.errors import Cancelled, InputError, StoreError
from tunefleet.storage.jobs import DEAD_AFTER, JobRecord, cancel_marker, job_table, now
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Row, Store
from tunefleet.storage.volume import Lock

FLUSH_S = 0.5
HEARTBEAT_S = 2.0
SEGMENT_ROWS = 10_000
OUTAGE_S = 120.0
_INTERRUPTED_OUTAGE_S = 10.0
_LONGEST_PART_S = 10.0
_MOST_ROW_GROUPS = 32
_RETRY_S = 1.0

Tap = Callable[[str, Any], None]
"""Gets the name of a table and its new rows, as they are written."""


class Segments:
    """A table's open segment stays in memory, and its file is replaced as it grows, unless it is `immutable`.

    DuckDB opens a file once for its footer and again for its data. So each flush adds a row group and leaves the
    earlier ones at their offsets, and they are merged only now and then.
    """

    def __init__(self, store: Store, table: str, prefix: str, immutable: bool = False) -> None:
        self._store = store
        self._table = table
        self._prefix = prefix
        self._immutable = immutable
        self._open = SCHEMAS[table].empty_table()
        self._number = 0
        self._written = True

    @property
    def is_full(self) -> bool:
        return bool(self._open.num_rows >= SEGMENT_ROWS)

    def add(self, rows: Any) -> None:
        self._open = pa.concat_tables([self._open, rows])
        self._written = False
        if self._open["job"].num_chunks > _MOST_ROW_GROUPS or self.is_full:
            self._open = self._open.combine_chunks()

    def flush(self) -> None:
        """After a failure the same file is written again, so no row is stored twice."""
        if self._written:
            return
        self._store.write(self._table, f"{self._prefix}-{self._number:05}", self._open)
        self._written = True
        if self.is_full or self._immutable:
            self._open = SCHEMAS[self._table].empty_table()
            self._number += 1


class _TakenOverError(StoreError):
    """Another process has the job's lock."""


class JobWriter:
    """Holds the job's lock from its creation until `close`, and writes `record` as it then is at each heartbeat."""

    def __init__(self, store: Store, record: JobRecord, tap: Tap = lambda table, rows: None) -> None:
        self.record = record
        self._store = store
        self._tap = tap
        store.create()
        self._lock = self._take_lock()
        prefix = f"{record.job}-{secrets.token_hex(3)}"
        self._pending: dict[str, deque[Row]] = {"trials": deque(), "winners": deque()}
        self._segments = {table: Segments(store, table, prefix, store.volume.remote) for table in self._pending}
        self._ending: BaseException | None = None
        """What `check` raises to end the job."""
        self._closing = threading.Event()
        self._job_row_is_due = threading.Event()
        self._began = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="store-writer", daemon=True)
        record.state = "running"
        record.message = ""
        record.finished_at = None
        try:
            self._write_job()
        except StoreError:
            self._lock.release()
            raise
        self._thread.start()

    def _take_lock(self) -> Lock:
        patience_s = 0.1  # `tune status` holds a local lock for an instant.
        if self._store.volume.remote:  # A dead job's claim outlasts its heartbeat.
            patience_s = DEAD_AFTER.total_seconds() + HEARTBEAT_S
        deadline = time.monotonic() + patience_s
        while True:
            is_last_try = time.monotonic() > deadline
            with self._store.writing():
                lock = self._store.volume.lock(self.record.job)
            if lock:
                return lock
            if is_last_try:
                raise InputError(f"job {self.record.job} is still running")
            time.sleep(0.02)

    def add(self, table: str, row: Row) -> None:
        self._pending[table].append(row)

    def describe_first(self) -> None:
        """Have the job's row written before any further rows, which cannot be judged without it."""
        self._job_row_is_due.set()

    def check(self) -> None:
        """Raise if the store can no longer be written, or if the job has been cancelled through it."""
        if self._ending:
            raise self._ending

    def _renew(self) -> None:
        with self._store.writing():
            if not self._lock.renew():
                raise _TakenOverError(f"job {self.record.job} was given up for dead, and has been resumed elsewhere")

    def _write_job(self) -> None:
        row = job_table(self.record)
        self._store.write("jobs", self.record.job, row)
        self._tap("jobs", row)

    def _flush(self) -> None:
        for table, pending in self._pending.items():
            # Rows that come after this count may need a later job's row than the one that is written here.
            count = len(pending)
            if count:
                if self._job_row_is_due.is_set():
                    self._job_row_is_due.clear()
                    self._write_job()
                rows = [pending.popleft() for _ in range(count)]
                batch = pa.Table.from_pylist(rows, SCHEMAS[table])
                self._segments[table].add(batch)
                self._tap(table, batch)
            self._segments[table].flush()

    def _persist(self, action: Callable[[], None], patience_s: float, pause: Callable[[float], object]) -> None:
        """Ride out an outage of a remote store. `pause` returns true to give up."""
        deadline = time.monotonic() + patience_s
        while True:
            try:
                self._renew()
                action()
                return
            except _TakenOverError:
                raise
            except StoreError:
                may_recover = self._store.volume.remote and time.monotonic() < deadline
                if not may_recover or pause(_RETRY_S):
                    raise

    def _beat(self) -> None:
        self._write_job()
        with self._store.writing():
            if self._store.volume.exists(cancel_marker(self.record)):
                self._ending = Cancelled()

    @property
    def _flush_s(self) -> float:
        """On S3 the parts grow longer as the job goes on, so that they stay few."""
        if not self._store.volume.remote:
            return 0
        running_s = time.monotonic() - self._began
        return min(_LONGEST_PART_S, HEARTBEAT_S + running_s / 100)

    def _run(self) -> None:
        last_beat = 0.0
        last_flush = 0.0
        try:
            while not self._closing.wait(FLUSH_S):
                if time.monotonic() - last_beat > HEARTBEAT_S:
                    self._persist(self._beat, OUTAGE_S, self._closing.wait)
                    last_beat = time.monotonic()
                if time.monotonic() - last_flush > self._flush_s:
                    self._persist(self._flush, OUTAGE_S, self._closing.wait)
                    last_flush = time.monotonic()
        except StoreError as error:
            self._ending = error
        except Exception as error:  # Were this thread to die unnoticed, the job would go on and store nothing.
            self._ending = StoreError(f"the store {self._store.location} cannot be written: {error!r}")

    def close(self, state: str, message: str = "") -> None:
        """Write what is left, and the job's last state."""
        self._closing.set()
        self._thread.join()
        patience_s = OUTAGE_S if state == "finished" else _INTERRUPTED_OUTAGE_S
        self.record.state = state
        self.record.message = message
        self.record.finished_at = now()
        with contextlib.ExitStack() as stack:
            stack.callback(self._lock.release)
            try:
                self._persist(self._flush, patience_s, time.sleep)
            except StoreError as error:
                self.record.state = "failed"
                self.record.message = str(error)
                with contextlib.suppress(StoreError):
                    self._persist(self._write_job, 0, time.sleep)
                raise
            self._persist(self._write_job, patience_s, time.sleep)
