"""Where a store's bytes lie. A file appears whole or not at all."""

import contextlib
import fcntl
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Protocol

import pyarrow as pa

from tunefleet.core.files import stamp_of
from tunefleet.storage.access import EVERYONE, Readers
from tunefleet.storage.replacing import replace_file


class Lock(Protocol):
    def renew(self) -> bool:
        """Return whether it is still ours."""

    def release(self) -> None: ...


class Volume(Protocol):
    """Names are relative paths. Its methods raise OSError."""

    url: str
    """Names it from any working directory."""
    remote: bool
    """Files on a remote volume are read in ranges, so one that readers may have open is never replaced."""

    def names(self, folder: str) -> list[str]:
        """Return the Parquet files under a folder."""

    def stamps(self, folder: str) -> dict[str, str]:
        """Return the same files, each with a text that changes whenever the file does."""

    def starting_with(self, name: str) -> list[str]:
        """Return the files whose names are this one, with or without an ending."""

    def exists(self, name: str) -> bool: ...

    def open(self, name: str) -> Any:
        """Return an Arrow file that keeps its content, whatever replaces it."""

    def write(self, name: str, data: bytes | memoryview, readers: Readers = EVERYONE) -> None: ...

    def lock(self, name: str) -> Lock | None:
        """Take a lock that does not outlive this process by long, or return None if it is held."""

    def is_locked(self, name: str) -> bool: ...


def data_files(names: Iterable[str]) -> list[str]:
    """Return those that Parquet readers take as part of a dataset."""
    return sorted(name for name in names if name.endswith(".parquet") and not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return "/." in name or "/_" in name


class _FileLock:
    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def renew(self) -> bool:
        return True

    def release(self) -> None:
        self._file.close()


class LocalVolume:
    remote = False

    def __init__(self, location: str) -> None:
        self.root = Path(os.path.expanduser(location.removeprefix("file://"))).absolute()
        self.url = str(self.root)

    def names(self, folder: str) -> list[str]:
        found = []
        for place, _, files in os.walk(os.path.join(self.url, folder)):
            relative = place[len(self.url) + 1 :]
            found += [f"{relative}/{file}" for file in files]
        return data_files(found)

    def stamps(self, folder: str) -> dict[str, str]:
        return {name: stamp_of(f"{self.url}/{name}") for name in self.names(folder)}

    def starting_with(self, name: str) -> list[str]:
        return sorted(str(path.relative_to(self.root)) for path in self.root.glob(f"{name}*"))

    def exists(self, name: str) -> bool:
        return (self.root / name).exists()

    def open(self, name: str) -> Any:
        return pa.OSFile(os.fsencode(self.root / name))

    def write(self, name: str, data: bytes | memoryview, readers: Readers = EVERYONE) -> None:
        path = self.root / name
        # Temporary files lie outside the datasets, where no reader can meet them.
        replace_file(path, data, readers=readers, staging=self.root / ".tmp", durable=True)
        # A new name outlasts a power cut only once its folder is on the disk too.
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def lock(self, name: str) -> Lock | None:
        path = self.root / ".locks" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return _FileLock(file)

    def is_locked(self, name: str) -> bool:
        """This asks with a shared lock, which `filelock` lacks.

        So it needs no right to write, and two who ask at once do not take each other for the holder.
        """
        path = self.root / ".locks" / name
        with contextlib.suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
