"""Launches and times a built OpenCL config."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyopencl as cl

from tunefleet.backends.opencl.driver import refusals
from tunefleet.backends.opencl.memory import OpenCLMemory
from tunefleet.core.results import Status
from tunefleet.devices.backend import Memory, Program, TrialError
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.workloads.plan import Call, Plan
from tunefleet.workloads.sized_launch import STAGES, Stage

_MOST_HELD = 256
"""A driver may make the host wait once its queue holds many more launches."""


@dataclass(frozen=True)
class Runtime:
    """What all the programs on one device share.

    PoCL `generates_at_launch`: its first launch finishes the build, before the event starts. A driver that is not
    known `may_build_in_launch`, where that cannot be seen.
    """

    queue: Any
    watch: StepWatch
    generates_at_launch: bool
    may_build_in_launch: bool
    evict_caches: Callable[[], None]


class OpenCLProgram(Program):
    """`kernels` has PyOpenCL's kernel for each of the plan's launches."""

    def __init__(self, runtime: Runtime, plan: Plan, kernels: list[Any], log: str, compile_ms: float) -> None:
        self.log = log
        self.compile_ms = compile_ms
        self.times_every_launch = not runtime.may_build_in_launch
        self._runtime = runtime
        self._plan = plan
        self._kernels = kernels
        self._calls = {stage: [call for call in plan.calls if call.stage == stage] for stage in STAGES}
        self._has_repeats = len(plan.calls) > len(plan.launches)
        self._local_bytes: dict[int, int] = {}
        self._bound: Mapping[str, Memory] = {}
        self._last_arguments: dict[int, tuple[Any, ...]] = {}
        """What each launch's kernel has been given."""

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._bind(memory)
        total_ms = 0.0
        for _, repeats in groupby(self._plan.calls, key=lambda call: call.launch):
            first, *rest = repeats
            launch_ms = self._run_first(first, deadline)
            if rest:
                with refusals(f"{self._plan.launches[first.launch].function} failed"):
                    self._runtime.watch.begin(deadline)
                    launch_ms += self._run(rest)
            if first.stage == "timed":
                total_ms += launch_ms
        return total_ms

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        return self._sample(memory, deadline, partial(self._run, self._calls["timed"]))

    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        run_timed = partial(self._run_in_batches, self._calls["timed"] * launches)
        return sum(self._sample(memory, deadline, run_timed) for _ in range(cycles))

    def close(self) -> None:
        self._kernels = []
        self._bound = {}

    def _sample(self, memory: Mapping[str, Memory], deadline: Deadline, run_timed: Callable[[], float]) -> float:
        self._bind(memory)
        with refusals("a timed launch failed"):
            self._runtime.watch.end()
            for array in memory.values():
                assert isinstance(array, OpenCLMemory)
                array.restore()
            self._run_untimed("before")
            if self._plan.instance.cold:
                self._runtime.evict_caches()
            self._runtime.watch.begin(deadline)
            sample_ms = run_timed()
            self._run_untimed("after")
            return sample_ms

    def _run_first(self, call: Call, deadline: Deadline) -> float:
        self._runtime.watch.begin_build()
        started = time.perf_counter()
        event = self._enqueue(call)
        function = self._plan.launches[call.launch].function
        with refusals(f"{function} failed"), self._deadline_from_start(event, deadline):
            event.wait()
            launch_ms = float(event.profile.end - event.profile.start) / 1e6
        if self._runtime.generates_at_launch:
            wall_ms = (time.perf_counter() - started) * 1e3
            self.compile_ms += max(0.0, wall_ms - launch_ms)
        return launch_ms

    def _run_untimed(self, stage: Stage) -> None:
        if self._calls[stage]:
            self._runtime.watch.begin_build()  # They have kept to the time limit before.
            self._run(self._calls[stage])
            self._runtime.watch.end()

    def _run(self, calls: list[Call]) -> float:
        """Return the milliseconds from the start of the first to the end of the last."""
        if not self._has_repeats:
            return _span_ms(list(map(self._enqueue, calls)))
        return self._run_in_batches(calls)

    def _run_in_batches(self, calls: list[Call]) -> float:
        return sum(self._run_held(calls[start : start + _MOST_HELD]) for start in range(0, len(calls), _MOST_HELD))

    def _run_held(self, calls: list[Call]) -> float:
        """None starts until all are queued, so that the host's work is not timed."""
        gate = cl.UserEvent(self._runtime.queue.context)
        try:
            events = [self._enqueue(calls[0], [gate]), *map(self._enqueue, calls[1:])]
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
        return _span_ms(events)

    def _bind(self, memory: Mapping[str, Memory]) -> None:
        if memory is not self._bound:
            self._bound = memory
            self._last_arguments = {}

    def _set_arguments(self, call: Call) -> None:
        kernel = self._kernels[call.launch]
        launch = self._plan.launches[call.launch]
        last = self._last_arguments.get(call.launch)
        if last is None:
            self._require_local_memory(call)
        for position, (name, argument) in enumerate(zip(launch.arguments, call.arguments, strict=True)):
            if last is not None and argument is last[position]:
                continue
            try:
                kernel.set_arg(position, self._value(argument))
            except cl.Error as error:
                cause = f"{launch.function} refuses it: {error}"
                raise mismatch(self._plan.instance, f"arguments.{name}: {cause}") from None
        self._last_arguments[call.launch] = call.arguments

    def _require_local_memory(self, call: Call) -> None:
        """PoCL would abort."""
        device = self._runtime.queue.device
        if call.launch not in self._local_bytes:
            # Once its arguments are set, a kernel may count theirs too.
            own = self._kernels[call.launch].get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
            values = map(self._value, call.arguments)
            self._local_bytes[call.launch] = own + sum(each.size for each in values if isinstance(each, cl.LocalMemory))
        if (needed := self._local_bytes[call.launch]) > device.local_mem_size:
            needs = f"{needed:,} bytes of local memory, and the device has {device.local_mem_size:,}"
            raise TrialError(Status.LAUNCH_ERROR, f"{self._plan.launches[call.launch].function} needs {needs}")

    def _value(self, argument: Any) -> Any:
        if argument is None:
            return None
        if not isinstance(argument, str):
            if argument.shape == (3,):  # A vector of three takes the room of four.
                return np.append(argument, argument[:1]).tobytes()
            return argument.tobytes()
        array = self._bound.get(argument)
        if isinstance(array, OpenCLMemory):
            return array.buffer
        return cl.LocalMemory(self._plan.elements[argument] * self._plan.instance.dtypes[argument].itemsize)

    def _enqueue(self, call: Call, awaited: list[Any] | None = None) -> Any:
        if call.arguments is not self._last_arguments.get(call.launch):
            self._set_arguments(call)
        launch = self._plan.launches[call.launch]
        kernel = self._kernels[call.launch]
        try:
            return cl.enqueue_nd_range_kernel(
                self._runtime.queue, kernel, launch.global_size, launch.local_size or None, wait_for=awaited
            )
        except cl.Error as error:
            sizes = f"global {list(launch.global_size)}, local {list(launch.local_size)}"
            raise TrialError(Status.LAUNCH_ERROR, f"{error} ({launch.function}: {sizes})") from None

    @contextlib.contextmanager
    def _deadline_from_start(self, event: Any, deadline: Deadline) -> Iterator[None]:
        """Code that is generated at the first launch counts as building, and the launch's clock starts after it."""
        done = threading.Event()

        def is_generating() -> bool:
            running = cl.command_execution_status.RUNNING
            return self._runtime.generates_at_launch and event.command_execution_status > running

        def start_clock() -> None:
            while is_generating():
                if done.wait(0.05):
                    return
            self._runtime.watch.begin(deadline)

        thread = threading.Thread(target=start_clock)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _span_ms(events: list[Any]) -> float:
    cl.wait_for_events(events)
    return float(events[-1].profile.end - events[0].profile.start) / 1e6
