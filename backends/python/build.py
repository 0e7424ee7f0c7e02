"""One config's own copy of the kernel's module, with what each of its launches runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

from tunefleet.backends.python.callees import Callee, Function, NumbaKernel
from tunefleet.backends.python.failures import blaming
from tunefleet.backends.python.imports import Imports
from tunefleet.backends.python.loans import Loan, Space
from tunefleet.backends.python.modules import KernelModules
from tunefleet.core.errors import suggest
from tunefleet.core.results import Status
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.device import ONLY_A_TARGET, Device
from tunefleet.devices.gpu.stages import Work
from tunefleet.devices.gpu.stream import Stream
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import STAGES, SizedLaunch, Stage

_NUMBA_KERNELS = {"CUDADispatcher", "FakeCUDAKernel"}


class Build:
    """Its methods raise TrialError. If it `is_afresh`, no compiler's cache may serve."""

    def __init__(self, plan: Plan, device: Device, imports: Imports, is_afresh: bool) -> None:
        self.plan = plan
        self.callees: list[Callee] = []
        """One for each launch, once it is loaded."""
        self._device = device
        self._imports = imports
        self._is_afresh = is_afresh
        self._modules = KernelModules(plan)

    def load(self) -> None:
        if self.callees:
            return
        with self._imports.noting(), blaming(self._modules, Status.COMPILE_ERROR):
            module = self._modules.load()
            self.callees = [self._callee(module, launch) for launch in self.plan.launches]
            self._require_no_override(module)

    def _require_no_override(self, module: ModuleType) -> None:
        """Parameters are no macros here, so a global of that name is all that a function which does not ask sees."""
        passed = {name for callee in self.callees for name in callee.named}
        for name, value in self.plan.config.items():
            own = vars(module).get(name)
            is_overridden = name not in passed and isinstance(own, int | float | str) and own != value
            if is_overridden and name in self._modules.names_read_by(each.function for each in self.plan.launches):
                cause = f"{self._modules.source} sets {name} itself, and no function takes the tuner's value"
                mend = f"Add {name} to the function's arguments, or rename one of them."
                raise mismatch(self.plan.instance, f"space.parameters.{name}: {cause}. {mend}", spoils_all=True)

    def bind(self, address_of: Callable[[str], int], stream: Stream | None) -> dict[Stage, list[Work]]:
        """Return the calls of each stage, on the buffers at these addresses."""
        works: dict[Stage, list[Work]] = {stage: [] for stage in STAGES}
        with self.running():
            for call in self.plan.calls:
                callee = self.callees[call.launch]
                arguments = [
                    self._loan(name, address_of(each), stream) if isinstance(each, str) else each
                    for name, each in zip(callee.launch.arguments, call.arguments, strict=True)
                ]
                works[call.stage].append(callee.bind(arguments, stream))
        for library in {callee.library for callee in self.callees}:
            self._imports.note_library(library)
        return works

    @contextmanager
    def running(self) -> Iterator[None]:
        """The block may run the kernel's code."""
        self._modules.make_current()
        with blaming(self._modules, Status.CRASHED):
            yield

    def close(self) -> None:
        while self.callees:
            self.callees.pop().close()

    def _loan(self, name: str, address: int, stream: Stream | None) -> Loan:
        instance = self.plan.instance
        loan = Loan(address, instance.dtypes[name], self.plan.shapes[name], instance.arguments[name].order)
        if not stream:
            return loan
        space = Space.CUDA if self._device.facts.vendor == "NVIDIA" else Space.ROCM
        return replace(loan, space=space, device=stream.number)

    def _callee(self, module: ModuleType, launch: SizedLaunch) -> Callee:
        target = self._target(module, launch.function)
        kinds = {kind.__name__ for kind in type(target).__mro__}
        is_tritons = "KernelInterface" in kinds
        is_kernel = is_tritons or bool(kinds & _NUMBA_KERNELS)
        if is_kernel and not launch.global_size:
            raise self._mismatch(f"launch: {launch.function} is a GPU kernel, so it needs a [launch] table with `grid`")
        if launch.global_size and not is_kernel:
            cause = f"{launch.function} is no @triton.jit or @cuda.jit kernel. A function is just called."
            raise self._mismatch(f"launch.grid: {cause}")
        if is_tritons:
            return self._triton_kernel(target, launch)
        if self._device.uid == ONLY_A_TARGET:
            raise self._mismatch(f"--target: {launch.function} is built only as it runs, unlike a Triton kernel")
        if not is_kernel:
            return Function(target, launch, self.plan)
        self._require_simulator("FakeCUDAKernel" in kinds, launch, "NUMBA_ENABLE_CUDASIM")
        return NumbaKernel(target, launch, self.plan)

    def _triton_kernel(self, target: Any, launch: SizedLaunch) -> Callee:
        from tunefleet.backends.python import triton_kernels

        self._require_simulator(triton_kernels.is_interpreting(), launch, "TRITON_INTERPRET")
        if self._device.on_cores:
            return triton_kernels.InterpretedKernel(target, launch, self.plan)
        return triton_kernels.CompiledKernel(target, launch, self.plan, self._is_afresh)

    def _require_simulator(self, is_simulated: bool, launch: SizedLaunch, variable: str) -> None:
        """A kernel is simulated on the host, and only there."""
        if self._device.on_cores and not is_simulated:
            raise self._mismatch(f"function: {launch.function} runs on the CPU only with {variable}=1")
        if is_simulated and not self._device.on_cores:
            raise self._mismatch(f"function: {launch.function} is not built for a GPU while {variable} is set")

    def _target(self, module: ModuleType, name: str) -> Any:
        target = getattr(module, name, None)
        if callable(target) or hasattr(target, "warmup"):
            return target
        functions = [each for each, value in vars(module).items() if callable(value)]
        raise self._mismatch(f"function: {self._modules.source} has no function {name!r}. {suggest(name, functions)}")

    def _mismatch(self, cause: str) -> Exception:
        return mismatch(self.plan.instance, cause)
