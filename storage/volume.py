"""Where a store's bytes lie. A file appears whole or not at all."""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Callable
from pathlib import Path


class LocalVolume:
    """Names are relative paths. Its methods raise OSError."""

    def __init__(self, location: str) -> None:
        self.root = Path(location.removeprefix("file://")).expanduser().absolute()

    def names(self, folder: str) -> list[str]:
        """Return the Parquet files under a folder."""
        paths = (path.relative_to(self.root) for path in (self.root / folder).rglob("*.parquet"))
        return sorted(str(path) for path in paths if not any(part.startswith((".", "_")) for part in path.parts))

    def exists(self, name: str) -> bool:
        return (self.root / name).exists()

    def read(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def write(self, name: str, data: bytes | memoryview) -> None:
        # Temporary files lie outside the datasets, where no reader can meet them.
        path, temporary = self.root / name, self.root / ".tmp" / uuid.uuid4().hex
        for folder in (path.parent, temporary.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def lock(self, name: str) -> Callable[[], None] | None:
        """Take a lock that dies with this process. Return the function that releases it, or None if it is held."""
        path = self.root / ".locks" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file.close

    def is_locked(self, name: str) -> bool:
        with contextlib.suppress(FileNotFoundError), (self.root / ".locks" / name).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
