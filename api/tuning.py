"""Running jobs."""

import platform
import shlex
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Literal

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.detached.finding import find
from tunefleet.cluster.detached.follow import Follower, showing
from tunefleet.cluster.detached.resuming import ended_job, turn_to_resume
from tunefleet.cluster.detached.turns import turn_on_this_machine, turn_to_start
from tunefleet.cluster.job.job import Job
from tunefleet.cluster.progress import Progress
from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import InputError, StoreError, TuneError
from tunefleet.core.files import Location
from tunefleet.reports.summary import JobResult, summarise
from tunefleet.search.scheduling.stopping import AUTO, Budget
from tunefleet.search.strategies import describe_strategy
from tunefleet.search.strategies.base import Strategy
from tunefleet.storage.extras import JobExtra, source_fields
from tunefleet.storage.jobs import JobRecord, new_job_id
from tunefleet.storage.kept_workloads import keep_files, keep_strategy, settings_of, workload_of
from tunefleet.storage.late_rows import send_late_rows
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
    budget: int | Literal["auto", "all", "default"] | None = "default",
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
    """Tune a workload, as `tune submit` does.

    A `budget` of `auto` ends when more search is unlikely to pay, and `all` or None tries the whole space.
    Every combination of the problem's values is a study. Ctrl-C ends the job with the state `interrupted`.
    With `detach`, this returns as soon as the job runs, and `status` follows it.
    """
    loaded = as_workload(workload)
    loaded.require_kernel()
    budget, time_s = _limits(loaded, budget, time_s)
    strategy_name, strategy_source = describe_strategy(strategy)
    problems = expand_problems(loaded, problem or {})
    devices = [device] if isinstance(device, str) else list(device)
    cluster = None
    if ray or address:  # TUNE_ADDRESS does not count without Ray.
        cluster = read_address(address)
    settings = Settings(
        problems=problems,
        budget=budget,
        time_s=time_s,
        timeout_s=timeout_s,
        build_timeout_s=build_timeout_s,
        strategy=strategy_name,
        strategy_source=strategy_source,
        patience=patience,
        seed=seed,
        cache=cache,
        devices=devices,
        workers=workers,
        cores_per_worker=cores_per_worker,
        fresh=fresh,
        ray=ray,
        address=cluster,
    )
    opened = Store(store)
    record = _new_record(opened, loaded, settings, _file_of(strategy))
    turn = turn_to_start(opened, record.job) if is_jobs_url(cluster) else nullcontext()
    return _carry_out(lambda: loaded, opened, record, turn, detach, on_progress)


def _file_of(strategy: str | type[Strategy]) -> Path | None:
    if not isinstance(strategy, str):
        return None
    file, _, _ = strategy.rpartition(":")
    return Path(file).expanduser()


def _new_record(store: Store, workload: Workload, settings: Settings, strategy_file: Path | None) -> JobRecord:
    """Return a job's row. Those of its files that do not go into the row are written to the store."""
    versions = _versions(workload)
    stored_settings = asdict(settings)
    private_strategy = keep_strategy(store, strategy_file, settings.strategy_source)
    if private_strategy:
        stored_settings["strategy_source"] = ""
    return JobRecord(
        job=new_job_id(),
        workload=workload.name,
        settings=stored_settings,
        files=keep_files(store, workload.bundle) + private_strategy,
        versions=versions,
        extra=JobExtra(entry=workload.entry, origin=workload.origin, **source_fields(workload)),
    )


def _versions(workload: Workload) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("tunefleet", "ray", "numpy", "pyarrow", *workload.language.packages):
        with suppress(PackageNotFoundError):  # If the job needs it, it says so with the mend.
            versions[name] = version(name)
    return versions


def _limits(workload: Workload, budget: int | str | None, time_s: float | None) -> tuple[Budget, float | None]:
    """Return the most configs and seconds. A T1 file's own budget holds unless the caller gives one."""
    if not isinstance(budget, str):
        return budget, time_s
    if budget == AUTO:
        return AUTO, time_s
    if budget == "all":
        return None, time_s
    if budget != "default":
        raise InputError(f"budget is a number, 'auto', 'all' or 'default', not {budget!r}")
    own = workload.budget
    if own is None:
        return Settings.budget, time_s
    counts = []
    if own.count:
        counts.append(int(own.count))
    if own.fraction:
        size = build_space(Instance(workload, {})).size
        counts.append(max(1, round(own.fraction * size)))
    return min(counts, default=None), time_s or own.seconds


def resume(
    job: str | None = None,
    *,
    store: Location | None = None,
    ray: bool | None = None,
    address: str | None = None,
    detach: bool = False,
    force: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobResult:
    """Finish a job, by default the store's latest, from the files and settings that the store kept for it.

    It runs where it ran before, unless `address` names another cluster or is `local`. A job whose cluster cannot be
    reached may still be running there, so it is resumed only with `force`.
    """
    follower = find(job, store, read_address(address), to_change=True)
    opened = follower.store
    send_late_rows(opened, follower.job)
    record = ended_job(follower, force)
    if record.state == "finished":
        return summarise(opened, record)
    if address is not None or ray is False:
        record.settings["address"] = read_address(address or "")
        record.settings["ray"] = True
    if ray is not None:
        record.settings["ray"] = ray
    turn = turn_to_resume(opened, record.job, record.run)
    return _carry_out(lambda: workload_of(opened, record), opened, record, turn, detach, on_progress)


def _carry_out(
    workload: Callable[[], Workload],
    store: Store,
    record: JobRecord,
    turn: AbstractContextManager[None],
    detach: bool,
    on_progress: Callable[[Progress], None] | None,
) -> JobResult:
    """Make a new run of a job, in this process or in another. `turn` is held until the store knows of the run."""
    address = Settings(**record.settings).address
    record.new_run()
    with turn:
        if not is_jobs_url(address) and not detach:
            return _run_here(workload(), store, record, on_progress)
        _hand_over(store, record, address, detach)
    follower = Follower(store, record.job)
    try:
        if detach:
            return summarise(store, follower.look())
        return summarise(store, follower.follow(showing(on_progress)))
    except KeyboardInterrupt:
        return summarise(store, follower.cancel())


def _run_here(
    workload: Workload, store: Store, record: JobRecord, on_progress: Callable[[Progress], None] | None
) -> JobResult:
    settings = Settings(**settings_of(store, record))
    try:
        with turn_on_this_machine(store, record.job):
            Job(workload, settings, store, record, on_progress).run()
    except TuneError as error:
        has_row = record.finished_at is not None
        if not has_row or isinstance(error, InputError):
            raise
        command = shlex.join(["tune", "resume", record.job, "--store", store.location])
        raise type(error)(f"{error}\nOnce that is mended, go on with: {command}") from None
    try:
        return summarise(store, record)
    except StoreError as error:
        command = shlex.join(["tune", "status", record.job, "--store", store.location])
        raise StoreError(f"{error}\nThe job is {record.state}, and all its rows were stored. See: {command}") from None


def _hand_over(store: Store, record: JobRecord, address: str | None, detach: bool) -> None:
    from tunefleet.cluster.detached import launch
    from tunefleet.cluster.detached.jobs_api import JobsApi

    if address and is_jobs_url(address):
        launch.start_on_cluster(JobsApi(address), store, record, detach)
    else:
        launch.start_detached(store, record)
