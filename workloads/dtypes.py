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
    **{f"{sized}_t": sized for sized in _INTEGERS.values()},
    **{f"u{sized}_t": f"u{sized}" for sized in _INTEGERS.values()},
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
_PREFIX = re.compile(r"\b(_+|cl_|std::|(np|numpy)\.(?=\w+\d))")


def _words(text: str) -> tuple[str, ...]:
    """Return the words that decide an element type. C takes them in any order, and a pasted declaration has others."""
    bare = _PREFIX.sub("", text.lower())
    words = bare.replace("*", " ", 1).split()  # A second star stays, so that a pointer to pointers is refused.
    return tuple(sorted(word for word in words if word.rstrip("_") not in _NOT_THE_TYPE))


_BY_WORDS = {_words(name): np.dtype(sized) for name, sized in _NAMES.items()}


def parse_dtype(text: str, where: str) -> np.dtype[Any]:
    words = _words(text)
    name = " ".join(words)
    vector = re.fullmatch(r"(?P<element>[a-z]+)(?P<lanes>2|3|4|8|16)", name)
    # NumPy's int8 is a byte. OpenCL's is a vector, and its cl_bool has four bytes.
    has_opencl_spelling = re.search(r"(?i)\b(cl_|_*(global|constant|local)\b)", text)
    only_looks_known = (has_opencl_spelling and vector) or "cl_bool" in text
    if words in _BY_WORDS and not only_looks_known:
        return _BY_WORDS[words]
    if vector and vector["element"] in C_TYPES:
        element = vector["element"]
        lanes = 4 if vector["lanes"] == "3" else vector["lanes"]
        raise InputError(f"{where}: {text!r} is a vector. Declare an array of {element}, with {lanes} for each.")
    if name == "bool":
        raise InputError(f"{where}: there is no type {text!r}. Declare it as uint32.")
    raise InputError(f"{where}: there is no type {text!r}. {suggest(name or text, _NAMES)}")


def to_scalar(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return the value as a NumPy scalar. Raises ValueError if the type cannot hold it."""
    if dtype.kind == "c" and isinstance(value, list) and len(value) == 2:
        parts = [to_scalar(part, np.finfo(dtype).dtype) for part in value]
        return dtype.type(complex(*parts))
    if not isinstance(value, int | float):
        raise ValueError(f"{value!r} is not a number")
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        if bounds.min <= value <= bounds.max and value == int(value):
            return dtype.type(int(value))
    else:
        with suppress(ArithmeticError), np.errstate(over="raise"):
            scalar = dtype.type(value)
            has_underflowed = value and not scalar
            if not has_underflowed:
                return scalar
    raise ValueError(f"{value!r} does not fit the type {dtype}")
