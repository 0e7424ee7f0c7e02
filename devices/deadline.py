"""A few shared bytes in which the child says what it is doing and by when it should be done.

Shared memory, unlike a message, does not wake the parent on the core that is being measured.
"""

import math
import mmap
import os
import struct
import time
from dataclasses import dataclass
from enum import IntEnum

from tunefleet.core.results import Result, Status
from tunefleet.devices.host.shared_memory import memory_file

_LAYOUT = struct.Struct("ddii?")
_SET_UP_S = 120.0


class Step(IntEnum):
    OTHER = 0
    BUILD = 1
    LAUNCH = 2
    RACE = 3
    """A launch that is cut off early, as far slower than the best."""


@dataclass(frozen=True)
class Deadline:
    """How long one step may take."""

    step: Step
    limit_s: float = math.inf

    def overdue_result(self) -> Result:
        """Return the result of a config whose step has taken longer."""
        limit_s = self.limit_s
        if self.step is Step.RACE:
            message = f"stopped after {limit_s:.3g} s, as far slower than the best"
            return Result(Status.PRUNED, message, extra={"stopped_after_s": limit_s})
        if self.step is Step.BUILD:
            message = f"the build took more than {limit_s:g} s (--build-timeout)"
            return Result(Status.TIMEOUT, message, extra={"build_timeout_s": limit_s})
        message = f"a launch took more than {limit_s:g} s (--timeout)"
        return Result(Status.TIMEOUT, message, extra={"timeout_s": limit_s})


@dataclass(frozen=True)
class Activity:
    """`item` is the position of the config that is being worked on, in a request that has several.

    `joined` says that its code was built together with that of other configs.
    """

    began: float
    deadline: Deadline
    item: int
    joined: bool


class StepWatch:
    """The parent makes one and reads it. The child opens it by its `descriptor` and writes.

    `item` and `joined` are published with the next step. `build` is the deadline of one build.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = memory_file("tunefleet-watch", _LAYOUT.size)
        self.descriptor = descriptor
        self.item = 0
        self.joined = False
        self.build = Deadline(Step.BUILD, _SET_UP_S)
        self._shared = mmap.mmap(descriptor, _LAYOUT.size)

    def begin(self, deadline: Deadline) -> None:
        self._shared[:] = _LAYOUT.pack(time.monotonic(), deadline.limit_s, deadline.step, self.item, self.joined)

    def begin_build(self) -> None:
        self.begin(self.build)

    def end(self) -> None:
        """What follows is our own work, for which no config is blamed."""
        self.begin(Deadline(Step.OTHER))

    def read(self) -> Activity:
        began, limit_s, step, item, joined = _LAYOUT.unpack(self._shared[:])
        if not 0 <= step < len(Step):  # A kernel can write anywhere.
            step = Step.OTHER
        return Activity(began, Deadline(Step(step), limit_s), item, joined)

    def close(self) -> None:
        self._shared.close()
        os.close(self.descriptor)
