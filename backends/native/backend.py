"""The C back end: it builds a kernel as a shared library, and runs that in a process of its own."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from tunefleet.backends.native.call_stub import CALL_FILE, LOOP, is_plain, read_signature
from tunefleet.backends.native.compiler import LIBRARY_FLAGS, NativeCompiler
from tunefleet.backends.native.runner import (
    AGAINST_END,
    AGAINST_START,
    LEAST_ALIGNED,
    Command,
    Runner,
    SharedMemory,
    Turns,
)
from tunefleet.backends.native.typedefs import compiled_signature
from tunefleet.core.results import Status
from tunefleet.devices.backend import Deadline, Extent, Memory, TrialError
from tunefleet.devices.compile.builder import Builder
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.signatures import Formal, HiddenTypes, check_signature, mismatch
from tunefleet.devices.compile.sources import Sources, sources_of
from tunefleet.devices.deadline import Step, StepWatch
from tunefleet.devices.device import Device
from tunefleet.devices.host.environment import c_emulator
from tunefleet.devices.protocol import Case, Reuse
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.model import digest

_PROOF = '__attribute__((visibility("default"))) void prove(void **x, long count) { *(int *)*x = 42 * count; }'
_PROOF_S = 120


class NativeBackend:
    placements: Sequence[str] = (AGAINST_END, AGAINST_START)
    awkward_placements: Sequence[str] = (LEAST_ALIGNED,)

    def __init__(self, device: Device, cache: Path, watch: StepWatch) -> None:
        self._cache = BuildCache(cache)
        self._compiler = NativeCompiler(device, self._cache)
        self._builder = Builder(self._compiler, self._cache, watch)
        self.prepare, self.built_from = self._builder.prepare, self._builder.built_from
        self._watch, self._turns = watch, Turns()
        self._hidden_types = HiddenTypes()
        runner = self._tool(Path(__file__).with_name("runner.c").read_text(), ["-O2", "-lm", "-ldl"])
        self._runner = [*c_emulator(), str(runner)]

    def _tool(self, text: str, options: Sequence[str]) -> Path:
        """Build a program of our own. It lies where the cache is not trimmed, since it is needed all the time."""
        key = digest([text, options, self._compiler.target])
        path = self._cache.root / f"tool-{key}"
        with self._cache.lock(key, _PROOF_S):
            if not path.exists():
                if not (compiled := self._compiler.compile(key, text, options)).worked:
                    raise TrialError(Status.COMPILE_ERROR, compiled.log)
                (self._cache.folder / key).replace(path)
        return path

    def prove(self) -> None:
        library = self._tool(_PROOF, LIBRARY_FLAGS)
        memory, deadline = SharedMemory(Extent(4), AGAINST_START), Deadline(Step.LAUNCH, _PROOF_S)
        with closing(Runner(self._runner, library, "prove", self._turns)) as runner, memory.view(write=False) as view:
            runner.bind({"x": memory}, deadline)
            runner.run(Command.LAUNCH, deadline)
            if view[:4].view(np.int32)[0] != 42:
                raise TrialError(Status.WRONG_RESULT, "a test kernel gave a wrong result")

    def allocate(self, extent: Extent, placement: str) -> SharedMemory:
        return SharedMemory(extent, placement)

    def build(self, case: Case, plan: Plan, reuse: Reuse) -> "NativeProgram":
        sources, (launch,) = sources_of(case.instance.workload, self._cache.root), plan.launches
        if (formals := read_signature(sources.code, launch.function)) is not None:
            check_signature(case.instance, launch, formals)
        self._turns.give(None)
        started = time.perf_counter()
        try:
            built = self._builder.build(case, plan, reuse)
        except TrialError as failure:
            errors = [line for line in failure.result.message.splitlines() if re.search(r"\berror:", line)]
            if not errors or not all(line.startswith(CALL_FILE) for line in errors):
                raise
            cause = re.sub(r"(tunefleet_)(\d+|kernel)", r"\2", errors[0].partition("error: ")[2])
            call = f"{launch.function}({', '.join(launch.arguments)})"
            raise mismatch(case.instance, f"arguments: the source cannot be called as {call}: {cause}") from None
        compile_ms = (time.perf_counter() - started) * 1e3
        if reuse in (Reuse.ALONE, Reuse.NONE) and not is_plain(formals, sources.code):
            self._hidden_types.check(case.instance, plan, launch, lambda: self._ask_types(case, plan, sources))
        runner = Runner(self._runner, self._cache.folder / built.artifact, LOOP + built.suffix, self._turns)
        return NativeProgram(runner, case, plan, built.log, compile_ms)

    def _ask_types(self, case: Case, plan: Plan, sources: Sources) -> list[Formal]:
        source = sources.text(sources.joint_source.used(plan.defines, plan.flags))
        options = self._compiler.options(sources, plan)
        self._watch.begin(Step.BUILD, case.limits.build_s)
        formals = compiled_signature(
            case.instance, plan.launches[0], lambda calls: self._compiler.diagnose(source + calls, options)
        )
        self._watch.begin(Step.OTHER)
        return formals


class NativeProgram:
    def __init__(self, runner: Runner, case: Case, plan: Plan, log: str, compile_ms: float) -> None:
        self.log, self.compile_ms = log, compile_ms
        self._runner, self._plan = runner, plan
        self._sample = Command.SAMPLE_COLD if case.instance.cold else Command.SAMPLE_WARM
        self._loading = Deadline(Step.BUILD, case.limits.build_s)
        self._bound: Mapping[str, Memory] | None = None

    def _bind(self, memory: Mapping[str, Memory]) -> None:
        if memory is not self._bound:
            values = {**self._plan.scalars, **memory}
            self._runner.bind({name: values[name] for name in self._plan.launches[0].arguments}, self._loading)
            self._bound = memory

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._bind(memory)
        return self._runner.run(Command.LAUNCH, deadline)

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._bind(memory)
        return self._runner.run(self._sample, deadline)

    def close(self) -> None:
        self._runner.close()
