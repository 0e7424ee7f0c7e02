"""Notes the files from outside a workload that its Python code reads. It needs a process of its own."""

import ast
import contextlib
import os
import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any

from tunefleet.workloads.bundle import Bundle, imports_of
from tunefleet.workloads.outside_files import OutsideFiles, as_seen_now

_OURS = ("numpy", "scipy", "tunefleet")
"""They come with tunefleet, and a new version of one leaves every answer as it was."""
_INSTALLED = re.compile(r"/(?:site|dist)-packages/(\w+)")


class FileReads:
    """Python reports the files that it opens and the programs that it starts, but not what native code opens.

    So where the workload imports other packages, any path that it passes to one of their functions counts too.
    """

    def __init__(self, bundle: Bundle, own_folder: Path) -> None:
        self._read: set[str] = set()
        self._own_folder = str(own_folder)
        self._settled = _modules() | loaded_libraries()
        self._ignored = tuple(
            f"{each}/" for each in (own_folder, sysconfig.get_path("stdlib"), "/proc", "/sys", "/dev")
        )
        self._loads_libraries = False
        sys.addaudithook(self._hear)
        if _imports_others(bundle):  # Tracing slows all Python code down.
            sys.settrace(self._trace)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
            self._settled.update(_paths(arguments[:1]))
        elif event in ("open", "sqlite3.connect"):
            self._read.update(_paths(arguments[:1]))
        elif event == "ctypes.dlopen":
            self._loads_libraries = True
        elif event == "subprocess.Popen":
            self._hear_command(arguments[1])
        elif event == "os.system":
            self._hear_command(arguments[0])

    def _hear_command(self, command: Any) -> None:
        if isinstance(command, str | bytes | os.PathLike):
            command = [command]
        words = list(map(os.fsdecode, command))
        with contextlib.suppress(ValueError):  # One may be a line for a shell.
            words += [part for word in words for part in shlex.split(word)]
        self._read.update(_paths([shutil.which(word) or word for word in words]))

    def _trace(self, frame: FrameType, event: str, argument: Any) -> None:
        if frame.f_back and frame.f_back.f_code.co_filename.startswith(self._own_folder):
            self._read.update(_paths(list(frame.f_locals.values())))

    def news(self) -> OutsideFiles:
        """Return the files that were read since the last call."""
        used = _modules() | {path for path in self._read if not path.endswith(".pyc")}
        if self._loads_libraries:
            used |= loaded_libraries()
        new = used - self._settled
        self._settled |= new
        return as_seen_now(sorted(filter(self._is_outside, new)))

    def _is_outside(self, path: str) -> bool:
        if installed := _INSTALLED.search(path):
            return installed[1] not in _OURS
        return not path.startswith(self._ignored)


def _paths(values: Any) -> list[str]:
    return [os.path.abspath(os.fsdecode(each)) for each in values if isinstance(each, str | bytes | Path)]


def _modules() -> set[str]:
    """For a module, only its bytecode may have been opened."""
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in _OURS]
    return set(_paths(getattr(module, "__dict__", {}).get("__file__") for module in modules))


def loaded_libraries() -> set[str]:
    mapped = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return set(re.findall(r" (/.*\.so[.\d]*)$", mapped, re.MULTILINE))


def _imports_others(bundle: Bundle) -> bool:
    imported: set[str] = set()
    modules = [name for name in bundle.files if name.endswith(".py")]
    for name in modules:
        with contextlib.suppress(SyntaxError, ValueError):
            imports = imports_of(ast.parse(bundle.text(name)))
            imported |= {dotted.partition(".")[0] for level, dotted in imports if not level}
    own = {part.removesuffix(".py") for name in bundle.files for part in name.split("/")}
    return bool(imported - {*_OURS, *sys.stdlib_module_names, *own})
