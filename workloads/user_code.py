"""Runs a workload's Python code, but for a kernel. No other module does."""

import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from itertools import dropwhile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError, suggest
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.parts import Function

OnDemand = Mapping[str, Callable[[], Any]]
"""Values that are calculated only if a function names them."""

_PACKAGE = "tunefleet_workload"


class RaisedError(InputError):
    """A workload's function has raised an exception."""

    is_assertion = False
    traceback = ""


def for_user_code(scalar: Any) -> Any:
    """Return a value that is passed to a kernel as a function gets it. Arithmetic on NumPy's integers would wrap."""
    if isinstance(scalar, np.integer):
        return int(scalar)
    return scalar


def call_by_name(
    function: Callable[..., Any], where: str, offered: Mapping[str, Any], on_demand: OnDemand | None = None
) -> Any:
    """Call a function with the values that it names. It gets copies of arrays, so it may change them."""
    given: dict[str, Any] = {}
    on_demand = on_demand or {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given |= offered
        elif name in offered:
            given[name] = offered[name]
        elif name in on_demand:
            given[name] = on_demand[name]()
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            raise InputError(f"{where} asks for {name!r}, which is no input. {suggest(name, [*offered, *on_demand])}")
    copies = {name: value.copy() for name, value in given.items() if isinstance(value, np.ndarray)}
    return function(**(given | copies))


class WorkloadCode:
    """Unpacks a bundle in `folder` and makes that the working directory, so it needs a process of its own.

    `announce` is told of each function before it runs.
    """

    def __init__(self, bundle: Bundle, folder: Path, announce: Callable[[str], None]) -> None:
        self._folder = folder
        self._announce = announce
        self._root = bundle.unpack(folder, bundle.files)
        self._globals: dict[str, dict[str, Any]] = {}
        sys.path.insert(0, str(self._root))

    def call(
        self, function: Function, where: str, offered: Mapping[str, Any], on_demand: OnDemand | None = None
    ) -> Any:
        """Whatever the function raises becomes a `RaisedError` that names its line."""
        where = f"{where}: {function.file}:{function.name}"
        self._announce(where)
        os.chdir(self._root)
        try:
            return call_by_name(self._load(function.file)[function.name], where, offered, on_demand)
        except (InputError, MemoryError):
            raise
        except BaseException as error:
            raised = RaisedError(self._describe(error, function, where))
            raised.is_assertion = isinstance(error, AssertionError)
            raised.traceback = self._traceback(error)
            raise raised from None

    def _traceback(self, error: BaseException) -> str:
        """It starts at the user's own code."""
        whole = traceback.TracebackException.from_exception(error)
        whole.stack[:] = dropwhile(lambda frame: not frame.filename.startswith(str(self._folder)), whole.stack)
        return "".join(whole.format()).replace(f"{self._root}/", "")

    def _describe(self, error: BaseException, function: Function, where: str) -> str:
        file_name = Path(function.file).name
        frames = traceback.extract_tb(error.__traceback__)
        own_frames = [frame for frame in frames if frame.filename.endswith(file_name)]
        text = f"{where} raised {type(error).__name__}"
        if own_frames:
            text += f" at line {own_frames[-1].lineno}"
        cause = str(error)
        if not cause and own_frames:  # A bare `assert` has no text.
            cause = own_frames[-1].line or ""
        text = f"{text}: {cause}".replace(f"{self._root}/", "")
        if isinstance(error, FileNotFoundError):
            text += "\nA data file must be listed in `files`, by its path from the workload file."
        if isinstance(error, ModuleNotFoundError):
            text += "\nA module of your own must lie beside the code, or be listed in `files`, or be on PYTHONPATH."
        return text

    def _load(self, name: str) -> dict[str, Any]:
        if name not in self._globals:
            file = Path(os.path.normpath(self._root / name))
            sys.path.insert(0, str(file.parent))
            package = package_for(file.parent, self._folder)
            self._globals[name] = runpy.run_path(str(file), run_name=f"{package}.__workload__")
        return self._globals[name]


def package_for(folder: Path, top: Path) -> str:
    """Return a package's name for a folder. As part of one, a file can import its neighbours by relative names."""
    is_top = folder == top
    if is_top:
        name = _PACKAGE
    else:
        parent = package_for(folder.parent, top)
        name = f"{parent}.{folder.name.replace('.', '_')}"
    if is_top or "." in folder.name:  # Python finds the others by itself.
        package = sys.modules.setdefault(name, ModuleType(name))
        package.__path__ = [str(folder)]
    return name
