"""What a meter needs of a device's energy counter."""

from typing import Protocol

SPLIT_BY_MIG = "it is split by MIG, and the card has one counter for all its slices. Use a whole GPU."


class Counter(Protocol):
    """Its methods raise NoEnergyError."""

    step_s: float
    """About how long it stands still between two steps."""
    window_s: float
    """How long a load must last for the counter to show it within about 1%."""

    def joules(self) -> float:
        """Return what was used up to its latest step, since some fixed time."""

    def require_alone(self) -> None:
        """Raise if another program is known to be using the device."""
