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


class Step(IntEnum):
    OTHER = 0
    BUILD = 1
    LAUNCH = 2
    RACE = 3
    """A launch that is cut off early, as far slower than the best."""


@dataclass(frozen=True)
class Activity:
    """`item` is the position of the config that is being worked on, in a request that has several.

    `joined` says that its code was built together with that of other configs.
    """

    began: float
    limit_s: float
    step: Step
    item: int
    joined: bool


class StepWatch:
    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = memory_file("tunefleet-watch", _LAYOUT.size)
        self.descriptor = descriptor
        self.item = 0
        self.joined = False
        self._shared = mmap.mmap(descriptor, _LAYOUT.size)

    def begin(self, step: Step, limit_s: float = math.inf) -> None:
        self._shared[:] = _LAYOUT.pack(time.monotonic(), limit_s, step, self.item, self.joined)

    def read(self) -> Activity:
        began, limit_s, step, item, joined = _LAYOUT.unpack(self._shared[:])
        return Activity(began, limit_s, Step(step) if 0 <= step < len(Step) else Step.OTHER, item, joined)

    def close(self) -> None:
        self._shared.close()
        os.close(self.descriptor)


def overdue_result(step: Step, limit_s: float) -> Result:
    if step is Step.RACE:
        return Result(
            Status.PRUNED,
            f"stopped after {limit_s:.3g} s, as far slower than the best",
            extra={"stopped_after_s": limit_s},
        )
    if step is Step.BUILD:
        message = f"the build took more than {limit_s:g} s (--build-timeout)"
        return Result(Status.TIMEOUT, message, extra={"build_timeout_s": limit_s})
    return Result(Status.TIMEOUT, f"a launch took more than {limit_s:g} s (--timeout)", extra={"timeout_s": limit_s})
