"""Asking how jobs are going, from anywhere, and cancelling them."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.detached.follow import Follower, showing
from tunefleet.cluster.progress import Progress
from tunefleet.core.files import Location
from tunefleet.reports.log import LogReader
from tunefleet.reports.summary import JobResult, list_jobs, summarise
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.store import Store

if TYPE_CHECKING:
    from tunefleet.cluster.detached.jobs_api import Submission

_RAY_STATES = {"PENDING": "running", "SUCCEEDED": "finished", "STOPPED": "cancelled"}


def _result(follower: Follower, record: JobRecord) -> JobResult:
    result = summarise(follower.store, record)
    if not follower.trouble:
        return result
    warning = f"warning: this is only what has arrived so far, since {follower.trouble}"
    return replace(result, notices=[*result.notices, warning])


def status(
    job: str | None = None,
    *,
    store: Location | None = None,
    address: str | None = None,
    wait: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobResult:
    """Return how far a job has come, by default the latest, and fetch its results. With `wait`, wait for its end."""
    follower = Follower.find(Store(store), job, read_address(address))
    if wait:
        return _result(follower, follower.follow(showing(on_progress)))
    return _result(follower, follower.look())


def cancel(job: str | None = None, *, store: Location | None = None, address: str | None = None) -> JobResult:
    """End a job, keeping all its results. `resume` can go on with it."""
    follower = Follower.find(Store(store), job, read_address(address))
    return _result(follower, follower.cancel())


def read_log(
    job: str | None, store: Location | None, address: str | None, follow: bool, write: Callable[[dict[str, Any]], None]
) -> None:
    """Call `write` with each entry of a job's log. With `follow`, go on until the job ends."""
    follower = Follower.find(Store(store), job, read_address(address))
    reader = LogReader(follower.store)

    def write_new(record: JobRecord) -> None:
        for entry in reader.new_entries(record):
            write(entry)

    if follow:
        follower.follow(write_new)
    else:
        write_new(follower.look())


def all_jobs(store: Store, address: str | None) -> list[dict[str, Any]]:
    """List a store's jobs and, with a Jobs URL, the cluster's others. Of those only Ray's own facts are known."""
    _fetch_mirrored_jobs(store)
    in_store = {listed["job"]: listed for listed in list_jobs(store)}
    on_cluster = {}
    address = read_address(address)
    if address and is_jobs_url(address):
        from tunefleet.cluster.detached.jobs_api import JobsApi

        api = JobsApi(address)
        api.check()
        on_cluster = {submission.job: _as_listed(submission) for submission in api.submissions()}
    jobs = on_cluster | in_store
    return sorted(jobs.values(), key=lambda listed: listed["started_at"])


def _fetch_mirrored_jobs(store: Store) -> None:
    """A cluster that does not answer is waited for only once."""
    unreachable = set()
    for record in read_jobs(store):
        has_more_to_copy = record.extra.mirrored and not record.finished_at
        if has_more_to_copy and record.extra.cluster not in unreachable:
            follower = Follower.of(store, record)
            follower.look()
            if follower.trouble:
                unreachable.add(record.extra.cluster)


def _as_listed(submission: "Submission") -> dict[str, Any]:
    began = _moment_or_now(submission.start_ms)
    ended = _moment_or_now(submission.end_ms)
    return {
        "job": submission.job,
        "workload": submission.workload,
        "state": _RAY_STATES.get(submission.status, submission.status.lower()),
        "studies": None,
        "winners": None,
        "trials": None,
        "started_at": began.isoformat(),
        "elapsed_s": (ended - began).total_seconds(),
    }


def _moment_or_now(since_epoch_ms: int | None) -> datetime:
    if not since_epoch_ms:
        return datetime.now(UTC)
    return datetime.fromtimestamp(since_epoch_ms / 1e3, UTC)
