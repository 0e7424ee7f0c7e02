"""What a back end provides. Everything else about a trial is shared."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from tunefleet.core.results import Result, Status
from tunefleet.core.values import Array
from tunefleet.devices.deadline import Step
from tunefleet.devices.protocol import Case, Reuse
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.outside_files import OutsideFiles

_MESSAGE_CHARACTERS = 8000


class TrialError(Exception):
    """Ends a trial with a failed result."""

    def __init__(self, status: Status, message: str, bad_workload: bool = False, **extra: Any) -> None:
        super().__init__(message)
        if len(message) > _MESSAGE_CHARACTERS:
            message = message[:_MESSAGE_CHARACTERS] + "\n[cut]"
        self.result = Result(status, message, bad_workload=bad_workload, extra=extra)

    @classmethod
    def of(cls, result: Result) -> "TrialError":
        return cls(result.status, result.message, result.bad_workload, **result.extra)


@dataclass(frozen=True)
class Deadline:
    """How long one launch may take."""

    step: Step
    limit_s: float


@dataclass(frozen=True)
class Extent:
    """An array's bytes: all of them, those of one row, its least alignment, and those past it that may be read."""

    size: int
    row: int = 0
    align: int = 1
    overread: int = 0


class Memory(Protocol):
    """One array argument's bytes, with `lead` guard bytes before them and `tail` after."""

    lead: int
    tail: int

    def view(self, write: bool) -> AbstractContextManager[Array]:
        """Give the host all the bytes, guards included."""

    def restore_before_timing(self, values: Array) -> None:
        """From now on, write these values before each timed launch, outside the timed region."""


class Program(Protocol):
    """A built config. `compile_ms` grows if the first launch generates code."""

    log: str
    compile_ms: float

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        """Run once on the memory as it is, and return the milliseconds that it took."""

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        """Return the milliseconds of one launch on restored memory."""

    def close(self) -> None: ...


class Backend(Protocol):
    """Its methods raise TrialError."""

    placements: Sequence[str]
    """The ways in which buffers are laid out. A config is checked in each, and timed in the last."""
    awkward_placements: Sequence[str]
    """Further ways, in which only a config that may win is checked."""
    built_from: OutsideFiles
    """The files from outside the workload that its builds have read."""

    def prove(self) -> None:
        """Build and launch a small kernel, and check its result."""

    def allocate(self, extent: Extent, placement: str) -> Memory: ...

    def build(self, case: Case, plan: Plan, reuse: Reuse) -> Program: ...

    def prepare(self, case: Case, plans: Sequence[Plan], limit_s: float, singles: bool) -> None:
        """Build ahead what `build` will be asked for."""
