"""The back end for commands: it builds in a private copy of the workload's files, and runs a program there."""

import os
import re
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tunefleet.backends.command.dependencies import Dependencies
from tunefleet.backends.command.devices import NO_GPUS, gpus, processor
from tunefleet.backends.command.folders import BuildFolder, trim
from tunefleet.backends.command.keeper import Keeper
from tunefleet.backends.command.program import CommandProgram
from tunefleet.core.errors import TuneError
from tunefleet.core.results import Result, Status
from tunefleet.devices.backend import Backend, Context, Memory, MemorySpec, Reuse, TrialError
from tunefleet.devices.deadline import Deadline, Step
from tunefleet.devices.device import Device
from tunefleet.devices.host.environment import cache_limit_bytes
from tunefleet.devices.host.processes import describe_exit
from tunefleet.workloads.commands import GOOGLE_BENCHMARK, Command, names_in
from tunefleet.workloads.data_files import hashes_of_problem
from tunefleet.workloads.digests import digest
from tunefleet.workloads.model import Workload
from tunefleet.workloads.plan import Plan

_PROOF = Deadline(Step.LAUNCH, 60)
_BUILD_FILE = re.compile(r"(?i)(makefile|cmakelists\.txt|\.(mk|cmake|ninja|build|sh))$|(^|/)[^.]*$")
_ERROR_LINE = re.compile(r"^.*\berror\b.*", re.MULTILINE | re.IGNORECASE)


class CommandBackend(Backend):
    """What a build reads is not known, so none outlives its worker. Within that time, any will do."""

    placements: Sequence[str] = ("none",)
    survives_fault = True  # Each run is a process of its own.

    def __init__(self, device: Device, context: Context) -> None:
        scratch = Path(tempfile.gettempdir())
        self._watch = context.watch
        self._builds = scratch / "commands"
        self._builds.mkdir(exist_ok=True)
        self._keeper = Keeper(context.watch)
        self._dependencies = Dependencies(self._keeper, scratch)
        self._environment = dict(os.environ) | _gpu_variables(device, context)
        self._failed_builds: dict[str, Result] = {}
        self._proven: set[str] = set()
        self.built_from = self._dependencies.files

    @classmethod
    def devices(cls, context: Context) -> list[Device]:
        return [processor(), *(gpu.device for gpu in gpus(context))]

    def prove(self) -> None:
        script = self._builds / f"proof-{os.getpid()}"
        script.write_text("#!/bin/sh\necho 42\n")
        script.chmod(0o700)
        outcome = self._keeper.run([str(script)], self._builds, self._environment, _PROOF)
        if outcome.stdout != b"42\n":
            raise TrialError(Status.LAUNCH_ERROR, outcome.explain(f"{script} does not run. {outcome.refusal}"))

    def allocate(self, spec: MemorySpec) -> Memory:
        raise TypeError("a command has no arrays")

    def build(self, plan: Plan, reuse: Reuse) -> CommandProgram:
        workload = plan.instance.workload
        assert workload.command
        started = time.perf_counter()
        words = plan.launches[0].command["build"]
        problems_files = hashes_of_problem(workload, plan.instance.problem)
        files = workload.file_hashes | problems_files
        key = digest([files, workload.bundle.depth, words, workload.command.build_env, self._watch.build.limit_s])
        afresh = reuse is Reuse.NONE
        if afresh:
            self._failed_builds.pop(key, None)
        if key in self._failed_builds:
            raise TrialError.of(self._failed_builds[key])
        folder = BuildFolder(self._builds / key, workload, problems_files)
        try:
            folder.provide(partial(self._run_build, workload.command, words), afresh)
        except TrialError as failure:
            folder.close()
            self._failed_builds[key] = failure.result
            raise
        if words:
            texts = map(os.fsencode, [*words, *workload.command.build_env.values()])
            self._dependencies.note_compilers([*texts, *_build_files(workload)], folder.root, self._environment)
        environment = self._environment
        if workload.command.format == GOOGLE_BENCHMARK:
            environment = environment | {"BENCHMARK_FORMAT": "json"}
        compile_ms = (time.perf_counter() - started) * 1e3
        return CommandProgram(plan, folder, environment, self._keeper, self._dependencies, self._proven, compile_ms)

    def _run_build(self, command: Command, words: list[str], folder: Path) -> str:
        """Return its log."""
        trim(self._builds, cache_limit_bytes())
        if not words:
            return ""
        environment = self._environment | command.build_env
        with self._dependencies.noting(words, folder, environment), self._dependencies.noting_headers(folder) as asking:
            outcome = self._keeper.run(words, folder, environment | asking, self._watch.build, joins_streams=True)
        if code := outcome.exit_code(words[0], not names_in(command.build[:1]), self._watch.build):
            ending = f"the build {describe_exit(code)}"
            found = _ERROR_LINE.search(outcome.stdout.decode(errors="replace"))
            first_error = found[0][:500] if found else ending
            cause = f"{ending}: {first_error}" if found else ending
            raise TrialError(Status.COMPILE_ERROR, outcome.explain(cause), first_error=first_error)
        return outcome.tail


def _build_files(workload: Workload) -> list[bytes]:
    """Return those that may tell a build which compiler to call."""
    return [content for name, content in workload.bundle.files.items() if _BUILD_FILE.search(name)]


def _gpu_variables(device: Device, context: Context) -> dict[str, str]:
    if device.on_cores:
        return NO_GPUS
    for gpu in gpus(context):
        if gpu.device.uid == device.uid:
            return gpu.environment
    raise TuneError(f"{device.facts.name} ({device.uid}) is no longer there")
