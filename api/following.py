"""Asking how jobs are going, from anywhere, and cancelling them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.detached.finding import find
from tunefleet.cluster.detached.follow import Follower, showing, ways_on
from tunefleet.cluster.progress import Progress
from tunefleet.core.errors import TuneError
from tunefleet.core.files import Location
from tunefleet.core.labels import Labels, has_labels
from tunefleet.reports.log import LogReader
from tunefleet.reports.summary import JobResult, list_jobs, summarise
from tunefleet.storage.extras import Tags
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.store import Store


def _warnings(follower: Follower, record: JobRecord) -> list[str]:
    warnings = []
    if follower.trouble:
        warnings.append(f"warning: this is only what has arrived so far, since {follower.trouble}")
    if record.state == "unreachable" and record.extra.mirrored:
        warnings.append(ways_on(record.job))
    for url in record.extra.abandoned.values():
        warnings.append(
            f"warning: an earlier run was left on the cluster at {url}. "
            f"Once that can be reached, `tune cancel {record.job}` ends the run and fetches its results."
        )
    return warnings


def _result(follower: Follower, record: JobRecord) -> JobResult:
    result = summarise(follower.store, record)
    return replace(result, notices=[*result.notices, *_warnings(follower, record)])


def status(
    job: str | None = None,
    *,
    store: Location | None = None,
    address: str | None = None,
    wait: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobResult:
    """Return how far a job has come, by default the store's latest, and fetch its results. `wait` awaits its end."""
    follower = find(job, store, read_address(address))
    if wait:
        return _result(follower, follower.follow(showing(on_progress)))
    return _result(follower, follower.look())


def cancel(job: str | None = None, *, store: Location | None = None, address: str | None = None) -> JobResult:
    """End a job, by default the store's latest, keeping all its results. `resume` can go on with it."""
    return cancel_job(job, store, address, lambda text: None)


def cancel_job(job: str | None, store: Location | None, address: str | None, tell: Callable[[str], None]) -> JobResult:
    """`tell` gets what the job's state does not say."""
    follower = find(job, store, read_address(address), to_change=True)
    record = follower.cancel()
    for run in follower.stopped:
        tell(f"Its run {run} was still going on a cluster, and has been ended.")
    if record.state != "cancelled" and not follower.stopped and not record.extra.abandoned:
        tell(f"Job {record.job} was no longer running, so there was nothing to cancel.")
    for warning in _warnings(follower, record):
        tell(warning)
    return _result(follower, record)


def read_log(
    job: str | None, store: Location | None, address: str | None, follow: bool, write: Callable[[dict[str, Any]], None]
) -> list[str]:
    """Call `write` with each entry of a job's log, and return warnings. With `follow`, go on until the job ends."""
    follower = find(job, store, read_address(address))
    reader = LogReader(follower.store)

    def write_new(record: JobRecord) -> None:
        for entry in reader.new_entries(record):
            write(entry)

    if follow:
        return _warnings(follower, follower.follow(write_new))
    record = follower.look()
    write_new(record)
    return _warnings(follower, record)


def all_jobs(store: Store, address: str | None, labels: Labels) -> list[dict[str, Any]]:
    """List a store's jobs and, with a Jobs URL, the cluster's others. None of those is copied to the store."""
    address = read_address(address)
    unreachable = _fetch_mirrored_jobs(store, address)
    jobs = {listed["job"]: listed for listed in list_jobs(store)}
    for job in unreachable:
        jobs[job]["state"] = "unreachable"
    if address and is_jobs_url(address):
        try:
            jobs = _with_those_of_cluster(jobs, address)
        except TuneError:
            if not unreachable:  # Otherwise the states say so.
                raise
    labelled = [listed for listed in jobs.values() if has_labels(listed["labels"], labels)]
    return sorted(labelled, key=lambda listed: listed["started_at"])


def _fetch_mirrored_jobs(store: Store, address: str | None) -> list[str]:
    """Return those that cannot be reached. A cluster that does not answer is waited for only once."""
    unreachable = []
    silent = set()
    for record in read_jobs(store):
        if not record.is_on_cluster:
            continue
        follower = Follower(store, record.job, address)
        if record.extra.cluster in silent or follower.look().state == "unreachable":
            unreachable.append(record.job)
        if follower.is_cut_off:
            silent.add(record.extra.cluster)
    return unreachable


def _with_those_of_cluster(in_store: dict[str, dict[str, Any]], address: str) -> dict[str, dict[str, Any]]:
    from tunefleet.cluster.detached.errands import cluster_jobs
    from tunefleet.cluster.detached.jobs_api import JobsApi

    jobs = dict(in_store)
    for job, listed in cluster_jobs(JobsApi(address)).items():
        if job not in jobs:
            jobs[job] = {
                "job": job,
                "workload": listed.workload,
                "state": listed.state,
                "studies": None,
                "winners": None,
                "trials": None,
                "started_at": listed.started_at,
                "elapsed_s": listed.elapsed_s,
                **Tags.from_json(listed.tags).tags(),
            }
    return jobs
