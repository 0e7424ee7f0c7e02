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

from tunefleet.devices.backend import Deadline, TrialError
from tunefleet.devices.endings import describe_exit, overdue_result
from tunefleet.devices.memory_files import memory_file
from tunefleet.search.operators import round_up
from tunefleet.search.trials import Status
from tunefleet.search.vectorised import Array

ALIGNMENT = 64
AGAINST_END, AGAINST_START = "against the guard page after it", "against the guard page before it"
_POLL_S = 0.25
_REPLY = struct.Struct("3q")


class Command(IntEnum):
    BIND, LAUNCH, SAMPLE_WARM, SAMPLE_COLD = range(4)


class Reply(IntEnum):
    DONE, GUARD_TOUCHED, ENDED, REFUSED = range(4)


class SharedMemory:
    """The runner maps this between two guard pages, and the array lies as close to one as its alignment allows."""

    def __init__(self, size: int, align: int | None, placement: str) -> None:
        self.size = size
        self._total = round_up(size, mmap.PAGESIZE) + mmap.PAGESIZE
        self.tail = -size % (align or ALIGNMENT) if placement == AGAINST_END else self._total - size
        self.lead = self._total - size - self.tail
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


class Runner:
    """Its methods raise TrialError."""

    def __init__(self, program: Sequence[str], library: Path, function: str) -> None:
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
        how = describe_exit(os.waitstatus_to_exitcode(first)) if kind == Reply.ENDED else "stopped answering"
        raise TrialError(Status.CRASHED, f"the process {how}")

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._commands)
        os.close(self._replies)
