"""A built config. Making one needs no GPU: its code is loaded at its first launch."""

import contextlib
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tunefleet.backends.gpu.runtime_compiler import Binary
from tunefleet.devices.backend import Memory, Program
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.devices.gpu.built import function_names, identity_of, largest_of_each, why_too_large
from tunefleet.devices.gpu.clocks import ClockWatch
from tunefleet.devices.gpu.driver import DriverError
from tunefleet.devices.gpu.memory import GpuMemory, on_gpu
from tunefleet.devices.gpu.stages import Stages, Work
from tunefleet.devices.gpu.stream import KernelCall, Stream
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import STAGES, SizedLaunch, Stage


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
        self._bound: tuple[Mapping[str, Memory], Stages] | None = None
        self._clocks = ClockWatch()
        self._names = function_names(plan)
        self.identity = identity_of(plan, list(map(_code_of, plan.launches, binaries)))
        self.refusal = "\n".join(filter(None, map(self._refusal, plan.launches, binaries)))

    def details(self) -> dict[str, Any]:
        metrics = map(_metrics_of, self._plan.launches, self._binaries)
        return self._clocks.with_details(largest_of_each(metrics))

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        stages = self._stages_on(memory)
        with stages.stream.failures(f"{self._names} failed"):
            self._watch.begin(deadline)
            return stages.launch()

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        stages = self._stages_on(memory)
        return self._clocks.undisturbed(partial(self._sample, stages, deadline), stages.stream.driver)

    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        stages = self._stages_on(memory)
        return sum(self._sample(stages, deadline, launches) for _ in range(cycles))

    def close(self) -> None:
        while self._modules:
            with contextlib.suppress(DriverError):  # After a sticky error, the process ends anyway.
                self._open_stream().driver.unload(self._modules.popitem()[1])
        self._bound = None

    def _sample(self, stages: Stages, deadline: Deadline, launches: int = 1) -> float:
        with stages.stream.failures(f"a timed launch of {self._names} failed"):
            self._watch.begin(deadline)
            sample_ms = stages.sample(launches)
        self._watch.end()
        return sample_ms

    def _stages_on(self, memory: Mapping[str, Memory]) -> Stages:
        if self._bound is None or self._bound[0] is not memory:
            stream = self._open_stream()
            self._watch.begin_build()
            with stream.failures(f"{self._names} cannot be loaded"):
                self._bound = memory, self._bind(stream, on_gpu(memory))
        return self._bound[1]

    def _bind(self, stream: Stream, arrays: Mapping[str, GpuMemory]) -> Stages:
        functions = [self._function(stream, position) for position in range(len(self._plan.launches))]
        works: dict[Stage, list[Work]] = {stage: [] for stage in STAGES}
        for call in self._plan.calls:
            launch = self._plan.launches[call.launch]
            values = [_value(argument, arrays) for argument in call.arguments]
            bound = KernelCall(functions[call.launch], launch.grid, launch.local_size, values, launch.shared_bytes)
            works[call.stage].append(partial(_queue, stream, bound))
        self._add_constants(works, stream, arrays)
        return Stages(stream, works, list(arrays.values()), self._plan.instance.cold)

    def _add_constants(self, works: dict[Stage, list[Work]], stream: Stream, arrays: Mapping[str, GpuMemory]) -> None:
        """Have each constant argument copied to its variable in each module, before all the calls.

        A kernel can write to a `__device__` variable. So it is copied back at the end, and shows as a changed input.
        """
        passed = {name for launch in self._plan.launches for name in launch.arguments}
        distinct = {binary.image: binary for binary in self._binaries}
        for binary in distinct.values():
            for name in self._plan.instance.constants:
                array = arrays[name]
                variable = self._variable(stream, binary, name, array.size)
                works["before"].insert(0, partial(stream.queue_copy, variable, array.address, array.size))
                if name not in passed:
                    works["after"].append(partial(stream.queue_copy, array.address, variable, array.size))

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

    def _refusal(self, launch: SizedLaunch, binary: Binary) -> str:
        """Return why a launch is sure to be refused, or ''."""
        threads = math.prod(launch.local_size)
        resources = binary.resources.get(binary.symbols[launch.function])
        shared_bytes = launch.shared_bytes + (resources.shared_bytes if resources else 0)
        if cause := why_too_large(launch, threads, shared_bytes, self._plan.instance.facts):
            return cause
        if resources and 0 < resources.most_threads < threads:
            allowed = f"which allows blocks of {resources.most_threads:,} threads and not of {threads:,}"
            return f"{launch.function} needs {resources.registers} registers a thread, {allowed}"
        if resources and 0 < resources.launch_bound < threads:
            allowed = f"blocks of {resources.launch_bound:,} threads and not of {threads:,}"
            return f"{launch.function} has __launch_bounds__ that allow {allowed}"
        return ""


def _code_of(launch: SizedLaunch, binary: Binary) -> object:
    return [binary.code_digest, binary.symbols[launch.function]]


def _metrics_of(launch: SizedLaunch, binary: Binary) -> dict[str, int]:
    resources = binary.resources.get(binary.symbols[launch.function])
    if resources is None:
        return {}
    return {
        "registers": resources.registers,
        "spill_bytes": resources.spill_bytes,
        "shared_bytes": resources.shared_bytes + launch.shared_bytes,
    }


def _queue(stream: Stream, call: KernelCall) -> None:
    try:
        stream.queue(call)
    except DriverError as error:
        sizes = f"grid {list(call.grid[: call.axes])}, block {list(call.block[: call.axes])}"
        error.add_note(f"{sizes}; the device limits each axis, and __launch_bounds__ the block")
        raise


def _value(argument: Any, arrays: Mapping[str, GpuMemory]) -> Any:
    if argument is None:
        return np.uint64(0)
    if isinstance(argument, str):
        return np.uint64(arrays[argument].address)
    return argument
