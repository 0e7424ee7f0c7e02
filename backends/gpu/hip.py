"""HIP's table of names, and what else is AMD's own."""

import ctypes
import re
from collections.abc import Mapping
from ctypes import c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from dataclasses import dataclass
from typing import Any, ClassVar

from tunefleet.backends.gpu import rocm
from tunefleet.backends.gpu.backend import GpuBackend
from tunefleet.backends.gpu.hiprtc import Hiprtc
from tunefleet.devices.device import Device, pci_uid
from tunefleet.devices.gpu.driver import Driver, DriverError
from tunefleet.workloads.facts import DeviceFacts

ATTRIBUTES = {
    "L2CacheSize": 19,
    "MaxThreadsPerBlock": 56,
    "MultiprocessorCount": 63,
    "MaxSharedMemoryPerBlock": 74,
    "WarpSize": 87,
}
"""The numbers of `hipDeviceAttribute_t`, which are not CUDA's."""

_INFINITY_CACHES = {r"gfx9[45].": 256 << 20, r"gfx(103|1[1-9].).": 128 << 20}
"""The largest cache behind the L2 in each family of architectures. HIP does not tell its size."""


class Properties(ctypes.Structure):
    """The two fields of `hipDeviceProp_tR0600` that no attribute gives."""

    _fields_ = (
        ("name", ctypes.c_char * 256),
        ("_between", ctypes.c_char * 904),
        ("gcnArchName", ctypes.c_char * 256),
        ("_after", ctypes.c_uint64 * 7),
    )


@dataclass(frozen=True)
class _Call:
    """A function of HIP's, which takes a pointer to each of its `outputs`, and then its `inputs`."""

    function: str
    inputs: tuple[Any, ...] = ()
    outputs: tuple[Any, ...] = ()


_SIZES = (c_uint,) * 7  # The grid, the block and the shared memory.
_CALLS = {
    "start": _Call("hipInit", (c_uint,)),
    "version": _Call("hipRuntimeGetVersion", outputs=(c_int,)),
    "count": _Call("hipGetDeviceCount", outputs=(c_int,)),
    "properties": _Call("hipGetDevicePropertiesR0600", (c_int,), outputs=(Properties,)),
    "attribute": _Call("hipDeviceGetAttribute", (c_int, c_int), outputs=(c_int,)),
    "bus_address": _Call("hipDeviceGetPCIBusId", (c_int, c_int), outputs=(ctypes.c_char * 32,)),
    "select": _Call("hipSetDevice", (c_int,)),
    "allocate": _Call("hipMalloc", (c_size_t,), outputs=(c_void_p,)),
    "free": _Call("hipFree", (c_void_p,)),
    "allocate_pinned": _Call("hipHostMalloc", (c_size_t, c_uint), outputs=(c_void_p,)),
    "free_pinned": _Call("hipHostFree", (c_void_p,)),
    "address_on_device": _Call("hipHostGetDevicePointer", (c_void_p, c_uint), outputs=(c_void_p,)),
    "upload": _Call("hipMemcpyHtoD", (c_void_p, c_void_p, c_size_t)),
    "download": _Call("hipMemcpyDtoH", (c_void_p, c_void_p, c_size_t)),
    "queue_copy": _Call("hipMemcpyDtoDAsync", (c_void_p, c_void_p, c_size_t, c_void_p)),
    "queue_fill": _Call("hipMemsetD8Async", (c_void_p, c_ubyte, c_size_t, c_void_p)),
    "new_stream": _Call("hipStreamCreateWithFlags", (c_uint,), outputs=(c_void_p,)),
    "wait": _Call("hipStreamSynchronize", (c_void_p,)),
    "new_event": _Call("hipEventCreateWithFlags", (c_uint,), outputs=(c_void_p,)),
    "queue_event": _Call("hipEventRecord", (c_void_p, c_void_p)),
    "elapsed_ms": _Call("hipEventElapsedTime", (c_void_p, c_void_p), outputs=(c_float,)),
    "load": _Call("hipModuleLoadData", (c_char_p,), outputs=(c_void_p,)),
    "unload": _Call("hipModuleUnload", (c_void_p,)),
    "function": _Call("hipModuleGetFunction", (c_void_p, c_char_p), outputs=(c_void_p,)),
    "variable": _Call("hipModuleGetGlobal", (c_void_p, c_char_p), outputs=(c_void_p, c_size_t)),
    "queue_launch": _Call("hipModuleLaunchKernel", (c_void_p, *_SIZES, c_void_p, c_void_p, c_void_p)),
}


