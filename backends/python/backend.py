"""The back end for Python. A kernel runs in the child itself, which the worker replaces when it crashes or hangs."""

import os
from collections.abc import Sequence

import numpy as np

from tunefleet.backends.python.build import Build
from tunefleet.backends.python.devices import list_devices, open_lender
from tunefleet.backends.python.gpu_program import GpuProgram
from tunefleet.backends.python.host_memory import AGAINST_END, AGAINST_START, GUARDED, HostMemory
from tunefleet.backends.python.host_program import HostProgram
from tunefleet.backends.python.imports import Imports
from tunefleet.backends.python.loans import Loan
from tunefleet.backends.python.program import PythonProgram
from tunefleet.devices.backend import Backend, Context, Memory, MemorySpec, Reuse, require_proof
from tunefleet.devices.device import ONLY_A_TARGET, Device
from tunefleet.devices.gpu.stream import Lender
from tunefleet.workloads.plan import Plan


class PythonBackend(Backend):
    placements: Sequence[str] = (GUARDED,)
    survives_fault = False

    def __init__(self, device: Device, context: Context) -> None:
        self._device = device
        self._context = context
        self._imports = Imports()
        self._opened_lender: Lender | None = None
        self.built_from = self._imports.seen
        self.awkward_placements = (AGAINST_END, AGAINST_START) if device.on_cores else ()
        self.finds_twins = not device.on_cores
        os.environ["NUMBA_NUM_THREADS"] = str(context.threads)  # Numba ignores OMP_NUM_THREADS.

    @classmethod
    def devices(cls, context: Context) -> list[Device]:
        return list_devices(context)

    @property
    def _lender(self) -> Lender:
        """It is made only when something is to run, so a child that only builds needs no driver."""
        if self._opened_lender is None:
            self._opened_lender = open_lender(self._device, self._context)
        return self._opened_lender

    @property
    def is_spoiled(self) -> bool:
        return self._opened_lender is not None and self._opened_lender.is_spoiled

    def prove(self) -> None:
        if not self._device.on_cores:
            self._lender.prove()
            return
        memory = HostMemory(MemorySpec(4, AGAINST_START))
        Loan(memory.address, np.dtype(np.int32), (1,), "C").as_numpy()[:] = 42
        with memory.view(write=False) as view:
            require_proof(view[:4].view(np.int32), [42])

    def allocate(self, spec: MemorySpec) -> Memory:
        if self._device.on_cores:
            return HostMemory(spec)
        return self._lender.allocate(spec)

    def place_again(self, memory: Memory, spec: MemorySpec) -> Memory:
        return memory.placed(spec) if isinstance(memory, HostMemory) else memory

    def build(self, plan: Plan, reuse: Reuse) -> PythonProgram:
        watch = self._context.watch
        build = Build(plan, self._device, self._imports, is_afresh=reuse in (Reuse.RECENT, Reuse.NONE))
        if self._device.on_cores:
            program: PythonProgram = HostProgram(build, self._imports, watch)
        else:
            program = GpuProgram(build, self._imports, watch, lambda: self._lender.open_stream())
        # A child that builds ahead can do nothing for a function, and importing its module might start the GPU there.
        has_kernels = any(launch.global_size for launch in plan.launches)
        if self._device.on_cores or has_kernels or self._device.uid == ONLY_A_TARGET:
            program.load()
        return program
