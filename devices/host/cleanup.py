"""Clean-up that happens even if this process is killed: a shell that waits for a pipe from us to close."""

import shutil
import signal
import subprocess
import tempfile
from pathlib import Path


class CleanupShell:
    def __init__(self, script: str, *arguments: str, process_group: int = 0) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"trap '' HUP INT TERM; read _; {script}", "tunefleet-lifeline", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=process_group,
        )

    @classmethod
    def for_group(cls, leader: int) -> "CleanupShell":
        """Kills a process group. The shell is a member, so the group's number cannot have been reused."""
        return cls("kill -s KILL 0", process_group=leader)

    def cancel(self) -> None:
        self._shell.kill()
        self._shell.communicate()


class ScratchFolder:
    """A temporary folder that does not outlive this process."""

    def __init__(self, prefix: str, parent: str | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        # The pause lets the processes that write there die first.
        self._cleanup = CleanupShell('sleep 1; rm -rf "$1"', str(self.path))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._cleanup.cancel()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    except ValueError:
        return f"died of signal {-code}"
