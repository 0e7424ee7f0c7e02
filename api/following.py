"""Asking how jobs are going, from anywhere, and cancelling them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.detached.finding import find
from tunefleet.cluster.detached.follow import Follower, is_silent_on_a_cluster, showing, ways_on
from tunefleet.cluster.progress import Progress
from tunefleet.core.errors import StoreError, TuneError
from tunefleet.core.files import Location
from tunefleet.core.labels import Labels, has_labels
from tunefleet.reports.log import LogReader
from tunefleet.reports.summary import JobResult, list_jobs, summarise
from tunefleet.storage.extras import Tags
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.store import Store

if TYPE_CHECKING:  # Its import is slow, and most stores have no cluster.
    from tunefleet.cluster.detached.errands import Listed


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
    record = follower.look_for_later_runs()
    if wait:
        show = showing(on_progress)
        record = follower.follow(show, on_trouble=show)
    return _result(follower, record)


def cancel(job: str | None = None, *, store: Location | None = None, address: str | None = None) -> JobResult:
    """End a job, by default the store's latest, keeping all its results. `resume` can go on with it."""
    return cancel_job(job, store, address, lambda text: None)


def cancel_job(job: str | None, store: Location | None, address: str | None, tell: Callable[[str], None]) -> JobResult:
    """`tell` gets what the job's state does not say."""
    follower = _find_to_cancel(job, store, read_address(address))
    record = follower.cancel()
    for run in follower.stopped:
        tell(f"Its run {run} was still going on a cluster, and has been ended.")
    if record.state != "cancelled" and not follower.stopped and not record.extra.abandoned:
        tell(f"Job {record.job} was no longer running, so there was nothing to cancel.")
    for warning in _warnings(follower, record):
        tell(warning)
    return _result(follower, record)


def _find_to_cancel(job: str | None, store: Location | None, address: str | None) -> Follower:
    """If the store is away, a job that is named can still be ended through its Jobs URL."""
    try:
        return find(job, store, address, to_change=True)
    except StoreError as error:
        if not job or not address or not is_jobs_url(address):
            raise
        from tunefleet.cluster.detached.jobs_api import JobsApi
        from tunefleet.cluster.detached.shared_runs import stop_without_store

        raise StoreError(f"{error}\n{stop_without_store(job, JobsApi(address))}".strip()) from None


def read_log(
    job: str | None, store: Location | None, address: str | None, follow: bool, write: Callable[[dict[str, Any]], None]
) -> list[str]:
    """Call `write` with each entry of a job's log, and return warnings. With `follow`, go on until the job ends."""
    follower = find(job, store, read_address(address))
    reader = LogReader(follower.store)

    def write_new(record: JobRecord) -> None:
        for entry in reader.new_entries(record):
            write(entry)

    record = follower.look_for_later_runs()
    if follow:
        return _warnings(follower, follower.follow(write_new))
    write_new(record)
    return _warnings(follower, record)


def all_jobs(store: Store, address: str | None, labels: Labels) -> list[dict[str, Any]]:
    """List a store's jobs and, with a Jobs URL, the cluster's others. None of those is copied to the store."""
    address = read_address(address)
    records = read_jobs(store)
    states = _ask_clusters(store, records, address)
    on_cluster = {}
    if address and is_jobs_url(address):
        try:
            on_cluster = _jobs_of_cluster(address)
        except TuneError:
            if "unreachable" not in states.values():  # Otherwise the states say so.
                raise
    for record in records:
        if record.job in on_cluster and on_cluster[record.job].run not in record.runs:
            states[record.job] = Follower(store, record.job, address).look_for_later_runs().state
    jobs = {job: _as_listed(listed) for job, listed in on_cluster.items()}
    for in_store in list_jobs(store):
        jobs[in_store["job"]] = in_store | {"state": states.get(in_store["job"], in_store["state"])}
    labelled = [listed for listed in jobs.values() if has_labels(listed["labels"], labels)]
    return sorted(labelled, key=lambda listed: listed["started_at"])


def _ask_clusters(store: Store, records: list[JobRecord], address: str | None) -> dict[str, str]:
    """Fetch what is new, and return the states that only a cluster knows. A silent one is waited for only once."""
    states = {}
    silent = set()
    for record in records:
        if not record.is_on_cluster and not is_silent_on_a_cluster(record):
            continue
        if record.extra.cluster not in silent:
            follower = Follower(store, record.job, address)
            states[record.job] = follower.look().state
            if follower.is_cut_off:
                silent.add(record.extra.cluster)
        elif record.is_on_cluster:
            states[record.job] = "unreachable"
    return states


def _jobs_of_cluster(address: str) -> dict[str, "Listed"]:
    from tunefleet.cluster.detached.errands import cluster_jobs
    from tunefleet.cluster.detached.jobs_api import JobsApi

    return cluster_jobs(JobsApi(address))


def _as_listed(listed: "Listed") -> dict[str, Any]:
    return {
        "job": listed.job,
        "workload": listed.workload,
        "state": listed.state,
        "studies": None,
        "winners": None,
        "trials": None,
        "started_at": listed.started_at,
        "elapsed_s": listed.elapsed_s,
        **Tags.from_json(listed.tags).tags(),
    }
