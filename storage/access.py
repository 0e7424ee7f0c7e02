"""Who may read a file, so that a copy of it can be kept from all others."""

import contextlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Readers:
    """`mode` is that of a new file. With a `group`, it is that group's."""

    mode: int
    group: int | None = None


EVERYONE = Readers(0o666)
OWNER = Readers(0o600)


def open_to(file: Path, readers: Readers) -> None:
    """Give back the rights to read that the umask has taken from a new file."""
    status = file.stat()
    if readers.group in (None, status.st_gid):
        with contextlib.suppress(PermissionError):  # Some file systems have no modes.
            file.chmod(stat.S_IMODE(status.st_mode) | readers.mode & (stat.S_IRGRP | stat.S_IROTH))


def readers_of(file: Path, copy_in: Path) -> Readers:
    """Return whom a copy may be open to. A folder that lies around both keeps the same people from both."""
    file = file.resolve()
    copy_in = copy_in.resolve()
    # To get at the file, one must be allowed to read it, and to enter each folder on the way.
    rights_needed = [(file, stat.S_IROTH, stat.S_IRGRP)]
    for folder in file.parents:
        if not copy_in.is_relative_to(folder):
            rights_needed.append((folder, stat.S_IXOTH, stat.S_IXGRP))
    groups = set()
    for path, for_others, for_group in rights_needed:
        status = os.stat(path)
        if not status.st_mode & for_group:
            return OWNER
        if not status.st_mode & for_others:
            groups.add(status.st_gid)
    if not groups:
        return EVERYONE
    if len(groups) == 1:
        return Readers(0o640, groups.pop())
    return OWNER
