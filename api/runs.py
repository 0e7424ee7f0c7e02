"""Makes a run of a job, new or resumed, in this process or in another."""

import platform
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.detached.finding import find
from tunefleet.cluster.detached.follow import Follower, showing
from tunefleet.cluster.detached.resuming import ended_job, turn_to_resume
from tunefleet.cluster.detached.turns import turn_on_this_machine, turn_to_start
from tunefleet.cluster.job.job import Job
from tunefleet.cluster.pool.local import LocalTransport
from tunefleet.cluster.progress import Progress
from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import InputError, StoreError, TuneError
from tunefleet.core.files import Location
from tunefleet.core.labels import Labels
from tunefleet.reports.summary import JobResult, summarise
from tunefleet.storage.extras import JobExtra, source_fields
from tunefleet.storage.jobs import JobRecord, new_job_id, user_name
from tunefleet.storage.kept_workloads import keep_files, keep_strategy, settings_of, workload_of
from tunefleet.storage.late_rows import send_late_rows
from tunefleet.storage.store import Store
from tunefleet.workloads.checkout import Checkout
from tunefleet.workloads.model import Workload


@dataclass(frozen=True)
class Request:
    """All that a new job's row is made from."""

    workload: Workload
    settings: Settings
    strategy_file: Path | None
    labels: Labels
    checkout: Checkout


def run_new_job(
    request: Request,
    location: Location | None,
    detach: bool,
    on_progress: Callable[[Progress], None] | None,
    head_start: LocalTransport | None,
) -> JobResult:
    store = Store(location)
    record = _new_record(store, request)
    turn = turn_to_start(store, record.job) if is_jobs_url(request.settings.address) else nullcontext()
    return _carry_out(lambda: request.workload, store, record, turn, detach, on_progress, head_start)


def _new_record(store: Store, request: Request) -> JobRecord:
    """Return a job's row. Those of its files that do not go into the row are written to the store."""
    workload = request.workload
    settings = request.settings
    versions = _versions(workload)
    stored_settings = asdict(settings)
    private_strategy = keep_strategy(store, request.strategy_file, settings.strategy_source)
    if private_strategy:
        stored_settings["strategy_source"] = ""
    return JobRecord(
        job=new_job_id(),
        workload=workload.name,
        settings=stored_settings,
        files=keep_files(store, workload.bundle) + private_strategy,
        versions=versions,
        extra=JobExtra(
            entry=workload.entry,
            origin=workload.origin,
            owner=user_name(),
            labels=request.labels,
            commit=request.checkout.commit,
            branch=request.checkout.branch,
            dirty=request.checkout.is_dirty(store.volume.url),
            **source_fields(workload),
        ),
    )


def _versions(workload: Workload) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("tunefleet", "ray", "numpy", "pyarrow", *workload.language.packages):
        with suppress(PackageNotFoundError):  # If the job needs it, it says so with the mend.
            versions[name] = version(name)
    return versions


def resume_job(
    job: str | None,
    store: Location | None,
    ray: bool | None,
    address: str | None,
    detach: bool,
    force: bool,
    on_progress: Callable[[Progress], None] | None,
) -> JobResult:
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
    head_start: LocalTransport | None = None,
) -> JobResult:
    """Make a new run of a job, in this process or in another. `turn` is held until the store knows of the run."""
    address = Settings(**record.settings).address
    record.new_run()
    with turn:
        if not is_jobs_url(address) and not detach:
            return _run_here(workload(), store, record, on_progress, head_start)
        _hand_over(store, record, address, detach)
    follower = Follower(store, record.job)
    try:
        if detach:
            return summarise(store, follower.look())
        show = showing(on_progress)
        return summarise(store, follower.follow(show, on_trouble=show))
    except KeyboardInterrupt:
        store.volume.hurry()
        return summarise(store, follower.cancel())


def _run_here(
    workload: Workload,
    store: Store,
    record: JobRecord,
    on_progress: Callable[[Progress], None] | None,
    head_start: LocalTransport | None,
) -> JobResult:
    settings = Settings(**settings_of(store, record))
    try:
        with turn_on_this_machine(store, record.job):
            Job(workload, settings, store, record, on_progress, head_start=head_start).run()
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
