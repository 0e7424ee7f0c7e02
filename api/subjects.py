"""Finds what a caller has named in a store: a job, or a workload."""

import contextlib
import os
import warnings
from dataclasses import dataclass, replace

from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.files import Location
from tunefleet.reports.summary import JobResult
from tunefleet.search.objectives import Objective
from tunefleet.storage.jobs import JobRecord, find_job
from tunefleet.storage.kept_workloads import workload_of
from tunefleet.storage.named_workloads import as_it_is_now, latest_job_of
from tunefleet.storage.store import Store
from tunefleet.workloads.builtin_files import builtin_files
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import load_workload

Subject = JobResult | Workload | Location | None


@dataclass(frozen=True)
class Found:
    """What a subject names: a workload, and perhaps one `job` of it.

    `workload` is None if no files of it are known. If they are not `is_readable` where they lay, it is a job's copy.
    So is one that `is_kept`, whose file is gone.
    """

    name: str
    workload: Workload | None = None
    is_readable: bool = True
    job: JobRecord | None = None
    is_kept: bool = False


def store_of(subject: Subject, store: Location | None) -> Store:
    if not store and isinstance(subject, JobResult):
        return Store(subject.store)
    return Store(store)


def find_subject(subject: Subject, store: Store) -> Found:
    """The subject is a job or a workload; with none, the latest job's workload."""
    if isinstance(subject, Workload):
        return Found(subject.name, subject)
    if subject is None:
        return _workload_of_job(store, find_job(store, None))
    if isinstance(subject, JobResult):
        record = find_job(store, subject.job)
        return replace(_workload_of_job(store, record), job=record)

    typed = os.fspath(subject)
    stored_names = {row["workload"] for row in store.rows("jobs", ["workload"])}
    if typed in stored_names:
        latest = latest_job_of(typed, store)
        if latest is None:
            return Found(typed)
        return _workload_of_job(store, latest)
    if _could_be_loaded(typed):
        workload = load_workload(typed)
        return Found(workload.name, workload)
    try:
        record = find_job(store, typed)
    except InputError as error:
        raise InputError(f"{error} Nor is it a workload. {suggest(typed, stored_names)}") from None
    return replace(_workload_of_job(store, record), job=record)


def find_workload(workload: Workload | Location, store: Store) -> Workload | str:
    """Return a workload, or a name that the store knows. That comes first, as it does for a subject."""
    if isinstance(workload, Workload):
        return workload
    typed = os.fspath(workload)
    if store.read("jobs", ["job"], workload=typed).num_rows:
        return typed
    if _could_be_loaded(typed):
        return load_workload(typed)
    names = {row["workload"] for row in store.rows("jobs", ["workload"])}
    raise InputError(f"{typed!r} is no workload file, nor a workload in {store.location}. {suggest(typed, names)}")


def _could_be_loaded(typed: str) -> bool:
    is_meant_as_a_file = typed.lower().endswith(".toml")
    return is_meant_as_a_file or os.path.exists(os.path.expanduser(typed)) or typed.lower() in builtin_files()


def _workload_of_job(store: Store, record: JobRecord) -> Found:
    """Results stay usable while their workload is being edited, by the files that its job kept."""
    name = record.workload
    if not record.files:
        return Found(name)
    with contextlib.suppress(TuneError):
        workload = as_it_is_now(store, record)
        if workload.name == name:
            return Found(name, workload, is_kept=not workload.path)
    with contextlib.suppress(TuneError):
        workload = workload_of(store, record)
        if workload.name == name:
            return Found(name, workload, is_readable=False)
    return Found(name, is_readable=False)


def objective_of_job(record: JobRecord) -> Objective:
    return Objective.from_json(record.settings.get("objective"))


def warn_of_damage(store: Store, stacklevel: int = 3) -> None:
    """By default the warnings point at the caller of the function that calls this."""
    for text in store.warnings():
        warnings.warn(text.removeprefix("warning: "), stacklevel=stacklevel)
