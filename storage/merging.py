"""Copies into a store what it lacks of another. Whatever a row needs comes before it, so it can be killed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.errors import InputError
from tunefleet.storage.access import EVERYONE, Readers, readers_of
from tunefleet.storage.job_locks import lock_job
from tunefleet.storage.jobs import job_record
from tunefleet.storage.kept_workloads import keep_beside_row, put_file
from tunefleet.storage.packs import PACK_ROWS, packing, write_pack
from tunefleet.storage.repeats import TELLING, rows_not_in
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Store, rows_of


@dataclass(frozen=True)
class Merged:
    """How many rows and kept files were copied. `skipped` says why, for each file or job that could not be."""

    jobs: int
    trials: int
    winners: int
    files: int
    skipped: dict[str, str] = field(default_factory=dict)


def merge(sources: Sequence[Store], target: Store) -> Merged:
    for source in sources:
        if not source.exists():
            raise InputError(f"there is no store {source.location}")
        is_same_folder = not source.volume.remote and source.volume.place == target.volume.place
        if is_same_folder or source.volume.url == target.volume.url:
            raise InputError(f"{source.location} is the store to merge into. Name another with --store.")
    target.create()
    counts = Counter[str]()
    skipped: dict[str, str] = {}
    with packing(target):
        for source in sources:
            copier = _Copier(source, target)
            counts["files"] += copier.copy_kept_files()
            for table in ("jobs", "trials", "winners"):
                counts[table] += copier.copy_rows(table)
            skipped |= {f"{source.location}/{name}": why for name, why in (source.damaged | copier.skipped).items()}
    skipped |= {f"{target.location}/{name}": why for name, why in target.damaged.items()}
    return Merged(counts["jobs"], counts["trials"], counts["winners"], counts["files"], skipped)


class _Copier:
    def __init__(self, source: Store, target: Store) -> None:
        self.skipped: dict[str, str] = {}
        self._source = source
        self._target = target

    def copy_kept_files(self) -> int:
        with self._target.reading():
            present = set(self._target.volume.starting_with("files/"))
        with self._source.reading():
            missing = [name for name in self._source.volume.starting_with("files/") if name not in present]
        return sum(map(self._copy_kept_file, missing))

    def _copy_kept_file(self, name: str) -> bool:
        with self._source.reading():
            try:
                with self._source.volume.open(name) as file:
                    content = file.read()
            except PermissionError:
                self.skipped[name] = "it is private to another user"
                return False
            readers = self._readers(name)
        with self._target.writing():
            if "." not in name:  # It was open to all who can reach its store, and here those may be more.
                return put_file(self._target, name.removeprefix("files/"), content, readers)
            self._target.volume.write(name, content, readers)
        return True

    def _readers(self, name: str) -> Readers:
        """A kept file is as private in its copy as it was, and a bucket has no modes."""
        if self._source.volume.remote or self._target.volume.remote:
            return EVERYONE
        return readers_of(Path(self._source.volume.url, name), Path(self._target.volume.url))

    def copy_rows(self, table: str) -> int:
        copied = 0
        for workload, jobs in self._batches(table):
            rows = self._source.read(table, workload=workload, job=jobs)
            present = self._target.read(table, TELLING[table], workload=workload, job=jobs)
            new = rows_not_in(table, rows, present)
            if table == "jobs":
                copied += self._write_jobs(self._as_private(new), set(present["job"].to_pylist()))
                continue
            if table == "trials":
                new = self._without_known_imports(new)
            if new.num_rows:
                write_pack(self._target, table, new)
                copied += new.num_rows
        return copied

    def _as_private(self, jobs: Any) -> Any:
        """The files in jobs' rows must stay as private as the folder around their store has made them."""
        with self._source.reading():
            readers = self._readers("jobs") if jobs.num_rows else EVERYONE
        if readers == EVERYONE:
            return jobs
        rows = []
        for row in rows_of(jobs):
            fields = keep_beside_row(self._target, job_record(row), readers)
            rows.append(row | {"files": fields["files"], "settings": to_json(fields["settings"])})
        return pa.Table.from_pylist(rows, jobs.schema)

    def _without_known_imports(self, trials: Any) -> Any:
        """Stores that have each imported a file hold the same trials, but with different times of storing."""
        for job in trials["job"].unique().to_pylist():
            if job.startswith("import-"):
                known = self._target.read("trials", ["config"], job=job)["config"].combine_chunks()
                trials = trials.filter(~((pc.field("job") == job) & pc.field("config").isin(known)))
        return trials

    def _batches(self, table: str) -> Iterator[tuple[str, list[str]]]:
        """Yield a workload with some of its jobs, whose rows fill about one pack."""
        outline = self._source.outline(table)
        sizes = outline["rows"].to_pylist() if table == "trials" else [1] * outline.num_rows
        by_workload: dict[str, Counter[str]] = {}
        for workload, job, size in zip(outline["workload"].to_pylist(), outline["job"].to_pylist(), sizes, strict=True):
            by_workload.setdefault(workload, Counter())[job] += size
        for workload, rows_by_job in by_workload.items():
            batch: list[str] = []
            rows = 0
            for job in sorted(rows_by_job):
                batch.append(job)
                rows += rows_by_job[job]
                if rows >= PACK_ROWS[table]:
                    yield workload, batch
                    batch = []
                    rows = 0
            if batch:
                yield workload, batch

    def _write_jobs(self, rows: Any, present: set[str]) -> int:
        """A row that can still change, or that replaces another, gets the job's own file."""
        is_packed = (pc.field("state") == "finished") & ~pc.field("job").isin(sorted(present) or [""])
        packed = rows.filter(is_packed)
        if packed.num_rows:
            write_pack(self._target, "jobs", packed)
        single = rows.filter(~is_packed)
        return int(packed.num_rows) + sum(self._write_job(single.slice(at, 1)) for at in range(single.num_rows))

    def _write_job(self, row: Any) -> bool:
        job = row["job"][0].as_py()
        lock = lock_job(self._target, job, may_wait=False)
        if lock is None:
            self.skipped[f"jobs/{job}"] = f"that job is running in {self._target.location}"
            return False
        try:
            self._target.write("jobs", job, row)
        finally:
            lock.release()
        return True
