"""What the questions are asked with: the first GPU, opened through tunefleet's own driver, compiler and stream."""

import multiprocessing
import traceback
from dataclasses import dataclass

import numpy as np
from cuda.bindings import driver as api

from tunefleet.backends.gpu.cuda import CudaDriver
from tunefleet.backends.gpu.nvrtc import Nvrtc
from tunefleet.backends.gpu.runtime_compiler import Resources
from tunefleet.devices.backend import TrialError
from tunefleet.devices.gpu.driver import DriverError
from tunefleet.devices.gpu.stream import GATE_SOURCE, KernelCall, Stream

FORK = multiprocessing.get_context("fork")
"""Forking saves each question the imports. It is safe as long as the parent has not started the driver."""
_LIMIT_S = 30
_FLOATS = 1 << 16


class NoAnswerError(Exception):
    """A process has raised, died or taken too long."""


@dataclass(frozen=True)
class Kernel:
    """`resources` is what the assembler has reported."""

    function: object
    resources: Resources

    def attribute(self, name):
        """Return what the driver says of it."""
        attribute = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        status, value = api.cuFuncGetAttribute(attribute, self.function)
        if status != api.CUresult.CUDA_SUCCESS:
            raise DriverError(status.name)
        return value


class Gpu:
    """Every kernel takes one argument, `x`: the address of some floats that start as zeros."""

    def __init__(self):
        self.compiler = Nvrtc()
        self.driver = CudaDriver()
        self.device = self.driver.devices(self.compiler.version)[0]
        self.driver.select(0)
        self.stream = Stream(self.driver, 0, self.build(GATE_SOURCE, []).image)
        self.x = self.driver.allocate(4 * _FLOATS)
        self.driver.upload(self.x, np.zeros(_FLOATS, np.float32))

    def build(self, text, names):
        binary = self.compiler.compile(text, self.device.facts.arch, names, [])
        assert binary.image, binary.log
        return binary

    def kernels(self, text, names):
        binary = self.build(text, names)
        module = self.driver.load(binary.image)
        return [self.kernel_in(module, binary, name) for name in names]

    def kernel_in(self, module, binary, name):
        symbol = binary.symbols[name]
        return Kernel(self.driver.function(module, symbol), binary.resources[symbol])

    def kernel(self, body, bounds=""):
        return self.kernels(f"__global__ void {bounds} run(float *x) {{ {body} }}", ["run"])[0]

    def queue(self, kernel, grid=(1,), block=(1,), shared_bytes=0):
        self.stream.queue(KernelCall(kernel.function, grid, block, [np.uint64(self.x)], shared_bytes))

    def run(self, kernel, **sizes):
        self.queue(kernel, **sizes)
        self.stream.wait()

    def first_float(self):
        values = np.zeros(1, np.float32)
        self.driver.download(values, self.x)
        return float(values[0])

    def works(self):
        return self.stream.run_proof().tolist() == [0, 3, 6, 9]

    def status(self, action):
        """Return the status that a trial gets which does this."""
        try:
            with self.stream.failures("a question"):
                action()
        except TrialError as failure:
            return failure.result.status.value
        return "ok"


def outcome(action):
    """Return the driver's name for the error that an action meets, or `ok`."""
    try:
        action()
    except DriverError as error:
        return str(error)
    return "ok"


def in_own_process(function, *arguments):
    receiver, sender = FORK.Pipe(duplex=False)
    process = FORK.Process(target=_reply, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        if not receiver.poll(_LIMIT_S):
            raise NoAnswerError(f"no answer in {_LIMIT_S} s")
        reply = receiver.recv()
    except EOFError:
        process.join(1)
        raise NoAnswerError(f"the process ended with the code {process.exitcode}") from None
    finally:
        process.kill()
        process.join(5)
    if isinstance(reply, NoAnswerError):
        raise reply
    return reply


def _reply(sender, function, arguments):
    try:
        sender.send(function(*arguments))
    except Exception:
        sender.send(NoAnswerError(traceback.format_exc(limit=-3)))
