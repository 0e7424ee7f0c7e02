"""A child process for users' Python code, where it cannot hang or end a job."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection, wait
from typing import Any

from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.host.cleanup import CleanupShell, describe_exit

_PIPE_BYTES = 1 << 16
_POLL_S = 0.1
_OWN_WORK_S = 600.0


class CodeLostError(InputError):
    """The child has ended or hung, and is gone."""


class CodeProcess:
    """Runs `module`, which calls `connect`. What it prints goes to our standard error, since our output may be JSON.

    The child answers a request with a tuple or a `TuneError`. Before that, it sends the name of each of the user's
    functions as it calls it, and that call then has `limit_s`. `name` stands for the child's own work.
    """

    def __init__(self, module: str, name: str, limit_s: float, closing: threading.Event | None = None) -> None:
        self._name, self._limit_s, self._closing = name, limit_s, closing or threading.Event()
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._cleanup = CleanupShell.for_group(self._process.pid)
        self._connection = Connection(ours.detach())
        assert self._process.stdout
        self._printed = self._process.stdout
        os.set_blocking(self._printed.fileno(), False)
        self.send(list(map(os.path.abspath, sys.path)))

    @property
    def is_alive(self) -> bool:
        return not self._connection.closed

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `ask` says why.
            self._connection.send(message)

    def ask(self, request: object) -> tuple[Any, ...]:
        running, limit_s, how = self._name, _OWN_WORK_S, "stopped answering"
        answer = None
        self.send(request)
        try:
            while isinstance(answer := self._receive(limit_s), str):
                running, limit_s = answer, self._limit_s
        except TimeoutError:
            how = f"took more than {limit_s:g} s (--build-timeout)"
        except Exception:  # The code can close the channel, or write anything to it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                how = describe_exit(self._process.wait(1))
        if isinstance(answer, tuple):
            return answer
        if isinstance(answer, TuneError):
            raise answer
        self.close()
        raise CodeLostError(f"{running} {how}")

    def _receive(self, limit_s: float) -> object:
        while limit_s > 0 and not self._closing.is_set():
            began = time.monotonic()
            ready = wait([self._connection, self._printed.fileno()], min(_POLL_S, limit_s))
            if printed := self._printed.read(_PIPE_BYTES):
                with contextlib.suppress(OSError, ValueError):
                    sys.stderr.write(printed.decode(errors="replace"))
            if self._connection in ready:
                return self._connection.recv()
            if self._process.poll() is not None:  # Something that it forked may hold the channel open.
                raise EOFError
            limit_s -= min(time.monotonic() - began, 2 * _POLL_S)  # A machine that stood still is not charged.
        raise TimeoutError

    def close(self) -> None:
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._cleanup.cancel()
            self._process.wait()
            self._connection.close()
            self._printed.close()


def connect() -> Connection:
    """The child's first step."""
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:] = connection.recv()
    return connection
