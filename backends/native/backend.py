"""The back end for C, C++ and Fortran: it builds a shared library, and runs that in a process of its own."""

import math
import re
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tunefleet.backends.native.c import CCompiler
from tunefleet.backends.native.compiler import (
    CALL_FILE,
    LIBRARY_FLAGS,
    LOOP,
    NO_NUMBER,
    HostCompiler,
    Packer,
    missing_compiler,
)
from tunefleet.backends.native.cpp import CppCompiler
from tunefleet.backends.native.devices import host_device
from tunefleet.backends.native.fortran import FortranCompiler
from tunefleet.backends.native.memory import AGAINST_END, AGAINST_START, LEAST_ALIGNED, SharedMemory
from tunefleet.backends.native.runner import Command, Runner, Turns
from tunefleet.backends.native.toolchain import emulator, programs_of, usual_compiler, version_of
from tunefleet.core.results import Status
from tunefleet.devices.backend import Backend, Context, Memory, MemorySpec, Program, Reuse, TrialError, require_proof
from tunefleet.devices.compile.builder import Builder
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.parts import Launchable, build_in_parts
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.devices.compile.sources import error_only_in, sources_of
from tunefleet.devices.deadline import Deadline, Step
from tunefleet.devices.device import Device
from tunefleet.workloads.digests import digest
from tunefleet.workloads.languages import ANY_COMPILER
from tunefleet.workloads.outside_files import OutsideFiles
from tunefleet.workloads.plan import Call, Plan

_COMPILERS: dict[str, type[HostCompiler]] = {"c": CCompiler, "c++": CppCompiler, "fortran": FortranCompiler}
_PROOF_S = 120


class _Loop(NamedTuple):
    """The function that calls one launch's kernel."""

    library: Path
    name: str
    pack: Packer


