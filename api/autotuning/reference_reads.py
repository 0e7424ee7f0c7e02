"""Notes the data files that a reference opens while it runs in the caller's process."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any


class Reads:
    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()

    def note(self, path: Any, flags: int = os.O_RDONLY) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            paths = self._written if flags & (os.O_WRONLY | os.O_CREAT) else self._read
            paths.add(os.path.abspath(os.fsdecode(path)))

    @property
    def data_files(self) -> list[str]:
        """What the reference has written is none of its inputs, and modules count through its version."""
        paths = self._read - self._written
        return sorted(path for path in paths if os.path.isfile(path) and not path.endswith((".py", ".pyc")))


_BY_VERSION: dict[str, Reads] = defaultdict(Reads)
"""A reference may open a file for its first key only, and keep the content for the others."""
_NOTING: ContextVar[Reads | None] = ContextVar("noting", default=None)
"""It is not set in the program's other threads, whose files are not the reference's."""


@contextmanager
def noting_reads(version: str) -> Iterator[Reads]:
    """Yield all that has been opened within such blocks for this version of a function."""
    _listen()
    token = _NOTING.set(_BY_VERSION[version])
    try:
        yield _BY_VERSION[version]
    finally:
        _NOTING.reset(token)


@cache
def _listen() -> None:
    """A hook cannot be removed, so there is only one."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (reads := _NOTING.get()):
        reads.note(arguments[0], flags=arguments[2])
    elif event == "sqlite3.connect" and (reads := _NOTING.get()):
        reads.note(arguments[0])
