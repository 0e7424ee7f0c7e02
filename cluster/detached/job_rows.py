"""Brings one job's trials and winners from one store to another, each row once, however often it is sent."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.storage.live_rows import TABLES, LiveRows, new_prefix
from tunefleet.storage.repeats import KEYS, rows_not_in
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Store


class Held(NamedTuple):
    """Says in short which of a job's rows a store has: by the latest of their times, and the sum of all."""

    latest_us: int
    sum_us: int


def _times_us(rows: Any) -> Any:
    return rows["finished_at"].cast(pa.int64())


def _summed_up(rows: Any) -> Held:
    times_us = _times_us(rows).to_pylist()
    return Held(max(times_us, default=0), sum(times_us))


def held_in(store: Store, job: str) -> dict[str, Held]:
    """Return it by table."""
    return {table: _summed_up(store.read(table, ["finished_at"], job=job)) for table in TABLES}


def rows_beyond(held: Held, rows: Any) -> Any:
    """Return the later rows if the other store has exactly the earlier ones, and otherwise all."""
    is_earlier = pc.less_equal(_times_us(rows), held.latest_us)
    if _summed_up(rows.filter(is_earlier)) == held:
        return rows.filter(pc.invert(is_earlier))
    return rows


class Merger:
    """Adds to a store. The caller sees to it that no other process copies the job meanwhile."""

    def __init__(self, store: Store, job: str) -> None:
        self._store = store
        self._job = job
        self._rows = LiveRows(store, new_prefix(job))
        self._keys: dict[str, tuple[str, list[Any]]] = {}
        """The stamp of each of the job's files, and the keys of its rows."""

    def add(self, parts: Mapping[str, list[Any]]) -> None:
        """Store those rows of these Arrow tables that are the job's, and are not there yet. They come by table."""
        self._rows.flush()  # An earlier call may have failed to write.
        for table in TABLES:
            if parts[table]:
                rows = pa.concat_tables(parts[table]).filter(pc.field("job") == self._job)
                stored = self._store.steadily(table, partial(self._stored_keys, table))
                self._write(table, rows_not_in(table, rows, stored))
        self._rows.flush()

    def _write(self, table: str, rows: Any) -> None:
        if not self._store.volume.remote:
            self._rows.add(table, rows)
        elif rows.num_rows:  # A merge can bring a job that still runs into a bucket, which has no hidden files.
            self._store.write(table, f"{new_prefix(self._job)}-00000", rows)

    def show(self) -> None:
        """Let other programs see the rows now, and not in some seconds."""
        self._rows.close()

    def _stored_keys(self, table: str) -> Any:
        wanted = {"job": self._job}
        with self._store.reading():
            stamps = self._store.volume.stamps(self._store.files(table, wanted))
        changed = [name for name, stamp in stamps.items() if name not in self._keys or self._keys[name][0] != stamp]
        for name, parts in self._store.read_files(table, changed, KEYS[table], wanted).items():
            self._keys[name] = (stamps[name], parts)
        parts = [part for name in stamps if name in self._keys for part in self._keys[name][1]]
        return pa.concat_tables([SCHEMAS[table].empty_table().select(KEYS[table]), *parts])
