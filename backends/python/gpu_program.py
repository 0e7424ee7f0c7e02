"""Queues a Python kernel's work on a GPU's stream, and times it there, between two events."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tunefleet.backends.python.build import Build
from tunefleet.backends.python.callees import Work, share_stream
from tunefleet.backends.python.imports import Imports
from tunefleet.backends.python.program import PythonProgram
from tunefleet.devices.backend import Memory, TrialError
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.devices.gpu.clocks import ClockWatch
from tunefleet.devices.gpu.memory import GpuMemory
from tunefleet.devices.gpu.stream import MOST_HELD, Stream
from tunefleet.workloads.digests import digest
from tunefleet.workloads.sized_launch import Stage

_BLOCKED_S = 0.25
"""A function that takes this much longer on a held stream than on a free one is waiting for that stream."""


class GpuProgram(PythonProgram):
    """Samples hold the stream, so that no delay of the host's is timed, unless a function waits for the device."""

    def __init__(self, build: Build, imports: Imports, watch: StepWatch, open_stream: Callable[[], Stream]) -> None:
        super().__init__(build, imports, watch)
        self._open_stream = open_stream
        self._clocks = ClockWatch()
        self._free_s: float | None = None
        """How long the host took to queue the timed calls on a free stream, once they were built."""
        self._waits = False

    def load(self) -> None:
        super().load()
        plan = self._build.plan
        codes = [callee.code_digest for callee in self._build.callees]
        if all(codes):
            scalars = {name: value.tobytes().hex() for name, value in plan.scalars.items()}
            passed = [callee.passed_keywords for callee in self._build.callees]
            launches = [replace(launch, defines={}) for launch in plan.launches]
            self.identity = digest([codes, launches, scalars, passed, plan.elements, plan.instance.variant])

    def details(self) -> dict[str, Any]:
        details = self._clocks.with_details(super().details().get("metrics", {}))
        if self._waits:
            details["waits_for_device"] = True
        return details

    def _set_up(self) -> None:
        plan = self._build.plan
        if not all(launch.global_size for launch in plan.launches):  # Only functions use the array library.
            with self._using_stream("cannot be loaded") as stream:
                share_stream(plan.instance.workload.kernel.arrays, stream)

    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        self._use(memory)
        return sum(self._take(memory, deadline, launches) for _ in range(cycles))

    def _bind(self, memory: Mapping[str, Memory]) -> dict[Stage, list[Work]]:
        arrays = _on_gpu(memory)
        with self._using_stream("cannot be loaded") as stream:
            return self._build.bind(lambda name: arrays[name].address, stream)

    def _launch(self, memory: Mapping[str, Memory]) -> float:
        with self._using_stream("failed") as stream:
            self._run("before")
            launch_ms = stream.time(partial(self._run, "timed"), is_held=False)
            self._run("after")
            stream.wait()
        return launch_ms

    def _sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        take = partial(self._take, memory, deadline)
        if self._free_s is None and not self.identity:  # A compiled kernel never waits.
            self._learn_whether_it_waits(memory, deadline)
        return self._clocks.undisturbed(take, self._open_stream().driver)

    def _learn_whether_it_waits(self, memory: Mapping[str, Memory], deadline: Deadline) -> None:
        """One that does is blocked until the stream is let go, which happens by itself after a second or two."""
        self._free_s = self._host_s(memory, deadline, is_held=False)
        self._waits = self._host_s(memory, self._watch.build, is_held=True) > self._free_s + _BLOCKED_S

    def _host_s(self, memory: Mapping[str, Memory], deadline: Deadline, is_held: bool) -> float:
        self._waits = not is_held
        started = time.perf_counter()
        self._take(memory, deadline)
        return time.perf_counter() - started

    def _take(self, memory: Mapping[str, Memory], deadline: Deadline, launches: int = 1) -> float:
        with self._using_stream("failed in a timed launch") as stream:
            self._watch.begin(deadline)
            for array in _on_gpu(memory).values():
                array.queue_restore()
            self._run("before")
            if self._build.plan.instance.cold:
                stream.queue_eviction()
            timed = self._works["timed"] * launches
            batches = [timed[start : start + MOST_HELD] for start in range(0, len(timed) or 1, MOST_HELD)]
            sample_ms = sum(stream.time(partial(_queue, batch), is_held=not self._waits) for batch in batches)
            self._run("after")
            stream.wait()
        self._watch.end()
        return sample_ms

    @contextmanager
    def _using_stream(self, failing: str) -> Iterator[Stream]:
        stream = self._open_stream()
        names = " or ".join(dict.fromkeys(launch.function for launch in self._build.plan.launches))
        with stream.failures(f"{names} {failing}"):
            try:
                with self._build.running():
                    yield stream
            except TrialError:
                stream.wait()  # If a library has only passed on the GPU's fault, this raises the fault itself.
                raise


def _queue(works: Sequence[Work]) -> None:
    for work in works:
        work()


def _on_gpu(memory: Mapping[str, Memory]) -> dict[str, GpuMemory]:
    return {name: array for name, array in memory.items() if isinstance(array, GpuMemory)}
