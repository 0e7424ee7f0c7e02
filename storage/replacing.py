"""Writes a file whole or not at all, without opening it to more readers than it had."""

import contextlib
import os
import stat
from pathlib import Path

from tunefleet.storage.access import EVERYONE, Readers


def replace_file(
    path: Path,
    content: bytes | memoryview,
    *,
    readers: Readers = EVERYONE,
    staging: Path | None = None,
    durable: bool = False,
) -> None:
    """A file that is there keeps its mode and group. A new one is for `readers`, as far as the umask allows.

    The content is first written in the folder `staging`, by default the file's own.
    """
    temporary = (staging or path.parent) / f".{os.urandom(16).hex()}.tmp"
    for folder in (path.parent, temporary.parent):
        folder.mkdir(parents=True, exist_ok=True)
    earlier = None
    mode = readers.mode
    if path.exists():
        earlier = path.stat()
        mode = 0o600  # Until it has the earlier file's group.
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with open(descriptor, "wb") as file:
            if earlier:
                _set_access(descriptor, stat.S_IMODE(earlier.st_mode), earlier.st_gid)
                with contextlib.suppress(OSError):  # Only root can give a file back to its owner.
                    os.fchown(descriptor, earlier.st_uid, -1)
            elif readers.group is not None:
                mode_after_umask = stat.S_IMODE(os.fstat(descriptor).st_mode)
                _set_access(descriptor, mode_after_umask, readers.group)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(descriptor)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _set_access(descriptor: int, mode: int, group: int) -> None:
    if os.fstat(descriptor).st_gid != group:
        try:
            os.fchown(descriptor, -1, group)
        except OSError:  # The group's rights were meant for another group, so this one gets what everyone has.
            rights_of_others = mode & stat.S_IRWXO
            mode = (mode & ~stat.S_IRWXG) | (rights_of_others << 3)
    with contextlib.suppress(PermissionError):  # Some file systems have no modes.
        os.fchmod(descriptor, mode)
