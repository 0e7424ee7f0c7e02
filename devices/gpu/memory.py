"""An array on a GPU, between guards, with a copy on the host through which it is read and written."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping

from tunefleet.core.values import Array
from tunefleet.devices.backend import Memory, MemorySpec
from tunefleet.devices.gpu.driver import DriverError
from tunefleet.devices.gpu.stream import Stream
from tunefleet.search.expressions.operators import round_up

_LARGEST_ALIGN = 4096


class GpuMemory:
    """`address` is that of the array's first byte."""

    def __init__(self, stream: Stream, spec: MemorySpec) -> None:
        self.size = spec.size
        self.tail = round_up(spec.guard_bytes, _LARGEST_ALIGN)
        self._stream = stream
        self._restore_address: int | None = None
        with stream.failures(f"a buffer of {spec.size:,} bytes cannot be allocated"):
            self._whole_address = self._allocate(2 * self.tail + spec.align + spec.size)
            self.address = round_up(self._whole_address + self.tail, spec.align)
            self.lead = self.address - self._whole_address
            self._on_host = stream.driver.allocate_pinned(self.lead + spec.size + self.tail)
            self._release_later(stream.driver.free_pinned, self._on_host.ctypes.data)

    @contextlib.contextmanager
    def view(self, write: bool) -> Iterator[Array]:
        with self._stream.failures("a buffer cannot be reached"):
            if not write:
                self._stream.driver.download(self._on_host, self._whole_address)
            yield self._on_host
            if write:
                self._stream.driver.upload(self._whole_address, self._on_host)

    def restore_before_timing(self, values: Array) -> None:
        """The copy stays on the device, so that a sample costs no trip over the bus."""
        with self._stream.failures(f"a second buffer of {self.size:,} bytes cannot be allocated"):
            self._restore_address = self._allocate(self.size)
            self._stream.driver.upload(self._restore_address, values)

    def queue_restore(self) -> None:
        if self._restore_address is not None:
            self._stream.queue_copy(self.address, self._restore_address, self.size)

    def _allocate(self, size: int) -> int:
        address = self._stream.driver.allocate(size)
        self._release_later(self._stream.driver.free, address)
        return address

    def _release_later(self, free: Callable[[int], None], address: int) -> None:
        weakref.finalize(self, _release, free, address).atexit = False


def on_gpu(memory: Mapping[str, Memory]) -> dict[str, GpuMemory]:
    """Return the same memory, under its real type."""
    return {name: array for name, array in memory.items() if isinstance(array, GpuMemory)}


def _release(free: Callable[[int], None], address: int) -> None:
    with contextlib.suppress(DriverError):  # After a sticky error, the end of the process frees it.
        free(address)
