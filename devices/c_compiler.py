"""Runs the C compiler."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tunefleet.devices.backend import TrialError
from tunefleet.devices.build_cache import BuildCache
from tunefleet.devices.c_calls import LOOP, call_loop
from tunefleet.devices.device import Device
from tunefleet.devices.environment import c_compiler
from tunefleet.devices.requests import Case
from tunefleet.devices.sources import Sources
from tunefleet.search.trials import Status
from tunefleet.workloads.instance import Plan

# Symbols bind inside the library, so that a kernel may share a name with a function of libc.
LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,defs", "-lm")


class CCompiler:
    def __init__(self, device: Device, cache: BuildCache) -> None:
        self.target = device.target
        self._folder = cache.folder

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]:
        options = [*(f"-I{folder}" for folder in sources.include_folders), *plan.flags]
        for each in sources.libraries:
            options += [f"-l{each}"] if isinstance(each, str) else [str(each), f"-Wl,-rpath,{each.parent}"]
        options += [f"-Wl,-rpath,{flag[2:]}" for flag in plan.flags if flag.startswith("-L/")]
        # A sanitiser's run-time library has symbols that only the program could define.
        sanitised = "-fsanitize" in "".join(options)
        return (*options, *(flag for flag in LIBRARY_FLAGS if "defs" not in flag or not sanitised))

    def tail(self, case: Case, plan: Plan, suffix: str) -> str:
        return call_loop(case.instance, plan.launches[0], LOOP + suffix)

    def compile(self, artifact: str, text: str, options: Sequence[str]) -> tuple[bool, str]:
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            output = Path(folder, "built")
            command = [*c_compiler(), "-x", "c", "-", "-x", "none", "-o", str(output), *options]
            done = subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            if done.returncode < 0:
                raise TrialError(Status.CRASHED, f"the compiler was ended by signal {-done.returncode}")
            if worked := not done.returncode and output.exists():
                output.replace(self._folder / artifact)
        return worked, done.stdout.decode(errors="replace")
