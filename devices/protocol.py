"""What a worker can ask of its child process, and the child's replies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from tunefleet.core.errors import TuneError
from tunefleet.core.results import Result
from tunefleet.core.values import Array, Config
from tunefleet.devices.backend import Reuse
from tunefleet.devices.device import Device
from tunefleet.devices.host.array_files import map_array
from tunefleet.search.messages import NO_PATIENCE, Finalist, Patience
from tunefleet.workloads.dataset import expected_file, input_file
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.outside_files import OutsideFiles

Reply = TypeVar("Reply", covariant=True)


@dataclass(frozen=True)
class TimeLimits:
    launch_s: float = 10.0
    build_s: float = 120.0


@dataclass(frozen=True)
class Case:
    """A problem with its data, which lies in `folder` as .npy files. The child maps them read-only.

    One that has a `usual` case has inputs unlike that one's, and is there to find only gross errors.
    """

    instance: Instance
    folder: Path
    limits: TimeLimits
    scales: dict[str, float] = field(default_factory=dict)
    is_random: bool = False
    usual: "Case | None" = None
    answered_in: Mapping[str, np.dtype[Any]] = field(default_factory=dict)
    """The types of the default config's outputs, where those are the answers for other variants."""

    def input_file(self, name: str) -> Path:
        return input_file(self.folder, name)

    def expected_file(self, name: str) -> Path:
        return expected_file(self.folder, name)

    def input(self, name: str) -> Array:
        return map_array(self.input_file(name), self.instance.dtypes[name])

    def expected(self, name: str) -> Array:
        return map_array(self.expected_file(name), self.instance.dtypes[name])


class Request(Generic[Reply]):
    """Its parameter is the type of the child's reply."""


@dataclass(frozen=True)
class Response(Generic[Reply]):
    """What comes back for every request. `newly_read` has the outside files that builds have read since the last."""

    reply: Reply | TuneError
    newly_read: OutsideFiles
    is_spoiled: bool = False
    """Whether the child can no longer use the device."""


@dataclass(frozen=True)
class ListDevices(Request[list[Device]]):
    pass


@dataclass(frozen=True)
class Attached:
    """`fault` says why the device cannot be used, if so. The rest is said of the `Backend`."""

    fault: str = ""
    survives_fault: bool = False
    joins_builds: bool = False
    finds_twins: bool = False
    may_hide_spoiling: bool = False


@dataclass(frozen=True)
class Attach(Request[Attached]):
    """Use this device from now on. With `prove`, build and launch a small kernel."""

    device: Device
    prove: bool


@dataclass(frozen=True)
class TryMeter(Request[str]):
    """The reply says why this device's energy cannot be measured, or is empty."""

    device: Device


@dataclass(frozen=True)
class Open(Request[None]):
    """Work on this case from now on."""

    case: Case


@dataclass(frozen=True)
class Close(Request[None]):
    """Free the memory of the open case."""


@dataclass(frozen=True)
class Prepare(Request[None]):
    """Build these together as far as that is safe, and with `singles` the rest one by one."""

    configs: tuple[Config, ...]
    limit_s: float
    singles: bool


@dataclass(frozen=True)
class Build(Request[Result]):
    """Build a config and run nothing. The result's `extra` has the program's details, its `identity` and its `log`."""

    config: Config
    reuse: Reuse = Reuse.ANY


@dataclass(frozen=True)
class TakeAnswer(Request[Result]):
    """Keep this config's output as the case's answer."""

    config: Config


@dataclass(frozen=True)
class VetCheck(Request[Result]):
    """The result is a failure if wrong work could pass the case's check. `config` is one whose data the case has.

    If that `is_right`, it is launched, and `verify` is also shown its outputs with one of them still poison.
    """

    config: Config
    is_right: bool = False


@dataclass(frozen=True)
class Verify(Request[Result]):
    """Build a config and check it in every placement, without timing it.

    It is then checked again and again for `repeats_s`, and on the inputs of an `other` case.
    If it `is_brief`, it is checked only as a trial is.
    """

    config: Config
    reuse: Reuse = Reuse.ALONE
    repeats_s: float = 0
    other: Case | None = None
    is_brief: bool = False
    explain: bool = False


@dataclass(frozen=True)
class Measure(Request[Result]):
    """Build, check and time a config. Given the study's `best_ms`, a clear loser is cut short."""

    config: Config
    best_ms: float | None = None
    thorough: bool = False
    warm_up_launches: int = 0
    explain: bool = False
    reuse: Reuse = Reuse.ANY
    is_metered: bool = False


@dataclass(frozen=True)
class Failure:
    """A request has ended at the config in position `item`, with this result."""

    item: int
    result: Result


@dataclass(frozen=True)
class TimeInTurns(Request[list[list[float]] | Failure]):
    """Time one config on each of the cases in turns, with new buffers. The reply has each round's times."""

    config: Config
    seconds: float
    cases: tuple[Case, ...] = ()


@dataclass(frozen=True)
class SaveOutputs(Request[Failure | None]):
    """Launch a config once on the first case, and save each output in `folder` under its name."""

    config: Config
    folder: Path
    cases: tuple[Case, ...] = ()


@dataclass(frozen=True)
class TimeFinalists(Request[list[Finalist | None] | Failure]):
    """Check configs and time them side by side, each on its case. A finalist is None if the heat had no room for it."""

    configs: tuple[Config, ...]
    cases: tuple[Case, ...]
    baseline: int | None
    warm_up_launches: int
    heat_s: float = 0
    patience: Patience = NO_PATIENCE
