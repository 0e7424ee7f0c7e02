"""The lock that makes a process the only one to write a job's rows."""

import time

from tunefleet.core.errors import StoreError
from tunefleet.storage import claims
from tunefleet.storage.store import Store
from tunefleet.storage.volume import Lock

_ASKING_S = 0.1
"""`tune status` holds a local lock for an instant."""
_SLACK_S = 2.0


class TakenOverError(StoreError):
    """Another process has the job's lock."""


def lock_job(store: Store, job: str, may_wait: bool = True) -> Lock | None:
    """Return None if it still runs. With `may_wait`, this waits as long as the lock of a dead run can last."""
    patience_s = _ASKING_S
    if may_wait and not store.volume.has_flock:
        patience_s = claims.CLAIM_LASTS.total_seconds() + _SLACK_S
    deadline = time.monotonic() + patience_s
    while True:
        is_last_try = time.monotonic() > deadline
        with store.writing():
            lock = store.volume.lock(job)
        if lock or is_last_try:
            return lock
        time.sleep(0.02)


def renew(store: Store, job: str, lock: Lock) -> None:
    with store.writing():
        if not lock.renew():
            raise TakenOverError(f"job {job} was given up for dead, and has been resumed elsewhere")
