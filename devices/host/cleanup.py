"""Temporary folders that go even if this process is killed."""

import shutil
import tempfile
from pathlib import Path

from tunefleet.core.lifeline import CleanupShell


class ScratchFolder:
    """A temporary folder that does not outlive this process."""

    def __init__(self, prefix: str, parent: str | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        # The pause lets the processes that write there die first.
        self._cleanup = CleanupShell('sleep 1; rm -rf "$1"', str(self.path))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._cleanup.cancel()
