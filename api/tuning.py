"""Running jobs."""

import platform
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.detached.follow import Follower, showing
from tunefleet.cluster.job.job import Job
from tunefleet.cluster.progress import Progress
from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.files import Location
from tunefleet.reports.summary import JobResult, summarise
from tunefleet.search.strategies import describe_strategy
from tunefleet.search.strategies.base import Strategy
from tunefleet.storage.jobs import JobRecord, find_job, has_lock, new_job_id
from tunefleet.storage.kept_workloads import keep_files, keep_strategy, settings_of, workload_of
from tunefleet.storage.origins import origin_fields
from tunefleet.storage.store import Store
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import Wanted, expand_problems
from tunefleet.workloads.readers.load import as_workload
from tunefleet.workloads.spaces import build_space


def submit(
    workload: Workload | Location,
    problem: Wanted | None = None,
    *,
    budget: int | Literal["all", "default"] | None = "default",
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
    address: str | None = None,
    detach: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobResult:
    """Tune a workload, as `tune submit` does. A `budget` of `all` or None tries the whole space.

    Every combination of the problem's values is a study. Ctrl-C ends the job with the state `interrupted`.
    With `detach`, this returns as soon as the job runs, and `status` follows it.
    """
    loaded = as_workload(workload)
    loaded.require_kernel()
    budget, time_s = _limits(loaded, budget, time_s)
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
        address=read_address(address) if ray or address else None,
    )
    opened = Store(store)
    packages = ["tunefleet", "numpy", "pyarrow", *loaded.language.packages]
    if ray:
        packages.append("ray")
    versions = {name: version(name) for name in packages}
    strategy_file = Path(strategy.rpartition(":")[0]).expanduser() if isinstance(strategy, str) else None
    private = keep_strategy(opened, strategy_file, strategy_source)
    record = JobRecord(
        job=new_job_id(),
        workload=loaded.name,
        settings=asdict(settings) | ({"strategy_source": ""} if private else {}),
        files=keep_files(opened, loaded.bundle) + private,
        versions=versions | {"python": platform.python_version()},
        extra={"entry": loaded.entry, "origin": loaded.origin, **origin_fields(loaded)},
    )
    return _carry_out(loaded, opened, record, detach, on_progress)


def _limits(workload: Workload, budget: int | str | None, time_s: float | None) -> tuple[int | None, float | None]:
    """A T1 file's own budget holds unless the caller gives one."""
    own = workload.budget
    if budget != "default":
        if isinstance(budget, str) and budget != "all":
            raise InputError(f"budget is a number, 'all' or 'default', not {budget!r}")
        return None if isinstance(budget, str) else budget, time_s
    if own is None:
        return Settings.budget, time_s
    share = own.fraction and max(1, round(own.fraction * build_space(Instance(workload, {})).size))
    return min((int(each) for each in (own.count, share) if each), default=None), time_s or own.seconds


def resume(
    job: str | None = None,
    *,
    store: Location | None = None,
    ray: bool | None = None,
    address: str | None = None,
    detach: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobResult:
    """Finish a job, by default the latest, from the files and settings that the store kept for it.

    It runs where it ran before, unless `address` names another cluster or is `local`.
    """
    opened = Store(store)
    record = _once_ended(Follower.of(opened, find_job(opened, job)))
    if record.state == "finished":
        return summarise(opened, record)
    if address is not None or ray is False:
        record.settings |= {"address": read_address(address or ""), "ray": True}
    record.settings |= {} if ray is None else {"ray": ray}
    return _carry_out(workload_of(opened, record), opened, record, detach, on_progress)


def _once_ended(follower: Follower) -> JobRecord:
    """Where only a heartbeat tells that a job is alive, wait to see whether that goes on."""
    first = record = follower.look()
    by_heartbeat = follower.trouble or (first.state == "running" and not has_lock(follower.store, first))
    while record.state == "running" and by_heartbeat and record.heartbeat_at == first.heartbeat_at:
        time.sleep(0.5)
        record = follower.look()
    if record.state == "running":
        raise InputError(f"job {record.job} is still running, on {record.extra['host']}")
    return record


def _carry_out(
    workload: Workload, store: Store, record: JobRecord, detach: bool, on_progress: Callable[[Progress], None] | None
) -> JobResult:
    settings = Settings(**settings_of(store, record))
    record.new_run()
    record.finished_at = None
    if is_jobs_url(settings.address) or detach:
        follower = _hand_over(store, record, settings.address)
        try:
            return summarise(store, follower.look() if detach else follower.follow(showing(on_progress)))
        except KeyboardInterrupt:
            return summarise(store, follower.cancel())
    try:
        Job(workload, settings, store, record, on_progress).run()
    except TuneError as error:
        if record.finished_at is None or isinstance(error, InputError):
            raise
        command = shlex.join(["tune", "resume", record.job, "--store", store.location])
        raise type(error)(f"{error}\nWhat was stored is intact. Once that is mended, go on with: {command}") from None
    return summarise(store, record)


def _hand_over(store: Store, record: JobRecord, address: str | None) -> Follower:
    from tunefleet.cluster.detached import launch
    from tunefleet.cluster.detached.jobs_api import JobsApi

    if address and is_jobs_url(address):
        launch.start_on_cluster(JobsApi(address), store, record)
    else:
        launch.start_detached(store, record)
    return Follower.of(store, record)
