"""Turns what users' code and files give into an argument's type and shape, or says why it cannot be meant for it."""

from collections.abc import Mapping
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
    dtype = stored.dtype
    if dtype.names:
        for field in dtype.names:
            require_fit(answer[field], stored[field], f"{name}.{field}", where, may_overflow, order)
        return
    given = np.asarray(answer)
    if given.dtype == dtype or (is_float(dtype) and may_overflow):
        return
    given = given.reshape(stored.shape, order=order)
    lost = np.isfinite(given) & ~np.isfinite(stored) if is_float(dtype) else given != stored
    if lost.any():
        raise InputError(
            f"{where}: the answer {given[lost][0]} for {name} does not fit its type, {dtype}. "
            f'Widen the type or use smaller inputs. If it is meant to wrap or round, return .astype("{dtype}").'
        )
