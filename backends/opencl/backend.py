"""The OpenCL back end."""

import contextlib
import os
import time
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyopencl as cl

from tunefleet.backends.opencl.compiler import OpenCLCompiler
from tunefleet.backends.opencl.devices import list_devices
from tunefleet.backends.opencl.driver import patch_pyopencl, refusals, set_up_drivers
from tunefleet.backends.opencl.memory import OpenCLMemory
from tunefleet.backends.opencl.program import OpenCLProgram, Runtime
from tunefleet.core.errors import suggest
from tunefleet.core.results import Status
from tunefleet.devices.backend import Backend, Context, MemorySpec, Reuse, TrialError
from tunefleet.devices.compile.builder import Builder
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.signatures import Formal, HiddenTypes, Kind, check_signature, mismatch
from tunefleet.devices.compile.sources import sources_of
from tunefleet.devices.device import Device
from tunefleet.workloads.instance import Instance, Plan, SizedLaunch

_LEAST_EVICTED_BYTES = 128 << 20
_EVICT = "__kernel void evict(__global uint4 *x) { x[get_global_id(0)] += 1; }"
_PROOF = "__kernel void prove(__global int *x) { x[get_global_id(0)] = 3 * get_global_id(0); }"


class OpenCLBackend(Backend):
    placements: Sequence[str] = ("guarded",)
    awkward_placements: Sequence[str] = ()
    survives_fault = False  # Whatever wrote to a guard may have written beyond it.

    def __init__(self, device: Device, context: Context) -> None:
        set_up_drivers(context)
        patch_pyopencl()
        # Include folders are given relative to the cache, whose own path may have spaces.
        os.chdir(context.cache)
        self._queue = _open_queue(device)
        self._watch = context.watch
        self._runtime = Runtime(self._queue, context.watch, device.driver.startswith("PoCL"), self._evict_caches)
        self._cache = BuildCache(context.cache)
        self._compiler = OpenCLCompiler(device, self._queue, self._cache)
        self._builder = Builder(self._compiler, self._cache, context.watch)
        self._hidden_types = HiddenTypes()
        self.built_from = self._builder.built_from

    @classmethod
    def devices(cls, context: Context) -> list[Device]:
        set_up_drivers(context)
        return [device for device, _ in list_devices()]

    def prove(self) -> None:
        program = self._own_program(_PROOF)
        values = np.zeros(4, np.int32)
        with refusals("a test kernel cannot be launched"):
            buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, values.nbytes)
            self._run(cl.Kernel(program, "prove"), buffer, 4, (1,))
            cl.enqueue_copy(self._queue, values, buffer)
        if values.tolist() != [0, 3, 6, 9]:
            raise TrialError(Status.WRONG_RESULT, f"a test kernel gave {values.tolist()}, not [0, 3, 6, 9]")

    def allocate(self, spec: MemorySpec) -> OpenCLMemory:
        return OpenCLMemory(self._queue, spec)

    def prepare(self, plans: Sequence[Plan], limit_s: float) -> None:
        self._builder.prepare(plans, limit_s)

    def build(self, plan: Plan, reuse: Reuse) -> OpenCLProgram:
        started = time.perf_counter()
        options = self._compiler.options(sources_of(plan.instance.workload, self._cache.root), plan)
        for way in (reuse, Reuse.NONE):  # What the cache had may be gone or damaged.
            built = self._builder.build(plan, way)
            self._watch.begin_build()
            program = self._compiler.load(built.artifact, options, from_text=way is not Reuse.ANY)
            if program is not None:
                break
        compile_ms = (time.perf_counter() - started) * 1e3
        kernels = [_kernel(plan.instance, program, launch, built.suffix) for launch in plan.launches]
        for kernel, launch in zip(kernels, plan.launches, strict=True):
            with contextlib.suppress(cl.Error):  # A program that was loaded from a binary need not know its arguments.
                formals = [_formal(kernel, position) for position in range(kernel.num_args)]
                check_signature(plan.instance, launch, formals)
                if reuse.is_own_build:
                    ask = partial(self._compiler.with_real_types, built.artifact, options, formals)
                    self._hidden_types.check(plan, launch, ask)
        return OpenCLProgram(self._runtime, plan, kernels, built.log, compile_ms)

    def _evict_caches(self) -> None:
        """OpenCL cannot flush a cache, so this overwrites it."""
        kernel, buffer = self._evictor
        self._run(kernel, buffer, buffer.size // 16, None)

    @cached_property
    def _evictor(self) -> tuple[Any, Any]:
        device = self._queue.device
        wanted = max(_LEAST_EVICTED_BYTES, 2 * device.global_mem_cache_size)
        size = min(wanted, device.max_mem_alloc_size) // 16 * 16
        return cl.Kernel(self._own_program(_EVICT), "evict"), cl.Buffer(self._queue.context, 0, size)

    def _own_program(self, text: str) -> Any:
        with self._cache.lock("own", 60):
            program, log = self._compiler.program(text)
        if program is None:
            raise TrialError(Status.COMPILE_ERROR, log)
        return program

    def _run(self, kernel: Any, buffer: Any, size: int, local: tuple[int] | None) -> None:
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(self._queue, kernel, (size,), local).wait()


def _open_queue(device: Device) -> Any:
    handles = [handle for listed, handle in list_devices() if listed.uid == device.uid]
    if not handles:
        raise TrialError(Status.LAUNCH_ERROR, f"the device {device.facts.name} is gone")
    with refusals("the device cannot be opened"):
        return cl.CommandQueue(cl.Context(handles), properties=cl.command_queue_properties.PROFILING_ENABLE)


def _kernel(instance: Instance, program: Any, launch: SizedLaunch, suffix: str) -> Any:
    try:
        return cl.Kernel(program, launch.function + suffix)
    except cl.Error:
        defined = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
        hint = suggest(launch.function, filter(None, defined))
        raise mismatch(instance, f"function: the source has no kernel {launch.function!r}. {hint}") from None


def _formal(kernel: Any, position: int) -> Formal:
    ask = partial(kernel.get_arg_info, position)
    info = cl.kernel_arg_info
    type_name = ask(info.TYPE_NAME).replace("*", "").strip()
    is_image = ask(info.ACCESS_QUALIFIER) != cl.kernel_arg_access_qualifier.NONE
    address_space = ask(info.ADDRESS_QUALIFIER)
    kind: Kind = "array"
    if is_image or type_name in ("sampler_t", "queue_t"):
        kind = "object"
    elif address_space == cl.kernel_arg_address_qualifier.PRIVATE:
        kind = "scalar"
    elif address_space == cl.kernel_arg_address_qualifier.LOCAL:
        kind = "local array"
    is_const = bool(ask(info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST)
    return Formal(ask(info.NAME), kind, type_name, read_only=is_const and kind == "array")
