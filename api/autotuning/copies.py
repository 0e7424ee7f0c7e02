"""Copies of a call's arrays, and the reference's answers. They lie in memory, where a job's processes can read them."""

import os
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from tunefleet.autotuning.arrays import library_of
from tunefleet.autotuning.buffers import Buffer
from tunefleet.autotuning.call import Call
from tunefleet.autotuning.in_child import numpy_view
from tunefleet.autotuning.request import Request, Roles
from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.devices.trial.elements import write_poison
from tunefleet.workloads.dtypes import is_float, is_narrow, parse_dtype, widened
from tunefleet.workloads.user_code import call_by_name

_ELEMENTS_PER_MARK = 4


class Copies:
    """They are files with no name, so they end with this process at the latest, and are never part of a workload."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []

    def code_for(self, flat: Array) -> str:
        """Keep a copy, and return code that reads it."""
        token = f"tunefleet-{secrets.token_hex(8)}"
        descriptor = os.memfd_create(token)
        self._descriptors.append(descriptor)
        with open(descriptor, "wb", closefd=False) as file:
            file.write(flat.view(np.uint8).data)
        return f"read_copy('/proc/{os.getpid()}/fd/{descriptor}', {token!r}, {flat.dtype.name!r})"

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def start_of(buffer: Buffer, call: Call, roles: Roles) -> Array:
    """Return what a buffer holds before each launch. Where an output overlaps an input, the input's values count."""
    dtype = parse_dtype(buffer.type, f"{call.subject}: the argument {buffer.name}", {})
    flat = np.zeros(buffer.size, dtype)
    views = {name: numpy_view(flat, *view) for name, view in buffer.views.items()}
    poison = np.empty(1, dtype)
    write_poison(poison)
    if views.keys() <= set(roles.poisoned):
        write_poison(flat)
        return flat
    for name in views.keys() & roles.poisoned:
        views[name][...] = poison.reshape(())
    for name in views.keys() - roles.poisoned:
        views[name][...] = _as_numpy(call.starts[name])
    for name in views.keys() & roles.zeroed:
        views[name][...] = 0
    if not buffer.is_one_array:
        _mark_gaps(flat, buffer)
    return flat


def _mark_gaps(flat: Array, buffer: Buffer) -> None:
    """Zeros between an array's elements would hide a config that sums, scales or clears its whole span.

    So some gaps get values beyond the array's own, on either side. They are few, since tolerances follow the median.
    """
    is_gap = np.ones(flat.size, bool)
    for view in buffer.views.values():
        numpy_view(is_gap, *view)[...] = False
    own = widened(flat[~is_gap])
    sizes = np.abs(own[np.isfinite(own) & (own != 0)])
    gaps = np.flatnonzero(is_gap)
    count = min(gaps.size, sizes.size // _ELEMENTS_PER_MARK)
    if not count:
        return
    marks = np.empty(2, flat.dtype)
    if is_float(flat.dtype):
        with np.errstate(over="ignore"):
            marks[:] = 2 * sizes.max() * np.array([1, -1])
    else:
        write_poison(marks[:1])
        write_poison(marks[1:], second=True)
    flat[gaps[np.linspace(0, gaps.size - 1, count).astype(int)]] = np.resize(marks, count)


def end_of(buffer: Buffer, call: Call, roles: Roles, answers: Mapping[str, Array]) -> Array:
    """Return what a buffer must hold after a launch."""
    flat = start_of(buffer, call, roles)
    for name in buffer.views.keys() & answers.keys():
        view = numpy_view(flat, *buffer.views[name])
        answer = widened(answers[name])
        where = f"{call.subject}: the reference's answer for {name}"
        if answer.dtype.kind not in "biufc" or answer.squeeze().shape != view.squeeze().shape:
            raise InputError(f"{where} is {answer.dtype}{list(answer.shape)}, not {view.dtype}{list(view.shape)}")
        with np.errstate(all="ignore"):
            view[...] = answer.reshape(view.shape)
        fits = np.isfinite(widened(view)) == np.isfinite(answer) if is_float(view.dtype) else view == answer
        if answer.shape == view.shape and not fits.all():
            raise InputError(f"{where} does not fit its type, {view.dtype}")
    return flat


def answers_of(request: Request, written: list[list[str]]) -> dict[str, Array]:
    """Run the reference, in this process and on copies. `written` has the written arrays of each buffer."""
    call = request.call
    reference = request.wishes.reference
    assert reference
    offered = {name: value for name, value in {**call.named, **call.values}.items() if name not in call.layouts}
    copies = {name: _Copier(call, name, name in request.roles.zeroed) for name in call.layouts}
    answers = call_by_name(reference, f"{call.subject}: the reference", offered, copies)
    names = [name for group in written for name in group]
    if not isinstance(answers, Mapping):
        is_clear = len(written) == 1 and answers is not None
        answers = {names[-1]: answers} if is_clear else {}
    if not answers.keys() <= call.layouts.keys() or any(answers.keys().isdisjoint(group) for group in written):
        raise InputError(f"{call.subject}: the reference must return a dict with the keys {names}")
    return {name: _as_numpy(answer) for name, answer in answers.items()}


def require_some_input(request: Request, roles: Roles) -> None:
    """A reference runs only on the call's own values, and on zeros it would pass many a wrong config."""
    call = request.call
    inputs = call.layouts.keys() - {*roles.poisoned, *roles.zeroed, *request.wishes.scratch}
    if inputs and not any(widened(_as_numpy(call.starts[name])).any() for name in inputs):
        cause = f"{call.subject}: its inputs are all zeros, on which the reference cannot tell a wrong config"
        raise InputError(f"{cause}. Make the first call with real or random values.")


class _Copier:
    """Copies an array only if the reference asks for it."""

    def __init__(self, call: Call, name: str, is_zeroed: bool) -> None:
        self._array = call.starts[name]
        self._library = call.library
        self._is_zeroed = is_zeroed

    def __call__(self) -> Any:
        copy = self._array.detach().clone() if self._library == "torch" else self._array.copy(order="K")
        if self._is_zeroed:
            copy[...] = 0
        return copy


def _as_numpy(array: Any) -> Array:
    library = library_of(type(array))
    if library == "cupy":
        return np.asarray(array.get())
    if library != "torch":
        return np.asarray(array)
    import torch

    dtype = parse_dtype(str(array.dtype).removeprefix("torch."), "a tensor", {})
    if is_narrow(dtype):  # PyTorch does not hand these to NumPy.
        array = array.detach().view(torch.int16 if dtype.itemsize == 2 else torch.int8)
    return np.asarray(array.numpy(force=True)).view(dtype)
