"""The Python end of runner.c: memory that both can reach, and the process in which one C kernel runs."""

import contextlib
import mmap
import os
import select
import signal
import struct
import subprocess
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.devices.backend import Deadline, Extent, TrialError
from tunefleet.devices.deadline import overdue_result
from tunefleet.devices.host.cleanup import describe_exit
from tunefleet.devices.host.shared_memory import memory_file
from tunefleet.search.expressions.operators import round_up

AGAINST_END, AGAINST_START = "against the guard page after it", "against the guard page before it"
LEAST_ALIGNED = "with no array aligned more than its elements are; if the kernel needs more, state that with `align`"
_OWN_SIGNALS = (signal.SIGSEGV, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGTRAP)
_POLL_S = 0.25
_REPLY = struct.Struct("3q")


class Command(IntEnum):
    BIND, LAUNCH, SAMPLE_WARM, SAMPLE_COLD = range(4)


class Reply(IntEnum):
    DONE, GUARD_TOUCHED, ENDED, REFUSED = range(4)


class SharedMemory:
    """The runner maps this between two guard pages. The array lies as close to one as its extent allows."""

    def __init__(self, extent: Extent, placement: str) -> None:
        self.size, readable = extent.size, extent.size + extent.overread
        self._total = round_up(readable, mmap.PAGESIZE) + mmap.PAGESIZE
        against_end = self._total - round_up(readable, extent.align)
        self.lead = {AGAINST_END: against_end, AGAINST_START: 0, LEAST_ALIGNED: extent.align}[placement]
        self.tail = self._total - self.size - self.lead
        self._file, self._bytes = self._allocate(self._total)
        self._restore_file = -1

    def _allocate(self, size: int) -> tuple[int, Array]:
        file = memory_file("tunefleet-buffer", size)
        weakref.finalize(self, os.close, file)
        return file, np.frombuffer(mmap.mmap(file, size), np.uint8)

    @contextlib.contextmanager
    def view(self, write: bool) -> Iterator[Array]:
        yield self._bytes

    def restore_before_timing(self, values: Array) -> None:
        self._restore_file, copy = self._allocate(self.size)
        copy[:] = values.view(np.uint8)

    def description(self) -> bytes:
        return struct.pack("5q16x", self._file, self._total, self.lead, self.size, self._restore_file)


class Turns:
    """Lets one runner at a time use the processor, since a kernel's threads may spin while it waits for its turn."""

    def __init__(self) -> None:
        self._awake: Runner | None = None

    def give(self, runner: "Runner | None") -> None:
        if runner is not self._awake:
            if self._awake:
                self._awake.send(signal.SIGSTOP)
            if runner:
                runner.send(signal.SIGCONT)
            self._awake = runner


class Runner:
    """Its methods raise TrialError."""

    def __init__(self, program: Sequence[str], library: Path, function: str, turns: Turns) -> None:
        self._turns = turns
        (their_commands, self._commands), (self._replies, their_replies) = os.pipe(), os.pipe()
        theirs = (their_commands, their_replies)
        try:
            command = [*program, str(library), function, *map(str, theirs)]
            self._process = subprocess.Popen(command, pass_fds=theirs, process_group=0)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self._poller = select.poll()
        self._poller.register(self._replies, select.POLLIN)
        self._bound: list[tuple[str, Any]] = []

    def bind(self, arguments: Mapping[str, Any], deadline: Deadline) -> None:
        """Each argument is shared memory or a NumPy scalar."""
        self._bound = list(arguments.items())
        described = (
            value.description() if isinstance(value, SharedMemory) else struct.pack("q32x16s", -1, value.tobytes())
            for value in arguments.values()
        )
        self._exchange(struct.pack("2q", Command.BIND, len(arguments)) + b"".join(described), deadline)

    def run(self, command: Command, deadline: Deadline) -> float:
        """Return the milliseconds of one call."""
        return self._exchange(struct.pack("2q", command, 0), deadline) / 1e9

    def _exchange(self, message: bytes, deadline: Deadline) -> int:
        self._turns.give(self)
        with contextlib.suppress(BrokenPipeError):  # The reply says why.
            os.write(self._commands, message)
        left_s = deadline.limit_s
        while True:
            began = time.monotonic()
            if self._poller.poll(1e3 * min(_POLL_S, left_s)):
                break
            # Time in which the whole machine stood still is not the kernel's.
            if (left_s := left_s - min(time.monotonic() - began, 2 * _POLL_S)) <= 0:
                raise TrialError.of(overdue_result(deadline.step, deadline.limit_s))
        data = os.read(self._replies, _REPLY.size)
        kind, first, second = _REPLY.unpack(data) if len(data) == _REPLY.size else (None, 0, 0)
        if kind == Reply.DONE:
            return int(first)
        if kind == Reply.GUARD_TOUCHED and 0 <= first < len(self._bound):
            name, memory = self._bound[first]
            where = f"{-second:,} byte(s) before its start" if second < 0 else f"at byte {second:,}, past its end"
            raise TrialError(Status.MEMORY_ERROR, f"{name} ({memory.size:,} bytes): read or written {where}")
        if kind == Reply.REFUSED:
            raise TrialError(Status.LAUNCH_ERROR, "the kernel could not be started")
        if kind != Reply.ENDED:
            raise TrialError(Status.CRASHED, "the process stopped answering")
        code = os.waitstatus_to_exitcode(first)
        # No other kernel has run in this process, so such a crash needs no confirming.
        raise TrialError(Status.CRASHED, f"the process {describe_exit(code)}", own_process=-code in _OWN_SIGNALS)

    def send(self, number: signal.Signals) -> None:
        """Signal all that the kernel has started. The watcher is never left stopped, since it ends them if we die."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)
                os.kill(self._process.pid, signal.SIGCONT)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        self._process.wait()
        os.close(self._commands)
        os.close(self._replies)
