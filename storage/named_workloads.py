"""Finds a workload by the name under which a store's jobs have tuned it."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from tunefleet.core.errors import InputError
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.kept_workloads import workload_of
from tunefleet.storage.store import Store
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import load_workload, read_workload


def workload_file_of(record: JobRecord) -> str | None:
    """Return the path of a job's workload file, if it had one and that is still there."""
    path = record.extra.path
    if path and os.path.isfile(path):
        return path
    return None


def as_it_is_now(store: Store, record: JobRecord) -> Workload:
    """Return a job's workload as its file is now or, if that is gone, as the job kept it.

    `tune command` has no such file, so its job's objective is its own. Its program and other files may have changed.
    """
    if path := workload_file_of(record):
        return load_workload(path)
    kept = workload_of(store, record)
    folder = Path(record.extra.path).parent if record.extra.path else None
    if not kept.command or not folder or not any((folder / name).exists() for name in kept.bundle.files):
        return kept
    bundle = Bundle({kept.entry: kept.bundle.files[kept.entry]}, folder)
    current = replace(read_workload(bundle, kept.entry, kept.origin), objective=kept.objective)
    return current.unchecked() if kept.check.is_off else current


def latest_of_each_file(jobs: list[JobRecord]) -> list[JobRecord]:
    """Of one name's jobs, return the latest of each workload file that is still there, and the very latest last."""
    with_files = [record for record in jobs if record.files]
    if not with_files:
        return []
    by_path = {}
    for record in with_files:
        if path := workload_file_of(record):
            by_path[os.path.realpath(path)] = record
    latest = with_files[-1]
    others = [record for record in by_path.values() if record is not latest]
    return [*others, latest]


def latest_job_of(name: str, store: Store) -> JobRecord | None:
    """Prefers a job that has kept its files. Raises InputError if the name stands for workload files that differ."""
    jobs = read_jobs(store, workload=name)
    if not jobs:
        return None
    if len({record.extra.path for record in jobs}) > 1:
        _require_one_version(name, jobs)
    with_files = [record for record in jobs if record.files]
    return (with_files or jobs)[-1]


def _require_one_version(name: str, jobs: list[JobRecord]) -> None:
    path_by_hash = {}
    for record in latest_of_each_file(jobs):
        path = workload_file_of(record)
        if path is None:
            continue
        with contextlib.suppress(InputError):
            workload = load_workload(path)
            if workload.name == name:
                path_by_hash[workload.source_hash] = path
    if len(path_by_hash) > 1:
        lines = [f"several workloads are named {name!r}. Give the file of one:", *path_by_hash.values()]
        raise InputError("\n  ".join(lines))


def stored_workload(name: str, store: Store) -> Workload | None:
    record = latest_job_of(name, store)
    if record is None or not record.files:
        return None
    return as_it_is_now(store, record)
