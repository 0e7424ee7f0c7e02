"""The OpenCL back end."""

import contextlib
import os
import time
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import pyopencl as cl

from tunefleet.backends.opencl import proof
from tunefleet.backends.opencl.compiler import OpenCLCompiler
from tunefleet.backends.opencl.devices import list_devices
from tunefleet.backends.opencl.driver import patch_pyopencl, refusals, set_up_drivers
from tunefleet.backends.opencl.memory import OpenCLMemory
from tunefleet.backends.opencl.program import OpenCLProgram, Runtime
from tunefleet.core.errors import suggest
from tunefleet.core.results import Status
from tunefleet.devices.backend import Backend, BusyError, Context, MemorySpec, Reuse, TrialError
from tunefleet.devices.compile.builder import Builder
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.parts import Launchable, build_in_parts
from tunefleet.devices.compile.signatures import Formal, HiddenTypes, Kind, check_signature, mismatch
from tunefleet.devices.compile.sources import sources_of
from tunefleet.devices.device import Device
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import SizedLaunch

_LEAST_EVICTED_BYTES = 128 << 20
_LEAST_EVICTED_ON_A_GPU = 512 << 20
"""A GPU's driver may report its first cache, and not its last, which has up to 256 MiB."""
_EVICT = "__kernel void evict(__global uint4 *x) { x[get_global_id(0)] += 1; }"
_BUILD_WHOLE_KERNELS = ("NVIDIA", "AMD Accelerated", "Intel(R)", "Oclgrind")
"""The drivers that leave no code to be generated at the first launch."""
_BUSY = (cl.status_code.INVALID_DEVICE, cl.status_code.DEVICE_NOT_AVAILABLE)


class OpenCLBackend(Backend):
    placements: Sequence[str] = ("guarded",)
    survives_fault = False  # Whatever wrote to a guard may have written beyond it.
    may_hide_spoiling = True  # OpenCL does not say what a driver does after a fault.
    joins_builds = True

    def __init__(self, device: Device, context: Context) -> None:
        set_up_drivers(context)
        patch_pyopencl()
        # Include folders are given relative to the cache, whose own path may have spaces.
        os.chdir(context.cache)
        self._device = device
        # A queue need not keep its context alive, and Intel's does not.
        self._context = _open_context(device)
        with refusals("the device cannot be opened"):
            self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._watch = context.watch
        is_pocl = device.driver.startswith("PoCL")
        self.may_build_in_launch = not is_pocl and not device.driver.startswith(_BUILD_WHOLE_KERNELS)
        self._runtime = Runtime(self._queue, context.watch, is_pocl, self.may_build_in_launch, self._evict_caches)
        self._cache = BuildCache(context.cache)
        self._compiler = OpenCLCompiler(device, self._queue, self._cache)
        self._builder = Builder(self._compiler, self._cache, context.watch)
        self._hidden_types = HiddenTypes()
        self.built_from = self._builder.built_from

    @classmethod
    def devices(cls, context: Context) -> list[Device]:
        set_up_drivers(context)
        return [device for device, _ in list_devices()]

    @property
    def is_spoiled(self) -> bool:
        """After a kernel's fault, a GPU's driver may fail all further work of the process."""
        try:
            cl.enqueue_marker(self._queue).wait()
        except cl.Error:
            return True
        return False

    def prove(self) -> None:
        program = self._own_program(proof.SOURCE)
        with refusals("a test kernel cannot be launched"):
            proof.prove(self._queue, program)

    def allocate(self, spec: MemorySpec) -> OpenCLMemory:
        return OpenCLMemory(self._queue, spec)

    def prepare(self, plans: Sequence[Plan], limit_s: float) -> None:
        self._builder.prepare(plans, limit_s)

    def build(self, plan: Plan, reuse: Reuse) -> OpenCLProgram:
        built = build_in_parts(plan, partial(self._build_part, reuse=reuse), self._watch)
        return OpenCLProgram(self._runtime, plan, built.codes, built.log, built.compile_ms)

    def _build_part(self, plan: Plan, reuse: Reuse) -> Launchable[Any]:
        started = time.perf_counter()
        options = self._compiler.options(sources_of(plan, self._cache.root), plan)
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
        return Launchable(kernels, built.log, compile_ms)

    def _evict_caches(self) -> None:
        """OpenCL cannot flush a cache, so this overwrites it."""
        kernel, buffer = self._evictor
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(self._queue, kernel, (buffer.size // 16,), None).wait()

    @cached_property
    def _evictor(self) -> tuple[Any, Any]:
        device = self._queue.device
        least = _LEAST_EVICTED_BYTES if self._device.on_cores else _LEAST_EVICTED_ON_A_GPU
        wanted = max(least, 2 * device.global_mem_cache_size)
        size = min(wanted, device.max_mem_alloc_size) // 16 * 16
        return cl.Kernel(self._own_program(_EVICT), "evict"), cl.Buffer(self._context, 0, size)

    def _own_program(self, text: str) -> Any:
        with self._cache.lock("own", 60):
            program, log = self._compiler.program(text)
        if program is None:
            raise TrialError(Status.COMPILE_ERROR, log)
        return program


def _open_context(device: Device) -> Any:
    handles = [handle for each, handle in list_devices() if (each.uid, each.driver) == (device.uid, device.driver)]
    if not handles:
        raise TrialError(Status.LAUNCH_ERROR, f"the device {device.facts.name} is gone")
    try:
        return cl.Context(handles[:1])
    except cl.Error as error:
        if error.code in _BUSY and not device.on_cores:
            raise BusyError(f"another process holds {device.facts.name}: {error}") from None
        raise TrialError(Status.LAUNCH_ERROR, f"the device cannot be opened: {error}") from None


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
