"""Runs the C compiler."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tunefleet.backends.native.call_stub import LOOP, call_loop
from tunefleet.backends.native.toolchain import c_compiler
from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.compiler import Compiled
from tunefleet.devices.compile.sources import Sources
from tunefleet.devices.device import Device
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.outside_files import as_seen_now

_NO_UNDEFINED_SYMBOLS = "-Wl,-z,defs"
# Symbols bind inside the library, so that a kernel may share a name with a function of libc.
LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden", _NO_UNDEFINED_SYMBOLS, "-lm")


class NativeCompiler:
    reads_as_c = True

    def __init__(self, device: Device, cache: BuildCache) -> None:
        self.target = device.target
        self._folder = cache.folder

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]:
        options = [*(f"-I{folder}" for folder in sources.include_folders), *plan.flags]
        for library in sources.libraries:
            if isinstance(library, Path):
                options += [str(library), f"-Wl,-rpath,{library.parent}"]
            else:
                options.append(f"-l{library}")
        options += [f"-Wl,-rpath,{flag[2:]}" for flag in plan.flags if flag.startswith("-L/")]
        library_flags = list(LIBRARY_FLAGS)
        if "-fsanitize" in "".join(options):  # Its run-time library has symbols that only the program could define.
            library_flags.remove(_NO_UNDEFINED_SYMBOLS)
        return (*options, *library_flags)

    def tail(self, plan: Plan, suffix: str) -> str:
        return call_loop(plan.instance, plan.launches[0], LOOP + suffix)

    def compile(self, artifact: str, text: str, options: Sequence[str]) -> Compiled:
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            output = Path(folder, "built")
            rule = Path(folder, "rule")
            tracing = ["-MD", "-MF", str(rule), "-MT", "built", "-Wl,--trace"]
            done = _run(_command(["-o", str(output), *options, *tracing]), text)
            read = [*_headers(rule), *re.findall(r"/[^\n()]+", os.fsdecode(done.stdout))]
            worked = done.returncode == 0 and output.exists()
            if worked:
                read += _loaded_with(output, options)
                output.replace(self._folder / artifact)
        ours = (f"{self._folder.parent}/", f"{tempfile.gettempdir()}/")
        outside = [path for path in dict.fromkeys(map(os.path.normpath, read)) if not path.startswith(ours)]
        return Compiled(worked, done.stderr.decode(errors="replace"), as_seen_now(outside))

    def diagnose(self, text: str, options: Sequence[str]) -> str:
        """Return the warnings about a text, without building it."""
        command = _command([*options, "-fsyntax-only", "-fdiagnostics-color=never"])
        audible = [each for each in command if each != "-w" and not each.startswith(("-Werror", "-Wfatal"))]
        return _run(audible, text).stderr.decode(errors="replace")


def _command(options: Sequence[str]) -> list[str]:
    return [*c_compiler(), "-x", "c", "-", "-x", "none", *options]


def _run(command: list[str], text: str) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    if done.returncode < 0:
        raise TrialError(Status.CRASHED, f"the compiler was ended by signal {-done.returncode}")
    return done


def _headers(rule: Path) -> list[str]:
    """Return the files in the rule that the compiler wrote for make."""
    if not rule.exists():
        return []
    text = os.fsdecode(rule.read_bytes())
    words = re.findall(r"(?<!\S)/(?:\\.|[^\s\\])+", text)
    return [re.sub(r"\\(.)", r"\1", word).replace("$$", "$") for word in words]


def _loaded_with(library: Path, options: Sequence[str]) -> list[str]:
    """The linker does not name what a shared library needs in its turn, or what the loader will choose."""
    if not shutil.which("ldd") or not any(re.search(r"^-l(?!m$)|\.so[.\d]*$", each) for each in options):
        return []
    listed = subprocess.run(["ldd", str(library)], capture_output=True).stdout
    return re.findall(r"=> (/.*) \(0x", os.fsdecode(listed))
