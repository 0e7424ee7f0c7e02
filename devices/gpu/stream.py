"""One GPU's stream of work: launching on it, timing it, and telling a kernel's faults from refusals."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.devices.backend import Backend, TrialError
from tunefleet.devices.gpu.driver import Driver, DriverError

GATE_SOURCE = """
extern "C" __global__ void gate(volatile int *is_open) {
    for (int look = 0; look < 2000000 && !*is_open; look++) {}
}
extern "C" __global__ void prove(int *x) { x[threadIdx.x] = 3 * threadIdx.x; }
"""
"""The gate gives up after a second or two, so that a host that has died cannot hold the card."""


class KernelCall:
    """A kernel with its sizes and the values of its arguments, ready to be queued again and again."""

    def __init__(
        self, function: Any, grid: Sequence[int], block: Sequence[int], values: Sequence[Any], shared_bytes: int = 0
    ) -> None:
        self.function = function
        self.axes = len(grid)
        self.grid = (*grid, 1, 1)[:3]
        self.block = (*block, 1, 1)[:3]
        self.shared_bytes = shared_bytes
        self._cells = [np.array(value) for value in values]  # The pointers lead into these.
        self.pointers = np.array([cell.ctypes.data for cell in self._cells], np.uint64)


class Stream:
    """Its methods raise DriverError, which `failures` turns into a trial's.

    `number` is the GPU's among those that are visible, and `own_image` is built from GATE_SOURCE.
    """

    def __init__(self, driver: Driver, number: int, own_image: bytes) -> None:
        self.driver = driver
        self.number = number
        self.is_spoiled = False
        self._stream = driver.new_stream()
        self._start = driver.new_event()
        self._end = driver.new_event()
        self._own_module = driver.load(own_image)
        self._is_open = driver.allocate_pinned(4).view(np.int32)
        flag = np.uint64(driver.address_on_device(self._is_open))
        self._gate = KernelCall(driver.function(self._own_module, "gate"), [1], [1], [flag])

    @property
    def handle(self) -> int:
        """What other libraries know it by."""
        return int(self._stream)

    @contextlib.contextmanager
    def failures(self, doing: str) -> Iterator[None]:
        """An error that is still there when we wait again is sticky: only a new process can use the GPU."""
        try:
            yield
        except DriverError as error:
            if self._is_usable():
                notes = "".join(f" ({note})" for note in getattr(error, "__notes__", []))
                raise TrialError(Status.LAUNCH_ERROR, f"{doing}: {error}{notes}") from None
            self.is_spoiled = True
            if str(error) in self.driver.BAD_ACCESSES:
                raise TrialError(Status.MEMORY_ERROR, f"{doing}: {error}") from None
            # Every earlier launch was waited for, so a kernel's fault is this config's own.
            is_own = str(error) in self.driver.KERNEL_FAULTS
            raise TrialError(Status.CRASHED, f"{doing}: {error}", own_process=is_own) from None

    def _is_usable(self) -> bool:
        try:
            self.wait()
        except DriverError:
            return False
        return True

    def wait(self) -> None:
        self.driver.wait(self._stream)

    def queue(self, call: KernelCall) -> None:
        self.driver.queue_launch(call.function, call.grid, call.block, call.shared_bytes, self._stream, call.pointers)

    def queue_copy(self, to: int, source: int, size: int) -> None:
        self.driver.queue_copy(to, source, size, self._stream)

    def queue_eviction(self) -> None:
        """A GPU's cache cannot be flushed, so this overwrites it twice."""
        address, size = self._evictor
        self.driver.queue_clear(address, size, self._stream)

    @cached_property
    def _evictor(self) -> tuple[int, int]:
        size = 2 * self.driver.cache_bytes()
        return self.driver.allocate(size), size

    def time(self, queue_work: Callable[[], None], is_held: bool) -> float:
        """Return the milliseconds that some work takes on the device.

        If the stream `is_held`, nothing starts until all is queued, so that no delay of the host's is timed. That is
        only for kernels that have run before, since a driver may wait for the device when it first loads one.
        """
        self._is_open[0] = 0
        try:
            if is_held:
                self.queue(self._gate)
            self.driver.queue_event(self._start, self._stream)
            queue_work()
            self.driver.queue_event(self._end, self._stream)
        finally:
            self._is_open[0] = 1
        self.wait()
        return self.driver.elapsed_ms(self._start, self._end)

    def run_proof(self) -> Array:
        """Return what a small kernel writes, which should be 0, 3, 6 and 9."""
        values = np.zeros(4, np.int32)
        address = self.driver.allocate(values.nbytes)
        call = KernelCall(self.driver.function(self._own_module, "prove"), [1], [values.size], [np.uint64(address)])
        self.time(lambda: self.queue(call), is_held=False)
        self.driver.download(values, address)
        self.driver.free(address)
        return values


class Lender(Backend, Protocol):
    """The back end of a GPU's own language. Another language may run its kernels in this one's stream and memory."""

    def open_stream(self) -> Stream:
        """Raises TuneError if the GPU cannot be used."""
