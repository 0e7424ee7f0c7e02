"""A child process for users' Python code, where it cannot hang or end a job."""

import contextlib
import os
import sys
import threading
import time
from multiprocessing.connection import wait
from typing import Any

from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.host.helper_process import HelperProcess
from tunefleet.devices.host.memory_watch import MemoryWatch
from tunefleet.devices.host.processes import describe_exit

_POLL_S = 0.1
_OWN_WORK_S = 600.0


class CodeLostError(InputError):
    """The child has ended, hung or taken too much memory, and is gone."""


class CodeProcess:
    """Runs `module`, which calls `connect`. What it prints goes to our standard error, since our output may be JSON.

    The child answers a request with a tuple or a `TuneError`. Before that, it sends the name of each of the user's
    functions as it calls it, and that call then has `limit_s`. `name` stands for the child's own work.
    With a `hash_seed`, sets have the same order in every run.
    """

    def __init__(
        self,
        module: str,
        name: str,
        limit_s: float,
        closing: threading.Event | None = None,
        hash_seed: int | None = None,
    ) -> None:
        self._name = name
        self._limit_s = limit_s
        self._closing = closing or threading.Event()
        environment = None if hash_seed is None else os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        self._scratch: ScratchFolder | None = None
        self._helper = HelperProcess(module, environment=environment)
        self.memory = MemoryWatch(self._helper.process.pid)
        self.send(list(map(os.path.abspath, sys.path)))

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `ask` says why.
            self._helper.connection.send(message)

    def send_with_folder(self, message: object) -> None:
        """Also send a folder in which to unpack a workload. It lasts as long as the child."""
        self._scratch = ScratchFolder("tunefleet-code-")
        self.send((message, self._scratch.path.resolve()))

    def ask(self, request: object) -> tuple[Any, ...]:
        running = self._name
        limit_s = _OWN_WORK_S
        ending = "stopped answering"
        answer = None
        self.send(request)
        try:
            answer = self._receive(limit_s)
            while isinstance(answer, str):
                running = answer
                limit_s = self._limit_s
                answer = self._receive(limit_s)
        except TimeoutError:
            ending = f"took more than {limit_s:g} s (--build-timeout)"
        except MemoryError as complaint:
            ending = str(complaint) or "gave an answer that does not fit in memory"
        except Exception:  # The code can close the channel, or write anything to it.
            code = self._helper.exit_code(wait_s=1)
            if code is not None:
                ending = describe_exit(code)
        if isinstance(answer, tuple):
            return answer
        if isinstance(answer, TuneError):
            raise answer
        self.close()
        raise CodeLostError(f"{running} {ending}")

    def _receive(self, limit_s: float) -> object:
        helper = self._helper
        while limit_s > 0 and not self._closing.is_set():
            began = time.monotonic()
            ready = wait([helper.connection, helper.output], min(_POLL_S, limit_s))
            if printed := helper.read_output():
                with contextlib.suppress(OSError, ValueError):
                    sys.stderr.write(printed.decode(errors="replace"))
            if complaint := self.memory.complaint():
                raise MemoryError(complaint)
            if helper.connection in ready:
                return helper.connection.recv()
            if helper.process.poll() is not None:  # Something that it forked may hold the channel open.
                raise EOFError
            limit_s -= min(time.monotonic() - began, 2 * _POLL_S)  # A machine that stood still is not charged.
        raise TimeoutError

    def close(self) -> None:
        self._helper.kill()
        if self._scratch:
            self._scratch.remove()
            self._scratch = None
