"""Built code on disk, shared by all of a user's workers on a machine, and kept below a size."""

import contextlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tunefleet.devices.host.environment import cache_limit_bytes
from tunefleet.devices.host.locks import file_lock
from tunefleet.workloads.outside_files import OutsideFiles, changed_files

_IN_USE_S = 60.0
_LOCK_DIGITS = 3
_TRIM_EVERY_S = 60.0
_OWN_ENTRY = re.compile(
    r"(builds|notes|sources)/[0-9a-f]{24,32}(-joined)?(\.json|\.bin|\.tmp)?|pocl/([A-P]{2}/[A-P]+|tempfile[^/]+)"
)
"""The names that we and PoCL give. Anything else was put there by someone, and stays."""


@dataclass(frozen=True)
class Built:
    """One config's code lies in the file `artifact`. If others share that, its function names end in `suffix`.

    It is good for as long as the `outside` files stay as they are.
    """

    artifact: str
    suffix: str = ""
    log: str = ""
    outside: OutsideFiles = field(default_factory=dict)


class BuildCache:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "builds"
        self.folder.mkdir(exist_ok=True)

    def lock(self, key: str, wait_s: float) -> contextlib.AbstractContextManager[bool]:
        return file_lock(self.root / "locks" / key[:_LOCK_DIGITS], wait_s)

    @contextlib.contextmanager
    def lock_free(self, keys: Collection[str]) -> Iterator[list[str]]:
        """Lock the keys that nobody else holds, and yield them. Several may share one lock."""
        with contextlib.ExitStack() as locks:
            names = {key[:_LOCK_DIGITS] for key in keys}
            held = {name: locks.enter_context(self.lock(name, 0)) for name in names}
            yield [key for key in keys if held[key[:_LOCK_DIGITS]]]

    def find(self, key: str) -> Built | None:
        try:
            built = Built(**json.loads((self.folder / f"{key}.json").read_bytes()))
            for name in (f"{key}.json", built.artifact):
                os.utime(self.folder / name)
        except (OSError, ValueError, TypeError):
            return None
        if changed_files(built.outside, absent_too=True):
            return None
        return built

    def note(self, key: str, built: Built) -> None:
        self.write(f"{key}.json", json.dumps(vars(built)).encode())

    def write(self, name: str, content: bytes) -> None:
        temporary = self.folder / f"{uuid.uuid4().hex}.tmp"
        temporary.write_bytes(content)
        temporary.chmod(0o700)
        temporary.replace(self.folder / name)

    def trim_now_and_then(self) -> None:
        stamp = self.root / "trimmed"
        with contextlib.suppress(FileNotFoundError):
            if abs(time.time() - stamp.stat().st_mtime) < _TRIM_EVERY_S:
                return
        stamp.touch()
        self.trim(cache_limit_bytes())

    def trim(self, limit_bytes: int) -> None:
        """Delete what was used longest ago, PoCL's own entries included, but nothing that may be in use."""
        entries = sorted(self._entries())
        excess = sum(size for _, size, _ in entries) - limit_bytes
        for used, size, path in entries:
            if excess <= 0 or time.time() - used < _IN_USE_S:
                return
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
            excess -= size

    def _entries(self) -> Iterator[tuple[float, int, Path]]:
        """Yield each entry's time of last use, its size on disk, and its path."""
        for pattern in ("builds/*", "notes/*", "sources/*", "pocl/*", "pocl/*/*"):
            for entry in self.root.glob(pattern):
                if not _OWN_ENTRY.fullmatch(str(entry.relative_to(self.root))):
                    continue
                with contextlib.suppress(OSError):
                    statuses = [path.lstat() for path in [entry, *entry.rglob("*")]]
                    used = max(status.st_mtime for status in statuses)
                    size = sum(512 * status.st_blocks for status in statuses)
                    yield used, size, entry
