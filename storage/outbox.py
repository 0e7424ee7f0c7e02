"""Folders on this machine for rows that their store lacks. Each is laid out as a store, and has one run of one job.

They lie apart from the cache, which a user may delete.
"""

import contextlib
import os
import shutil
import stat
from pathlib import Path
from typing import Any

from tunefleet.storage.access import OWNER
from tunefleet.storage.parquet_files import encode_rows
from tunefleet.storage.volume import LocalVolume, Lock, Volume
from tunefleet.workloads.digests import digest

_LOCK = "holder"
_SPARE_DISK = "/var/tmp"


def _homes() -> list[Path]:
    """Return the folders in which a user's outboxes may lie, the best first."""
    if chosen := os.environ.get("TUNE_STATE_DIR"):
        return [Path(chosen, f"unsent-{os.getuid()}").absolute()]
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    homes = [Path(state, "tunefleet", "unsent").absolute(), Path(_SPARE_DISK, f"tunefleet-unsent-{os.getuid()}")]
    if head_store := os.environ.get("TUNE_HEAD_STORE"):  # This folder outlasts a cluster's head.
        homes.insert(0, Path(head_store, f".unsent-{os.getuid()}").absolute())
    return homes


def _is_own(home: Path) -> bool:
    """Rows in any other folder could have been put there by someone else."""
    try:
        status = home.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & stat.S_IWOTH


def _make_private(home: Path) -> None:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_own(home):
        raise PermissionError(f"{home} can be written by other users")
    home.chmod(0o700)


class Outbox:
    """Its methods raise OSError. A file has the name that it is to have in the store."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.job = folder.name.rpartition("-")[0]
        self._volume = LocalVolume(str(folder))
        self._lock: Lock | None = None

    def hold(self) -> bool:
        """Take it, or keep it. Return false if a job that still runs has it, or a command that is sending it."""
        if self._lock:
            return self._lock.renew()
        self._lock = self._volume.lock(_LOCK)
        return self._lock is not None

    def release(self) -> None:
        if self._lock:
            self._lock.release()
            self._lock = None

    @property
    def exists(self) -> bool:
        """It counts only while it has its job's row."""
        return self._volume.exists(f"jobs/{self.job}.parquet")

    @property
    def has_waiting_rows(self) -> bool:
        has_rows = self._volume.names("trials") or self._volume.names("winners")
        return bool(has_rows) and not self._volume.is_locked(_LOCK)

    def write(self, table: str, name: str, rows: Any) -> None:
        self._volume.write(f"{table}/{name}.parquet", encode_rows(rows), OWNER)

    def delete(self, table: str, name: str) -> None:
        self._volume.delete(f"{table}/{name}.parquet")

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.delete("jobs", self.job)
        self.release()
        shutil.rmtree(self.folder, ignore_errors=True)


def new_outbox(volume: Volume, name: str) -> Outbox:
    """Return one that this process holds. `name` is a job's id, a hyphen, and a word that tells its writers apart."""
    errors = []
    for home in _homes():
        outbox = Outbox(home / digest(volume.place) / name)
        try:
            _make_private(home)
            outbox.hold()
        except OSError as error:
            errors.append(error)
        else:
            return outbox
    raise errors[0]


def outboxes_for(volume: Volume) -> list[Outbox]:
    """Return this user's, on this machine."""
    found = []
    for home in filter(_is_own, _homes()):
        found += [Outbox(folder) for folder in sorted(home.glob(f"{digest(volume.place)}/*"))]
    return [outbox for outbox in found if outbox.exists]
