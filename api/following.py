"""Asking how jobs are going, from anywhere, and cancelling them."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.detached.follow import Follower, showing
from tunefleet.cluster.progress import Progress
from tunefleet.core.files import Location
from tunefleet.reports.log import LogReader
from tunefleet.reports.summary import JobResult, list_jobs, summarise
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.store import Store

_RAY_STATES = {"PENDING": "running", "SUCCEEDED": "finished", "STOPPED": "cancelled"}


def _result(follower: Follower, record: JobRecord) -> JobResult:
    result = summarise(follower.store, record)
    unreached = f"warning: this is only what has arrived so far, since {follower.trouble}"
    return replace(result, notices=[*result.notices, unreached]) if follower.trouble else result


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
    return _result(follower, follower.follow(showing(on_progress)) if wait else follower.look())


def cancel(job: str | None = None, *, store: Location | None = None, address: str | None = None) -> JobResult:
    """End a job, keeping all its results. `resume` can go on with it."""
    follower = Follower.find(Store(store), job, read_address(address))
    return _result(follower, follower.cancel())


def read_log(
    job: str | None, store: Location | None, address: str | None, follow: bool, write: Callable[[dict[str, Any]], None]
) -> None:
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
    unreachable = set()
    for record in read_jobs(store):
        if record.extra.get("mirrored") and not record.finished_at and record.extra["cluster"] not in unreachable:
            follower = Follower.of(store, record)
            follower.look()
            unreachable |= {record.extra["cluster"]} if follower.trouble else set()
    listed = {each["job"]: each for each in list_jobs(store)}
    if (address := read_address(address)) and is_jobs_url(address):
        from tunefleet.cluster.detached.jobs_api import JobsApi

        api = JobsApi(address)
        api.check()
        listed = {each["metadata"]["tunefleet_job"]: _as_listed(each) for each in api.submissions()} | listed
    return sorted(listed.values(), key=lambda each: each["started_at"])


def _as_listed(submission: dict[str, Any]) -> dict[str, Any]:
    began = datetime.fromtimestamp(submission["start_time"] / 1e3, UTC)
    ended = datetime.fromtimestamp(submission["end_time"] / 1e3, UTC) if submission["end_time"] else datetime.now(UTC)
    return {
        "job": submission["metadata"]["tunefleet_job"],
        "workload": submission["metadata"]["workload"],
        "state": _RAY_STATES.get(submission["status"], submission["status"].lower()),
        "studies": None,
        "winners": None,
        "trials": None,
        "started_at": began.isoformat(),
        "elapsed_s": (ended - began).total_seconds(),
    }
