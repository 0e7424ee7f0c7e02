"""What the generated modules of a call use, in the child processes."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from tunefleet.autotuning.arrays import READERS
from tunefleet.core.errors import InputError
from tunefleet.core.values import Array, Value
from tunefleet.workloads.dtypes import parse_dtype

Views = dict[str, tuple[int, tuple[int, ...], tuple[int, ...]]]
"""The start, shape and strides of each array in one buffer."""


def module_with(**members: Any) -> ModuleType:
    module = ModuleType("sent")
    vars(module).update(members)
    return module


def read_copy(path: str, token: str, type_name: str) -> Array:
    """Return an array that the calling program holds for us. `token` tells that the path is still that array's."""
    try:
        if token in os.readlink(path):
            return np.fromfile(path, parse_dtype(type_name, path, {}))
    except OSError:
        pass
    raise InputError("its arrays are those of a call in a program, and are never stored. Run that program again.")


def made_from(paths: list[str], answers: dict[str, Array]) -> dict[str, Array]:
    """Return the answers. A job depends on the files that its reference opens, so those of the caller's are opened."""
    for path in paths:
        with suppress(OSError):
            os.close(os.open(path, os.O_RDONLY))
    return answers


def numpy_view(flat: Array, start: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    size = flat.itemsize
    return np.ndarray(shape, flat.dtype, flat.view(np.uint8), start * size, [stride * size for stride in strides])


def _torch_view(flat: Any, start: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    return flat.as_strided(shape, strides, flat.storage_offset() + start)


def _cupy_view(flat: Any, start: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    size = flat.itemsize
    return type(flat)(shape, flat.dtype, flat.data + start * size, [stride * size for stride in strides])


_VIEWS: dict[str, Callable[..., Any]] = {"numpy": numpy_view, "torch": _torch_view, "cupy": _cupy_view}


class Launcher:
    """Calls a function as the program did, but on views of flat buffers. `values` are its other arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        library: str,
        views: list[Views],
        values: dict[str, Any],
        by_position: list[str],
        options: list[dict[Value, dict[str, Any]]],
    ) -> None:
        self._options = options
        self._function = function
        self._read = READERS[library]
        self._view = _VIEWS[library]
        self._views = views
        self._values = values
        self._by_position = by_position
        self._latest: Any = None
        self._arguments: tuple[list[Any], dict[str, Any]] = ([], {})

    def launch(self, buffers: Sequence[Any], config: Sequence[Value]) -> None:
        """This is timed, so the views are made only when the buffers or the config are new."""
        wanted = [config, *map(self._read, buffers)]
        if wanted != self._latest:
            self._arguments = self._arguments_for(buffers, config)
            self._latest = wanted
        args, kwargs = self._arguments
        self._function(*args, **kwargs)

    def _arguments_for(self, buffers: Sequence[Any], config: Sequence[Value]) -> tuple[list[Any], dict[str, Any]]:
        kwargs = dict(self._values)
        for flat, views in zip(buffers, self._views, strict=True):
            kwargs |= {name: self._view(flat, *view) for name, view in views.items()}
        args = [kwargs.pop(name) for name in self._by_position]
        for options, label in zip(self._options, config, strict=True):
            kwargs |= options[label]
        return args, kwargs


def triton_launch(kernel: Any) -> Callable[..., None]:
    """Return a function that launches a kernel as Triton's autotuner does."""

    def launch(*args: Any, _grid: tuple[int, ...], _pre_hook: Callable[..., Any] | None, **kwargs: Any) -> None:
        if _pre_hook:
            _pre_hook(dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
        kernel.run(*args, grid=_grid, warmup=False, **kwargs)

    return launch
