"""Finds a workload by the name under which a store's jobs have tuned it."""

import contextlib
import os

from tunefleet.core.errors import InputError
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.kept_workloads import workload_of
from tunefleet.storage.store import Store
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import load_workload


def as_it_is_now(store: Store, record: JobRecord) -> Workload:
    """Return a job's workload as its file is now or, if that is gone, as the job kept it."""
    path = record.extra.get("path")
    return load_workload(path) if path and os.path.isfile(path) else workload_of(store, record)


def latest_of_each_file(jobs: list[JobRecord]) -> list[JobRecord]:
    """Of one name's jobs, return the latest of each workload file that is still there, and the very latest last."""
    kept = [each for each in jobs if each.files]
    paths = ((each.extra.get("path"), each) for each in kept)
    latest = {os.path.realpath(path): each for path, each in paths if path and os.path.isfile(path)}
    return [each for each in latest.values() if each is not kept[-1]] + kept[-1:]


def latest_job_of(name: str, store: Store) -> JobRecord | None:
    """Raises InputError if the name stands for several workload files that differ."""
    jobs = read_jobs(store, workload=name)
    versions = {}
    for record in latest_of_each_file(jobs) if len({each.extra.get("path") for each in jobs}) > 1 else ():
        with contextlib.suppress(InputError):
            if os.path.isfile(path := record.extra.get("path") or "") and (now := load_workload(path)).name == name:
                versions[now.source_hash] = path
    if len(versions) > 1:
        raise InputError(
            "\n  ".join([f"several workloads are named {name!r}. Give the file of one:", *versions.values()])
        )
    return next(reversed([each for each in jobs if each.files] or jobs), None)


def stored_workload(name: str, store: Store) -> Workload | None:
    record = latest_job_of(name, store)
    return as_it_is_now(store, record) if record and record.files else None
