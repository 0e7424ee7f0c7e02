"""Host-wide locks on cores and GPUs. A lock dies with its holder."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from tunefleet.core.errors import TuneError
from tunefleet.devices.host.environment import lock_folder


def _open(name: str) -> int:
    folder = lock_folder()
    path = folder / re.sub(r"[^\w.-]", "_", name)
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            # Linux refuses O_CREAT on another user's file in a shared folder, even if the file exists.
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        os.fchmod(descriptor, 0o666)
    except OSError as error:
        raise TuneError(f"the lock {path} cannot be opened: {error.strerror}. Set TUNE_LOCK_DIR.") from None
    return descriptor


def _lock(descriptor: int, wait: bool) -> bool:
    """Return whether it is ours now."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise TuneError(
            f"the locks in {lock_folder()} cannot be taken: {error.strerror}. Set TUNE_LOCK_DIR to a local disk."
        ) from None
    return True


class Claim:
    """The locks that one worker holds. Each file names its holder's job, which `filelock` cannot do."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._held: list[int] = []

    def take(self, names: Iterable[str], count: int) -> list[str]:
        """Lock the first `count` that are free and return them. If there are too few, lock none."""
        taken: dict[str, int] = {}
        with self._turn():
            for name in names:
                if len(taken) == count:
                    break
                descriptor = _open(name)
                if _lock(descriptor, wait=False):
                    os.pwrite(descriptor, self._job.encode().ljust(64), 0)
                    taken[name] = descriptor
                else:
                    os.close(descriptor)
            if len(taken) < count:
                while taken:
                    os.close(taken.popitem()[1])
        self._held += taken.values()
        return list(taken)

    def held_by_job(self, names: Iterable[str]) -> list[str]:
        """Return those that other workers of this job hold."""
        held = []
        with self._turn():
            for name in names:
                descriptor = _open(name)
                if not _lock(descriptor, wait=False) and os.pread(descriptor, 64, 0).strip() == self._job.encode():
                    held.append(name)
                os.close(descriptor)
        return held

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """One claimant at a time, so that two do not each get half of what either needs."""
        descriptor = _open("turn")
        try:
            _lock(descriptor, wait=True)
            yield
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def file_lock(path: Path, wait_s: float = 60.0) -> Iterator[bool]:
    """Yield whether we have sole use of a cache entry. The wait is bounded, since a holder may be frozen."""
    lock = filelock.FileLock(path)
    with contextlib.suppress(filelock.Timeout):
        lock.acquire(timeout=wait_s, poll_interval=0.01)
    try:
        yield lock.is_locked
    finally:
        lock.release()
