"""The part of the back end that both vendors share."""

import re
import time
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from tunefleet.backends.gpu import signature
from tunefleet.backends.gpu.compiler import GpuCompiler
from tunefleet.backends.gpu.program import GpuProgram
from tunefleet.backends.gpu.runtime_compiler import Binary, RuntimeCompiler
from tunefleet.core.errors import TuneError
from tunefleet.devices.backend import BusyError, Context, MemorySpec, Reuse, TrialError, require_proof
from tunefleet.devices.compile.builder import Builder
from tunefleet.devices.compile.cache import BuildCache, Built
from tunefleet.devices.compile.parts import Launchable, build_in_parts
from tunefleet.devices.compile.signatures import check_real_types, check_variable, mismatch
from tunefleet.devices.compile.sources import error_only_in, sources_of
from tunefleet.devices.device import Device
from tunefleet.devices.gpu.driver import Driver, DriverError
from tunefleet.devices.gpu.memory import GpuMemory
from tunefleet.devices.gpu.stream import GATE_SOURCE, Lender, Stream
from tunefleet.workloads.plan import Plan

_BUSY_S = 20.0
_TOO_MUCH_SHARED = re.compile(r"uses too much shared data|local memory \(\d+\) exceeds limit")


class GpuBackend(Lender):
    """It starts the driver only when something is to run, so a child that only builds never touches a GPU."""

    driver_class: ClassVar[type[Driver]]
    compiler_class: ClassVar[type[RuntimeCompiler]]

    placements: Sequence[str] = ("guarded",)
    survives_fault = False  # Whatever wrote to a guard may have written beyond it.
    finds_twins = True

    def __init__(self, device: Device, context: Context) -> None:
        self._device = device
        self._watch = context.watch
        self._cache = BuildCache(context.cache)
        self._runtime_compiler = self.compiler_class()
        self._compiler = GpuCompiler(self._runtime_compiler, device.facts.arch, self._cache)
        self._builder = Builder(self._compiler, self._cache, context.watch)
        self._stream: Stream | None = None
        self.built_from = self._builder.built_from

    @classmethod
    def devices(cls, context: Context) -> list[Device]:
        try:
            return cls.driver_class().devices(cls.compiler_class().version)
        except DriverError as error:
            raise TuneError(str(error)) from None

    @property
    def is_spoiled(self) -> bool:
        return self._stream is not None and self._stream.is_spoiled

    def prove(self) -> None:
        stream = self.open_stream(patience_s=0)
        with stream.failures("a test kernel cannot be launched"):
            require_proof(stream.run_proof(), [0, 3, 6, 9])

    def allocate(self, spec: MemorySpec) -> GpuMemory:
        return GpuMemory(self.open_stream(), spec)

    def build(self, plan: Plan, reuse: Reuse) -> GpuProgram:
        built = build_in_parts(plan, partial(self._build_part, reuse=reuse), self._watch)
        return GpuProgram(self.open_stream, self._watch, plan, built.codes, built.log, built.compile_ms)

    def _build_part(self, plan: Plan, reuse: Reuse) -> Launchable[Binary]:
        started = time.perf_counter()
        built, binary = self._built(plan, reuse)
        compile_ms = (time.perf_counter() - started) * 1e3
        self._check_types(plan, binary)
        return Launchable([binary] * len(plan.launches), built.log, compile_ms)

    def _check_types(self, plan: Plan, binary: Binary) -> None:
        code = sources_of(plan, self._cache.root).code
        for launch in plan.launches:
            symbol = binary.symbols[signature.question(launch.function)]
            check_real_types(plan.instance, launch, signature.formals(symbol, launch.function, code))
        for name in plan.instance.constants:
            (variable,) = signature.formals(binary.symbols[signature.variable_question(name)], name, "")
            check_variable(plan.instance, name, variable)

    def _built(self, plan: Plan, reuse: Reuse) -> tuple[Built, Binary]:
        for way in (reuse, Reuse.NONE):
            try:
                built = self._builder.build(plan, way)
            except TrialError as failure:
                raise _explained(plan, failure) from None
            if binary := self._compiler.load(built.artifact):
                return built, binary
        raise TuneError(f"the build cache {self._cache.root} does not keep what is written to it")

    def open_stream(self, patience_s: float = _BUSY_S) -> Stream:
        """A GPU that cannot be opened is no config's fault, so this raises TuneError."""
        if self._stream:
            return self._stream
        name = self._device.facts.name
        own = self._runtime_compiler.compile(GATE_SOURCE, self._device.facts.arch, [], [])
        if not own.image:
            raise TuneError(f"{self._runtime_compiler.version} cannot build for {name}: {own.log}")
        try:
            driver = self.driver_class()
            uids = [device.uid for device in driver.devices(self._runtime_compiler.version)]
            if self._device.uid not in uids:
                raise TuneError(f"the device {name} is gone")
            number = uids.index(self._device.uid)
            _select(driver, number, patience_s)
            self._stream = Stream(driver, number, own.image)
        except DriverError as error:
            if str(error) in self.driver_class.BUSY:
                raise BusyError(f"another process holds {name}: {error}") from None
            raise TuneError(f"{name} cannot be used: {error}") from None
        return self._stream


def _select(driver: Driver, number: int, patience_s: float) -> None:
    """A GPU that serves one process at a time stays busy for a moment after the last child was killed."""
    until = time.monotonic() + patience_s
    while True:
        try:
            driver.select(number)
            return
        except DriverError as error:
            if str(error) not in driver.BUSY or time.monotonic() >= until:
                raise
        time.sleep(0.2)


def _explained(plan: Plan, failure: TrialError) -> TrialError:
    """Tell the workload's faults, and what no device would take, from errors in the source."""
    log = failure.result.message
    if _TOO_MUCH_SHARED.search(log):
        failure.result.extra["refused"] = True
    cause = error_only_in("<names>", log)
    if not cause:
        return failure
    wanted = [launch.function for launch in plan.launches]
    wanted += [f"the variable {name}" for name in plan.instance.constants]
    return mismatch(plan.instance, f"function: the source must define {' and '.join(dict.fromkeys(wanted))}: {cause}")
