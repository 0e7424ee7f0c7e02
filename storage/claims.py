"""Locks for places that have none: the holder keeps a file fresh, and is given up for dead once it is old."""

import contextlib
import random
import secrets
import time
from datetime import UTC, datetime, timedelta
from typing import Protocol

CLAIM_LASTS = timedelta(seconds=15)


class Files(Protocol):
    def exists(self, name: str) -> bool: ...

    def write(self, name: str, data: bytes) -> None: ...

    def delete(self, name: str) -> None: ...

    def written_at(self, folder: str) -> dict[str, datetime]:
        """Return the time of each file in a folder, by its name in the store."""


class Claim:
    def __init__(self, files: Files, folder: str) -> None:
        self._files = files
        self._folder = folder
        self._name = f"{folder}/{secrets.token_hex(8)}"
        self._renewed_at = datetime.now(UTC)

    def take(self) -> bool:
        """Each contender writes a claim and then lists them. Of two that overlap, at least one sees the other."""
        self._files.write(self._name, b"")
        if self._is_alone():
            return True
        self.release()
        time.sleep(random.uniform(0, 0.2))
        return False

    def _is_alone(self) -> bool:
        """If so, the claims of earlier holders are deleted. All times are by the server's clock."""
        others = self._files.written_at(self._folder)
        own = others.pop(self._name, None)
        if own is None or any(own - other < CLAIM_LASTS for other in others.values()):
            return False
        for stale in others:
            with contextlib.suppress(FileNotFoundError):
                self._files.delete(stale)
        return True

    def renew(self) -> bool:
        """Whoever takes over from a holder that was cut off deletes its claim."""
        began = datetime.now(UTC)
        if not self._files.exists(self._name):
            return False
        self._files.write(self._name, b"")
        may_have_lapsed = datetime.now(UTC) - self._renewed_at >= CLAIM_LASTS
        if may_have_lapsed and not self._is_alone():
            self.release()
            return False
        self._renewed_at = began
        return True

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._files.delete(self._name)


def take_claim(files: Files, folder: str) -> Claim | None:
    claim = Claim(files, folder)
    if claim.take():
        return claim
    return None


def is_claimed(files: Files, folder: str) -> bool:
    return any(datetime.now(UTC) - moment < CLAIM_LASTS for moment in files.written_at(folder).values())
