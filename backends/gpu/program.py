"""A built config. Making one needs no GPU: its code is loaded at its first launch."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tunefleet.backends.gpu.runtime_compiler import Binary
from tunefleet.devices.backend import Memory, Program
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.devices.gpu.clocks import ClockWatch
from tunefleet.devices.gpu.driver import DriverError
from tunefleet.devices.gpu.memory import GpuMemory
from tunefleet.devices.gpu.stream import MOST_HELD, KernelCall, Stream
from tunefleet.workloads.digests import digest
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import STAGES, SizedLaunch, Stage

_MOST_BLOCKS = 2**31 - 1


class GpuProgram(Program):
    times_every_launch = False  # Only a sample holds the stream.

    def __init__(
        self,
        open_stream: Callable[[], Stream],
        watch: StepWatch,
        plan: Plan,
        binaries: list[Binary],
        log: str,
        compile_ms: float,
    ) -> None:
        """`binaries` has one for each of the plan's launches."""
        self.log = log
        self.compile_ms = compile_ms
        self._open_stream = open_stream
        self._watch = watch
        self._plan = plan
        self._binaries = binaries
        self._modules: dict[bytes, Any] = {}
        """By their images."""
        self._bound: Mapping[str, Memory] | None = None
        self._calls: dict[Stage, list[KernelCall]] = {}
        self._variables: list[tuple[str, int]] = []
        """Each constant argument with the address of its variable, in each module."""
        self._clocks = ClockWatch()
        self.identity = self._identity()
        self.refusal = "\n".join(filter(None, map(self._refusal, plan.launches, binaries)))

    def details(self) -> dict[str, Any]:
        """Of several launches, each metric is the largest."""
        metrics: dict[str, int] = {}
        for launch, binary in zip(self._plan.launches, self._binaries, strict=True):
            for name, value in _metrics_of(launch, binary).items():
                metrics[name] = max(value, metrics.get(name, 0))
        return self._clocks.with_details(metrics)

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        stream = self._bind(memory)
        with stream.failures(f"{self._names()} failed"):
            self._watch.begin(deadline)
            self._queue_constants(stream, memory)
            _queue(stream, self._calls["before"])
            launch_ms = stream.time(partial(_queue, stream, self._calls["timed"]), is_held=False)
            _queue(stream, self._calls["after"])
            self._queue_constants_back(stream, memory)
            stream.wait()
        return launch_ms

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        stream = self._bind(memory)
        return self._clocks.undisturbed(partial(self._sample, stream, memory, deadline), stream.driver)

    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        stream = self._bind(memory)
        return sum(self._sample(stream, memory, deadline, launches) for _ in range(cycles))

    def close(self) -> None:
        while self._modules:
            with contextlib.suppress(DriverError):  # After a sticky error, the process ends anyway.
                self._open_stream().driver.unload(self._modules.popitem()[1])
        self._bound = None

    def _sample(self, stream: Stream, memory: Mapping[str, Memory], deadline: Deadline, launches: int = 1) -> float:
        with stream.failures(f"a timed launch of {self._names()} failed"):
            self._watch.begin(deadline)
            for name in memory:
                _on_gpu(memory, name).queue_restore()
            self._queue_constants(stream, memory)
            _queue(stream, self._calls["before"])
            if self._plan.instance.cold:
                stream.queue_eviction()
            timed = self._calls["timed"] * launches
            batches = [timed[start : start + MOST_HELD] for start in range(0, len(timed) or 1, MOST_HELD)]
            sample_ms = sum(stream.time(partial(_queue, stream, batch), is_held=True) for batch in batches)
            if self._calls["after"]:
                _queue(stream, self._calls["after"])
                stream.wait()
        self._watch.end()
        return sample_ms

    def _queue_constants(self, stream: Stream, memory: Mapping[str, Memory]) -> None:
        for name, address in self._variables:
            array = _on_gpu(memory, name)
            stream.queue_copy(address, array.address, array.size)

    def _queue_constants_back(self, stream: Stream, memory: Mapping[str, Memory]) -> None:
        """A kernel can write to a `__device__` variable. In its argument's buffer, that shows as a changed input."""
        passed = {name for launch in self._plan.launches for name in launch.arguments}
        for name, address in self._variables:
            if name not in passed:
                array = _on_gpu(memory, name)
                stream.queue_copy(array.address, address, array.size)

    def _bind(self, memory: Mapping[str, Memory]) -> Stream:
        stream = self._open_stream()
        if memory is self._bound:
            return stream
        self._watch.begin_build()
        with stream.failures(f"{self._names()} cannot be loaded"):
            functions = [self._function(stream, position) for position in range(len(self._plan.launches))]
            self._calls = {stage: [] for stage in STAGES}
            for call in self._plan.calls:
                launch = self._plan.launches[call.launch]
                values = [_value(argument, memory) for argument in call.arguments]
                sizes = (launch.grid, launch.local_size)
                self._calls[call.stage].append(KernelCall(functions[call.launch], *sizes, values, launch.shared_bytes))
            self._variables = [
                (name, self._variable(stream, binary, name, _on_gpu(memory, name).size))
                for binary in {binary.image: binary for binary in self._binaries}.values()
                for name in self._plan.instance.constants
            ]
        self._bound = memory
        return stream

    def _function(self, stream: Stream, position: int) -> Any:
        launch = self._plan.launches[position]
        binary = self._binaries[position]
        if binary.image not in self._modules:
            self._modules[binary.image] = stream.driver.load(binary.image)
        function = stream.driver.function(self._modules[binary.image], binary.symbols[launch.function])
        if launch.shared_bytes:  # Several launches may share one function, and so its limit.
            alike = [other for other in self._plan.launches if other.function == launch.function]
            stream.driver.allow_shared(function, max(other.shared_bytes for other in alike))
        return function

    def _variable(self, stream: Stream, binary: Binary, name: str, needed: int) -> int:
        address, size = stream.driver.variable(self._modules[binary.image], binary.symbols[f"&{name}"])
        if needed > size:
            cause = f"it has {needed:,} bytes, and the kernel's variable of that name has room for {size:,}"
            raise mismatch(self._plan.instance, f"arguments.{name}: {cause}")
        return address

    def _names(self) -> str:
        return " or ".join(dict.fromkeys(launch.function for launch in self._plan.launches))

    def _identity(self) -> str:
        plan = self._plan
        pairs = zip(plan.launches, self._binaries, strict=True)
        launches = [
            [binary.code_digest, binary.symbols[launch.function], replace(launch, defines={})]
            for launch, binary in pairs
        ]
        scalars = {name: value.tobytes().hex() for name, value in plan.scalars.items()}
        return digest([launches, scalars, plan.elements, plan.instance.variant])

    def _refusal(self, launch: SizedLaunch, binary: Binary) -> str:
        """Return why a launch is sure to be refused, or ''."""
        facts = self._plan.instance.facts
        threads = math.prod(launch.local_size)
        if threads > facts.max_work_group_size:
            allowed = f"the device allows {facts.max_work_group_size:,}"
            return f"{launch.function} has blocks of {threads:,} threads, and {allowed}"
        if max(launch.grid) > _MOST_BLOCKS:
            return f"{launch.function} has a grid of {list(launch.grid)}, which is more than any device allows"
        resources = binary.resources.get(binary.symbols[launch.function])
        shared_bytes = launch.shared_bytes + (resources.shared_bytes if resources else 0)
        if shared_bytes > facts.local_mem_size:
            needs = f"{shared_bytes:,} bytes of shared memory, and the device has {facts.local_mem_size:,}"
            return f"{launch.function} needs {needs}"
        if resources and 0 < resources.most_threads < threads:
            allowed = f"which allows blocks of {resources.most_threads:,} threads and not of {threads:,}"
            return f"{launch.function} needs {resources.registers} registers a thread, {allowed}"
        if resources and 0 < resources.launch_bound < threads:
            allowed = f"blocks of {resources.launch_bound:,} threads and not of {threads:,}"
            return f"{launch.function} has __launch_bounds__ that allow {allowed}"
        return ""


def _metrics_of(launch: SizedLaunch, binary: Binary) -> dict[str, int]:
    resources = binary.resources.get(binary.symbols[launch.function])
    if resources is None:
        return {}
    return {
        "registers": resources.registers,
        "spill_bytes": resources.spill_bytes,
        "shared_bytes": resources.shared_bytes + launch.shared_bytes,
    }


def _queue(stream: Stream, calls: list[KernelCall]) -> None:
    for call in calls:
        try:
            stream.queue(call)
        except DriverError as error:
            sizes = f"grid {list(call.grid[: call.axes])}, block {list(call.block[: call.axes])}"
            error.add_note(f"{sizes}; the device limits each axis, and __launch_bounds__ the block")
            raise


def _value(argument: Any, memory: Mapping[str, Memory]) -> Any:
    if argument is None:
        return np.uint64(0)
    if isinstance(argument, str):
        return np.uint64(_on_gpu(memory, argument).address)
    return argument


def _on_gpu(memory: Mapping[str, Memory], name: str) -> GpuMemory:
    array = memory[name]
    assert isinstance(array, GpuMemory)
    return array
