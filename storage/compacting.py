"""Rewrites the files of jobs that have ended into few large ones. A file goes only once its rows lie in another."""

import contextlib
import os
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from tunefleet.core.errors import InputError, StoreError
from tunefleet.core.values import Array
from tunefleet.storage.access import EVERYONE, Readers, open_to
from tunefleet.storage.file_names import LIVE, job_of, stem_of
from tunefleet.storage.job_locks import lock_job
from tunefleet.storage.jobs import job_states, read_job
from tunefleet.storage.live_rows import show_left_rows
from tunefleet.storage.metric_files import delete_stray_metrics, delete_with_metrics
from tunefleet.storage.metric_rows import METRICS, metrics_file
from tunefleet.storage.packs import PACK, PACK_ROWS, packing, write_pack
from tunefleet.storage.parquet_files import has_empty_group, read_rows
from tunefleet.storage.repeats import TELLING, counting_rows
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Store

_FILES_AT_ONCE = 200


@dataclass(frozen=True)
class Compacted:
    """`repeats` counts the rows that lay in two files. `skipped` says why, for each file that cannot be read."""

    files_before: int
    files_after: int
    repeats: int
    skipped: dict[str, str] = field(default_factory=dict)


def compact(store: Store) -> Compacted:
    if not store.exists():
        raise InputError(f"there is no store {store.location}")
    store.create()
    with packing(store):
        files_before = _count_files(store)
        states = job_states(store)
        under_way = {job for job, state in states.items() if state == "running"}
        for job in _jobs_with_hidden_files(store) - under_way:
            _show_unless_running(store, job)
        unfinished = {job for job, state in states.items() if state != "finished"}
        repeats = 0
        for table in SCHEMAS:
            # A job that can be resumed keeps a file of its own for its row.
            left_alone = unfinished if table == "jobs" else under_way
            _renew_schema(store, table)
            for (_, readers), names in _groups(store, table, left_alone, set(states)).items():
                repeats += _Group(store, table, readers, names).rewrite()
        delete_stray_metrics(store)
        return Compacted(files_before, _count_files(store), repeats, dict(store.damaged))


def _jobs_with_hidden_files(store: Store) -> set[str]:
    """Such a file is named after its job, its writer and its number."""
    names = [name for table in SCHEMAS for name in store.names(table) if name.startswith(LIVE)]
    return {stem_of(name).rsplit("-", 2)[0] for name in names}


def _show_unless_running(store: Store, job: str) -> None:
    """It may have begun just now. It would then write its hidden file again, and later replace the shown one."""
    if lock := lock_job(store, job, may_wait=False):
        try:
            show_left_rows(store, job)
        finally:
            lock.release()


def _count_files(store: Store) -> int:
    return sum(len(store.names(table)) for table in (*SCHEMAS, METRICS))


def _renew_schema(store: Store, table: str) -> None:
    with store.writing(), contextlib.suppress(FileNotFoundError, ValueError):
        with store.volume.open(f"{table}/schema.parquet") as file:
            is_old = has_empty_group(file) and not read_rows(file, SCHEMAS[table], ["job"], {})
        if is_old:
            store.write(table, "schema", SCHEMAS[table].empty_table())


def _groups(
    store: Store, table: str, left_alone: set[str], known: set[str]
) -> dict[tuple[frozenset[str], Readers], list[str]]:
    """Return the files that may be rewritten, by their workloads and by who may read them."""
    outline = store.outline(table)
    workloads = defaultdict[str, set[str]](set)
    barred = set()
    for name, job, workload in zip(*(outline[key].to_pylist() for key in ("file", "job", "workload")), strict=True):
        workloads[name].add(workload)
        has_begun_since = job not in known and bool(job_of(name)) and read_job(store, job) is not None
        if job in left_alone or has_begun_since or name.startswith(LIVE):
            barred.add(name)
    groups = defaultdict(list)
    for name in sorted(workloads.keys() - barred):
        readers = store.readers_of(table, name)
        # A pack is its writer's, and would lock out the owner of a private file.
        if readers == EVERYONE or Path(store.volume.url, name).stat().st_uid == os.getuid():
            groups[frozenset(workloads[name]), readers].append(name)
    return groups


class _Group:
    """Files whose rows may share a pack."""

    def __init__(self, store: Store, table: str, readers: Readers, names: list[str]) -> None:
        self._store = store
        self._table = table
        self._readers = readers
        self._names = names
        self._rows: list[Any] = []
        self._count = 0
        self._sources: list[str] = []

    def rewrite(self) -> int:
        """Return how many repeats were dropped."""
        masks = self._masks()
        loose = [name for name, mask in masks.items() if not self._is_full_pack(name, mask)]
        if len(loose) == 1 and _is_pack(loose[0]) and masks[loose[0]].all():
            return 0
        for start in range(0, len(loose), _FILES_AT_ONCE):
            self._take({name: masks[name] for name in loose[start : start + _FILES_AT_ONCE]})
        self._flush()
        return sum(int((~mask).sum()) for mask in masks.values())

    def _masks(self) -> dict[str, Array]:
        """Return which of each file's rows count. Of two copies, the one in the larger file does."""
        read = self._store.read_files(self._table, self._names, TELLING[self._table], {})
        keys = {name: parts[0] for name, parts in read.items() if parts}
        largest_first = sorted(keys, key=lambda name: (-keys[name].num_rows, not _is_pack(name)))
        if not largest_first:
            return {}
        counting = counting_rows(self._table, pa.concat_tables(keys[name] for name in largest_first))
        masks = {}
        start = 0
        for name in largest_first:
            masks[name] = counting[start : start + keys[name].num_rows]
            start += keys[name].num_rows
        return masks

    def _is_full_pack(self, name: str, mask: Array) -> bool:
        return _is_pack(name) and bool(mask.all()) and 2 * len(mask) >= PACK_ROWS[self._table]

    def _take(self, masks: dict[str, Array]) -> None:
        read = self._store.read_files(self._table, list(masks), SCHEMAS[self._table].names, {})
        for name, mask in masks.items():
            if name not in read or sum(part.num_rows for part in read[name]) != len(mask):
                # Other files may be deleted for the sake of its rows.
                raise StoreError(f"{self._store.location}/{name} has changed meanwhile. Run `tune compact` again.")
            self._rows.append(read[name][0].filter(pa.array(mask)))
            self._sources.append(name)
            self._count += int(mask.sum())
            if self._count >= PACK_ROWS[self._table]:
                self._flush()

    def _flush(self) -> None:
        if self._count:
            self._write_pack()
        with self._store.writing():
            if self._table == "trials":
                self._store.each(partial(delete_with_metrics, self._store), self._sources)
            else:
                self._store.each(self._store.volume.delete, self._sources)
        self._rows = []
        self._count = 0
        self._sources = []

    def _write_pack(self) -> None:
        """All who could read the rows still can."""
        name = write_pack(self._store, self._table, pa.concat_tables(self._rows), self._readers)
        if not self._store.volume.remote:
            with self._store.writing():
                open_to(Path(self._store.volume.url, name), self._readers)
                if self._table == "trials" and self._store.volume.exists(metrics_file(name)):
                    open_to(Path(self._store.volume.url, metrics_file(name)), self._readers)


def _is_pack(name: str) -> bool:
    return stem_of(name).startswith(PACK)
