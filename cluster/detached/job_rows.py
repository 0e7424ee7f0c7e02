"""Brings one job's trials and winners from one store to another, each row once, however often it is sent."""

import secrets
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.storage.store import Store
from tunefleet.storage.writer import SEGMENT_ROWS, Segments

_KEYS = {"trials": ["study", "trial", "finished_at"], "winners": ["study", "finished_at"]}
"""Two runs that did not know of each other give the same numbers to different trials, so the time counts too."""
TABLES = tuple(_KEYS)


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
    """Adds to one table of a store. The caller sees to it that no other process copies the job meanwhile."""

    def __init__(self, store: Store, table: str, job: str) -> None:
        self._store = store
        self._table = table
        self._job = job
        self._segments = Segments(store, table, f"{job}-{secrets.token_hex(3)}")
        self._stored: set[tuple[Any, ...]] = set()
        self._stamps: dict[str, str] = {}
        """Those of the files whose keys are in `_stored`."""

    def add(self, parts: list[Any]) -> None:
        """Store those rows of these Arrow tables that are the job's, and are not there yet."""
        if not parts:
            return
        self._read_changed_files()
        rows = pa.concat_tables(parts).filter(pc.field("job") == self._job)
        is_new = []
        for key in self._keys_of(rows):
            is_new.append(key not in self._stored)
            self._stored.add(key)
        new = rows.filter(pa.array(is_new, pa.bool_()))
        for start in range(0, new.num_rows, SEGMENT_ROWS):
            self._segments.add(new.slice(start, SEGMENT_ROWS).combine_chunks())
            self._segments.flush()
        self._segments.flush()  # An earlier call may have failed to write.

    def _read_changed_files(self) -> None:
        with self._store.reading():
            stamps = self._store.volume.stamps(self._table)
        changed = [name for name, stamp in stamps.items() if self._stamps.get(name) != stamp]
        for parts in self._store.read_files(self._table, changed, _KEYS[self._table], {"job": self._job}).values():
            for part in parts:
                self._stored.update(self._keys_of(part))
        self._stamps = stamps

    def _keys_of(self, rows: Any) -> list[tuple[Any, ...]]:
        columns = [rows[name].to_pylist() for name in _KEYS[self._table] if name != "finished_at"]
        return list(zip(*columns, _times_us(rows).to_pylist(), strict=True))
