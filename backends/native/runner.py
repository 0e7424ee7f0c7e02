"""The Python end of runner.c, the process in which one kernel runs."""

import contextlib
import os
import select
import signal
import struct
import subprocess
import time
from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import chain
from pathlib import Path
from typing import Any

from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.deadline import Deadline
from tunefleet.devices.host.processes import describe_exit, is_own_crash
from tunefleet.search.expressions.operators import round_up
from tunefleet.workloads.plan import Call
from tunefleet.workloads.sized_launch import STAGES

_POLL_S = 0.25
_REPLY = struct.Struct("3q")
_RETURNED = struct.Struct("16xd")
"""The last word of a reply that is DONE."""
_NULL = -1
_VALUE_ALIGNMENT = 64


class Command(IntEnum):
    BIND = 0
    LAUNCH = 1
    SAMPLE_WARM = 2
    SAMPLE_COLD = 3
    SET_CALLS = 4
    REPEAT = 5


class Reply(IntEnum):
    DONE = 0
    GUARD_TOUCHED = 1
    ENDED = 2
    REFUSED = 3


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
    """Its methods raise TrialError. `returned` is the latest value that a loop has kept of its function."""

    def __init__(self, program: Sequence[str], loops: Sequence[tuple[Path, str]], turns: Turns) -> None:
        """`loops` has the library and the function for each launch."""
        self.returned = 0.0
        self._turns = turns
        their_commands, self._commands = os.pipe()
        self._replies, their_replies = os.pipe()
        theirs = (their_commands, their_replies)
        try:
            command = [*program, *map(str, [*theirs, *chain.from_iterable(loops)])]
            self._process = subprocess.Popen(command, pass_fds=theirs, process_group=0)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self.pid = self._process.pid
        self._poller = select.poll()
        self._poller.register(self._replies, select.POLLIN)
        self._bound: list[tuple[str, Any]] = []
        self._mapped: list[Any] = []
        """The runner knows memory by its descriptor, which must not be closed and given to another."""

    def bind(self, memory: Mapping[str, Any], calls: Sequence[Call], deadline: Deadline) -> None:
        """`memory` has shared memory, under the same names and in the same order each time."""
        is_first = not self._bound
        self._bound = list(memory.items())
        self._mapped += memory.values()
        described = b"".join(each.description() for each in memory.values())
        self._exchange(struct.pack("2q", Command.BIND, len(memory)) + described, deadline)
        if is_first:
            table = _call_table(calls, list(memory))
            self._exchange(struct.pack("2q", Command.SET_CALLS, len(table)) + table, deadline)

    def run(self, command: Command, deadline: Deadline) -> float:
        """Return the milliseconds that the timed calls take together."""
        return self._exchange(struct.pack("2q", command, 0), deadline) / 1e9

    def repeat(self, cycles: int, launches: int, cold: bool, deadline: Deadline) -> float:
        """As `Program.repeat`."""
        return self._exchange(struct.pack("4q", Command.REPEAT, cycles, launches, cold), deadline) / 1e9

    def _exchange(self, message: bytes, deadline: Deadline) -> int:
        self._turns.give(self)
        with contextlib.suppress(BrokenPipeError):  # The reply says why.
            while message:
                message = message[os.write(self._commands, message) :]
        self._wait(deadline)
        data = os.read(self._replies, _REPLY.size)
        if len(data) != _REPLY.size:
            raise TrialError(Status.CRASHED, "the process stopped answering")
        kind, value, offset = _REPLY.unpack(data)
        if kind != Reply.DONE:
            raise self._failure(kind, value, offset)
        (self.returned,) = _RETURNED.unpack(data)
        return int(value)

    def _wait(self, deadline: Deadline) -> None:
        left_s = deadline.limit_s
        while left_s > 0:
            began = time.monotonic()
            if self._poller.poll(1e3 * min(_POLL_S, left_s)):
                return
            # Time in which the whole machine stood still is not the kernel's.
            left_s -= min(time.monotonic() - began, 2 * _POLL_S)
        raise TrialError.of(deadline.overdue_result())

    def _failure(self, kind: int, value: int, offset: int) -> TrialError:
        """`value` is the position of the argument whose guard was touched, or the process's exit status."""
        if kind == Reply.GUARD_TOUCHED and 0 <= value < len(self._bound):
            name, memory = self._bound[value]
            where = f"at byte {offset:,}, past its end"
            if offset < 0:
                where = f"{-offset:,} byte(s) before its start"
            return TrialError(Status.MEMORY_ERROR, f"{name} ({memory.size:,} bytes): read or written {where}")
        if kind == Reply.REFUSED:
            return TrialError(Status.LAUNCH_ERROR, "the kernel could not be started")
        if kind != Reply.ENDED:
            return TrialError(Status.CRASHED, "the process stopped answering")
        code = os.waitstatus_to_exitcode(value)
        # No other kernel has run in this process, so such a crash needs no confirming.
        return TrialError(Status.CRASHED, f"the process {describe_exit(code)}", own_process=is_own_crash(code))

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
        self._bound = []  # `Turns` may keep this runner, and must not keep its memory.
        self._mapped = []


def _call_table(calls: Sequence[Call], arrays: list[str]) -> bytes:
    """Return the calls as runner.c reads them: a list of numbers, and then the values that are passed."""
    word_count = 1 + sum(3 + len(call.arguments) for call in calls)
    start = round_up(8 * word_count, _VALUE_ALIGNMENT)
    words = [len(calls)]
    values = bytearray()
    offsets: dict[int, int] = {}
    for call in calls:
        words += [call.launch, STAGES.index(call.stage), len(call.arguments)]
        for argument in call.arguments:
            if argument is None:
                words.append(_NULL)
            elif isinstance(argument, str):
                words.append(arrays.index(argument))
            else:
                if id(argument) not in offsets:
                    offsets[id(argument)] = start + len(values)
                    values += argument.tobytes().ljust(round_up(argument.nbytes, _VALUE_ALIGNMENT), b"\0")
                words.append(-offsets[id(argument)])
    return struct.pack(f"{word_count}q", *words).ljust(start, b"\0") + values
