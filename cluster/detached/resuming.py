"""Makes sure that a job runs nowhere before it gets a new run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tunefleet.cluster.detached.follow import Follower, ways_on
from tunefleet.cluster.detached.turns import turn_to_copy, turn_to_start
from tunefleet.core.errors import InputError, TuneError
from tunefleet.storage.jobs import JobRecord, has_lock, read_job
from tunefleet.storage.store import Store


def ended_job(follower: Follower, force: bool) -> JobRecord:
    """Return the job's row, with all results that can be fetched in the store. Raise if it may still run.

    With `force`, a run that cannot be reached is given up, and the row remembers where it was left.
    """
    record = _look_until_sure(follower)
    if record.state == "finished":
        return record
    if record.state == "unreachable":
        _give_up(follower, record, force)
    elif record.state == "running":
        raise InputError(f"job {record.job} is still running, on {record.extra.cluster or record.extra.host}")
    for cluster in follower.other_runs(record).values():
        raise InputError(f"job {record.job} is still running, on {cluster.url}. `tune cancel {record.job}` ends it.")
    if record.state == "unreachable":
        return record
    follower.gather(record)
    record = follower.look()
    if not record.has_ended:
        raise InputError(f"job {record.job} is still running: it has been resumed elsewhere")
    return record


def _look_until_sure(follower: Follower) -> JobRecord:
    record = follower.look()
    if record.extra.mirrored or has_lock(follower.store, record):
        return record
    # Only a heartbeat tells that it is alive, so wait to see whether that goes on.
    heartbeat_at = record.heartbeat_at
    while record.state == "running" and record.heartbeat_at == heartbeat_at and not follower.is_head_cut_off:
        time.sleep(0.5)
        record = follower.look()
    return record


def _give_up(follower: Follower, record: JobRecord, force: bool) -> None:
    if not record.extra.mirrored:  # It is the store that does not answer.
        raise TuneError(follower.trouble)
    if not force:
        raise TuneError(f"job {record.job} is not resumed, since {follower.trouble}\n{ways_on(record.job)}")
    record.extra.abandoned = record.extra.abandoned | {record.run: record.extra.cluster or ""}


@contextmanager
def turn_to_resume(store: Store, job: str, ended_run: str) -> Iterator[None]:
    """Of two processes that have both found a job ended, only one gets to go on."""
    with turn_to_start(store, job):
        if not store.volume.remote:
            with turn_to_copy(store, job):  # A follower that is under way finishes, and later ones stand back.
                stored = read_job(store, job)
            if stored and stored.run != ended_run:
                raise InputError(f"job {job} has been resumed by another command just now")
        yield
