"""What a worker can ask of its child process."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from tunefleet.core.values import Config
from tunefleet.devices.device import Device
from tunefleet.workloads.instance import Instance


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

    def input_file(self, name: str) -> Path:
        return self.folder / f"input-{name}.npy"

    def expected_file(self, name: str) -> Path:
        return self.folder / f"expected-{name}.npy"


class Reuse(Enum):
    ANY = "a build that is shared with other configs will do"
    JOINED = "the build that it shares with other configs, if there is one"
    ALONE = "the config must have been built by itself"
    NONE = "build it again"


@dataclass(frozen=True)
class ListDevices:
    """Answered with a list of devices."""


@dataclass(frozen=True)
class Attach:
    """Use this device from now on. With `prove`, build and launch a small kernel. Answered with a fault, or ''."""

    device: Device
    prove: bool


@dataclass(frozen=True)
class Open:
    """Work on this case from now on. Answered with None."""

    case: Case


@dataclass(frozen=True)
class Prepare:
    """Build these together as far as that is safe, and with `singles` the rest one by one. Answered with None."""

    configs: tuple[Config, ...]
    limit_s: float
    singles: bool


@dataclass(frozen=True)
class TakeAnswer:
    """Keep this config's output as the case's answer. Answered with a result."""

    config: Config


@dataclass(frozen=True)
class Vet:
    """Answered with a result, which fails if wrong work could pass the case's check."""


@dataclass(frozen=True)
class Verify:
    """Build a config and check it in every placement, without timing it. Answered with a result.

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
class Measure:
    """Build, check and time a config. Answered with a result."""

    config: Config
    best_ms: float | None
    thorough: bool
    warm_up_launches: int
    explain: bool
    reuse: Reuse


@dataclass(frozen=True)
class TimeFinalists:
    """Check configs and time them side by side. Answered with a finalist or None for each."""

    configs: tuple[Config, ...]
    baseline: int | None
    warm_up_launches: int
    heat_s: float = 0


Request = ListDevices | Attach | Open | Prepare | Vet | TakeAnswer | Verify | Measure | TimeFinalists
