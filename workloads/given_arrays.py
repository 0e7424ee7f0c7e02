"""Turns what users' code and files give into an argument's type and shape, or says why it cannot be meant for it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.workloads.dtypes import is_float, is_narrow, widened
from tunefleet.workloads.instance import Instance


def conform(values: Any, name: str, instance: Instance, where: str) -> Array:
    """Structs come as a structured array, or as a dict with an array for each field."""
    shape = instance.shapes[name]
    order = instance.arguments[name].order
    return _conformed(values, shape, instance.dtypes[name], order, f"{where}:", name)


def _conformed(values: Any, shape: tuple[int, ...], dtype: np.dtype[Any], order: Any, where: str, name: str) -> Array:
    if dtype.names:
        given = list(values) if isinstance(values, Mapping) else getattr(getattr(values, "dtype", None), "names", None)
        if set(given or ()) != set(dtype.names):
            fields = ", ".join(dtype.names)
            raise InputError(f"{where} the values for {name} must be a structured array or a dict, with {fields}")
        structs = np.zeros(shape, dtype)
        for field in dtype.names:
            part = structs[field]
            part[...] = _conformed(values[field], part.shape, part.dtype, order, where, f"{name}.{field}")
        return structs
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{where} the values for {name} are not an array: {error}") from None
    is_real = array.dtype.kind in "biuf" or is_narrow(array.dtype)
    are_both_complex = array.dtype.kind == dtype.kind == "c"
    if not is_real and not are_both_complex:
        raise InputError(f"{where} the values for {name} are {array.dtype}, not {dtype}")
    if not _can_reshape(array, shape):
        raise InputError(f"{where} {name} has the shape {shape}, but the values have {array.shape}")
    with np.errstate(all="ignore"):
        return widened(array).astype(dtype).reshape(shape, order=order)


def _can_reshape(array: Array, shape: tuple[int, ...]) -> bool:
    """Axes may be joined or split. As many axes with other lengths are a mistake, such as a transposition."""
    if array.size != np.prod(shape):
        return False
    given = [extent for extent in array.shape if extent != 1]
    declared = [extent for extent in shape if extent != 1]
    return len(given) != len(declared) or given == declared


def require_fit(answer: Any, stored: Array, name: str, where: str, may_overflow: bool, order: Any = "C") -> None:
    """An answer that wraps or overflows as the kernel's does would let that kernel pass."""
    for part, value, dtype in _lost_values(answer, stored, name, order):
        if not (is_float(dtype) and may_overflow):
            raise InputError(
                f"{where}: the answer {value} for {part} does not fit its type, {dtype}. "
                f'Widen the type or use smaller inputs. If it is meant to wrap or round, return .astype("{dtype}").'
            )


def require_unchanged(in_file: Array, stored: Array, name: str, where: str, order: Any) -> None:
    """A kernel would otherwise be tuned on other data than the file's. Floats may be rounded."""
    if lost := next(_lost_values(in_file, stored, name, order), None):
        part, value, dtype = lost
        raise InputError(
            f"{where}: the value {value} for {part} does not fit its type, {dtype}. "
            f'Widen the type or, if it is meant to wrap or round, save the array with .astype("{dtype}").'
        )


def _lost_values(values: Any, stored: Array, name: str, order: Any) -> Iterator[tuple[str, Any, np.dtype[Any]]]:
    """Yield the name, the first such value and the type of each field that could not hold what it was given."""
    dtype = stored.dtype
    if dtype.names:
        for field in dtype.names:
            yield from _lost_values(values[field], stored[field], f"{name}.{field}", order)
        return
    given = np.asarray(values)
    if given.dtype == dtype:
        return
    given = given.reshape(stored.shape, order=order)
    lost = np.isfinite(given) & ~np.isfinite(stored) if is_float(dtype) else given != stored
    if lost.any():
        yield name, given[lost][0], dtype
