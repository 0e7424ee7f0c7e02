"""The back end for C: it builds a kernel as a shared library, and runs that in a process of its own."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from tunefleet.backends.native.call_stub import CALL_FILE, LOOP, is_plain, read_signature
from tunefleet.backends.native.compiler import LIBRARY_FLAGS, NativeCompiler
from tunefleet.backends.native.devices import c_device
from tunefleet.backends.native.memory import AGAINST_END, AGAINST_START, LEAST_ALIGNED, SharedMemory
from tunefleet.backends.native.runner import Command, Runner, Turns
from tunefleet.backends.native.toolchain import emulator
from tunefleet.backends.native.typedefs import compiled_signature
from tunefleet.core.results import Status
from tunefleet.devices.backend import Backend, Context, Memory, MemorySpec, Program, Reuse, TrialError
from tunefleet.devices.compile.builder import Builder
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.signatures import Formal, HiddenTypes, check_signature, mismatch
from tunefleet.devices.compile.sources import Sources, sources_of
from tunefleet.devices.deadline import Deadline, Step
from tunefleet.devices.device import Device
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.model import digest

_PROOF = '__attribute__((visibility("default"))) void prove(void **x, long count) { *(int *)*x = 42 * count; }'
_PROOF_S = 120


class NativeProgram(Program):
    """The runner loads the library when it is first given arguments, which has the deadline `loading`."""

    def __init__(self, runner: Runner, plan: Plan, loading: Deadline, log: str, compile_ms: float) -> None:
        self.log = log
        self.compile_ms = compile_ms
        self.pid = runner.pid
        self._runner = runner
        self._plan = plan
        self._loading = loading
        self._bound: Mapping[str, Memory] | None = None

    def launch(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._bind(memory)
        return self._runner.run(Command.LAUNCH, deadline)

    def sample(self, memory: Mapping[str, Memory], deadline: Deadline) -> float:
        self._bind(memory)
        if self._plan.instance.cold:
            return self._runner.run(Command.SAMPLE_COLD, deadline)
        return self._runner.run(Command.SAMPLE_WARM, deadline)

    def close(self) -> None:
        self._runner.close()

    def _bind(self, memory: Mapping[str, Memory]) -> None:
        if memory is self._bound:
            return
        values = {**self._plan.scalars, **memory}
        (call,) = self._plan.launches
        self._runner.bind({name: values[name] for name in call.arguments}, self._loading)
        self._bound = memory


class NativeBackend(Backend):
    placements: Sequence[str] = (AGAINST_END, AGAINST_START)
    awkward_placements: Sequence[str] = (LEAST_ALIGNED,)
    survives_fault = True  # Each kernel runs in a process of its own.

    def __init__(self, device: Device, context: Context) -> None:
        self._watch = context.watch
        self._cache = BuildCache(context.cache)
        self._compiler = NativeCompiler(device, self._cache)
        self._builder = Builder(self._compiler, self._cache, context.watch)
        self._turns = Turns()
        self._hidden_types = HiddenTypes()
        self.built_from = self._builder.built_from
        runner = self._tool(Path(__file__).with_name("runner.c").read_text(), ["-O2", "-lm", "-ldl"])
        self._runner_command = [*emulator(), str(runner)]

    @classmethod
    def devices(cls, context: Context) -> list[Device]:
        return [c_device()]

    def prove(self) -> None:
        library = self._tool(_PROOF, LIBRARY_FLAGS)
        memory = SharedMemory(MemorySpec(4, AGAINST_START))
        deadline = Deadline(Step.LAUNCH, _PROOF_S)
        with closing(Runner(self._runner_command, library, "prove", self._turns)) as runner:
            runner.bind({"x": memory}, deadline)
            runner.run(Command.LAUNCH, deadline)
        with memory.view(write=False) as view:
            if view[:4].view(np.int32)[0] != 42:
                raise TrialError(Status.WRONG_RESULT, "a test kernel gave a wrong result")

    def allocate(self, spec: MemorySpec) -> SharedMemory:
        return SharedMemory(spec)

    def place_again(self, memory: Memory, spec: MemorySpec) -> SharedMemory:
        assert isinstance(memory, SharedMemory)
        return memory.placed(spec)

    def prepare(self, plans: Sequence[Plan], limit_s: float) -> None:
        self._builder.prepare(plans, limit_s)

    def build(self, plan: Plan, reuse: Reuse) -> NativeProgram:
        sources = sources_of(plan.instance.workload, self._cache.root)
        (call,) = plan.launches
        formals = read_signature(sources.code, call.function)
        if formals is not None:
            check_signature(plan.instance, call, formals)
        self._turns.give(None)
        started = time.perf_counter()
        try:
            built = self._builder.build(plan, reuse)
        except TrialError as failure:
            raise _call_fault(plan, failure.result.message) or failure from None
        compile_ms = (time.perf_counter() - started) * 1e3
        if reuse.is_own_build and not is_plain(formals, sources.code):
            self._hidden_types.check(plan, call, lambda: self._ask_types(plan, sources))
        runner = Runner(self._runner_command, self._cache.folder / built.artifact, LOOP + built.suffix, self._turns)
        return NativeProgram(runner, plan, self._watch.build, built.log, compile_ms)

    def _tool(self, text: str, options: Sequence[str]) -> Path:
        """Build a program of our own. It lies where the cache is not trimmed, since it is needed all the time."""
        key = digest([text, options, self._compiler.target])
        path = self._cache.root / f"tool-{key}"
        with self._cache.lock(key, _PROOF_S):
            if not path.exists():
                compiled = self._compiler.compile(key, text, options)
                if not compiled.worked:
                    raise TrialError(Status.COMPILE_ERROR, compiled.log)
                (self._cache.folder / key).replace(path)
        return path

    def _ask_types(self, plan: Plan, sources: Sources) -> list[Formal]:
        source = sources.text(sources.joint_source.used(plan.defines, plan.flags))
        options = self._compiler.options(sources, plan)

        def diagnose(calls: str) -> str:
            return self._compiler.diagnose(source + calls, options)

        self._watch.begin_build()
        formals = compiled_signature(plan.instance, plan.launches[0], diagnose)
        self._watch.end()
        return formals


def _call_fault(plan: Plan, log: str) -> TrialError | None:
    """If a build has failed only in our call of the kernel, it is the workload's arguments that are wrong."""
    errors = [line for line in log.splitlines() if re.search(r"\berror:", line)]
    if not errors or not all(line.startswith(CALL_FILE) for line in errors):
        return None
    cause = re.sub(r"tunefleet_(\d+|kernel)", r"\1", errors[0].partition("error: ")[2])
    (call,) = plan.launches
    called = f"{call.function}({', '.join(call.arguments)})"
    return mismatch(plan.instance, f"arguments: the source cannot be called as {called}: {cause}")
