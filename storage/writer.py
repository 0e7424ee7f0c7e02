"""Writes a running job to the store from a thread, so that the coordinator never waits for a disk."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tunefleet.core.errors import Cancelled, InputError, StoreError
from tunefleet.storage.job_locks import lock_job, renew
from tunefleet.storage.jobs import JobRecord, cancel_marker, job_table, now
from tunefleet.storage.kept_workloads import keep_beside_row
from tunefleet.storage.live_rows import TABLES, LiveRows, new_prefix, show_left_rows
from tunefleet.storage.outbox import new_outbox
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.sender import OUTAGE_S, Sender, kept_rows, lost_rows
from tunefleet.storage.store import Row, Store
from tunefleet.storage.volume import Lock

FLUSH_S = 0.5
HEARTBEAT_S = 2.0

Tap = Callable[[str, Any], None]
"""Gets the name of a table and its new rows, as they are written."""


class _Disk:
    """Writes a job's rows to a store that is a folder. `Sender` is its like for a remote one."""

    outage_s = 0.0

    def __init__(self, store: Store, record: JobRecord, lock: Lock, prefix: str) -> None:
        self._store = store
        self._record = record
        self._lock = lock
        self._prefix = prefix
        self._rows = LiveRows(store, prefix)
        self._ending: BaseException | None = None

    def write_job(self, row: Any) -> None:
        with self._ending_on_error():
            renew(self._store, self._record.job, self._lock)
            self._store.write("jobs", self._record.job, row)
            if self._store.volume.exists(cancel_marker(self._record)):
                self._ending = Cancelled()
            self._rows.flush()

    def add(self, table: str, rows: Any) -> None:
        self._rows.add(table, rows)
        if isinstance(self._ending, StoreError):  # The store may lack the job's row that these depend on.
            return
        with self._ending_on_error():
            renew(self._store, self._record.job, self._lock)
            self._rows.flush()

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            with self._store.writing():
                yield
        except StoreError as error:
            self._ending = error

    def check(self) -> None:
        if self._ending:
            raise self._ending

    def close(self, last_row: Any) -> None:
        try:
            renew(self._store, self._record.job, self._lock)
            self._rows.flush()
            self._rows.show()
            self._store.write("jobs", self._record.job, last_row)
        except StoreError as error:
            outcome = self._keep_elsewhere(last_row)
            failed = replace(self._record, state="failed", message=str(error))
            with contextlib.suppress(StoreError):
                renew(self._store, self._record.job, self._lock)
                self._store.write("jobs", failed.job, job_table(failed))
            raise StoreError(f"{error}\n{outcome}") from None
        finally:
            with contextlib.suppress(StoreError):
                self._rows.close()
            self._lock.release()

    def _keep_elsewhere(self, last_row: Any) -> str:
        """Put what the store lacks into an outbox, which may lie on another disk. Say what came of it."""
        unwritten = self._rows.unwritten
        try:
            outbox = new_outbox(self._store.volume, self._prefix)
            with contextlib.ExitStack() as stack:
                stack.callback(outbox.release)
                self._rows.hand_over(outbox.write)
                outbox.write("jobs", self._record.job, last_row)
        except OSError as error:
            return lost_rows(unwritten, str(error))
        return kept_rows(self._record, unwritten, outbox)


