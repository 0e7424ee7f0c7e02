"""The locks that keep a job to one run, and its copying to one process.

They come on top of the lock that a run holds in the store to which it writes, since two routes can lead to two stores.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from tunefleet.core.errors import InputError
from tunefleet.devices.host.environment import lock_folder
from tunefleet.devices.host.locks import Claim
from tunefleet.storage.store import Store

_PATIENCE_S = 1.0
"""A run that has just written its last row, or a process that only asks, holds a lock for an instant."""

_Taken = TypeVar("_Taken")


def _insist(take: Callable[[], _Taken | None], refusal: str) -> _Taken:
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        is_last_try = time.monotonic() > deadline
        if taken := take():
            return taken
        if is_last_try:
            raise InputError(refusal)
        time.sleep(0.02)


@contextmanager
def turn_to_start(store: Store, job: str) -> Iterator[None]:
    """One process at a time starts a run from a store. On S3 all routes meet at the run's own lock."""
    if store.volume.remote:
        yield
        return
    with store.writing():
        lock = _insist(lambda: store.volume.lock(f"{job}.start"), f"job {job} is still running, or is being resumed")
    try:
        yield
    finally:
        lock.release()


def is_starting(store: Store, job: str) -> bool:
    return store.volume.is_locked(f"{job}.start")


@contextmanager
def turn_on_this_machine(store: Store, job: str) -> Iterator[None]:
    """Copies of a store share no lock, so a run also takes one of its host."""
    if store.volume.remote:
        yield
        return
    name = f"job-{job}"
    claim = Claim(job)
    _insist(lambda: claim.take([name], 1), f"job {job} is still running on this machine, from another store")
    try:
        yield
    finally:
        with suppress(OSError):
            (lock_folder() / name).unlink()
        claim.release()


@contextmanager
def turn_to_copy(store: Store, job: str) -> Iterator[None]:
    """One process at a time copies, so that no row is added twice and an older state never overwrites a newer one."""
    with store.writing():
        while not (lock := store.volume.lock(f"{job}.mirror")):
            time.sleep(0.1)
        try:
            yield
        finally:
            lock.release()
