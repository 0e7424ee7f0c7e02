"""The parent's handle on a child process: it can be killed at any time, and it dies with the parent."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tunefleet.core.errors import TuneError
from tunefleet.devices.deadline import Activity, Step, StepWatch
from tunefleet.devices.host.cleanup import CleanupShell, describe_exit
from tunefleet.devices.host.cpu import pin_process, spread_threads
from tunefleet.devices.host.environment import child_environment
from tunefleet.devices.protocol import Request
from tunefleet.workloads.outside_files import OutsideFiles

_POLL_S = 0.1
_PAUSE_S = 0.5
_OTHER_WORK_S = 600.0
_OUTPUT_KEPT = 4000


class ChildLostError(Exception):
    """The child died, or was killed for being `overdue`. `outside` means that something else stopped or killed it."""

    def __init__(self, how: str, activity: Activity, overdue: bool, outside: bool) -> None:
        super().__init__(how)
        self.activity, self.overdue, self.outside = activity, overdue, outside


class ClosedError(Exception):
    """The owner of the child is being closed."""


class ChildProcess:
    """It inherits the CPU affinity of the thread that starts it. `output` is the end of what it printed.

    It imports the back end of `language` at once, so that it can wait as a spare. OpenMP's threads get `places`.
    `built_from` has the outside files that its builds have read.
    """

    def __init__(
        self,
        cache: Path,
        scratch: Path,
        threads: int,
        cancelled: threading.Event,
        language: str = "",
        places: Sequence[int] = (),
    ) -> None:
        self.output = ""
        self.built_from: OutsideFiles = {}
        self._cancelled = cancelled
        self._watch = StepWatch()
        ours, theirs = socket.socketpair()
        with theirs:
            shared = (theirs.fileno(), self._watch.descriptor)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tunefleet.devices.trial.main", *map(str, shared), str(cache), language],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=shared,
                cwd=scratch,
                env=child_environment(cache, scratch, threads, places),
                process_group=0,
            )
        self._cleanup = CleanupShell.for_group(self._process.pid)
        self._connection = Connection(ours.detach())
        assert self._process.stdout
        self._printed = self._process.stdout
        os.set_blocking(self._printed.fileno(), False)

    def ask(self, request: Request) -> Any:
        """Return the child's answer. After a ChildLostError, the child is gone."""
        self.output = ""
        self._watch.begin(Step.OTHER)
        try:
            self._connection.send(request)
            self._wait()
            answer, read = self._connection.recv()
            self.built_from |= read
        except (ChildLostError, ClosedError):
            raise
        except Exception:  # A kernel can close the channel, or write anything to it.
            raise self._lose(overdue=False) from None
        if isinstance(answer, TuneError):
            raise answer
        return answer

    @property
    def activity(self) -> Activity:
        return self._watch.read()

    def pin(self, cpus: Iterable[int]) -> None:
        pin_process(self._process.pid, cpus)

    def spread_threads(self, cpus: Sequence[int]) -> None:
        spread_threads(self._process.pid, cpus)

    def _wait(self) -> None:
        poller = select.poll()
        for channel in (self._connection.fileno(), self._printed.fileno()):
            poller.register(channel, select.POLLIN)
        looked = awake_since = time.monotonic()
        while True:
            ready = dict(poller.poll(_POLL_S * 1000))
            if self._printed.fileno() in ready and not self._read_output():
                poller.unregister(self._printed.fileno())
            if self._connection.fileno() in ready:
                return
            if self._cancelled.is_set():
                raise ClosedError
            now, activity = time.monotonic(), self._watch.read()
            if now - looked > _PAUSE_S:
                awake_since = now  # The whole machine stood still, which is not the config's fault.
            looked = now
            limit_s = _OTHER_WORK_S if activity.step is Step.OTHER else activity.limit_s
            if now - max(activity.began, awake_since) > limit_s:
                raise self._lose(overdue=True)

    def _read_output(self) -> bool:
        try:
            data = os.read(self._printed.fileno(), 1 << 16)
        except BlockingIOError:
            return False
        self.output = (self.output + data[-_OUTPUT_KEPT:].decode(errors="replace"))[-_OUTPUT_KEPT:]
        return bool(data)

    def _lose(self, overdue: bool) -> ChildLostError:
        activity = self._watch.read()
        if not overdue:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        code = self._process.poll()
        stopped = code is None and os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG) is not None
        self._read_output()
        self.kill()
        how = "stopped answering" if code is None else describe_exit(code)
        return ChildLostError(how, activity, overdue, stopped or code in (-signal.SIGKILL, -signal.SIGTERM))

    def kill(self) -> None:
        """End the child and all that it started, compilers included."""
        if self._connection.closed:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._cleanup.cancel()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A hung driver can keep a process from dying.
            self._process.wait(2)
        self._connection.close()
        self._printed.close()
        self._watch.close()
