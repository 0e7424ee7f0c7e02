"""What a worker can ask of its child process."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from tunefleet.devices.device import Device
from tunefleet.search.axes import Config
from tunefleet.workloads.instance import Instance


@dataclass(frozen=True)
class TimeLimits:
    launch_s: float = 10.0
    build_s: float = 120.0


@dataclass(frozen=True)
class Case:
    """A problem with its data, which lies in `folder` as .npy files. The child maps them read-only."""

    instance: Instance
    folder: Path
    limits: TimeLimits
    scales: dict[str, float] = field(default_factory=dict)

    def input_file(self, name: str) -> Path:
        return self.folder / f"input-{name}.npy"

    def expected_file(self, name: str) -> Path:
        return self.folder / f"expected-{name}.npy"


class Reuse(Enum):
    ANY = "a build that is shared with other configs will do"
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
class Verify:
    """Build and check a config without timing it. Answered with a result."""

    config: Config
    explain: bool = False
    reuse: Reuse = Reuse.ALONE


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
class RunFinal:
    """Build configs afresh, check them and time them side by side. Answered with a finalist or None for each."""

    configs: tuple[Config, ...]
    baseline: int | None
    warm_up_launches: int
    heat_s: float = 0


Request = ListDevices | Attach | Open | Prepare | TakeAnswer | Verify | Measure | RunFinal
