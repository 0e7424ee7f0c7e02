"""The C back end: it builds a kernel as a shared library, and runs that in a process of its own."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from tunefleet.devices.backend import Deadline, Memory, TrialError
from tunefleet.devices.c_calls import CALL_FILE, call_loop, read_signature
from tunefleet.devices.c_runner import AGAINST_END, AGAINST_START, Command, Runner, SharedMemory
from tunefleet.devices.device import Device
from tunefleet.devices.environment import c_compiler, c_emulator
from tunefleet.devices.locks import file_lock
from tunefleet.devices.requests import Case
from tunefleet.devices.signatures import check_signature, mismatch
from tunefleet.devices.sources import Sources, sources_of
from tunefleet.devices.watch import Step, Watch
from tunefleet.search.trials import Status
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.model import digest

# Symbols bind inside the library, so that a kernel may share a name with a function of libc.
_LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,defs", "-lm")
_PROOF = '__attribute__((visibility("default"))) void tunefleet_loop(void **x, long count) { *(int *)*x = 42 * count; }'
_PROOF_S = 120


class CBackend:
    placements: Sequence[str] = (AGAINST_END, AGAINST_START)

    def __init__(self, device: Device, cache: Path, watch: Watch) -> None:
        self._folder = cache / "c"
        self._folder.mkdir(exist_ok=True)
        self._cache, self._watch = cache, watch
        self._target = [device.driver, device.facts.name, device.facts.features]
        runner, log = self._compile(Path(__file__).with_name("runner.c").read_text(), ["-O2", "-lm", "-ldl"], _PROOF_S)
        if runner is None:
            raise TrialError(Status.COMPILE_ERROR, log)
        self._runner = [*c_emulator(), str(runner)]

    def prove(self) -> None:
        library, log = self._compile(_PROOF, _LIBRARY_FLAGS, _PROOF_S)
        if library is None:
            raise TrialError(Status.COMPILE_ERROR, log)
        memory, deadline = SharedMemory(4, None, AGAINST_START), Deadline(Step.LAUNCH, _PROOF_S)
        with closing(Runner(self._runner, library)) as runner, memory.view(write=False) as view:
            runner.bind({"x": memory}, deadline)
            runner.run(Command.LAUNCH, deadline)
            if view[:4].view(np.int32)[0] != 42:
                raise TrialError(Status.WRONG_RESULT, "a test kernel gave a wrong result")

    def allocate(self, size: int, align: int | None, placement: str) -> SharedMemory:
        return SharedMemory(size, align, placement)

    def build(self, case: Case, plan: Plan, afresh: bool) -> "CProgram":
        sources, (launch,) = sources_of(case.instance.workload, self._cache), plan.launches
        if (formals := read_signature(sources.code, launch.function)) is not None:
            check_signature(case.instance, launch, formals)
        started = time.perf_counter()
        text = sources.text(plan.defines) + call_loop(case.instance, launch)
        library, log = self._compile(text, _options(sources, plan), case.limits.build_s, afresh)
        if library is None:
            errors = [line for line in log.splitlines() if re.search(r"\berror:", line)]
            if errors and all(line.startswith(CALL_FILE) for line in errors):
                cause = re.sub(r"(tunefleet_)(\d+|kernel)", r"\2", errors[0].partition("error: ")[2])
                call = f"{launch.function}({', '.join(launch.arguments)})"
                raise mismatch(case.instance, f"arguments: the source cannot be called as {call}: {cause}")
            raise sources.compile_error(log)
        compile_ms = (time.perf_counter() - started) * 1e3
        return CProgram(Runner(self._runner, library), case, plan, sources.readable(log), compile_ms)

    def _compile(
        self, text: str, options: Sequence[str], limit_s: float, afresh: bool = False
    ) -> tuple[Path | None, str]:
        """Return what was built, or None, and the log. What the cache has is not built again, unless `afresh`."""
        key = digest([text, options, self._target])
        built, log = self._folder / key, self._folder / f"{key}.log"
        self._watch.begin(Step.OTHER)
        with file_lock(self._cache / "locks" / key[:3]):
            if afresh or not (built.exists() and log.exists()):
                self._watch.begin(Step.BUILD, limit_s)
                with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                    output = Path(folder, "built")
                    command = [*c_compiler(), "-x", "c", "-", "-x", "none", "-o", str(output), *options]
                    done = subprocess.run(
                        command, input=text.encode(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
                    )
                    self._watch.begin(Step.OTHER)
                    if done.returncode < 0:
                        raise TrialError(Status.CRASHED, f"the compiler was ended by signal {-done.returncode}")
                    if done.returncode or not output.exists():
                        return None, done.stdout.decode(errors="replace")
                    log.write_bytes(done.stdout)
                    os.replace(output, built)
            return built, log.read_text(errors="replace")


def _options(sources: Sources, plan: Plan) -> list[str]:
    options = [*(f"-I{folder}" for folder in sources.include_folders), *plan.flags]
    for library in sources.libraries:
        options += [f"-l{library}"] if isinstance(library, str) else [str(library), f"-Wl,-rpath,{library.parent}"]
    options += [f"-Wl,-rpath,{flag[2:]}" for flag in plan.flags if flag.startswith("-L/")]
    # A sanitiser's run-time library has symbols that only the program could define.
    return options + [flag for flag in _LIBRARY_FLAGS if "defs" not in flag or "-fsanitize" not in "".join(options)]


class CProgram:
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
