"""Runs a workload's Python code. No other module does."""

import inspect
import runpy
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.search.errors import InputError, suggest
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.model import Function

OnDemand = Mapping[str, Callable[[], Any]]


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
    return function(**{name: each.copy() if isinstance(each, np.ndarray) else each for name, each in given.items()})


class WorkloadCode:
    """Makes a bundle's Python files importable until `close`, and then forgets them so that an edit is seen."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._path, self._modules = bundle, list(sys.path), set(sys.modules)
        self._folder = tempfile.TemporaryDirectory(prefix="tunefleet-code-")
        self._globals: dict[str, dict[str, Any]] = {}

    def call(self, function: Function, where: str, offered: Mapping[str, Any], on_demand: OnDemand) -> Any:
        """Whatever the function raises becomes an InputError that names its line."""
        where = f"{where}: {function.file}:{function.name}"
        try:
            return call_by_name(self._load(function.file)[function.name], where, offered, on_demand)
        except (InputError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" at line {each.lineno}" for each in frames if each.filename.endswith(Path(function.file).name)]
            raise InputError(f"{where} raised {type(error).__name__}{''.join(lines[-1:])}: {error}") from None

    def _load(self, name: str) -> dict[str, Any]:
        if name not in self._globals:
            file = self._bundle.unpack(Path(self._folder.name), self._bundle.files) / name
            sys.path.insert(0, str(file.parent))
            self._globals[name] = runpy.run_path(str(file))
        return self._globals[name]

    def close(self) -> None:
        sys.path[:] = self._path
        for name in set(sys.modules) - self._modules:
            if str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__")).startswith(self._folder.name):
                del sys.modules[name]
        self._folder.cleanup()
