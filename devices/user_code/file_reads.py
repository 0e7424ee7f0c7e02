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
        self._settled = _modules() | _libraries()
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
        elif event in ("subprocess.Popen", "os.system"):
            self._hear_command(arguments[1] if event == "subprocess.Popen" else arguments[:1])

    def _hear_command(self, words: Any) -> None:
        texts = [os.fsdecode(each) for each in ([words] if isinstance(words, str | bytes | os.PathLike) else words)]
        with contextlib.suppress(ValueError):  # One may be a line for a shell.
            texts += [word for text in texts for word in shlex.split(text)]
        self._read.update(_paths([shutil.which(each) or each for each in texts]))

    def _trace(self, frame: FrameType, event: str, argument: Any) -> None:
        if frame.f_back and frame.f_back.f_code.co_filename.startswith(self._own_folder):
            self._read.update(_paths(list(frame.f_locals.values())))

    def news(self) -> OutsideFiles:
        """Return the files that were read since the last call."""
        data = {path for path in self._read if not path.endswith(".pyc")}
        new = (_modules() | data | (_libraries() if self._loads_libraries else set())) - self._settled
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


def _libraries() -> set[str]:
    return set(re.findall(r" (/.*\.so[.\d]*)$", os.fsdecode(Path("/proc/self/maps").read_bytes()), re.MULTILINE))


def _imports_others(bundle: Bundle) -> bool:
    imported: set[str] = set()
    for name in (each for each in bundle.files if each.endswith(".py")):
        with contextlib.suppress(SyntaxError, ValueError):
            imported |= {
                dotted.partition(".")[0] for level, dotted in imports_of(ast.parse(bundle.text(name))) if not level
            }
    own = {part.removesuffix(".py") for name in bundle.files for part in name.split("/")}
    return bool(imported - {*_OURS, *sys.stdlib_module_names, *own})
