"""CUDA's table of names, and what else is NVIDIA's own."""

import os
import uuid
from collections.abc import Mapping
from typing import Any, ClassVar

from cuda.bindings import driver as api

from tunefleet.backends.gpu import nvml
from tunefleet.backends.gpu.backend import GpuBackend
from tunefleet.backends.gpu.nvrtc import Nvrtc
from tunefleet.devices.device import Device, pci_uid
from tunefleet.devices.gpu.driver import Clock, Driver, DriverError
from tunefleet.workloads.facts import DeviceFacts

_SHARED_WITHOUT_ASKING = 48 << 10


class CudaDriver(Driver):
    NAMES: ClassVar[Mapping[str, str]] = {
        "start": "cuInit",
        "version": "cuDriverGetVersion",
        "count": "cuDeviceGetCount",
        "device": "cuDeviceGet",
        "name": "cuDeviceGetName",
        "uuid": "cuDeviceGetUuid",
        "attribute": "cuDeviceGetAttribute",
        "context": "cuDevicePrimaryCtxRetain",
        "select": "cuCtxSetCurrent",
        "allocate": "cuMemAlloc",
        "free": "cuMemFree",
        "allocate_pinned": "cuMemHostAlloc",
        "free_pinned": "cuMemFreeHost",
        "address_on_device": "cuMemHostGetDevicePointer",
        "upload": "cuMemcpyHtoD",
        "download": "cuMemcpyDtoH",
        "queue_copy": "cuMemcpyDtoDAsync",
        "queue_fill": "cuMemsetD8Async",
        "new_stream": "cuStreamCreate",
        "wait": "cuStreamSynchronize",
        "new_event": "cuEventCreate",
        "queue_event": "cuEventRecord",
        "elapsed_ms": "cuEventElapsedTime",
        "load": "cuModuleLoadData",
        "unload": "cuModuleUnload",
        "function": "cuModuleGetFunction",
        "variable": "cuModuleGetGlobal",
        "set_function_attribute": "cuFuncSetAttribute",
        "queue_launch": "cuLaunchKernel",
    }
    BAD_ACCESSES = ("CUDA_ERROR_ILLEGAL_ADDRESS", "CUDA_ERROR_MISALIGNED_ADDRESS", "CUDA_ERROR_INVALID_ADDRESS_SPACE")
    KERNEL_FAULTS = ("CUDA_ERROR_LAUNCH_FAILED", "CUDA_ERROR_ASSERT", "CUDA_ERROR_ILLEGAL_INSTRUCTION")
    BUSY = ("CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA_ERROR_OUT_OF_MEMORY")

    _selected: Any
    _clock_reader: nvml.ClockReader

    def __init__(self) -> None:
        os.environ.pop("CUDA_LAUNCH_BLOCKING", None)  # With it, the host's delays would be timed.
        try:
            self.call("start", 0)
        except RuntimeError:  # The bindings raise this where there is no driver to give a status.
            raise DriverError("NVIDIA's driver, libcuda.so.1, is not installed") from None

    def call(self, name: str, *arguments: Any) -> Any:
        status, *outputs = getattr(api, self.NAMES[name])(*arguments)
        if status != api.CUresult.CUDA_SUCCESS:
            raise DriverError(status.name)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def devices(self, compiler_version: str) -> list[Device]:
        version = nvml.driver_version()
        if not version:
            major, minor = divmod(self.call("version") // 10, 100)
            version = f"for CUDA {major}.{minor}"
        handles = [self.call("device", number) for number in range(self.call("count"))]
        return [self._describe(handle, f"NVIDIA {version}, {compiler_version}") for handle in handles]

    def select(self, number: int) -> None:
        self._selected = self.call("device", number)
        self.call("select", self.call("context", self._selected))
        self._clock_reader = nvml.ClockReader(f"GPU-{self._uuid(self._selected)}")

    def cache_bytes(self) -> int:
        return self._attribute(self._selected, "L2_CACHE_SIZE")

    def allow_shared(self, function: Any, size: int) -> None:
        attribute = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.call("set_function_attribute", function, attribute, size)

    def clock(self) -> Clock | None:
        return self._clock_reader.read()

    def _attribute(self, handle: Any, name: str) -> int:
        return int(self.call("attribute", getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle))

    def _uuid(self, handle: Any) -> uuid.UUID:
        return uuid.UUID(bytes=self.call("uuid", handle).bytes)

    def _describe(self, handle: Any, driver: str) -> Device:
        def attribute(name: str) -> int:
            return self._attribute(handle, name)

        facts = DeviceFacts(
            kind="gpu",
            name=self.call("name", 256, handle).partition(b"\0")[0].decode().strip(),
            vendor="NVIDIA",
            compute_units=attribute("MULTIPROCESSOR_COUNT"),
            max_work_group_size=attribute("MAX_THREADS_PER_BLOCK"),
            local_mem_size=max(attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), _SHARED_WITHOUT_ASKING),
            vector_width=1,
            arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
            warp_size=attribute("WARP_SIZE"),
        )
        uid = pci_uid(attribute("PCI_DOMAIN_ID"), attribute("PCI_BUS_ID"), attribute("PCI_DEVICE_ID"))
        if " MIG " in facts.name:  # The slices of one card share its address.
            uid += f"-{self._uuid(handle)}"
        return Device("cuda", uid, driver, facts)


class CudaBackend(GpuBackend):
    driver_class = CudaDriver
    compiler_class = Nvrtc
