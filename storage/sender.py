"""Takes a running job's rows to a remote store. Until they are there, they lie in memory and in an outbox."""

import contextlib
import platform
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import pyarrow as pa

from tunefleet.core.errors import Cancelled, StoreError
from tunefleet.storage.job_locks import TakenOverError, renew
from tunefleet.storage.jobs import JobRecord, cancel_marker, now
from tunefleet.storage.late_rows import send_late_rows
from tunefleet.storage.outbox import Outbox, new_outbox
from tunefleet.storage.store import Store
from tunefleet.storage.volume import Lock

OUTAGE_S = 120.0
"""A job that has nothing else to do waits for its store until the outage has lasted this long."""
_LAST_TRY_S = 4.0
_SILENCE_S = 3.0
_RETRY_S = 1.0
_POLL_S = 0.02
_LONGEST_PART_S = 6.5
_PART_ROWS = 10_000


@dataclass(eq=False)
class _Part:
    """One file of a table. It no longer changes once it has been cut, so sending it twice does no harm."""

    table: str
    name: str
    rows: Any
    is_kept: bool = False
    """Whether the outbox has all its rows."""


class Sender:
    """The writer's thread hands it rows, a thread of its own talks to the server, and the job's thread asks it."""

    def __init__(
        self,
        store: Store,
        record: JobRecord,
        lock: Lock,
        prefix: str,
        first_part_s: float,
        notice: Callable[[str], None],
    ) -> None:
        self._store = store
        self._record = record
        self._lock = lock
        self._prefix = prefix
        self._first_part_s = first_part_s
        self._notice = notice

        self._mutex = threading.Lock()
        """Guards the rows and the outbox. It is never held during a request."""
        self._numbers = count()
        self._open: dict[str, _Part] = {}
        self._cut: list[_Part] = []
        self._job_row: Any = None
        self._last_row: Any = None
        self._outbox: Outbox | None = None
        self._disk_trouble = ""
        """Why the outbox lacks something, if it does."""

        self._began = time.monotonic()
        self._cut_at = self._began
        self._waiting_since: float | None = None
        """When the server was first asked for what it has not yet done."""
        self._trouble = ""
        self._has_told = False
        self._ending: BaseException | None = None
        self._is_all_sent = False
        self._is_left_behind = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="store-sender", daemon=True)
        self._thread.start()

    def write_job(self, row: Any) -> None:
        with self._mutex:
            self._job_row = row
            self._keep(row)
        self._wake.set()

    def add(self, table: str, rows: Any) -> None:
        with self._mutex:
            if part := self._open.get(table):
                part.rows = pa.concat_tables([part.rows, rows]).combine_chunks()
                part.is_kept = False
            else:
                part = _Part(table, f"{self._prefix}-{next(self._numbers):05}", rows)
                self._open[table] = part
            self._keep()
            if part.rows.num_rows >= _PART_ROWS:
                self._cut.append(self._open.pop(table))

    def _keep(self, new_job_row: Any = None) -> None:
        """Bring the outbox up to date. While the store can be written, the job does not need it."""
        if self._disk_trouble and new_job_row is None:  # It is tried again at the next heartbeat.
            return
        try:
            self._outbox = self._outbox or new_outbox(self._store.volume, self._prefix)
            if new_job_row is not None:
                self._outbox.hold()
                self._outbox.write("jobs", self._record.job, new_job_row)
            for part in self._unsent:
                if not part.is_kept:
                    self._outbox.write(part.table, part.name, part.rows)
                    part.is_kept = True
            self._disk_trouble = ""
        except OSError as error:
            self._disk_trouble = str(error)

    @property
    def _unsent(self) -> list[_Part]:
        """A winner comes after the trials that made it."""
        return sorted([*self._cut, *self._open.values()], key=lambda part: part.table == "winners")

    def _run(self) -> None:
        try:
            while not self._is_all_sent:
                self._wake.wait(_RETRY_S if self._trouble else None)
                self._wake.clear()
                if self._is_left_behind:
                    return
                self._try_to_send()
        except TakenOverError as error:
            self._ending = error
        except Exception as error:  # Were this thread to die unnoticed, the job would go on and send nothing.
            self._ending = StoreError(f"the store {self._store.location} cannot be written: {error!r}")

    def _try_to_send(self) -> None:
        self._waiting_since = self._waiting_since or time.monotonic()
        try:
            self._send()
        except TakenOverError:
            raise
        except StoreError as error:
            self._trouble = str(error)
        else:
            self._waiting_since = None
            self._trouble = ""

    def _send(self) -> None:
        job = self._record.job
        renew(self._store, job, self._lock)
        self._note_answer()
        with self._mutex:
            last_row = self._last_row
            if last_row is not None or self._is_time_to_cut():
                self._cut = self._unsent
                self._open = {}
                self._cut_at = time.monotonic()
            job_row = self._job_row
            parts = list(self._cut)
        self._store.write("jobs", job, job_row)
        self._note_answer()
        for number, part in enumerate(parts):
            if number:  # A backlog can take longer than a lock lasts.
                renew(self._store, job, self._lock)
            if self._is_left_behind:
                return
            self._send_part(part)
        if last_row is not None:
            self._store.write("jobs", job, last_row)
            self._is_all_sent = True
            self._lock.release()
            return
        with self._store.writing():
            if self._store.volume.exists(cancel_marker(self._record)):
                self._ending = Cancelled()

    def _note_answer(self) -> None:
        """A slow server is not away. But one that takes only small files is."""
        if not self._trouble:
            self._waiting_since = time.monotonic()

    def _is_time_to_cut(self) -> bool:
        """Parts grow longer as the job goes on, so that they stay few. So they do while earlier ones wait."""
        running_s = time.monotonic() - self._began
        part_s = min(_LONGEST_PART_S, self._first_part_s + running_s / 100)
        return not self._cut and time.monotonic() - self._cut_at > part_s

    def _send_part(self, part: _Part) -> None:
        self._store.write(part.table, part.name, part.rows)
        self._waiting_since = time.monotonic()
        with self._mutex, contextlib.suppress(OSError):
            self._cut.remove(part)
            if self._outbox and not self._is_left_behind:
                self._outbox.delete(part.table, part.name)

    @property
    def outage_s(self) -> float:
        """How long the store has refused or been silent, or 0 if all is well."""
        waited_s = time.monotonic() - (self._waiting_since or time.monotonic())
        if self._trouble or waited_s > _SILENCE_S:
            return max(waited_s, _POLL_S)
        return 0.0

    @property
    def _cause(self) -> str:
        return self._trouble or f"the store {self._store.location} does not answer"

    def check(self) -> None:
        if self._ending:
            raise self._ending
        if self._trouble and self._disk_trouble:
            raise StoreError(self._trouble)
        self._tell()

    def _tell(self) -> None:
        """Say when an outage begins and when it ends."""
        if bool(self.outage_s) == self._has_told:
            return
        self._has_told = not self._has_told
        if not self._has_told:
            self._notice(f"at {now():%H:%M:%S} UTC, the store {self._store.location} is taking rows again")
            return
        where = f"cannot be kept on this machine ({self._disk_trouble})"
        if self._outbox and not self._disk_trouble:
            where = f"are kept in {self._outbox.folder}"
        self._notice(f"warning: at {now():%H:%M:%S} UTC, {self._cause}\nUnsent rows {where} until it is back.")

    def close(self, last_row: Any) -> None:
        """Send what is left. If that cannot be done, raise an error that says where it lies."""
        with self._mutex:
            self._last_row = last_row
            self._keep(self._job_row)
            if not self._disk_trouble:  # A job that lacks rows must not be sent as finished.
                self._keep(last_row)
        self._wake.set()
        try:
            self._wait_until_sent()
        except KeyboardInterrupt:
            self._store.volume.hurry()
            if self._is_all_sent:
                raise
        finally:
            self._leave()
        if not self._is_all_sent:
            raise StoreError(self._what_is_unsent())

    def _wait_until_sent(self) -> None:
        deadline = time.monotonic() + _LAST_TRY_S
        # A job that was told to end must do so soon, unless that would lose rows that only it has.
        can_wait = self._record.state == "finished" or (self._record.state == "failed" and self._disk_trouble)
        while self._thread.is_alive():
            is_worth_waiting = can_wait and not self._is_all_sent and self.outage_s < OUTAGE_S
            if time.monotonic() > deadline and not is_worth_waiting:
                return
            self._thread.join(_POLL_S)
            if not self._is_all_sent or self._has_told:
                self._tell()

    def _leave(self) -> None:
        with self._mutex, contextlib.suppress(OSError):
            self._is_left_behind = True
            self._wake.set()
            if self._outbox and self._is_all_sent:
                self._outbox.remove()
            elif self._outbox:
                self._outbox.release()

    def _what_is_unsent(self) -> str:
        cause = self._cause
        if isinstance(self._ending, StoreError):
            cause = str(self._ending)
        if self._outbox is None or self._disk_trouble:
            lost = sum(part.rows.num_rows for part in self._unsent if not part.is_kept)
            return f"{cause}\n{lost_rows(lost, self._disk_trouble)}"
        if isinstance(self._ending, TakenOverError):
            with contextlib.suppress(StoreError):
                send_late_rows(self._store, self._record.job)
            if not self._outbox.exists:
                return f"{cause}\nThe rows that were unsent here are now in the store, as a job of their own."
        unsent = sum(part.rows.num_rows for part in self._unsent)
        return f"{cause}\n{kept_rows(self._record, unsent, self._outbox)}"


def kept_rows(record: JobRecord, unsent: int, outbox: Outbox) -> str:
    ending = "has finished" if record.state == "finished" else "has stopped"
    return (
        f"The job {ending}, but the store lacks its last state and {unsent:,} row(s). They are kept in "
        f"{outbox.folder}, and a resume on {platform.node()} sends them."
    )


def lost_rows(lost: int, why: str) -> str:
    return (
        f"Up to {lost:,} row(s) are lost, since they cannot be kept on this machine either: {why}. "
        "TUNE_STATE_DIR names the folder for them."
    )
