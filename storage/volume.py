"""Where a store's bytes lie. A file appears whole or not at all."""

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import pyarrow as pa

from tunefleet.core.files import stamp_of
from tunefleet.storage.access import EVERYONE, Readers
from tunefleet.storage.claims import is_claimed, take_claim
from tunefleet.storage.flocks import is_unsupported, lacks_flock
from tunefleet.storage.replacing import replace_file

_CANNOT_SYNC_FOLDERS = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)
_LISTING_ATTEMPTS = 5
_COARSEST_CLOCK_S = 2.0
_LISTING_LASTS_S = 5.0
"""On some file systems, such as a mounted bucket, a folder's time never changes."""


class Lock(Protocol):
    def renew(self) -> bool:
        """Return whether it is still ours."""

    def release(self) -> None: ...


class Volume(Protocol):
    """Names are relative paths. Its methods raise OSError."""

    url: str
    """Names it from any working directory."""
    place: str
    """The same, however its URL was spelt and by whatever address its server is reached."""
    remote: bool

    @property
    def has_flock(self) -> bool:
        """Whether a lock dies with its holder. If not, it must be renewed, and outlasts its holder by some seconds."""

    def hurry(self) -> None:
        """The process is to end soon, so no longer wait more than a few seconds for a server."""

    def names(self, folder: str) -> list[str]:
        """Return the Parquet files under a folder."""

    def stamps(self, names: list[str]) -> dict[str, str]:
        """Return, for files that have been listed, a text that changes whenever the file does."""

    def starting_with(self, name: str) -> list[str]:
        """Return the files whose names are this one, with or without an ending."""

    def exists(self, name: str) -> bool: ...

    def open(self, name: str) -> Any:
        """Return an Arrow file that keeps its content, whatever replaces it."""

    def write(self, name: str, data: bytes | memoryview, readers: Readers = EVERYONE) -> None: ...

    def delete(self, name: str) -> None: ...

    def lock(self, name: str) -> Lock | None:
        """Take a lock that does not outlive this process by long, or return None if it is held."""

    def is_locked(self, name: str) -> bool: ...


def data_files(names: Iterable[str]) -> list[str]:
    """Return those that Parquet readers take as part of a dataset."""
    return sorted(name for name in names if name.endswith(".parquet") and not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return "/." in name or "/_" in name


def _list(path: str, folder: str) -> tuple[list[str], list[str]]:
    files = []
    folders = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{folder}/{entry.name}")
            else:
                files.append(f"{folder}/{entry.name}")
    return data_files(files), folders


def _has_rested(path: str) -> bool:
    """Whether a folder's last change is so long ago that the next one will get another time."""
    try:
        return time.time() - os.stat(path).st_mtime > _COARSEST_CLOCK_S
    except OSError:
        return False


class _KnownListing(NamedTuple):
    stamp: str
    expires_at: float
    listing: tuple[list[str], list[str]]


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
        self.place = os.path.realpath(self.root)
        self._listings: dict[str, _KnownListing] = {}

    @property
    def has_flock(self) -> bool:
        return not lacks_flock(self.root / "jobs" / "schema.parquet")

    def hurry(self) -> None:
        pass

    def names(self, folder: str) -> list[str]:
        files, folders = self._listing(folder)
        if not folders:
            return files
        return sorted([*files, *(name for inner in folders for name in self.names(inner))])

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        """Return its data files and its folders. It is listed again only if it may have changed."""
        path = os.path.join(self.url, folder)
        for _ in range(_LISTING_ATTEMPTS):
            stamp = stamp_of(path)
            known = self._listings.get(folder)
            if known and known.stamp == stamp and time.monotonic() < known.expires_at:
                return known.listing
            is_at_rest = _has_rested(path)
            listing = _list(path, folder)
            # A folder that changes meanwhile can hide both a new file and the one that it replaces.
            if stamp_of(path) == stamp:
                if is_at_rest:
                    self._listings[folder] = _KnownListing(stamp, time.monotonic() + _LISTING_LASTS_S, listing)
                break
        return listing

    def stamps(self, names: list[str]) -> dict[str, str]:
        return {name: stamp_of(f"{self.url}/{name}") for name in names}

    def starting_with(self, name: str) -> list[str]:
        return sorted(str(path.relative_to(self.root)) for path in self.root.glob(f"{name}*"))

    def exists(self, name: str) -> bool:
        return (self.root / name).exists()

    def written_at(self, folder: str) -> dict[str, datetime]:
        moments = {}
        for path in (self.root / folder).glob("*"):
            with contextlib.suppress(FileNotFoundError):
                moments[f"{folder}/{path.name}"] = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        return moments

    def open(self, name: str) -> Any:
        return pa.OSFile(os.fsencode(self.root / name))

    def write(self, name: str, data: bytes | memoryview, readers: Readers = EVERYONE) -> None:
        path = self.root / name
        # Temporary files lie outside the datasets, where no reader can meet them.
        replace_file(path, data, readers=readers, staging=self.root / ".tmp", durable=True)
        self._forget_listing(name)
        self._sync_folder(path.parent)

    def move(self, name: str, new_name: str) -> None:
        path = self.root / new_name
        path.parent.mkdir(exist_ok=True)
        (self.root / name).replace(path)
        self._forget_listing(name)
        self._forget_listing(new_name)
        self._sync_folder(path.parent)

    def _forget_listing(self, name: str) -> None:
        self._listings.pop(name.rpartition("/")[0], None)

    def _sync_folder(self, folder: Path) -> None:
        """A new name outlasts a power cut only once its folder is on the disk too."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _CANNOT_SYNC_FOLDERS:
                raise
        finally:
            os.close(descriptor)

    def delete(self, name: str) -> None:
        (self.root / name).unlink()
        self._forget_listing(name)

    def lock(self, name: str) -> Lock | None:
        path = self.root / ".locks" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        except OSError as error:
            file.close()
            if not is_unsupported(error):
                raise
            return take_claim(self, f".locks/{name}.claims")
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
            except OSError as error:
                if not is_unsupported(error):
                    raise
                return is_claimed(self, f".locks/{name}.claims")
        return False
