"""The OpenCL back end. Only the child process imports this."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import invoker

from tunefleet.backends.opencl.compiler import OpenCLCompiler
from tunefleet.backends.opencl.devices import list_devices
from tunefleet.core.errors import suggest
from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.devices.backend import Deadline, Extent, Memory, TrialError
from tunefleet.devices.compile.builder import Builder
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.signatures import Formal, HiddenTypes, Kind, check_signature, mismatch
from tunefleet.devices.compile.sources import sources_of
from tunefleet.devices.deadline import Step, StepWatch
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import Case, Reuse
from tunefleet.search.expressions.operators import round_up
from tunefleet.workloads.instance import Instance, Plan, SizedLaunch

_GUARD_ROWS, _LEAST_GUARD_BYTES, _AMPLE_GUARD_BYTES, _MOST_GUARD_BYTES = 16, 64 << 10, 1 << 20, 16 << 20
_LEAST_EVICTED_BYTES = 128 << 20
_EVICT = "__kernel void evict(__global uint4 *x) { x[get_global_id(0)] += 1; }"
_PROOF = "__kernel void prove(__global int *x) { x[get_global_id(0)] = 3 * get_global_id(0); }"


@contextlib.contextmanager
def _refusals(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise TrialError(Status.LAUNCH_ERROR, f"{doing}: {error}") from None


class OpenCLMemory:
    """The kernel gets a sub-buffer, so the guards lie right against its first and last byte."""

    def __init__(self, queue: Any, extent: Extent) -> None:
        size, rows = extent.size, min(_GUARD_ROWS * extent.row, max(_AMPLE_GUARD_BYTES, 2 * extent.row))
        guard = min(max(rows, _LEAST_GUARD_BYTES), _MOST_GUARD_BYTES)
        self.lead = self.tail = round_up(guard, max(4096, queue.device.mem_base_addr_align // 8))
        self._queue = queue
        self._initial: Array | None = None
        with _refusals(f"a buffer of {size:,} bytes cannot be allocated"):
            self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self.lead + size + self.tail)
            self.buffer = self._whole.get_sub_region(self.lead, size)

    @contextlib.contextmanager
    def view(self, write: bool) -> Iterator[Array]:
        flags = cl.map_flags.READ | (cl.map_flags.WRITE if write else 0)
        with _refusals("a buffer cannot be reached"):
            array, _ = cl.enqueue_map_buffer(self._queue, self._whole, flags, 0, (self._whole.size,), np.uint8)
            try:
                yield array
            finally:
                array.base.release(self._queue)

    def restore_before_timing(self, values: Array) -> None:
        self._initial = values

    def restore(self) -> None:
        if self._initial is not None:
            cl.enqueue_copy(self._queue, self.buffer, self._initial)


class OpenCLBackend:
    placements: Sequence[str] = ("guarded",)
    awkward_placements: Sequence[str] = ()

    def __init__(self, device: Device, cache: Path, watch: StepWatch) -> None:
        handles = [handle for listed, handle in list_devices() if listed.uid == device.uid]
        if not handles:
            raise TrialError(Status.LAUNCH_ERROR, f"the device {device.facts.name} is gone")
        with _refusals("the device cannot be opened"):
            self.queue = cl.CommandQueue(cl.Context(handles), properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.watch = watch
        self.generates_at_launch = device.driver.startswith("PoCL")
        self._cache = BuildCache(cache)
        self._compiler = OpenCLCompiler(device, self.queue, self._cache)
        self._builder = Builder(self._compiler, self._cache, watch)
        self.prepare, self.built_from = self._builder.prepare, self._builder.built_from
        self._evictor: Any = None
        self._hidden_types = HiddenTypes()
        # Include folders are given relative to the cache, whose own path may have spaces.
        os.chdir(cache)
        warnings.simplefilter("ignore")
        # PyOpenCL writes a Python launcher for each kernel, and each takes longer than the last. We need none.
        invoker.generate_enqueue_and_set_args = lambda *_, **__: (None, None)

    def _run(self, kernel: Any, buffer: Any, size: int, local: tuple[int] | None) -> None:
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(self.queue, kernel, (size,), local).wait()

    def _own_program(self, text: str) -> Any:
        with self._cache.lock("own", 60):
            program, log = self._compiler.program(text)
        if program is None:
            raise TrialError(Status.COMPILE_ERROR, log)
        return program

    def prove(self) -> None:
        program, values = self._own_program(_PROOF), np.zeros(4, np.int32)
        with _refusals("a test kernel cannot be launched"):
            buffer = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, values.nbytes)
            self._run(cl.Kernel(program, "prove"), buffer, 4, (1,))
            cl.enqueue_copy(self.queue, values, buffer)
        if values.tolist() != [0, 3, 6, 9]:
            raise TrialError(Status.WRONG_RESULT, f"a test kernel gave {values.tolist()}, not [0, 3, 6, 9]")

    def allocate(self, extent: Extent, placement: str) -> OpenCLMemory:
        return OpenCLMemory(self.queue, extent)

    def evict(self) -> None:
        """OpenCL cannot flush a cache, so this overwrites it."""
        if self._evictor is None:
            device = self.queue.device
            wanted = max(_LEAST_EVICTED_BYTES, 2 * device.global_mem_cache_size)
            size = min(wanted, device.max_mem_alloc_size) // 16 * 16
            self._evictor = cl.Kernel(self._own_program(_EVICT), "evict"), cl.Buffer(self.queue.context, 0, size)
        kernel, buffer = self._evictor
        self._run(kernel, buffer, buffer.size // 16, None)

    def build(self, case: Case, plan: Plan, reuse: Reuse) -> "OpenCLProgram":
        started = time.perf_counter()
        options = self._compiler.options(sources_of(case.instance.workload, self._cache.root), plan)
        for way in (reuse, Reuse.NONE):  # What the cache had may be gone or damaged.
            built = self._builder.build(case, plan, way)
            self.watch.begin(Step.BUILD, case.limits.build_s)
            if (program := self._compiler.load(built.artifact, options, way is not Reuse.ANY)) is not None:
                break
        compile_ms = (time.perf_counter() - started) * 1e3
        kernels = [_kernel(case.instance, program, launch, built.suffix) for launch in plan.launches]
        for kernel, launch in zip(kernels, plan.launches, strict=True):
            with contextlib.suppress(cl.Error):  # A program that was loaded from a binary need not know its arguments.
                formals = [_formal(kernel, position) for position in range(kernel.num_args)]
                check_signature(case.instance, launch, formals)
                if reuse in (Reuse.ALONE, Reuse.NONE):
                    ask = partial(self._compiler.with_real_types, built.artifact, options, formals)
                    self._hidden_types.check(case.instance, plan, launch, ask)
        return OpenCLProgram(self, case, plan, kernels, built.log, compile_ms)


class OpenCLProgram:
    def __init__(self, backend: OpenCLBackend, case: Case, plan: Plan, kernels: list[Any], log: str, ms: float) -> None:
        self.log, self.compile_ms = log, ms
        self._backend, self._case, self._plan, self._kernels = backend, case, plan, kernels
        self._bound: Mapping[str, Memory] | None = None

    def _bind(self, memory: Mapping[str, Memory]) -> None:
        instance, plan, device = self._case.instance, self._plan, self._backend.queue.device
        for kernel, launch in zip(self._kernels, plan.launches, strict=True):
            local_bytes = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
            for position, name in enumerate(launch.arguments):
                value = plan.scalars.get(name)
                if isinstance(each := memory.get(name), OpenCLMemory):
                    value = each.buffer
                elif value is None:
                    value = cl.LocalMemory(plan.elements[name] * instance.dtypes[name].itemsize)
                    local_bytes += value.size
                try:
                    kernel.set_arg(position, value)
                except cl.Error as error:
                    raise mismatch(instance, f"arguments.{name}: {launch.function} refuses it: {error}") from None
            if local_bytes > device.local_mem_size:  # PoCL would abort.
                needs = f"{local_bytes:,} bytes of local memory, and the device has {device.local_mem_size:,}"
                raise TrialError(Status.LAUNCH_ERROR, f"{launch.function} needs {needs}")
        self._bound = memory

    def _enqueue(self, kernel: Any, launch: SizedLaunch) -> Any:
        try:
            return cl.enqueue_nd_range_kernel(
                self._backend.queue, kernel, launch.global_size, launch.local_size or None
            )
        except cl.Error as error:
            sizes = f"global {list(launch.global_size)}, local {list(launch.local_size)}"
            raise TrialError(Status.LAUNCH_ERROR, f"{error} ({launch.function}: {sizes})") from None

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._bind(memory)
        total_ms = 0.0
        for kernel, launch in zip(self._kernels, self._plan.launches, strict=True):
            self._backend.watch.begin(Step.BUILD, self._case.limits.build_s)
            started = time.perf_counter()
            event = self._enqueue(kernel, launch)
            with _refusals(f"{launch.function} failed"), self._clock_from_start(event, deadline):
                event.wait()
                launch_ms = (event.profile.end - event.profile.start) / 1e6
            if self._backend.generates_at_launch:
                self.compile_ms += max(0.0, (time.perf_counter() - started) * 1e3 - launch_ms)
            total_ms += launch_ms
        return total_ms

    @contextlib.contextmanager
    def _clock_from_start(self, event: Any, deadline: Deadline) -> Iterator[None]:
        """PoCL generates code at the first launch. That is building, and the launch's clock starts after it."""
        watch, done = self._backend.watch, threading.Event()

        def start_clock() -> None:
            while self._backend.generates_at_launch and event.command_execution_status > 1:  # 1 is CL_RUNNING.
                if done.wait(0.05):
                    return
            watch.begin(deadline.step, deadline.limit_s)

        thread = threading.Thread(target=start_clock)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        if memory is not self._bound:
            self._bind(memory)
        with _refusals("a timed launch failed"):
            self._backend.watch.begin(Step.OTHER)
            for each in memory.values():
                assert isinstance(each, OpenCLMemory)
                each.restore()
            if self._case.instance.cold:
                self._backend.evict()
            self._backend.watch.begin(deadline.step, deadline.limit_s)
            events = list(map(self._enqueue, self._kernels, self._plan.launches))
            cl.wait_for_events(events)
            return float(events[-1].profile.end - events[0].profile.start) / 1e6

    def close(self) -> None:
        self._kernels, self._bound = [], None


def _kernel(instance: Instance, program: Any, launch: SizedLaunch, suffix: str) -> Any:
    try:
        return cl.Kernel(program, launch.function + suffix)
    except cl.Error:
        defined = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
        hint = suggest(launch.function, filter(None, defined))
        raise mismatch(instance, f"function: the source has no kernel {launch.function!r}. {hint}") from None


def _formal(kernel: Any, position: int) -> Formal:
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    space = kernel.get_arg_info(position, info.ADDRESS_QUALIFIER)
    kind: Kind = "scalar" if space == spaces.PRIVATE else "local array" if space == spaces.LOCAL else "array"
    const = kernel.get_arg_info(position, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST
    type_name = kernel.get_arg_info(position, info.TYPE_NAME).replace("*", "").strip()
    is_image = kernel.get_arg_info(position, info.ACCESS_QUALIFIER) != cl.kernel_arg_access_qualifier.NONE
    kind = "object" if is_image or type_name in ("sampler_t", "queue_t") else kind
    return Formal(kernel.get_arg_info(position, info.NAME), kind, type_name, bool(const) and kind == "array")
