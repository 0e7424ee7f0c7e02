"""Temporary folders that go even if this process is killed, and how a child has ended."""

import shutil
import signal
import tempfile
from pathlib import Path

from tunefleet.core.lifeline import CleanupShell

_OWN_SIGNALS = (signal.SIGSEGV, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGTRAP)


class ScratchFolder:
    """A temporary folder that does not outlive this process."""

    def __init__(self, prefix: str, parent: str | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        # The pause lets the processes that write there die first.
        self._cleanup = CleanupShell('sleep 1; rm -rf "$1"', str(self.path))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._cleanup.cancel()


def is_own_crash(code: int) -> bool:
    """Whether a process with this exit code died of what it did itself, and not of a signal from outside."""
    return -code in _OWN_SIGNALS


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    except ValueError:
        return f"died of signal {-code}"
