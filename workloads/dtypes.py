"""Element types, under NumPy's names and C's."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Array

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
NARROW_FLOATS = {"bfloat16": 7, "float8_e4m3fn": 3, "float8_e5m2": 2}
"""The bits of each one's fraction. NumPy lacks these types. They come from ml_dtypes, and are looked at as float32."""
Structs = Mapping[str, Mapping[str, str]]
"""For each struct, the type of each field."""
_LANES = (2, 3, 4, 8, 16)
_FIELD = re.compile(r"(?P<type>.*?)\s*(\[\s*(?P<count>[1-9]\d{0,5})\s*\])?\s*", re.DOTALL)
QUALIFIERS = {"const", "volatile", "register", "restrict", "__restrict", "__restrict__"}
_NOT_THE_TYPE = {*QUALIFIERS, "global", "constant", "local"}
_NAMES = C_TYPES | {"float complex": "complex64", "double complex": "complex128"}
_NAMES |= dict.fromkeys(("bf16", "nv_bfloat16", "hip_bfloat16"), "bfloat16")
_NAMES |= {sized: sized for sized in [*_NAMES.values(), *NARROW_FLOATS]}
_PREFIX = re.compile(r"\b(_+|cl_|std::|(np|numpy)\.(?=\w+\d))")


def _words(text: str) -> tuple[str, ...]:
    """Return the words that decide an element type. C takes them in any order, and a pasted declaration has others."""
    bare = _PREFIX.sub("", text.lower())
    words = bare.replace("*", " ", 1).split()  # A second star stays, so that a pointer to pointers is refused.
    return tuple(sorted(word for word in words if word.rstrip("_") not in _NOT_THE_TYPE))


_BY_WORDS = {_words(name): sized for name, sized in _NAMES.items()}


def parse_dtype(text: str, where: str, structs: Structs | None = None) -> np.dtype[Any]:
    structs = structs or {}
    if struct := struct_named(text, structs):
        return _struct_dtype(struct, where, structs)
    words = _words(text)
    name = " ".join(words)
    vector = re.fullmatch(r"(?P<element>[a-z]+)(?P<lanes>2|3|4|8|16)", name)
    # NumPy's int8 is a byte. OpenCL's is a vector, and its cl_bool has four bytes.
    has_opencl_spelling = re.search(r"(?i)\b(cl_|_*(global|constant|local)\b)", text)
    only_looks_known = (has_opencl_spelling and vector) or "cl_bool" in text
    if words in _BY_WORDS and not only_looks_known:
        return _sized_dtype(_BY_WORDS[words])
    if vector and vector["element"] in C_TYPES:
        element = vector["element"]
        lanes = 4 if vector["lanes"] == "3" else vector["lanes"]
        by_value = f'To pass one by value, give type = "{element}" and a list as its `value`.'
        raise InputError(
            f"{where}: {text!r} is a vector. Declare an array of {element}, with {lanes} for each. {by_value}"
        )
    if name == "bool":
        raise InputError(f"{where}: there is no type {text!r}. Declare it as uint32.")
    raise InputError(f"{where}: there is no type {text!r}. {suggest(name or text, [*_NAMES, *structs])}")


def _sized_dtype(name: str) -> np.dtype[Any]:
    if name in NARROW_FLOATS:
        import ml_dtypes  # Only workloads that have such a type pay for this import.

        narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return narrow
    return np.dtype(name)


def struct_named(text: str, structs: Structs) -> str | None:
    """Return the struct that a type such as `const struct Body *` means, if it means one."""
    words = [word for word in re.findall(r"\w+", text) if word.strip("_") not in {*_NOT_THE_TYPE, "struct"}]
    if len(words) == 1 and words[0] in structs and text.count("*") <= 1:
        return str(words[0])
    return None


