"""A built config. Making one needs no GPU: its code is loaded at its first launch."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tunefleet.backends.gpu.driver import Clock, DriverError
from tunefleet.backends.gpu.memory import GpuMemory
from tunefleet.backends.gpu.runtime_compiler import Binary
from tunefleet.backends.gpu.stream import KernelCall, Stream
from tunefleet.devices.backend import Memory, Program
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.workloads.instance import Plan, SizedLaunch
from tunefleet.workloads.model import digest

_MOST_BLOCKS = 2**31 - 1
_RETAKES = 3
_COOLING_S = 0.05


class GpuProgram(Program):
    times_every_launch = False  # Only a sample holds the stream.

    def __init__(
        self,
        open_stream: Callable[[], Stream],
        watch: StepWatch,
        plan: Plan,
        binary: Binary,
        log: str,
        compile_ms: float,
    ) -> None:
        self.log = log
        self.compile_ms = compile_ms
        self._open_stream = open_stream
        self._watch = watch
        self._plan = plan
        self._binary = binary
        self._module: Any = None
        self._bound: Mapping[str, Memory] | None = None
        self._calls: list[KernelCall] = []
        self._variables: dict[str, int] = {}
        """The address of each constant argument's variable."""
        self._clocks: list[Clock] = []
        self._retakes_left = _RETAKES
        self.identity = self._identity()
        self.refusal = "\n".join(filter(None, map(self._refusal, plan.launches)))

    def details(self) -> dict[str, Any]:
        """Of several launches, each metric is the largest. The clock is the lowest that a sample has met."""
        metrics: dict[str, int] = {}
        for launch in self._plan.launches:
            for name, value in self._metrics_of(launch).items():
                metrics[name] = max(value, metrics.get(name, 0))
        if not self._clocks:
            return {"metrics": metrics}
        metrics["gpu_mhz"] = min(clock.mhz for clock in self._clocks)
        reasons = {reason for clock in self._clocks for reason in clock.throttle_reasons}
        return {"metrics": metrics, "throttle_reasons": sorted(reasons)}

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        stream = self._bind(memory)
        with stream.failures(f"{self._names()} failed"):
            self._watch.begin(deadline)
            self._queue_constants(stream, memory)
            launch_ms = stream.time(lambda: self._queue_calls(stream), is_held=False)
            self._queue_constants_back(stream, memory)
        return launch_ms

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        """A sample that heat or a power brake has slowed is taken again, a few times for each config."""
        stream = self._bind(memory)
        while True:
            sample_ms = self._sample(stream, memory, deadline)
            clock = stream.driver.clock()
            if clock is None:
                return sample_ms
            if not clock.is_disturbed or not self._retakes_left:
                self._clocks.append(clock)
                return sample_ms
            self._retakes_left -= 1
            time.sleep(_COOLING_S)

    def close(self) -> None:
        if self._module is not None:
            with contextlib.suppress(DriverError):  # After a sticky error, the process ends anyway.
                self._open_stream().driver.unload(self._module)
        self._module = None
        self._bound = None

    def _sample(self, stream: Stream, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        with stream.failures(f"a timed launch of {self._names()} failed"):
            self._watch.begin(deadline)
            for name in memory:
                _on_gpu(memory, name).queue_restore()
            self._queue_constants(stream, memory)
            if self._plan.instance.cold:
                stream.queue_eviction()
            sample_ms = stream.time(lambda: self._queue_calls(stream), is_held=True)
        self._watch.end()
        return sample_ms

    def _queue_constants(self, stream: Stream, memory: Mapping[str, Memory]) -> None:
        for name, address in self._variables.items():
            array = _on_gpu(memory, name)
            stream.queue_copy(address, array.address, array.size)

    def _queue_constants_back(self, stream: Stream, memory: Mapping[str, Memory]) -> None:
        """A kernel can write to a `__device__` variable. In its argument's buffer, that shows as a changed input."""
        passed = {name for launch in self._plan.launches for name in launch.arguments}
        for name in self._variables.keys() - passed:
            array = _on_gpu(memory, name)
            stream.queue_copy(array.address, self._variables[name], array.size)

    def _queue_calls(self, stream: Stream) -> None:
        for call, launch in zip(self._calls, self._plan.launches, strict=True):
            try:
                stream.queue(call)
            except DriverError as error:
                sizes = f"grid {list(launch.grid)}, block {list(launch.local_size)}"
                error.add_note(f"{sizes}; the device limits each axis, and __launch_bounds__ the block")
                raise

    def _bind(self, memory: Mapping[str, Memory]) -> Stream:
        stream = self._open_stream()
        if memory is self._bound:
            return stream
        self._watch.begin_build()
        with stream.failures(f"{self._names()} cannot be loaded"):
            if self._module is None:
                self._module = stream.driver.load(self._binary.image)
            self._calls = [self._call(stream, launch, memory) for launch in self._plan.launches]
            constants = self._plan.instance.constants
            self._variables = {name: self._variable(stream, name, _on_gpu(memory, name).size) for name in constants}
        self._bound = memory
        return stream

    def _call(self, stream: Stream, launch: SizedLaunch, memory: Mapping[str, Memory]) -> KernelCall:
        function = stream.driver.function(self._module, self._binary.symbols[launch.function])
        if launch.shared_bytes:  # Several launches may share one function, and so its limit.
            alike = [other for other in self._plan.launches if other.function == launch.function]
            stream.driver.allow_shared(function, max(other.shared_bytes for other in alike))
        values = []
        for name in launch.arguments:
            if name in self._plan.scalars:
                values.append(self._plan.scalars[name])
            else:
                values.append(np.uint64(_on_gpu(memory, name).address))
        return KernelCall(function, launch.grid, launch.local_size, values, launch.shared_bytes)

    def _variable(self, stream: Stream, name: str, needed: int) -> int:
        address, size = stream.driver.variable(self._module, self._binary.symbols[f"&{name}"])
        if needed > size:
            cause = f"it has {needed:,} bytes, and the kernel's variable of that name has room for {size:,}"
            raise mismatch(self._plan.instance, f"arguments.{name}: {cause}")
        return address

    def _names(self) -> str:
        return " or ".join(dict.fromkeys(launch.function for launch in self._plan.launches))

    def _metrics_of(self, launch: SizedLaunch) -> dict[str, int]:
        resources = self._binary.resources.get(self._binary.symbols[launch.function])
        if resources is None:
            return {}
        return {
            "registers": resources.registers,
            "spill_bytes": resources.spill_bytes,
            "shared_bytes": resources.shared_bytes + launch.shared_bytes,
        }

    def _identity(self) -> str:
        plan = self._plan
        launches = [[self._binary.symbols[launch.function], launch] for launch in plan.launches]
        scalars = {name: value.tobytes().hex() for name, value in plan.scalars.items()}
        return digest([self._binary.code_digest, launches, scalars, plan.elements])

    def _refusal(self, launch: SizedLaunch) -> str:
        """Return why a launch is sure to be refused, or ''."""
        facts = self._plan.instance.facts
        threads = math.prod(launch.local_size)
        if threads > facts.max_work_group_size:
            allowed = f"the device allows {facts.max_work_group_size:,}"
            return f"{launch.function} has blocks of {threads:,} threads, and {allowed}"
        if max(launch.grid) > _MOST_BLOCKS:
            return f"{launch.function} has a grid of {list(launch.grid)}, which is more than any device allows"
        resources = self._binary.resources.get(self._binary.symbols[launch.function])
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


def _on_gpu(memory: Mapping[str, Memory], name: str) -> GpuMemory:
    array = memory[name]
    assert isinstance(array, GpuMemory)
    return array
