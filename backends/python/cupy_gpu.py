"""A GPU as CuPy reaches it."""

import uuid
from typing import Any

import cupy
import numpy as np

from tunefleet.backends.python.devices import ListedGpu
from tunefleet.backends.python.gpu import Gpu, GpuMemory
from tunefleet.backends.python.place import Form
from tunefleet.core.values import Array

_SPIN = """
extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
"""


def list_gpus() -> list[ListedGpu]:
    """Each is in the position that is its number."""
    runtime = cupy.cuda.runtime
    return [_described(runtime.getDeviceProperties(number)) for number in range(runtime.getDeviceCount())]


def _described(found: dict[str, Any]) -> ListedGpu:
    is_amd = cupy.cuda.runtime.is_hip
    return ListedGpu(
        name=found["name"].decode(),
        arch=found["gcnArchName"].decode() if is_amd else f"sm_{found['major']}{found['minor']}",
        compute_units=found["multiProcessorCount"],
        shared_bytes=found.get("sharedMemPerBlockOptin") or found["sharedMemPerBlock"],
        warp_size=found["warpSize"],
        pci=(found["pciDomainID"], found["pciBusID"], found["pciDeviceID"]),
        uuid=str(uuid.UUID(bytes=found.get("uuid", b"")[:16].ljust(16, b"\0"))),
    )


class LibraryGpu(Gpu):
    def __init__(self, number: int) -> None:
        self._device = cupy.cuda.Device(number)
        self._device.use()
        self._spin = cupy.RawKernel(_SPIN, "spin")
        self.number = number
        self.cache_bytes = cupy.cuda.runtime.getDeviceProperties(number)["l2CacheSize"]

    def new_buffer(self, size: int) -> Any:
        return cupy.empty(size, np.uint8)

    def address(self, buffer: Any) -> int:
        return int(buffer.data.ptr)

    def upload(self, buffer: Any, values: Array) -> None:
        buffer.set(values)

    def download(self, buffer: Any) -> Array:
        values: Array = buffer.get()
        return values

    def array(self, memory: GpuMemory, form: Form) -> Any:
        try:
            flat = memory.values[: form.size].view(form.dtype)
        except ValueError as error:
            raise TypeError(f"CuPy has no arrays of {form.dtype}: {error}") from None
        return form.shaped(flat)

    def queue_spin(self, cycles: int) -> None:
        self._spin((1,), (1,), (np.int64(cycles),))

    def queue_event(self) -> Any:
        event = cupy.cuda.Event()
        event.record()
        return event

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(start, end))

    def wait(self) -> None:
        self._device.synchronize()
