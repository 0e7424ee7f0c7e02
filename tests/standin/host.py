"""The host's side of the stand-in's tests. These run in a child process, which finds the stand-in as its driver."""

import functools
import os
from typing import NamedTuple
from unittest import mock

import numpy as np
import pynvml

from tunefleet.backends.gpu.cuda import CudaDriver
from tunefleet.backends.gpu.nvrtc import Nvrtc
from tunefleet.devices.gpu.driver import Clock, DriverError
from tunefleet.devices.gpu.stream import GATE_SOURCE, KernelCall, Stream


class Sample(NamedTuple):
    us: float
    clock: Clock


@functools.cache
def build(source):
    binary = Nvrtc().compile(source, "sm_90", [], [])
    assert binary.image, binary.log
    return binary.image


@functools.cache
def open_stream():
    driver = CudaDriver()
    driver.select(0)
    return Stream(driver, 0, build(GATE_SOURCE))


def launch(source, name, threads, arrays, shared_bytes=0):
    """Run one block on copies of the arrays, and return them as they are afterwards."""
    stream = open_stream()
    driver = stream.driver
    function = driver.function(driver.load(build(source)), name)
    addresses = [driver.allocate(array.nbytes) for array in arrays]
    for address, array in zip(addresses, arrays, strict=True):
        driver.upload(address, array)
    stream.queue(KernelCall(function, [1], [threads], np.uint64(addresses), shared_bytes))
    for address, array in zip(addresses, arrays, strict=True):
        driver.download(array, address)
    return arrays


def error_of(function, *arguments):
    try:
        function(*arguments)
    except DriverError as error:
        return str(error).removeprefix("CUDA_ERROR_")
    return None


def with_settings(settings, function, *arguments):
    with mock.patch.dict(os.environ, settings):
        return function(*arguments)


def _proof_call(module):
    driver = open_stream().driver
    return KernelCall(driver.function(module, "prove"), [1], [4], [np.uint64(driver.allocate(16))])


def sample(is_held):
    """Return the microseconds of a small kernel."""
    stream = open_stream()
    call = _proof_call(stream.driver.load(build(GATE_SOURCE)))
    return 1000 * stream.time(lambda: stream.queue(call), is_held)


def samples_with_clocks(count):
    return [Sample(sample(is_held=True), open_stream().driver.clock()) for _ in range(count)]


def start_and_sample():
    CudaDriver()
    sample(is_held=True)
    return os.getpid()


def allocation_error(size):
    return error_of(open_stream().driver.allocate, size)


def misuses():
    """Return the driver's answer to each of several mistakes that a back end could make."""
    stream = open_stream()
    driver = stream.driver
    module = driver.load(build(GATE_SOURCE))
    call = _proof_call(module)
    pinned = driver.allocate_pinned(4).ctypes.data
    errors = {
        "pinned freed as a buffer": error_of(driver.free, pinned),
        "buffer freed as pinned": error_of(driver.free_pinned, driver.allocate(4)),
        "block too deep": error_of(stream.queue, KernelCall(call.function, [1], [1, 1, 65], [np.uint64(0)])),
        "too much shared": error_of(driver.allow_shared, call.function, 228 << 10),
    }
    driver.allow_shared(call.function, 64)
    call.shared_bytes = 128
    errors["more shared than allowed"] = error_of(stream.queue, call)
    driver.unload(module)
    errors["unloaded kernel"] = error_of(stream.queue, call)
    return errors


def nvml_error_before_start():
    """Only starting NVML makes its bindings load the library, so it is started and stopped first."""
    pynvml.nvmlInit()
    pynvml.nvmlShutdown()
    try:
        pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError as error:
        return error.value
    return None
