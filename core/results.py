"""What is known about one evaluation of one config."""

import math
import statistics
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from tunefleet.core.values import Config


class Status(StrEnum):
    OK = "ok"
    WRONG_RESULT = "wrong_result"
    MEMORY_ERROR = "memory_error"
    COMPILE_ERROR = "compile_error"
    LAUNCH_ERROR = "launch_error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    PRUNED = "pruned"
    UNSUPPORTED = "unsupported"


WRONG = (Status.WRONG_RESULT, Status.MEMORY_ERROR)
"""A config that has had one of these once is wrong, however often it passes."""


class Phase(StrEnum):
    SEARCH = "search"
    FINAL = "final"
    CONTROL = "control"
    VERIFY = "verify"


def pruning_cutoff_s(best_ms: float) -> float:
    """Return how long a launch may take before it is clear that it cannot win."""
    return max(1.0, 20 * best_ms / 1e3)


def rankable(time_ms: float | None) -> bool:
    """Whether a timing can be believed."""
    return time_ms is not None and math.isfinite(time_ms) and time_ms > 0


@dataclass(frozen=True, slots=True)
class Result:
    """`bad_workload` marks a failure that lies in the workload's description, not in the config."""

    status: Status
    message: str = ""
    samples_ms: tuple[float, ...] = ()
    compile_ms: float | None = None
    wall_ms: float | None = None
    cpu_mhz: float | None = None
    bad_workload: bool = False
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return self.status is Status.OK

    @property
    def is_misdeed(self) -> bool:
        """Whether the kernel was seen to do wrong, where nothing else could have done it."""
        return self.status in WRONG or bool(self.extra.get("own_process"))

    @property
    def time_ms(self) -> float | None:
        """The median of the believable samples, if the config is correct."""
        samples = [sample for sample in self.samples_ms if rankable(sample)]
        if not self.ok or not samples:
            return None
        return statistics.median(samples)


@dataclass(frozen=True, slots=True)
class Trial:
    """A result with its place in a study. `worker` and `node` are empty if the config never ran."""

    number: int
    phase: Phase
    config: Config
    result: Result
    worker: str = ""
    node: str = ""
