"""Element types, under NumPy's names and C's."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError, suggest

_INTEGERS = {"char": "int8", "short": "int16", "int": "int32", "long": "int64", "long long": "int64"}
_INTEGERS |= {f"{name} int": _INTEGERS[name] for name in ("short", "long", "long long")}
C_TYPES = {
    **_INTEGERS,
    **{f"signed {name}": sized for name, sized in _INTEGERS.items()},
    **{f"unsigned {name}": f"u{sized}" for name, sized in _INTEGERS.items()},
    **{f"u{name}": f"u{sized}" for name, sized in _INTEGERS.items() if " " not in name},
    **{f"{sized}_t": sized for signed in _INTEGERS.values() for sized in (signed, f"u{signed}")},
    "unsigned": "uint32",
    **dict.fromkeys(("size_t", "uintptr_t"), "uint64"),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t"), "int64"),
    "half": "float16",
    "_Float16": "float16",
    "float": "float32",
    "double": "float64",
    "bool": "bool",
}
QUALIFIERS = {"const", "volatile", "register", "restrict", "__restrict", "__restrict__"}
_NOT_THE_TYPE = {*QUALIFIERS, "global", "constant", "local"}
_NAMES = C_TYPES | {"float complex": "complex64", "double complex": "complex128"}
_NAMES |= {sized: sized for sized in _NAMES.values()}


def _words(text: str) -> tuple[str, ...]:
    """Return the words that decide an element type. C takes them in any order, and a pasted declaration has others."""
    words = re.sub(r"\b(_+|cl_|std::|(np|numpy)\.(?=\w+\d))", "", text.lower()).replace("*", " ", 1).split()
    return tuple(sorted(word for word in words if word.rstrip("_") not in _NOT_THE_TYPE))


_BY_WORDS = {_words(name): np.dtype(sized) for name, sized in _NAMES.items()}


def parse_dtype(text: str, where: str) -> np.dtype[Any]:
    name = " ".join(words := _words(text))
    # NumPy's int8 is a byte. OpenCL's is a vector, and its cl_bool has four bytes.
    is_opencl = re.search(r"(?i)\b(cl_|_*(global|constant|local)\b)", text)
    vector = re.fullmatch(r"([a-z]+)(2|3|4|8|16)", name)
    if words in _BY_WORDS and not (is_opencl and vector) and "cl_bool" not in text:
        return _BY_WORDS[words]
    if vector and vector[1] in C_TYPES:
        lanes = 4 if vector[2] == "3" else vector[2]
        raise InputError(f"{where}: {text!r} is a vector. Declare an array of {vector[1]}, with {lanes} for each.")
    mend = "Declare it as uint32." if name == "bool" else suggest(name or text, _NAMES)
    raise InputError(f"{where}: there is no type {text!r}. {mend}")


def to_scalar(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return the value as a NumPy scalar. Raises ValueError if the type cannot hold it."""
    if dtype.kind == "c" and isinstance(value, list) and len(value) == 2:
        return dtype.type(complex(*(to_scalar(part, np.finfo(dtype).dtype) for part in value)))
    if not isinstance(value, int | float):
        raise ValueError(f"{value!r} is not a number")
    if dtype.kind in "iu":
        if not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)):
            raise ValueError(f"{value!r} does not fit the type {dtype}")
        return dtype.type(int(value))
    with suppress(ArithmeticError), np.errstate(over="raise"):
        if (scalar := dtype.type(value)) or not value:
            return scalar
    raise ValueError(f"{value!r} does not fit the type {dtype}")
