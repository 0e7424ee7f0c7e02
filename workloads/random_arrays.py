"""Random inputs of any element type."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tunefleet.core.values import Array
from tunefleet.workloads.dtypes import fields_of, is_float, to_scalar

_DRAWN_AT_ONCE = 1 << 16
_WIDEST_SHORT = 16.0
"""Sums of products of wider values would overflow float16, and any shorter float."""

Shape = tuple[int, ...]


def drawn(draw: Callable[[Shape, np.dtype[Any]], Array], shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Draw an array, or each field of an array of structs."""
    if not dtype.names:
        return draw(shape, dtype)
    values = np.zeros(shape, dtype)
    for field in fields_of(values).values():
        field[...] = draw(field.shape, field.dtype)
    return values


def random_array(random: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Floats lie in [-1, 1). Bytes take all their values, and wider integers stay small enough to sum."""
    if dtype.kind == "c":
        return random_array(random, (*shape, 2), np.finfo(dtype).dtype).view(dtype).reshape(shape)
    if is_float(dtype):
        drawn_as = np.float64 if dtype == np.float64 else np.float32
        values = random.random(shape, drawn_as)
        values *= 2
        values -= 1
        return np.asarray(values.astype(dtype, copy=False))
    if dtype.kind == "b":
        return np.asarray(random.integers(2, size=shape).astype(dtype))
    bounds = np.iinfo(dtype)
    low = max(bounds.min, -1000)
    high = min(bounds.max, 1000)
    return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))


def stretched(values: Array, reach: float) -> Array:
    """Stretch floats from [-1, 1) to this reach, in place."""
    if reach == 1 or not is_float(values.dtype):
        return values
    if values.itemsize <= 2:
        reach = min(reach, _WIDEST_SHORT)
    values *= values.real.dtype.type(reach)
    return values


def random_within(
    random: np.random.Generator, limits: list[Any], shape: Shape, dtype: np.dtype[Any], alike_in_all_types: bool = False
) -> Array:
    """Integers may equal the upper limit, and floats stay below it. Raises ValueError if the limits are no range."""
    real = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    low, high = (to_scalar(limit, real).item() for limit in limits)
    if not (low < high and math.isfinite(high - low)):
        raise ValueError(f"a range needs a finite `low` below its `high`, unlike {low} and {high}")
    if not is_float(dtype):
        drawn_as = np.dtype(np.int64 if low < 0 else np.uint64) if alike_in_all_types else dtype
        return np.asarray(random.integers(low, high, shape, drawn_as, endpoint=True).astype(dtype, copy=False))
    below_high = np.nextafter(real.type(high), real.type(low))  # Rounding may have reached it.
    values = np.empty(math.prod(shape) * dtype.itemsize // real.itemsize, real)
    for start in range(0, values.size, _DRAWN_AT_ONCE):  # They are drawn as doubles, which take more room.
        piece = values[start : start + _DRAWN_AT_ONCE]
        piece[:] = np.minimum(random.uniform(low, high, piece.size).astype(real), below_high)
    return values.view(dtype).reshape(shape)
