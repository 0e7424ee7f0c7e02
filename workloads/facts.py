"""What a workload can know about a device."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class DeviceFacts:
    """What expressions can read as `device.*`. The defaults stand in where there is no device to ask."""

    kind: str = "cpu"
    name: str = "generic"
    vendor: str = "generic"
    compute_units: int = 1
    max_work_group_size: int = 1024
    local_mem_size: int = 48 << 10
    vector_width: int = 4
    features: tuple[str, ...] = ()
    arch: str = ""
    warp_size: int = 0

    @classmethod
    def from_json(cls, facts: dict[str, Any]) -> "DeviceFacts":
        return replace(cls(**facts), features=tuple(facts["features"]))

    def names(self) -> dict[str, Any]:
        """Return the facts as expressions see them."""
        names = {f"device.{name}": value for name, value in vars(self).items()}
        names["device.features"] = list(self.features)
        return names
