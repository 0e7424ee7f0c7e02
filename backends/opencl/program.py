"""Launches and times a built OpenCL config."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from tunefleet.backends.opencl.driver import refusals
from tunefleet.backends.opencl.memory import OpenCLMemory
from tunefleet.core.results import Status
from tunefleet.devices.backend import Memory, Program, TrialError
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.deadline import Deadline, StepWatch
from tunefleet.workloads.instance import Plan, SizedLaunch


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
        self._launches = list(zip(kernels, plan.launches, strict=True))
        self._bound: Mapping[str, Memory] | None = None

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._bind(memory)
        total_ms = 0.0
        for kernel, launch in self._launches:
            self._runtime.watch.begin_build()
            started = time.perf_counter()
            event = self._enqueue(kernel, launch)
            with refusals(f"{launch.function} failed"), self._deadline_from_start(event, deadline):
                event.wait()
                launch_ms = (event.profile.end - event.profile.start) / 1e6
            if self._runtime.generates_at_launch:
                wall_ms = (time.perf_counter() - started) * 1e3
                self.compile_ms += max(0.0, wall_ms - launch_ms)
            total_ms += launch_ms
        return total_ms

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        if memory is not self._bound:
            self._bind(memory)
        with refusals("a timed launch failed"):
            self._runtime.watch.end()
            for array in memory.values():
                assert isinstance(array, OpenCLMemory)
                array.restore()
            if self._plan.instance.cold:
                self._runtime.evict_caches()
            self._runtime.watch.begin(deadline)
            events = [self._enqueue(kernel, launch) for kernel, launch in self._launches]
            cl.wait_for_events(events)
            return float(events[-1].profile.end - events[0].profile.start) / 1e6

    def close(self) -> None:
        self._launches = []
        self._bound = None

    def _bind(self, memory: Mapping[str, Memory]) -> None:
        for kernel, launch in self._launches:
            self._set_arguments(kernel, launch, memory)
        self._bound = memory

    def _set_arguments(self, kernel: Any, launch: SizedLaunch, memory: Mapping[str, Memory]) -> None:
        device = self._runtime.queue.device
        local_bytes = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
        for position, name in enumerate(launch.arguments):
            value = self._argument(name, memory)
            if isinstance(value, cl.LocalMemory):
                local_bytes += value.size
            try:
                kernel.set_arg(position, value)
            except cl.Error as error:
                fault = f"arguments.{name}: {launch.function} refuses it: {error}"
                raise mismatch(self._plan.instance, fault) from None
        if local_bytes > device.local_mem_size:  # PoCL would abort.
            needs = f"{local_bytes:,} bytes of local memory, and the device has {device.local_mem_size:,}"
            raise TrialError(Status.LAUNCH_ERROR, f"{launch.function} needs {needs}")

    def _argument(self, name: str, memory: Mapping[str, Memory]) -> Any:
        if name in self._plan.scalars:
            return self._plan.scalars[name]
        array = memory.get(name)
        if isinstance(array, OpenCLMemory):
            return array.buffer
        return cl.LocalMemory(self._plan.elements[name] * self._plan.instance.dtypes[name].itemsize)

    def _enqueue(self, kernel: Any, launch: SizedLaunch) -> Any:
        try:
            return cl.enqueue_nd_range_kernel(
                self._runtime.queue, kernel, launch.global_size, launch.local_size or None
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
