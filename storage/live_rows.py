"""Adds a job's rows to a store that is a folder, so that a file which other programs can see never changes.

New rows go into a hidden file, which is replaced as it grows. Every few seconds it is moved into its dataset.
"""

import contextlib
import secrets
import time
from collections.abc import Callable
from typing import Any, cast

import pyarrow as pa

from tunefleet.core.lifeline import CleanupShell
from tunefleet.storage.file_names import LIVE, file_name, stem_of
from tunefleet.storage.metric_files import complete_metrics
from tunefleet.storage.metric_rows import METRICS, metric_rows
from tunefleet.storage.parquet_files import encode_rows
from tunefleet.storage.store import Store
from tunefleet.storage.volume import LocalVolume

TABLES = ("trials", "winners")
"""In this order, a winner never shows before its trials."""
_DATASETS = (*TABLES, METRICS)
SHOW_S = 6.5
SEGMENT_ROWS = 10_000
_SHOW_ALL = f'cd "$1" && for table in {" ".join(_DATASETS)}; do mv {LIVE}$table/"$2"-* $table; done'


def new_prefix(job: str) -> str:
    """Return what the names of one writer's files start with."""
    return f"{job}-{secrets.token_hex(3)}"


class LiveRows:
    """If this process is killed, its hidden files are moved all the same."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store = store
        self._volume = cast(LocalVolume, store.volume)
        self._prefix = prefix
        self._unwritten: dict[str, list[Any]] = {table: [] for table in _DATASETS}
        self._hidden: dict[str, tuple[str, Any]] = {}
        """By table, the name that the hidden file is to have, and its rows."""
        self._hidden_since = 0.0
        self._number = 0
        self._lifeline: CleanupShell | None = None

    @property
    def unwritten(self) -> int:
        return sum(part.num_rows for table in TABLES for part in self._unwritten[table])

    def add(self, table: str, rows: Any) -> None:
        if rows.num_rows:
            self._unwritten[table].append(rows)
        if table == "trials":
            self.add(METRICS, metric_rows(rows))

    def flush(self) -> None:
        """Store what has been added, and show what has been hidden for long enough. After a failure, call it again."""
        with self._store.writing():
            if not all(self._volume.exists(LIVE + name) for name, _ in self._hidden.values()):
                self.show()  # Another process has taken this one for dead.
            for table in _DATASETS:
                self._write(table)
        is_full = any(self._hidden[table][1].num_rows >= SEGMENT_ROWS for table in self._hidden.keys() - {METRICS})
        if is_full or time.monotonic() - self._hidden_since > SHOW_S:
            self.show()

    def _write(self, table: str) -> None:
        if not self._unwritten[table]:
            return
        if not self._hidden:
            self._hidden_since = time.monotonic()
        self._lifeline = self._lifeline or CleanupShell(_SHOW_ALL, self._volume.url, self._prefix)
        rows = pa.concat_tables(self._unwritten[table])
        name = file_name(table, f"{self._prefix}-{self._number:05}", rows)
        if table in self._hidden:
            name, earlier = self._hidden[table]
            rows = pa.concat_tables([earlier, rows]).combine_chunks()
        self._volume.write(LIVE + name, encode_rows(rows))
        self._hidden[table] = (name, rows)
        self._unwritten[table] = []

    def show(self) -> None:
        if self._hidden:
            self._number += 1
        with self._store.writing():
            for table in _DATASETS:
                if table in self._hidden:
                    _show(self._volume, LIVE + self._hidden[table][0])
                    del self._hidden[table]

    def hand_over(self, write: Callable[[str, str, Any], None]) -> None:
        """Have the rows that the store lacks written elsewhere, under a name that they can later have here."""
        for table in TABLES:
            if parts := self._unwritten[table]:
                write(table, f"{self._prefix}-{self._number + 1:05}", pa.concat_tables(parts))

    def close(self) -> None:
        """Show what has been stored. It can be used again."""
        try:
            self.show()
        finally:
            if self._lifeline:
                self._lifeline.cancel()
                self._lifeline = None


def _show(volume: LocalVolume, hidden_name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        volume.move(hidden_name, hidden_name.removeprefix(LIVE))


def show_left_rows(store: Store, job: str) -> None:
    """Move the hidden files of a job that no longer runs. They are left if its machine has gone down."""
    if not isinstance(store.volume, LocalVolume):
        return
    with store.writing():
        for table in _DATASETS:
            for name in store.volume.names(LIVE + table):
                if not stem_of(name).startswith(f"{job}-"):
                    continue
                if table == METRICS:  # It may be one write behind its trials.
                    with contextlib.suppress(FileNotFoundError):
                        store.volume.delete(name)
                else:
                    _show(store.volume, name)
    complete_metrics(store, f"{job}-")
