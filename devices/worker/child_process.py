"""The worker's handle on its child process, which it watches and can kill at any time."""

import os
import select
import signal
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunefleet.core.errors import TuneError
from tunefleet.devices.deadline import Activity, Step, StepWatch
from tunefleet.devices.host.cpu import pin_process, spread_threads
from tunefleet.devices.host.environment import child_environment
from tunefleet.devices.host.helper_process import HelperProcess
from tunefleet.devices.host.memory_watch import MemoryWatch
from tunefleet.devices.host.processes import describe_exit
from tunefleet.devices.protocol import Open, Reply, Request, Response
from tunefleet.workloads.outside_files import OutsideFiles

_POLL_S = 0.1
_PAUSE_S = 0.5
_OTHER_WORK_S = 600.0
_OUTPUT_KEPT = 4000


@dataclass(eq=False)
class ChildLostError(Exception):
    """The child died, or was killed for being `overdue`. `outside` means that something else stopped or killed it."""

    ending: str
    activity: Activity
    overdue: bool
    outside: bool

    def __str__(self) -> str:
        return self.ending


class ClosedError(Exception):
    """The owner of the child is being closed."""


class ChildProcess:
    """It inherits the CPU affinity of the thread that starts it. `output` is the end of what it printed.

    It imports the back end of `language` at once, so that it can wait as a spare. OpenMP's threads are bound to
    `thread_cpus`, if there are any. `built_from` has the outside files that its builds have read.
    """

    def __init__(
        self,
        language: str,
        cache: Path,
        scratch: Path,
        cancelled: threading.Event,
        threads: int = 1,
        thread_cpus: Sequence[int] = (),
    ) -> None:
        self.output = ""
        self.is_spoiled = False
        self.built_from: OutsideFiles = {}
        self.cancelled = cancelled
        self._watch = StepWatch()
        self._helper = HelperProcess(
            "tunefleet.devices.trial.main",
            arguments=[str(self._watch.descriptor), str(cache), str(threads), language],
            shared_descriptors=[self._watch.descriptor],
            folder=scratch,
            environment=child_environment(cache, scratch, threads, thread_cpus),
        )
        self._pid = self._helper.process.pid
        self.memory = MemoryWatch(self._pid)

    def ask(self, request: Request[Reply]) -> Reply:
        """After a ChildLostError, the child is gone."""
        self.output = ""
        self._watch.end()
        if isinstance(request, Open):
            self.memory.grant(request.case.instance.data_bytes)
        try:
            self._helper.connection.send(request)
            self._wait()
            response: Response[Reply] = self._helper.connection.recv()
            self.built_from |= response.newly_read
            self.is_spoiled = response.is_spoiled
        except (ChildLostError, ClosedError):
            raise
        except Exception:  # A kernel can close the channel, or write anything to it.
            raise self._lose(overdue=False) from None
        if isinstance(response.reply, TuneError):
            raise response.reply
        return response.reply

    @property
    def activity(self) -> Activity:
        return self._watch.read()

    def pin(self, cpus: Iterable[int]) -> None:
        pin_process(self._pid, cpus)

    def spread_threads(self, cpus: Sequence[int]) -> None:
        spread_threads(self._pid, cpus)

    def _wait(self) -> None:
        """Return when the response is there."""
        channel = self._helper.connection.fileno()
        output = self._helper.output
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        poller.register(output, select.POLLIN)
        last_look = awake_since = time.monotonic()
        while True:
            ready = dict(poller.poll(_POLL_S * 1000))
            if output in ready and not self._read_output():
                poller.unregister(output)
            if complaint := self.memory.complaint():
                activity = self._watch.read()
                self.kill()
                raise ChildLostError(complaint, activity, overdue=False, outside=False)
            if channel in ready:
                return
            if self.cancelled.is_set():
                raise ClosedError
            now = time.monotonic()
            if now - last_look > _PAUSE_S:
                awake_since = now  # The whole machine stood still, which is not the config's fault.
            last_look = now
            if _is_overdue(self._watch.read(), now, awake_since):
                raise self._lose(overdue=True)

    def _read_output(self) -> bool:
        """Return whether there was any."""
        data = self._helper.read_output()
        self.output += data[-_OUTPUT_KEPT:].decode(errors="replace")
        self.output = self.output[-_OUTPUT_KEPT:]
        return bool(data)

    def _lose(self, overdue: bool) -> ChildLostError:
        activity = self._watch.read()
        code = self._helper.exit_code(wait_s=0 if overdue else 1)
        if code is None:
            ending = "stopped answering"
            outside = os.waitid(os.P_PID, self._pid, os.WSTOPPED | os.WNOHANG) is not None
        else:
            ending = describe_exit(code)
            outside = code in (-signal.SIGKILL, -signal.SIGTERM)
        self._read_output()
        self.kill()
        return ChildLostError(ending, activity, overdue, outside)

    def kill(self) -> None:
        """End the child and all that it started, compilers included."""
        if not self._helper.connection.closed:
            self._helper.kill()
            self._watch.close()


def _is_overdue(activity: Activity, now: float, awake_since: float) -> bool:
    spent_s = now - max(activity.began, awake_since)
    if activity.deadline.step is Step.OTHER:
        return spent_s > _OTHER_WORK_S
    return spent_s > activity.deadline.limit_s
