"""Makes a workload's data in the background. Its code runs in a child, where it cannot hang or end a job."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue

from tunefleet.devices.endings import describe_exit
from tunefleet.devices.lifeline import Lifeline, Scratch
from tunefleet.search.axes import format_config
from tunefleet.search.errors import InputError, TuneError
from tunefleet.workloads.dataset import Dataset, Draw, make_dataset
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.outside_files import OutsideFiles

_KEPT = 4
_PIPE_BYTES = 1 << 16
_POLL_S = 0.1
_OWN_WORK_S = 600.0


class DataMaker:
    """`limit_s` bounds each call of the workload's code. `outside` has the further files that it has read."""

    def __init__(self, workload: Workload, limit_s: float) -> None:
        self.outside: OutsideFiles = {}
        self._workload, self._limit_s = workload, limit_s
        self._child: _CodeProcess | None = None
        self._kept: dict[str, Future[Dataset]] = {}
        self._orders = SimpleQueue[tuple[Draw, Future[Dataset]] | None]()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="data-maker", daemon=True)
        self._thread.start()

    def make(self, draw: Draw, keep: bool = False) -> Future[Dataset]:
        """The last few that were asked for with `keep` are made only once."""
        if made := self._kept.get(repr(draw)):
            return made
        self._orders.put((draw, made := Future[Dataset]()))
        if keep:
            self._kept = dict([*self._kept.items(), (repr(draw), made)][-_KEPT:])
        return made

    def close(self) -> None:
        self._closing.set()
        self._orders.put(None)
        self._thread.join(2)

    def _serve(self) -> None:
        while (order := self._orders.get()) and not self._closing.is_set():
            try:
                order[1].set_result(self._make(order[0]))
            except Exception as error:
                order[1].set_exception(error)
            del order
        if self._child:
            self._child.kill()

    def _make(self, draw: Draw) -> Dataset:
        if not self._workload.has_code:
            return make_dataset(Instance(self._workload, draw.problem), draw.seed, draw.reach)
        if not (self._child and self._child.is_alive):
            self._child = _CodeProcess(self._workload, self._closing)
        dataset, read = self._child.ask(draw, self._limit_s)
        self.outside = read | self.outside
        return dataset


class _CodeProcess:
    """What it prints goes to our standard error, since standard output may be JSON."""

    def __init__(self, workload: Workload, closing: threading.Event) -> None:
        self._origin, self._closing = workload.origin, closing
        self._scratch = Scratch("tunefleet-code-")
        ours, theirs = socket.socketpair()
        with theirs:
            program = [sys.executable, "-P", "-u", "-m", "tunefleet.devices.data_child"]
            self._process = subprocess.Popen(
                [*program, str(theirs.fileno()), str(self._scratch.path.resolve())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._lifeline = Lifeline.for_group(self._process.pid)
        self._connection = Connection(ours.detach())
        assert self._process.stdout
        self._printed = self._process.stdout
        os.set_blocking(self._printed.fileno(), False)
        with contextlib.suppress(OSError):  # `ask` says why.
            self._connection.send(list(map(os.path.abspath, sys.path)))
            self._connection.send(workload)

    @property
    def is_alive(self) -> bool:
        return not self._connection.closed

    def ask(self, draw: Draw, limit_s: float) -> tuple[Dataset, OutsideFiles]:
        running, answer = f"{self._origin}: the process that makes the data", None
        with contextlib.suppress(OSError):
            self._connection.send(draw)
        try:
            answer = self._receive(_OWN_WORK_S)
            while isinstance(answer, str):  # It names each function as it calls it.
                running, answer = answer, None
                answer = self._receive(limit_s)
        except TimeoutError:
            how = f"took more than {limit_s:g} s (--build-timeout)"
        except Exception:  # The code can close the channel, or write anything to it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            how = "stopped answering" if self._process.returncode is None else describe_exit(self._process.returncode)
        if isinstance(answer, tuple):
            return answer
        if isinstance(answer, TuneError):
            raise answer
        self.kill()
        raise InputError(f"{running} {how}{f' for {format_config(draw.problem)}' if draw.problem else ''}")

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

    def kill(self) -> None:
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._lifeline.cancel()
            self._process.wait()
            self._connection.close()
            self._printed.close()
            self._scratch.remove()
