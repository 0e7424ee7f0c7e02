"""What a back end provides. Everything else about a trial is shared.

A back end lives in the child process, which finds it through `Language.backend`. Whatever can go wrong with one
config is raised as a TrialError.
"""

import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any, Protocol

from tunefleet.core.errors import TuneError
from tunefleet.core.results import Result, Status
from tunefleet.core.values import Array
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.devices.device import Device
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.outside_files import OutsideFiles
from tunefleet.workloads.plan import Plan

_MESSAGE_CHARACTERS = 8000
_GUARD_ROWS = 16
_LEAST_GUARD_BYTES = 64 << 10
_AMPLE_GUARD_BYTES = 1 << 20
_MOST_GUARD_BYTES = 16 << 20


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

    def with_circumstance(self, circumstance: str) -> "TrialError":
        message = f"{self.result.message} ({circumstance})"
        return self.of(replace(self.result, message=message))


class BusyError(TuneError):
    """A GPU that serves one process at a time is held by another. It is not broken."""


class NoEnergyError(Exception):
    """Says why energy cannot be measured, and what would mend that."""


@dataclass(frozen=True)
class Context:
    """What a back end gets from its process.

    It serves `language`, may keep files in `cache`, and runs a kernel on `threads` of the host's threads. It tells
    `watch` of every step that could hang, and the worker kills the process if that step takes too long.
    """

    cache: Path
    watch: StepWatch
    threads: int
    language: str


class Reuse(Enum):
    """Which earlier build of a config may serve."""

    ANY = "a build that is shared with other configs will do"
    JOINED = "the build that it shares with other configs, if there is one"
    ALONE = "the config must have been built by itself"
    RECENT = "build it again, unless this process has done so for an earlier study"
    NONE = "build it again"

    @property
    def is_own_build(self) -> bool:
        return self in (Reuse.ALONE, Reuse.RECENT, Reuse.NONE)


@dataclass(frozen=True)
class MemorySpec:
    """One array to allocate, in one of the back end's placements. All numbers count bytes.

    `row` is the likely stride of a stray access, `align` is the least alignment, and `overread` is how far past the
    end the kernel may read.
    """

    size: int
    placement: str
    row: int = 0
    align: int = 1
    overread: int = 0

    @property
    def guard_bytes(self) -> int:
        """The least guard where no guard page can help: a tile's worth of short rows, or two long ones."""
        rows = min(_GUARD_ROWS * self.row, max(_AMPLE_GUARD_BYTES, 2 * self.row))
        return min(max(rows, _LEAST_GUARD_BYTES), _MOST_GUARD_BYTES)


class Memory(Protocol):
    """One array argument's bytes, with `lead` guard bytes before them and `tail` after. Either may be 0."""

    lead: int
    tail: int

    def view(self, write: bool) -> AbstractContextManager[Array]:
        """Give the host all the bytes, guards included. With `write`, it sets every one, and need not see them."""

    def restore_before_timing(self, values: Array) -> None:
        """From now on, write these values before each timed launch, outside the timed region."""


class Program(Protocol):
    """A built config, with all the launches of its plan. `compile_ms` grows if the first launch generates code."""

    log: str
    compile_ms: float
    identity: str = ""
    """The same for programs with the same machine code, launches and scalars, if the back end `finds_twins`."""
    times_every_launch: bool = True
    """Whether the time that `launch` returns is as good as a sample."""
    refusal: str = ""
    """Why the device could not launch it, if that is known without trying."""
    pid: int | None = None
    """The process whose further threads and children run it, unless that is this one."""

    untimed_ms: float = 0
    """How much longer than the time that it returned its latest launch took, as a command's start does."""
    written: Mapping[str, Path] = {}
    """The files that its latest launch has written, which must equal the default config's."""
    readings: Mapping[str, Sequence[float]] = {}
    """For each metric that it gives anew with every launch, all the values so far."""

    def details(self) -> dict[str, Any]:
        """Return what to store with its trial, such as `metrics`."""
        return {}

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        """Run once on the memory as it is, and return the milliseconds that it took, or 0 if it had to build."""

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        """Return the milliseconds of one launch on restored memory."""

    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        """Keep the device busy for an energy meter, and return the milliseconds of all the timed launches together.

        Each of the `cycles` is as a sample, but runs the timed part `launches` times in a row, which may be 0.
        """
        raise NoEnergyError("its back end cannot repeat launches for a meter")

    def close(self) -> None: ...


class Backend(Protocol):
    """Runs one language's kernels on one device."""

    placements: Sequence[str]
    """The ways in which buffers are laid out. A config is checked in each, and timed in the last."""
    awkward_placements: Sequence[str] = ()
    """Further ways, in which only a config that may win is checked."""
    survives_fault: bool
    """Whether this process can still be trusted after a kernel has written outside its arrays."""
    may_hide_spoiling: bool = False
    """Whether a fault may leave the device unusable although `is_spoiled` says no."""
    joins_builds: bool = False
    """Whether `prepare` does anything."""
    finds_twins: bool = False
    """Whether its programs have an `identity`."""
    may_build_in_launch: bool = False
    """Whether a program's first launch may generate code, in time that cannot be told from the kernel's."""
    built_from: OutsideFiles
    """The files from outside the workload that its builds have read."""

    def __init__(self, device: Device, context: Context) -> None: ...

    @classmethod
    def devices(cls, context: Context) -> list[Device]:
        """List this machine's devices, or raise TuneError. Of several drivers for one, the better comes first."""

    @property
    def is_spoiled(self) -> bool:
        """Whether a fault has left this process unable to use the device. The worker then replaces it."""
        return False

    def prove(self) -> None:
        """Build and launch a small kernel, and check its result. The process may then hold the device."""

    def allocate(self, spec: MemorySpec) -> Memory: ...

    def place_again(self, memory: Memory, spec: MemorySpec) -> Memory:
        """Return the same bytes in another placement, restored as those are.

        Only a back end with several placements is asked.
        """
        return memory

    def build(self, plan: Plan, reuse: Reuse) -> Program: ...

    def prepare(self, plans: Sequence[Plan], limit_s: float) -> None:
        """Build together what can be, so that `build` finds it ready. Doing nothing is right too, only slower."""
        return


def backend_of(language: Language) -> type[Backend]:
    """Raises ImportError if its driver's bindings are not installed."""
    found: type[Backend] = pkgutil.resolve_name(language.backend)
    return found


def require_proof(values: Array, expected: list[int]) -> None:
    """Raise TrialError unless the kernel of `Backend.prove` has written what it should."""
    if values.tolist() != expected:
        raise TrialError(Status.WRONG_RESULT, f"a test kernel gave {values.tolist()}, not {expected}")
