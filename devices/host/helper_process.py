"""A Python child process with a channel to it. It can be killed at any time, and it dies with its parent."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from tunefleet.core.lifeline import CleanupShell

_PIPE_BYTES = 1 << 16


class HelperProcess:
    """Runs `module`, which calls `connect`. `output` is the descriptor of a pipe with all that it prints."""

    def __init__(
        self,
        module: str,
        arguments: Sequence[str] = (),
        shared_descriptors: Sequence[int] = (),
        folder: Path | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, str(theirs.fileno()), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno(), *shared_descriptors],
                cwd=folder,
                env=environment,
                process_group=0,
            )
        self._cleanup = CleanupShell.for_group(self.process.pid)
        self.connection = Connection(ours.detach())
        assert self.process.stdout
        self._printed = self.process.stdout
        self.output = self._printed.fileno()
        os.set_blocking(self.output, False)

    def read_output(self) -> bytes:
        """Return some of what it has printed, without waiting."""
        try:
            return os.read(self.output, _PIPE_BYTES)
        except BlockingIOError:
            return b""

    def exit_code(self, wait_s: float) -> int | None:
        """Return None if it still runs after this time."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.process.wait(wait_s)
        return None

    def kill(self) -> None:
        """End the process and all that it started."""
        if self.connection.closed:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self._cleanup.cancel()
        self.exit_code(wait_s=2)  # A hung driver can keep a process from dying.
        self.connection.close()
        self._printed.close()


def connect() -> Connection:
    """The child's first step."""
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return connection
