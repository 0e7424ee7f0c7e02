"""What a Python kernel's result depends on beside the workload's files: packages, other modules, and data."""

import ast
import contextlib
import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

from tunefleet.workloads.bundle import imports_of
from tunefleet.workloads.outside_files import OutsideFiles, as_seen_now, packages_as_seen_now

_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_STANDARD = (sysconfig.get_path("stdlib"), "<")
_NO_DATA = ("/proc/", "/sys/", "/dev/")


class Dependencies:
    """`seen` has the packages that a kernel's own code imports, and its modules and data from outside the workload."""

    def __init__(self) -> None:
        self.seen: OutsideFiles = {}
        self._imports: dict[str, set[str]] = {}
        """By the path of each file of the user's."""
        self._noted: set[str] = set()
        self._opened: set[str] = set()
        self._own_folder = tempfile.gettempdir() + os.sep
        self._kernel_folder = os.path.realpath(self._own_folder) + os.sep + "kernel-"
        sys.addaudithook(self._hear)

    def note(self, files: Iterable[Path]) -> None:
        """These files of a kernel have run."""
        pending = list(map(str, files))
        visited = set(pending)
        while pending:
            for name in self._imports_of(pending.pop()):
                file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
                if file and file not in visited and self._is_the_users(name, file):
                    visited.add(file)
                    pending.append(file)
        outside = {path for path in visited | self._opened if not path.startswith(self._kernel_folder)}
        self.seen.update(as_seen_now(sorted(outside - self._noted)))
        self._noted |= outside

    def _is_the_users(self, name: str, file: str) -> bool:
        """An installed package is noted by its version instead."""
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names or package == "tunefleet":
            return False
        if not _INSTALLED.search(file):
            return True
        if package not in self._noted:
            self._noted.add(package)
            self.seen.update(packages_as_seen_now([package]))
        return False

    def _imports_of(self, path: str) -> set[str]:
        if path not in self._imports:
            self._imports[path] = set()
            with contextlib.suppress(OSError, SyntaxError, ValueError):  # It may be a compiled module.
                self._imports[path] = _imported_names(path)
        return self._imports[path]

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], str | os.PathLike) or arguments[2] & os.O_ACCMODE:
            return
        path = os.path.abspath(arguments[0])
        if not path.startswith((self._own_folder, *_NO_DATA)) and _opener(sys._getframe(1)).startswith(
            self._kernel_folder
        ):
            self._opened.add(path)


def _opener(frame: FrameType | None) -> str:
    """Return the file of the code that has asked Python or NumPy to open something. An import does not count."""
    while frame:
        file = frame.f_code.co_filename
        is_go_between = "/numpy/" in file or (file.startswith(_STANDARD) and not _INSTALLED.search(file))
        if "importlib" in file or not is_go_between:
            return file
        frame = frame.f_back
    return ""


def _imported_names(path: str) -> set[str]:
    """Return the modules that a file may import, with the packages that they lie in."""
    modules = list(sys.modules.values())
    packages = [
        vars(each).get("__package__") for each in modules if getattr(each, "__dict__", {}).get("__file__") == path
    ]
    package = (packages[0] or "").split(".") if packages else []
    names: set[str] = set()
    for level, dotted in imports_of(ast.parse(Path(path).read_bytes())):
        parts = package[: len(package) - level + 1] if level else []
        parts += [part for part in dotted.split(".") if part]
        names.update(".".join(parts[:count]) for count in range(1, len(parts) + 1))
    return names