class JobWriter:
    """Holds the job's lock from its creation until `close`, and writes `record` as it then is at each heartbeat.

    `notice` is told of outages, from within `check` and `close`.
    """

    def __init__(
        self,
        store: Store,
        record: JobRecord,
        tap: Tap = lambda table, rows: None,
        notice: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.record = record
        self._store = store
        self._tap = tap
        self._pending: dict[str, deque[Row]] = {table: deque() for table in TABLES}
        self._failure: StoreError | None = None
        self._closing = threading.Event()
        self._job_row_is_due = threading.Event()
        store.create()
        self._without_files = keep_beside_row(store, record)
        lock = self._begin()
        prefix = new_prefix(record.job)
        self._sink: _Disk | Sender
        if store.volume.remote:
            self._sink = Sender(store, record, lock, prefix, HEARTBEAT_S, notice)
        else:
            self._sink = _Disk(store, record, lock, prefix)
        self._job_row_is_due.set()
        self._thread = threading.Thread(target=self._run, name="store-writer", daemon=True)
        self._thread.start()

    def _begin(self) -> Lock:
        """Take the job's lock, and have the store name this run."""
        record = self.record
        lock = lock_job(self._store, record.job)
        if lock is None:
            raise InputError(f"job {record.job} is still running")
        record.state = "running"
        record.message = ""
        record.finished_at = None
        try:
            show_left_rows(self._store, record.job)
            self._store.write("jobs", record.job, self._running_row())
            self._tap("jobs", job_table(record))
        except BaseException:
            lock.release()
            raise
        return lock

    def add(self, table: str, row: Row) -> None:
        self._pending[table].append(row)

    def describe_first(self) -> None:
        """Have the job's row written before any further rows, which cannot be judged without it."""
        self._job_row_is_due.set()

    def check(self) -> None:
        """Raise if rows can no longer be kept, or if the job has been cancelled through the store."""
        if self._failure:
            raise self._failure
        self._sink.check()

    def may_read(self, is_idle: bool) -> bool:
        """Whether the store seems to answer. A job that `is_idle` without it does not wait for ever."""
        outage_s = self._sink.outage_s
        if is_idle and outage_s > OUTAGE_S:
            raise StoreError(f"the store {self._store.location} has been away for {outage_s:.0f} s")
        return not outage_s

    def _running_row(self) -> Any:
        return job_table(replace(self.record, **self._without_files))

    def _beat(self) -> None:
        self._job_row_is_due.clear()
        self._sink.write_job(self._running_row())
        self._tap("jobs", job_table(self.record))

    def _flush(self) -> None:
        # Rows that come after these counts may need a later job's row than the one that is written here.
        # A winner is counted first, so that it is never ahead of its trials.
        counts = {table: len(self._pending[table]) for table in reversed(TABLES)}
        if any(counts.values()) and self._job_row_is_due.is_set():
            self._beat()
        for table, pending in self._pending.items():
            if counts[table]:
                rows = [pending.popleft() for _ in range(counts[table])]
                batch = pa.Table.from_pylist(rows, SCHEMAS[table])
                self._sink.add(table, batch)
                self._tap(table, batch)

    def _run(self) -> None:
        last_beat = 0.0
        try:
            while not self._closing.wait(FLUSH_S):
                if time.monotonic() - last_beat > HEARTBEAT_S:
                    self._beat()
                    last_beat = time.monotonic()
                self._flush()
        except Exception as error:  # Were this thread to die unnoticed, the job would go on and store nothing.
            self._failure = StoreError(f"the store {self._store.location} cannot be written: {error!r}")

    def close(self, state: str, message: str = "") -> None:
        """Write what is left, and the job's last state. If the store cannot take it, the error says where it lies."""
        if state == "interrupted":
            self._store.volume.hurry()
        self._closing.set()
        self._thread.join()
        try:
            self._beat()
            self._flush()
        except Exception as error:
            self._end("failed", repr(error))
            raise
        self._end(state, message)

    def _end(self, state: str, message: str) -> None:
        self.record.state = state
        self.record.message = message
        if state != "running":  # A job that starts over has not ended, and those who follow it must go on.
            self.record.finished_at = now()
        last_row = job_table(self.record)
        try:
            self._sink.close(last_row)
        except StoreError as error:
            has_failed_otherwise = message and not message.startswith(str(error).partition(": ")[0])
            if not has_failed_otherwise:
                raise
            raise StoreError(f"{message}\n{error}") from None
        self._tap("jobs", last_row)
