"""Lets one process at a time tune a key, so that the others find its winner when their turn comes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from tunefleet.storage.cache_folder import cache_folder
from tunefleet.storage.store import Store


@contextmanager
def turn_to_tune(store: Store, name: str) -> Iterator[None]:
    """The lock lies in the store, where other machines see it too. If it cannot, it serves this machine alone.

    It dies with its holder, and the holder's job has its own time limits, so the wait has none.
    """
    with ExitStack() as stack:
        if store.volume.remote or not _take(stack, Path(store.volume.url, "locks", name)):
            stack.enter_context(filelock.FileLock(cache_folder() / "turns" / name))
        yield


def _take(stack: ExitStack, path: Path) -> bool:
    try:
        stack.enter_context(filelock.FileLock(path))
    except (OSError, NotImplementedError):
        return False
    return True
