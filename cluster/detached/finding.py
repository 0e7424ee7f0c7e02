"""Which job a user means: one in their own store, unless they give the id of one that only a cluster has."""

from tunefleet.cluster.addresses import is_jobs_url
from tunefleet.cluster.detached.follow import Follower
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.storage.extras import JobExtra
from tunefleet.storage.jobs import job_ids, jobs_like, match_job, require_job, user_name
from tunefleet.storage.store import Store


def find(job: str | None, location: Location | None, address: str | None, to_change: bool = False) -> Follower:
    """With `to_change`, a job must be named if it is another user's, or was only fetched into the store."""
    store = Store(location)
    known = job_ids(store)
    if job is None:
        known = _own_jobs(store, known, to_change)
    elif address and is_jobs_url(address) and not jobs_like(known, job):
        return _find_on_cluster(job, store, address, is_store_named=bool(location))
    meant = match_job(known, job, f"the store {store.location}")
    owner = require_job(store, meant).extra.owner
    if job is None and to_change and owner and owner != user_name():
        raise InputError(
            f"the latest job in {store.location}, {meant}, is {owner}'s. Give an id: `tune jobs` lists them."
        )
    return Follower(store, meant, address)


def _own_jobs(store: Store, known: list[str], to_change: bool) -> list[str]:
    """Return the latest job that was started from the store. If none was, return all, unless one is to be changed."""
    for job in reversed(known):
        if not any(JobExtra.from_json(row["extra"]).fetched for row in store.rows("jobs", ["extra"], job=job)):
            return [job]
    if known and to_change:
        raise InputError(f"no job was started from the store {store.location}. Give an id, such as {known[-1]}.")
    return known


def _find_on_cluster(job: str, store: Store, address: str, is_store_named: bool) -> Follower:
    from tunefleet.cluster.detached.errands import cluster_jobs
    from tunefleet.cluster.detached.jobs_api import JobsApi

    jobs = cluster_jobs(JobsApi(address))
    if not jobs:
        raise InputError(f"neither the store {store.location} nor the cluster at {address} has a job like {job!r}")
    listed = jobs[match_job(list(jobs), job, f"the cluster at {address}")]
    if listed.shared_store:
        return Follower(Store(listed.shared_store), listed.job, address)
    is_another_users = listed.owner != user_name() and not is_store_named
    if is_another_users or store.volume.remote:  # Its rows would count in the lookups of all who use the store.
        store = Store(cache_folder() / "fetched" / listed.job)
    return Follower(store, listed.job, address, listed.run)
