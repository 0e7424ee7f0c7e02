"""Ways to look at an array's elements, and to poison them, that need no second array of its size."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.host.array_files import let_go
from tunefleet.workloads.dtypes import fields_of, is_narrow, is_native, widened

PIECE = 1 << 17
"""Large arrays are worked on in pieces of this many elements, which stay in cache."""

_STRETCH = 32 * PIECE

# A NaN with a payload that arithmetic does not make up, and a number for where the answer is NaN itself.
_FLOAT_POISON = {2: (0x7EA5, 0x6A5A), 4: (0x7FE5A5A5, 0x6A5A5A5A), 8: (0x7FFDA5A5A5A5A5A5, 0x6A5A5A5A5A5A5A5A)}
_NARROW_POISON = {"bfloat16": (0x7FA5, 0x6A5A), "float8_e4m3fn": (0xFF, 0x7A), "float8_e5m2": (0xFD, 0x7A)}
_INTEGER_POISON = (b"\xa5", b"\x5a")

_FEW_BYTES = 1 << 14
"""Copying this many takes less time than a call of the C library."""
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def reals(values: Array) -> Array:
    """Return a view in which a complex number is two reals, and a boolean is a byte."""
    if values.dtype.kind == "c":
        return values.view(np.finfo(values.dtype).dtype)
    if values.dtype.kind == "b":
        return values.view(np.uint8)
    return values


def bits(values: Array) -> Array:
    return reals(values).view(f"u{reals(values).itemsize}")


def pieces(values: Array) -> Iterator[slice]:
    return (slice(start, start + PIECE) for start in range(0, values.size, PIECE))


def stretches(values: Array, sparing: bool) -> Iterator[slice]:
    """Yield runs of whole pieces. If `sparing`, the values are mapped, and only half of their pages are kept."""
    if not sparing:
        yield slice(0, values.size)
        return
    for start in range(0, values.size, _STRETCH):
        yield slice(start, min(start + _STRETCH, values.size))
        let_go(values, kept_bytes=values.nbytes // 2)


def same_bytes(a: Array, b: Array) -> bool:
    """Both must be contiguous."""
    if a.nbytes <= _FEW_BYTES:
        return a.tobytes() == b.tobytes()
    return a.nbytes == b.nbytes and not _memcmp(a.ctypes.data, b.ctypes.data, a.nbytes)


def first_difference(a: Array, b: Array) -> int:
    """Return the first element whose bytes differ, or 0 if none does."""
    for part in pieces(a):
        if not same_bytes(a[part], b[part]):
            first_byte = (a[part].view(np.uint8) != b[part].view(np.uint8)).argmax()
            return int(part.start + first_byte // a.itemsize)
    return 0


def poison_bits(dtype: np.dtype[Any], second: bool = False) -> int:
    """Return the `bits` of one of two fillings that differ in every element."""
    if dtype.name in _NARROW_POISON:
        return _NARROW_POISON[dtype.name][second]
    if dtype.kind == "c":
        return _FLOAT_POISON[dtype.itemsize // 2][second]
    if dtype.kind == "f":
        return _FLOAT_POISON[dtype.itemsize][second]
    return int.from_bytes(_INTEGER_POISON[second] * dtype.itemsize)


def write_poison(values: Array, second: bool = False) -> None:
    if not values.dtype.names:
        bits(values).fill(poison_bits(values.dtype, second))
        return
    for field in fields_of(values).values():
        element = np.empty(1, field.dtype)
        write_poison(element, second)
        field[...] = element[0]


def numbers_of(values: Array) -> dict[str, Array]:
    """Return each field as a flat array of one of NumPy's own types. Poison stays poison."""
    if is_native(values.dtype):
        return {"": values}
    return {name: _as_native(np.ravel(field)) for name, field in fields_of(values).items()}


def _as_native(values: Array) -> Array:
    if not is_narrow(values.dtype):
        return values
    with np.errstate(invalid="ignore"):
        wide = widened(values)
    bits(wide)[bits(values) == poison_bits(values.dtype)] = poison_bits(wide.dtype)
    return wide
