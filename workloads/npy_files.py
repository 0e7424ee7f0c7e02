"""Arrays as .npy files. That format has no name for a narrow float, so such arrays are kept as plain bytes."""

import io
import math
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.workloads.dtypes import fields_of, is_narrow, is_native

_HEADER_BYTES = 1 << 14
"""NumPy reads no longer header."""
_DAMAGE = (ValueError, EOFError, OSError, TokenError, TypeError, SyntaxError, IndexError, RecursionError, MemoryError)
"""NumPy evaluates a header as a Python literal, and then takes it on trust."""


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    size_bytes: int


def save_array(file: Path | IO[bytes], values: Array) -> None:
    if any(is_narrow(field.dtype) for field in fields_of(values).values()):
        values = values.view(f"V{values.itemsize}")
    np.save(file, values, allow_pickle=False)


def read_array(content: bytes, dtype: np.dtype[Any], where: str) -> Array:
    """Plain bytes of the size of `dtype` are taken to be of that type."""
    header = _read_header(content, where)
    # NumPy would allocate all that the header claims before it finds out.
    needed = header.size_bytes + math.prod(header.shape) * header.dtype.itemsize
    if len(content) < needed:
        raise InputError(f"{where} is cut short: it has {len(content):,} of its {needed:,} bytes")
    try:
        values: Array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except _DAMAGE as error:
        raise InputError(f"{where} is not a plain .npy array: {error}") from None
    if values.dtype == np.dtype(f"V{dtype.itemsize}") and not is_native(dtype):
        return values.view(dtype)
    return values


def header_of(content: bytes) -> bytes:
    """It follows the bytes that give its length, and ends with a newline."""
    return content[: content.find(b"\n", 12, _HEADER_BYTES) + 1]


def read_shape(content: bytes, where: str) -> tuple[int, ...]:
    """The file's header is enough."""
    return _read_header(content, where).shape or (1,)


def _read_header(content: bytes, where: str) -> _Header:
    file = io.BytesIO(content[:_HEADER_BYTES])
    try:
        major, _ = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except _DAMAGE as error:
        raise InputError(f"{where} is not a plain .npy array: {error}") from None
    if dtype.hasobject:
        raise InputError(f"{where} is not a plain .npy array: it holds Python objects")
    if not all(0 <= extent < 1 << 63 for extent in shape):
        raise InputError(f"{where} is not a plain .npy array: its header gives the shape {shape!r:.80}")
    return _Header(shape, dtype, file.tell())
