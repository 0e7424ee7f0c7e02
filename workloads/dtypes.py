"""Element types, under NumPy's names and C's."""

from typing import Any

import numpy as np

from tunefleet.search.errors import InputError, suggest

_INTEGERS = {"char": "int8", "short": "int16", "int": "int32", "long": "int64", "long long": "int64"}
C_TYPES = {
    **_INTEGERS,
    **{f"signed {name}": sized for name, sized in _INTEGERS.items()},
    **{f"{prefix}{name}": f"u{sized}" for name, sized in _INTEGERS.items() for prefix in ("u", "unsigned ")},
    **{f"{sized}_t": sized for signed in _INTEGERS.values() for sized in (signed, f"u{signed}")},
    "unsigned": "uint32",
    "size_t": "uint64",
    "ptrdiff_t": "int64",
    "half": "float16",
    "_Float16": "float16",
    "float": "float32",
    "double": "float64",
    "bool": "bool",
}
_NAMES = {name.lower(): sized for name, sized in C_TYPES.items()}
_NAMES |= {sized: sized for sized in [*C_TYPES.values(), "complex64", "complex128"]}


def parse_dtype(text: str, where: str) -> np.dtype[Any]:
    name = " ".join(text.lower().split())
    if name not in _NAMES:
        raise InputError(f"{where}: there is no type {text!r}. {suggest(name, _NAMES)}")
    return np.dtype(_NAMES[name])


def to_scalar(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return the value as a NumPy scalar. Raises ValueError if the type cannot hold it."""
    if not isinstance(value, int | float):
        raise ValueError(f"{value!r} is not a number")
    if dtype.kind in "iu":
        if not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)):
            raise ValueError(f"{value!r} does not fit the type {dtype}")
        return dtype.type(int(value))
    try:
        with np.errstate(over="raise"):
            return dtype.type(value)
    except ArithmeticError:
        raise ValueError(f"{value!r} does not fit the type {dtype}") from None
