"""Running jobs, and asking how they went."""

import os
import platform
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version

from tunefleet.cluster.job import Job
from tunefleet.cluster.progress import Progress
from tunefleet.cluster.settings import Settings
from tunefleet.reports.summary import JobResult, summarise
from tunefleet.search.axes import Value
from tunefleet.search.errors import InputError, StoreError
from tunefleet.search.strategies import describe_strategy
from tunefleet.search.strategies.base import Strategy
from tunefleet.storage.jobs import JobRecord, find_job, keep_files, kept_files, new_job_id
from tunefleet.storage.store import Store
from tunefleet.workloads.assignments import expand_problems
from tunefleet.workloads.loading import as_workload, restore_workload
from tunefleet.workloads.model import Workload

Location = str | os.PathLike[str]


def submit(
    workload: Workload | Location,
    problem: Mapping[str, Value | Sequence[Value]] | None = None,
    *,
    budget: int | None = Settings.budget,
    time_s: float | None = None,
    timeout_s: float = Settings.timeout_s,
    build_timeout_s: float = Settings.build_timeout_s,
    strategy: str | type[Strategy] = Settings.strategy,
    patience: int | None = None,
    seed: int = 0,
    cache: str = "warm",
    device: str | Sequence[str] = (),
    workers: int | None = None,
    cores_per_worker: int = 1,
    store: Location | None = None,
    fresh: bool = False,
    ray: bool = True,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobResult:
    """Tune a workload, as `tune submit` does. A `budget` of None tries the whole space.

    Every combination of the problem's values is a study. Ctrl-C ends the job with the state `interrupted`.
    """
    loaded = as_workload(workload)
    strategy_name, strategy_source = describe_strategy(strategy)
    settings = Settings(
        problems=expand_problems(loaded, problem or {}),
        budget=budget,
        time_s=time_s,
        timeout_s=timeout_s,
        build_timeout_s=build_timeout_s,
        strategy=strategy_name,
        strategy_source=strategy_source,
        patience=patience,
        seed=seed,
        cache=cache,
        devices=[device] if isinstance(device, str) else list(device),
        workers=workers,
        cores_per_worker=cores_per_worker,
        fresh=fresh,
        ray=ray,
    )
    opened = Store(store)
    versions = {name: version(name) for name in ("tunefleet", "ray", "pyopencl", "numpy", "pyarrow")}
    record = JobRecord(
        job=new_job_id(),
        workload=loaded.name,
        settings=asdict(settings),
        files=keep_files(opened, loaded.bundle.files),
        versions=versions | {"python": platform.python_version()},
        extra={"entry": loaded.entry, "origin": loaded.origin},
    )
    _run(Job(loaded, settings, opened, record, on_progress), opened, record)
    return summarise(opened, record)


def resume(
    job: str | None = None,
    *,
    store: Location | None = None,
    ray: bool | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobResult:
    """Finish a job, by default the latest, from the files and settings that the store kept for it."""
    opened = Store(store)
    record = find_job(opened, job)
    if record.state == "running":
        raise InputError(f"job {record.job} is still running, on {record.extra['host']}")
    if record.state != "finished":
        workload = restore_workload(kept_files(opened, record), record.extra["entry"], record.extra["origin"])
        settings = Settings(**record.settings)
        settings = settings if ray is None else replace(settings, ray=ray)
        _run(Job(workload, settings, opened, record, on_progress), opened, record)
    return summarise(opened, record)


def _run(job: Job, store: Store, record: JobRecord) -> None:
    try:
        job.run()
    except StoreError as error:
        if record.finished_at is None:
            raise
        command = shlex.join(["tune", "resume", record.job, "--store", store.location])
        raise StoreError(f"{error}\nWhat was stored is intact. Once that is mended, go on with: {command}") from None


def status(job: str | None = None, *, store: Location | None = None) -> JobResult:
    """Return how far a job has come, by default the latest."""
    opened = Store(store)
    return summarise(opened, find_job(opened, job))
