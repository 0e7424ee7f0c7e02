"""A second opinion on a CUDA kernel's time: the host's clock over many launches, back to back.

Only the build is tunefleet's. The memory, the launches and the timing share no code with its back end.
"""

import math
import statistics
import time

import numpy as np
from cuda.bindings import driver

from tunefleet.backends.gpu.nvrtc import Nvrtc
from tunefleet.devices.compile.sources import sources_of
from tunefleet.storage.cache_folder import cache_folder

DEFAULT_STREAM = 0
DYNAMIC_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def checked(answer):
    """Return the output of a driver's call, if it has one."""
    status, *outputs = answer
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status.name)
    return next(iter(outputs), None)


def open_first_gpu():
    """PyTorch uses this same context, so `wall_ms` waits for its work too."""
    checked(driver.cuInit(0))
    context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(0))))
    checked(driver.cuCtxSetCurrent(context))


def wall_ms(queue_work, seconds):
    """Return the median of three batches, each of which takes about this long."""

    def batch_ms(repeats):
        checked(driver.cuCtxSynchronize())
        started = time.perf_counter()
        for _ in range(repeats):
            queue_work()
        checked(driver.cuCtxSynchronize())
        return (time.perf_counter() - started) * 1e3 / repeats

    batch_ms(1)  # The first launch loads code.
    repeats = math.ceil(seconds * 1e3 / batch_ms(3))
    batch_ms(repeats)  # This brings the clocks up.
    return statistics.median(batch_ms(repeats) for _ in range(3))


def allocate(size):
    address = int(checked(driver.cuMemAlloc(size)))
    checked(driver.cuMemsetD8Async(address, 0, size, DEFAULT_STREAM))
    return address


def copier(size):
    """Return a function that queues a copy within the device."""
    source = allocate(size)
    target = allocate(size)
    return lambda: checked(driver.cuMemcpyDtoDAsync(target, source, size, DEFAULT_STREAM))


class LoadedConfig:
    """A config's kernels with their arguments. It knows no constant arguments."""

    def __init__(self, plan, inputs):
        self._plan = plan
        self._functions = _load(plan)
        self._values = {name: np.array(value) for name, value in plan.scalars.items()}
        for name, elements in plan.elements.items():
            address = allocate(elements * plan.instance.dtypes[name].itemsize)
            if name in inputs:
                checked(driver.cuMemcpyHtoD(address, inputs[name].ctypes.data, inputs[name].nbytes))
            self._values[name] = np.array(address, np.uint64)
        self._pointers = []
        self._calls = [self._call(launch) for launch in plan.launches]

    def queue(self):
        for call in self._calls:
            checked(driver.cuLaunchKernel(*call))

    def output(self, name):
        values = np.empty(self._plan.elements[name], self._plan.instance.dtypes[name])
        checked(driver.cuMemcpyDtoH(values.ctypes.data, int(self._values[name]), values.nbytes))
        return values

    def _call(self, launch):
        function = self._functions[launch.function]
        checked(driver.cuFuncSetAttribute(function, DYNAMIC_SHARED, self._most_shared_bytes(launch.function)))
        pointers = np.array([self._values[name].ctypes.data for name in launch.arguments], np.uint64)
        self._pointers.append(pointers)  # The call has only their address.
        grid = (*launch.grid, 1, 1)[:3]
        block = (*launch.local_size, 1, 1)[:3]
        return (function, *grid, *block, launch.shared_bytes, DEFAULT_STREAM, pointers.ctypes.data, 0)

    def _most_shared_bytes(self, function):
        return max(launch.shared_bytes for launch in self._plan.launches if launch.function == function)


def _load(plan):
    """Return the plan's kernels by name."""
    sources = sources_of(plan, cache_folder())
    names = sorted({launch.function for launch in plan.launches})
    options = [*(f"-I{folder}" for folder in sources.include_folders), *plan.flags]
    binary = Nvrtc().compile(sources.text(plan.defines), plan.instance.facts.arch, names, options)
    assert binary.image, binary.log
    module = checked(driver.cuModuleLoadData(binary.image))
    return {name: checked(driver.cuModuleGetFunction(module, binary.symbols[name].encode())) for name in names}