class NativeProgram(Program):
    """The runner loads the library when it is first given arguments, which has the deadline `loading`.

    `calls` have their arguments as the loops expect them.
    """

    def __init__(
        self, runner: Runner, plan: Plan, calls: list[Call], loading: Deadline, log: str, compile_ms: float
    ) -> None:
        self.log = log
        self.compile_ms = compile_ms
        self.pid = runner.pid
        self.readings: dict[str, list[float]] = defaultdict(list)
        self._runner = runner
        self._calls = calls
        self._cold = plan.instance.cold
        self._returns = plan.instance.workload.kernel.returns
        self._loading = loading
        self._bound: Mapping[str, Memory] | None = None

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        return self._run(Command.LAUNCH, memory, deadline)

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        return self._run(Command.SAMPLE_COLD if self._cold else Command.SAMPLE_WARM, memory, deadline)

    def repeat(self, memory: Mapping[str, Memory], deadline: Deadline, cycles: int, launches: int) -> float:
        self._bind(memory)
        return self._runner.repeat(cycles, launches, self._cold, deadline)

    def close(self) -> None:
        self._runner.close()

    def _run(self, command: Command, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._bind(memory)
        time_ms = self._runner.run(command, deadline)
        if self._returns and math.isfinite(self._runner.returned):
            self.readings[self._returns].append(self._runner.returned)
        return time_ms

    def _bind(self, memory: Mapping[str, Memory]) -> None:
        if memory is self._bound:
            return
        self._runner.bind(memory, self._calls, self._loading)
        self._bound = memory


class NativeBackend(Backend):
    placements: Sequence[str] = (AGAINST_END, AGAINST_START)
    awkward_placements: Sequence[str] = (LEAST_ALIGNED,)
    survives_fault = True  # Each kernel runs in a process of its own.
    joins_builds = True

    def __init__(self, device: Device, context: Context) -> None:
        self._device = device
        self._watch = context.watch
        self._cache = BuildCache(context.cache)
        self._builders: dict[tuple[str, str], tuple[HostCompiler, Builder]] = {}
        """By the language, and the command that a workload has named."""
        self._turns = Turns()
        self.built_from: OutsideFiles = {}
        runner = self._tool("c", Path(__file__).with_name("runner.c").read_text(), ["-O2", "-lm", "-ldl"])
        self._runner_command = [*emulator(), str(runner)]

    @classmethod
    def devices(cls, context: Context) -> list[Device]:
        return [host_device(context.language)]

    def prove(self) -> None:
        language = self._device.language if self._device.language in _COMPILERS else "c"
        library = self._tool(language, _COMPILERS[language].proof, LIBRARY_FLAGS)
        memory = SharedMemory(MemorySpec(4, AGAINST_START))
        deadline = Deadline(Step.LAUNCH, _PROOF_S)
        with closing(Runner(self._runner_command, [(library, "prove")], self._turns)) as runner:
            runner.bind({"x": memory}, [Call(0, "timed", ("x",))], deadline)
            runner.run(Command.LAUNCH, deadline)
        with memory.view(write=False) as view:
            require_proof(view[:4].view(np.int32), [42])

    def allocate(self, spec: MemorySpec) -> SharedMemory:
        return SharedMemory(spec)

    def place_again(self, memory: Memory, spec: MemorySpec) -> SharedMemory:
        assert isinstance(memory, SharedMemory)
        return memory.placed(spec)

    def prepare(self, plans: Sequence[Plan], limit_s: float) -> None:
        for named in dict.fromkeys(plan.compiler for plan in plans):
            _, builder = self._builder(plans[0].instance.workload.kernel.language, named)
            builder.prepare([plan for plan in plans if plan.compiler == named], limit_s)

    def build(self, plan: Plan, reuse: Reuse) -> NativeProgram:
        built = build_in_parts(plan, partial(self._build_part, reuse=reuse), self._watch)
        loops = built.codes
        calls = [call._replace(arguments=tuple(loops[call.launch].pack(call.arguments))) for call in plan.calls]
        runner = Runner(self._runner_command, [(loop.library, loop.name) for loop in loops], self._turns)
        return NativeProgram(runner, plan, calls, self._watch.build, built.log, built.compile_ms)

    def _build_part(self, plan: Plan, reuse: Reuse) -> Launchable[_Loop]:
        compiler, builder = self._builder(plan.instance.workload.kernel.language, plan.compiler)
        sources = sources_of(plan, self._cache.root)
        compiler.check_text(sources, plan)
        self._turns.give(None)
        started = time.perf_counter()
        try:
            built = builder.build(plan, reuse)
        except TrialError as failure:
            raise _call_fault(plan, failure.result.message) or failure from None
        compile_ms = (time.perf_counter() - started) * 1e3

        library = self._cache.folder / built.artifact
        self._watch.begin_build()
        packers = compiler.check_types(sources, plan, library, reuse.is_own_build)
        self._watch.end()
        loops = [_Loop(library, f"{LOOP}{number}{built.suffix}", pack) for number, pack in enumerate(packers)]
        return Launchable(loops, built.log, compile_ms)

    def _builder(self, language: str, named: str = "") -> tuple[HostCompiler, Builder]:
        if (language, named) not in self._builders:
            compiler = self._compiler(language, named)
            builder = Builder(compiler, self._cache, self._watch)
            builder.built_from = self.built_from
            self._builders[language, named] = compiler, builder
        return self._builders[language, named]

    def _compiler(self, language: str, named: str) -> HostCompiler:
        kind = _COMPILERS[language]
        if not named and language == self._device.language:
            return kind(usual_compiler(language), digest([self._device.target, language]), self._cache)
        try:
            command = shlex.split(named) or usual_compiler(language)
            target = digest([self._device.target, language, command, version_of(command)])
        except (OSError, ValueError, subprocess.SubprocessError):
            raise missing_compiler(named or usual_compiler(language)[0]) from None
        programs = programs_of(command) if self._device.language == ANY_COMPILER else []
        return kind(command, target, self._cache, programs)

    def _tool(self, language: str, text: str, options: Sequence[str]) -> Path:
        """Build a program of our own. It lies where the cache is not trimmed, since it is needed all the time."""
        command = usual_compiler(language)
        key = digest([text, options, self._device.target, command])
        path = self._cache.root / f"tool-{key}"
        with self._cache.lock(key, _PROOF_S):
            if not path.exists():
                compiler = _COMPILERS[language](command, self._device.target, self._cache)
                compiled = compiler.compile(key, text, options)
                if not compiled.worked:
                    raise TrialError(Status.COMPILE_ERROR, compiled.log)
                (self._cache.folder / key).replace(path)
        return path


def _call_fault(plan: Plan, log: str) -> TrialError | None:
    """If a build has failed only in our call of the kernel, it is the workload's arguments that are wrong."""
    error = error_only_in(CALL_FILE, log)
    if not error:
        return None
    if re.search(rf"\berror:.*{NO_NUMBER}", log):
        function = next(launch.function for launch in plan.launches if launch.gives_metric)
        return mismatch(plan.instance, f"kernel.returns: {function} {NO_NUMBER}")
    cause = re.sub(r"tunefleet_(\d+|kernel)", r"\1", error)
    if "tunefleet_call" in cause:
        cause = "it is overloaded, or lacks template arguments, or is not a plain function. Call it from a wrapper."
    called = " or ".join(f"{launch.function}({', '.join(launch.arguments)})" for launch in plan.launches)
    return mismatch(plan.instance, f"arguments: the source cannot be called as {called}: {cause}")
