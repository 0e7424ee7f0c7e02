"""The calls that we make into a GPU's driver. None of them changes a setting of the card."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.device import Device


class DriverError(Exception):
    """Its text is the driver's own name for the error."""


@dataclass(frozen=True)
class Clock:
    """A GPU's clock at one moment. If it `is_disturbed`, a sample that was just taken says little about the kernel."""

    mhz: int
    throttle_reasons: list[str] = field(default_factory=list)
    is_disturbed: bool = False


class Driver(ABC):
    """One vendor's driver. Its methods raise DriverError. Addresses are integers, and other handles are opaque."""

    NAMES: ClassVar[Mapping[str, str]]
    """The vendor's function for each of our calls."""
    BAD_ACCESSES: ClassVar[tuple[str, ...]]
    """The errors which mean that a kernel touched memory that it must not."""
    KERNEL_FAULTS: ClassVar[tuple[str, ...]] = ()
    """The other errors that only a kernel can cause. Any further one may be the card's, and is tried again."""
    BUSY: ClassVar[tuple[str, ...]] = ()
    """The errors that opening a GPU can give while an ended process is still being cleared from it."""

    @abstractmethod
    def call(self, name: str, *arguments: Any) -> Any:
        """Make the call that has this name in NAMES, and return its output, or a tuple of several."""

    @abstractmethod
    def devices(self, compiler_version: str) -> list[Device]:
        """List the GPUs, each in the position that is its number."""

    @abstractmethod
    def select(self, number: int) -> None:
        """Make all further calls go to this GPU."""

    @abstractmethod
    def cache_bytes(self) -> int:
        """Return the size of the selected GPU's last-level cache."""

    @abstractmethod
    def allow_shared(self, function: Any, size: int) -> None:
        """Let a kernel be launched with this much dynamic shared memory."""

    def clock(self) -> Clock | None:
        """Return the selected GPU's clock, if it can be read."""
        return None

    def allocate(self, size: int) -> int:
        return int(self.call("allocate", size))

    def free(self, address: int) -> None:
        self.call("free", address)

    def allocate_pinned(self, size: int) -> Array:
        """Return host bytes that the GPU can reach, and that are copied at the bus's full speed."""
        mapped = 2  # Both vendors' flag.
        address = int(self.call("allocate_pinned", size, mapped))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def free_pinned(self, address: int) -> None:
        self.call("free_pinned", address)

    def address_on_device(self, pinned: Array) -> int:
        return int(self.call("address_on_device", pinned.ctypes.data, 0))

    def upload(self, address: int, values: Array) -> None:
        self.call("upload", address, values.ctypes.data, values.nbytes)

    def download(self, values: Array, address: int) -> None:
        self.call("download", values.ctypes.data, address, values.nbytes)

    def queue_copy(self, to: int, source: int, size: int, stream: Any) -> None:
        self.call("queue_copy", to, source, size, stream)

    def queue_clear(self, address: int, size: int, stream: Any) -> None:
        self.call("queue_fill", address, 0, size, stream)

    def new_stream(self) -> Any:
        """Uploads and downloads wait for the stream's work, and it waits for them."""
        return self.call("new_stream", 0)

    def wait(self, stream: Any) -> None:
        self.call("wait", stream)

    def new_event(self) -> Any:
        return self.call("new_event", 0)

    def queue_event(self, event: Any, stream: Any) -> None:
        self.call("queue_event", event, stream)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(self.call("elapsed_ms", start, end))

    def load(self, image: bytes) -> Any:
        return self.call("load", image)

    def unload(self, module: Any) -> None:
        self.call("unload", module)

    def function(self, module: Any, symbol: str) -> Any:
        return self.call("function", module, symbol.encode())

    def variable(self, module: Any, symbol: str) -> tuple[int, int]:
        """Return the address and the size of a `__constant__` or `__device__` variable."""
        address, size = self.call("variable", module, symbol.encode())
        return int(address), int(size)

    def queue_launch(
        self, function: Any, grid: Sequence[int], block: Sequence[int], shared_bytes: int, stream: Any, pointers: Array
    ) -> None:
        """`grid` and `block` have three sizes each. `pointers` has the host address of each argument's value."""
        table = pointers.ctypes.data if pointers.size else 0
        self.call("queue_launch", function, *grid, *block, shared_bytes, stream, table, 0)
