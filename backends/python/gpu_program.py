"""Queues a Python kernel's work on a GPU's stream, and times it there, between two events."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from tunefleet.backends.python.build import Build
from tunefleet.backends.python.callees import share_stream
from tunefleet.backends.python.imports import Imports
from tunefleet.backends.python.program import PythonProgram
from tunefleet.devices.backend import Memory, TrialError
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.devices.gpu.built import function_names, identity_of, largest_of_each
from tunefleet.devices.gpu.clocks import ClockWatch
from tunefleet.devices.gpu.memory import on_gpu
from tunefleet.devices.gpu.stages import Stages, Work
from tunefleet.devices.gpu.stream import Stream
from tunefleet.workloads.sized_launch import Stage

_BLOCKED_S = 0.25
"""A function that takes this much longer on a held stream than on a free one is waiting for that stream."""


class GpuProgram(PythonProgram):
    """Samples hold the stream, so that no delay of the host's is timed, unless a function waits for the device."""

    def __init__(self, build: Build, imports: Imports, watch: StepWatch, open_stream: Callable[[], Stream]) -> None:
        super().__init__(build, imports, watch)
        self._open_stream = open_stream
        self._clocks = ClockWatch()
        self._waits: bool | None = None
        """Whether a call waits for the device, once that is known."""

    def load(self) -> None:
        super().load()
        callees = self._build.callees
        self.refusal = "\n".join(callee.refusal for callee in callees if callee.refusal)
        if all(callee.code_digest for callee in callees):
            codes: list[object] = [[callee.code_digest, callee.passed_keywords] for callee in callees]
            self.identity = identity_of(self._build.plan, codes)
            self._waits = False  # A compiled kernel never does.

    def details(self) -> dict[str, Any]:
        details = self._clocks.with_details(largest_of_each(callee.metrics for callee in self._build.callees))
        if self._waits:
            details["waits_for_device"] = True
        return details

    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        self._use(memory)
        return sum(self._take(deadline, launches, is_held=not self._waits) for _ in range(cycles))

    def _set_up(self) -> None:
        plan = self._build.plan
        if not all(launch.global_size for launch in plan.launches):  # Only functions use the array library.
            with self._using_stream("cannot be loaded") as stream:
                share_stream(plan.instance.workload.kernel.arrays, stream)

    def _bind(self, memory: Mapping[str, Memory]) -> dict[Stage, list[Work]]:
        arrays = on_gpu(memory)
        with self._using_stream("cannot be loaded") as stream:
            return self._build.bind(lambda name: arrays[name].address, stream)

    def _launch(self) -> float:
        with self._using_stream("failed") as stream:
            return self._stages(stream).launch()

    def _sample(self, deadline: Deadline) -> float:
        if self._waits is None:
            # One that waits is blocked until the stream is let go, which happens by itself after a second or two.
            free_s = self._host_s(deadline, is_held=False)
            self._waits = self._host_s(self._watch.build, is_held=True) > free_s + _BLOCKED_S
        take = partial(self._take, deadline, 1, is_held=not self._waits)
        return self._clocks.undisturbed(take, self._open_stream().driver)

    def _host_s(self, deadline: Deadline, is_held: bool) -> float:
        started = time.perf_counter()
        self._take(deadline, 1, is_held)
        return time.perf_counter() - started

    def _take(self, deadline: Deadline, launches: int, is_held: bool) -> float:
        with self._using_stream("failed in a timed launch") as stream:
            self._watch.begin(deadline)
            sample_ms = self._stages(stream).sample(launches, is_held)
        self._watch.end()
        return sample_ms

    def _stages(self, stream: Stream) -> Stages:
        arrays = list(on_gpu(self._memory).values())
        return Stages(stream, self._works, arrays, self._build.plan.instance.cold)

    @contextmanager
    def _using_stream(self, failing: str) -> Iterator[Stream]:
        stream = self._open_stream()
        with stream.failures(f"{function_names(self._build.plan)} {failing}"):
            try:
                with self._build.running():
                    yield stream
            except TrialError:
                stream.wait()  # If a library has only passed on the GPU's fault, this raises the fault itself.
                raise