class HipDriver(Driver):
    NAMES: ClassVar[Mapping[str, str]] = {name: call.function for name, call in _CALLS.items()}
    BAD_ACCESSES = ("hipErrorIllegalAddress",)
    KERNEL_FAULTS = ("hipErrorLaunchFailure", "hipErrorAssert")

    _selected: int

    def __init__(self) -> None:
        self._images: dict[int, bytes] = {}
        self._library = rocm.load_library("libamdhip64")
        self._library.hipGetErrorName.restype = c_char_p
        for call in _CALLS.values():
            if not hasattr(self._library, call.function):
                raise DriverError(f"this ROCm has no {call.function}, which ROCm 6 has")
            getattr(self._library, call.function).argtypes = [*map(ctypes.POINTER, call.outputs), *call.inputs]
        self.call("start", 0)

    def call(self, name: str, *arguments: Any) -> Any:
        cells = [output() for output in _CALLS[name].outputs]
        status = getattr(self._library, self.NAMES[name])(*map(ctypes.byref, cells), *arguments)
        if status:
            raise DriverError(self._library.hipGetErrorName(status).decode())
        outputs = [getattr(cell, "value", cell) for cell in cells]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def devices(self, compiler_version: str) -> list[Device]:
        major, rest = divmod(self.call("version"), 10_000_000)
        minor, patch = divmod(rest, 100_000)
        driver = f"HIP {major}.{minor}.{patch}, {compiler_version}"
        return [self._describe(number, driver) for number in range(self.call("count"))]

    def select(self, number: int) -> None:
        self.call("select", number)
        self._selected = number

    def cache_bytes(self) -> int:
        arch = self.call("properties", self._selected).gcnArchName.decode()
        behind = [size for family, size in _INFINITY_CACHES.items() if re.match(family, arch)]
        return max([self._attribute(self._selected, "L2CacheSize"), *behind])

    def allow_shared(self, function: Any, size: int) -> None:
        """On AMD's GPUs a kernel may use all of it without asking."""

    def load(self, image: bytes) -> Any:
        module = super().load(image)
        self._images[module] = image  # HIP does not promise to copy it.
        return module

    def unload(self, module: Any) -> None:
        super().unload(module)
        del self._images[module]

    def _attribute(self, number: int, name: str) -> int:
        return int(self.call("attribute", ATTRIBUTES[name], number))

    def _describe(self, number: int, driver: str) -> Device:
        properties = self.call("properties", number)
        arch = properties.gcnArchName.decode()
        facts = DeviceFacts(
            kind="gpu",
            name=properties.name.decode().strip() or f"AMD {arch}",  # A card may be newer than the list of names.
            vendor="AMD",
            compute_units=self._attribute(number, "MultiprocessorCount"),
            max_work_group_size=self._attribute(number, "MaxThreadsPerBlock"),
            local_mem_size=self._attribute(number, "MaxSharedMemoryPerBlock"),
            vector_width=1,
            arch=arch,
            warp_size=self._attribute(number, "WarpSize"),
        )
        return Device("hip", self._uid(number), driver, facts)

    def _uid(self, number: int) -> str:
        address = self.call("bus_address", 32, number).decode()
        domain, bus, device, function = (int(part, 16) for part in re.split("[:.]", address))
        return pci_uid(domain, bus, device, function)


class HipBackend(GpuBackend):
    driver_class = HipDriver
    compiler_class = Hiprtc
