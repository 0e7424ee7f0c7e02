"""Fits a launch's arguments and a config's parameters to a function, whichever way that is started."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tunefleet.backends.python import triton_kernels
from tunefleet.backends.python.place import Work
from tunefleet.core.errors import InputError
from tunefleet.devices.backend import TrialError
from tunefleet.devices.compile.signatures import mismatch
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import SizedLaunch

_Parameter = inspect.Parameter
_BY_POSITION = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


def python_value(scalar: Any) -> Any:
    """Structs and vectors stay as NumPy has them."""
    if isinstance(scalar, np.generic) and not scalar.dtype.names:
        return scalar.item()
    return scalar


class Callee:
    """One launch's function. Making one raises TrialError if the workload does not fit it."""

    def __init__(self, function: Any, plan: Plan, launch: SizedLaunch) -> None:
        self.function = function
        self.is_triton = triton_kernels.is_kernel(function)
        self._is_numba_cuda = _is_numba_cuda(function)
        self._plan = plan
        self._launch = launch
        self._is_on_gpu = plan.instance.facts.kind == "gpu"
        if cause := self._unfit_launch():
            raise self._mismatch("launch", cause)
        self._named: dict[str, Any] = {}
        self._slots: list[str | int] = []
        """For each position in the call, the name of a value or the position of an argument."""
        self._fit(triton_kernels.formals(function) if self.is_triton else _formals(function))

    def arguments(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return what is passed by position and by keyword."""
        by_position = [self._named[slot] if isinstance(slot, str) else values[slot] for slot in self._slots]
        by_keyword = {name: value for name, value in self._named.items() if name not in self._slots}
        if self.is_triton:
            by_keyword |= triton_kernels.launch_options(self._plan.config)
        return by_position, by_keyword

    def bound(self, values: Sequence[Any]) -> Work:
        launch = self._launch
        start: Callable[..., Any] = self.function
        if self.is_triton:
            start = self.function[launch.grid]
            values = list(map(triton_kernels.as_argument, values))
        elif self._is_numba_cuda:
            start = self.function[launch.grid, launch.local_size, 0, launch.shared_bytes]
            values = list(map(_as_numba_array, values))
        by_position, by_keyword = self.arguments(values)
        return partial(start, *by_position, **by_keyword)

    def _mismatch(self, key: str, cause: str) -> TrialError:
        return mismatch(self._plan.instance, f"{key}: {self._launch.function} {cause}")

    def _unfit_launch(self) -> str | None:
        launch = self._launch
        if not (self.is_triton or self._is_numba_cuda):
            return "is a plain function, which is just called. Take `grid` away." if launch.global_size else None
        if not launch.global_size:
            return "is a GPU kernel, so it needs a [launch] table with `grid`"
        if self.is_triton:
            return triton_kernels.why_unfit(self.function, self._plan, launch)
        is_simulated = "simulator" in type(self.function).__module__
        if is_simulated == self._is_on_gpu or (is_simulated and self._plan.instance.workload.kernel.arrays):
            return (
                'is a Numba CUDA kernel. It needs a GPU and arrays = "cupy" or "torch", '
                "or else NumPy's arrays and NUMBA_ENABLE_CUDASIM=1."
            )
        return None

    def _fit(self, formals: Sequence[_Parameter]) -> None:
        """Arguments take, in order, the positions that no parameter names. What is left may name other values."""
        config = self._plan.config
        given = self._launch.arguments
        waiting = list(range(len(given)))
        taken = []
        is_in_position = True
        for formal in formals:
            name = formal.name
            if formal.kind is _Parameter.VAR_KEYWORD:
                self._named |= {each: value for each, value in config.items() if each not in taken}
            elif formal.kind is _Parameter.VAR_POSITIONAL:
                self._slots += waiting
                waiting = []
            elif formal.kind in _BY_POSITION and waiting and (name in given or name not in config):
                self._slots.append(waiting.pop(0))
                taken.append(name)
            elif not self._offer(formal):
                is_in_position = False
            elif formal.kind in _BY_POSITION and is_in_position:
                self._slots.append(name)
        if waiting:
            raise self._mismatch("arguments", f"takes {len(taken)} ({', '.join(taken)}), but is given {len(given)}")
        if sorted(taken) == sorted(given) and taken != list(given):
            raise self._mismatch("arguments", f"takes them in the order {', '.join(taken)}, not {', '.join(given)}")

    def _offer(self, formal: _Parameter) -> bool:
        """Return whether the formal names a parameter, a problem value or a derived one."""
        scope = self._plan.instance.scope.bind(self._plan.config)
        if formal.name in scope:
            try:
                self._named[formal.name] = scope[formal.name]
            except InputError as error:
                raise self._mismatch("arguments", f"asks for {formal.name}: {error}") from None
            return True
        if formal.default is _Parameter.empty:
            passed = ", ".join(self._launch.arguments)
            cause = f"is given {passed}, and also asks for {formal.name!r}, which is no parameter and no problem value"
            raise self._mismatch("arguments", cause)
        return False


def _formals(function: Any) -> list[_Parameter]:
    """A function of native code may not say what it takes."""
    if _is_numba_cuda(function):
        function = getattr(function, "py_func", None) or function.fn
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return [_Parameter("arguments", _Parameter.VAR_POSITIONAL)]


def _is_numba_cuda(function: Any) -> bool:
    return type(function).__module__.startswith("numba.cuda")


def _as_numba_array(value: Any) -> Any:
    """Otherwise Numba would convert it, and wait for the device, at every launch."""
    if not hasattr(value, "__cuda_array_interface__"):
        return value
    from numba import cuda

    return cuda.as_cuda_array(value, sync=False)