def _struct_dtype(name: str, where: str, structs: Structs) -> np.dtype[Any]:
    """It has C's layout. A field may be an array, as in `float32[3]`, or a struct that was declared before."""
    earlier = dict(takewhile(lambda item: item[0] != name, structs.items()))
    fields = []
    for field, text in structs[name].items():
        parts = _FIELD.fullmatch(text)
        assert parts
        place = f"{where}: types.{name}.{field}"
        if "*" in text:
            raise InputError(f"{place}: a struct cannot hold a pointer. Pass the array as an argument of its own.")
        element = parse_dtype(parts["type"], place, earlier)
        shape = (int(parts["count"]),) if parts["count"] else ()
        fields.append((field, element, shape))
    if sum(element.itemsize * math.prod(shape) for _, element, shape in fields) > limits.BY_VALUE_BYTES:
        raise InputError(f"{where}: types.{name}: a struct may have at most {limits.BY_VALUE_BYTES:,} bytes")
    return np.dtype(fields, align=True)


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.name in NARROW_FLOATS


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of NumPy's own numbers."""
    return dtype.kind in "biufc" and not is_narrow(dtype)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Complex numbers count."""
    return dtype.kind in "fc" or is_narrow(dtype)


def epsilon_of(dtype: np.dtype[Any]) -> float:
    """Return the step from 1 to the next float of this type."""
    if is_narrow(dtype):
        return 2.0 ** -NARROW_FLOATS[dtype.name]
    return float(np.finfo(dtype).eps)


def has_floats(dtype: np.dtype[Any]) -> bool:
    return any(is_float(field.dtype) for field in fields_of(np.zeros(0, dtype)).values())


def fields_of(values: Array) -> dict[str, Array]:
    """Return a view of each field that holds numbers, by a name such as `.position`. A plain array has one, `""`."""
    if not values.dtype.names:
        return {"": values}
    fields: dict[str, Array] = {}
    for name in values.dtype.names:
        fields |= {f".{name}{rest}": field for rest, field in fields_of(values[name]).items()}
    return fields


def widened(values: Array) -> Array:
    """Return narrow floats as float32, and all else as it is."""
    if is_narrow(values.dtype):
        return values.astype(np.float32)
    return values


def to_scalar(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return what is passed by value: a NumPy scalar, or an array for a vector. A struct's fields come as a list.

    Raises ValueError if the type cannot hold it.
    """
    if dtype.names:
        return _to_struct(value, dtype)
    if not isinstance(value, list):
        return _to_number(value, dtype)
    if dtype.kind == "c" and len(value) == 2:
        parts = [_to_number(part, np.finfo(dtype).dtype) for part in value]
        return dtype.type(complex(*parts))
    if dtype.kind == "c" or len(value) not in _LANES:
        raise ValueError(f"a vector has 2, 3, 4, 8 or 16 real numbers, and a complex number two, unlike {value!r}")
    return np.array([_to_number(lane, dtype) for lane in value], dtype)


def _to_struct(value: Any, dtype: np.dtype[Any]) -> Any:
    assert dtype.names
    if not isinstance(value, list) or len(value) != len(dtype.names):
        raise ValueError(f"a struct's value is a table with the fields {', '.join(dtype.names)}, not {value!r}")
    struct = np.zeros((), dtype)
    for name, given in zip(dtype.names, value, strict=True):
        field = dtype[name]
        items = given if field.shape else [given]
        if not isinstance(items, list) or len(items) != math.prod(field.shape):
            raise ValueError(f"the field {name} takes a list of {field.shape[0]}, not {given!r}")
        struct[name] = np.reshape([to_scalar(item, field.base) for item in items], field.shape)
    return struct


def _to_number(value: Any, dtype: np.dtype[Any]) -> Any:
    if not isinstance(value, int | float):
        raise ValueError(f"{value!r} is not a number")
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        if bounds.min <= value <= bounds.max and value == int(value):
            return dtype.type(int(value))
    else:
        with suppress(ArithmeticError), np.errstate(over="raise"):
            scalar = dtype.type(float(value))
            has_underflowed = value and not scalar
            has_overflowed = math.isfinite(value) and not np.isfinite(scalar)
            if not has_underflowed and not has_overflowed:
                return scalar
    raise ValueError(f"{value!r} does not fit the type {dtype}")
