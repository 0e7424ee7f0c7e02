"""Has a C++ compiler tell a function's parameter types, as one number for each."""

import re
from collections.abc import Mapping, Sequence

from tunefleet.devices.compile.signatures import Formal, parameter_lists

SCALARS = {
    "bool": "bool",
    "char": "char",
    "signed char": "char",
    "unsigned char": "uchar",
    "short": "short",
    "unsigned short": "ushort",
    "int": "int",
    "unsigned int": "uint",
    "long": "long",
    "unsigned long": "ulong",
    "long long": "long",
    "unsigned long long": "ulong",
    "float": "float",
    "double": "double",
}
_UNPASSABLE = 99
"""The number of a reference that cannot be bound, and of what a pointer to a pointer points to."""
# A parameter's code is its type's number, plus these, plus its size or its element's times the last.
_POINTER = 100
_CONST = 200
_PER_BYTE = 1000
_MOST_BYTES = 1 << 20


_TYPE = "template <class tunefleet_t> struct tunefleet_type { enum { tunefleet_code = 0 }; };"
_PARAMETER = f"""
template <class tunefleet_t> struct tunefleet_type<volatile tunefleet_t> : tunefleet_type<tunefleet_t> {{}};
template <class tunefleet_t, decltype(sizeof 0) tunefleet_n>
struct tunefleet_type<tunefleet_t[tunefleet_n]> : tunefleet_type<tunefleet_t> {{}};
template <class tunefleet_t, decltype(sizeof 0) tunefleet_n>
struct tunefleet_type<volatile tunefleet_t[tunefleet_n]> : tunefleet_type<tunefleet_t> {{}};
template <class tunefleet_t> struct tunefleet_type<tunefleet_t *> {{ enum {{ tunefleet_code = {_UNPASSABLE} }}; }};

template <class tunefleet_t, class = void> struct tunefleet_size {{ enum {{ tunefleet_code = 0 }}; }};
template <class tunefleet_t> struct tunefleet_size<tunefleet_t, decltype(void(sizeof(tunefleet_t[1])))> {{
    enum {{ tunefleet_code = sizeof(tunefleet_t) <= {_MOST_BYTES} ? {_PER_BYTE} * sizeof(tunefleet_t) : 0 }};
}};

template <class tunefleet_t> struct tunefleet_element {{
    enum {{ tunefleet_number = tunefleet_type<tunefleet_t>::tunefleet_code }};
    enum {{ tunefleet_code = +tunefleet_number + tunefleet_size<tunefleet_t>::tunefleet_code }};
}};
template <class tunefleet_t> struct tunefleet_parameter : tunefleet_element<tunefleet_t> {{}};
template <class tunefleet_t> struct tunefleet_parameter<tunefleet_t *> {{
    enum {{ tunefleet_code = tunefleet_element<tunefleet_t>::tunefleet_code + {_POINTER} }};
}};
template <class tunefleet_t> struct tunefleet_parameter<const tunefleet_t *> {{
    enum {{ tunefleet_code = tunefleet_element<tunefleet_t>::tunefleet_code + {_POINTER + _CONST} }};
}};
"""
_NO_REFERENCES = f"""
template <class tunefleet_t> struct tunefleet_parameter<tunefleet_t &> {{ enum {{ tunefleet_code = {_UNPASSABLE} }}; }};
"""
_REFERENCES = f"""
template <class tunefleet_t> struct tunefleet_parameter<tunefleet_t &> {{
    enum {{ tunefleet_as_array = tunefleet_parameter<tunefleet_t *>::tunefleet_code }};
    enum {{ tunefleet_code = __is_trivially_copyable(tunefleet_t) ? +tunefleet_as_array : {_UNPASSABLE} }};
}};
template <class tunefleet_t> struct tunefleet_parameter<const tunefleet_t &> : tunefleet_parameter<tunefleet_t> {{}};
template <class tunefleet_t, decltype(sizeof 0) tunefleet_n>
struct tunefleet_parameter<const tunefleet_t (&)[tunefleet_n]> : tunefleet_parameter<const tunefleet_t *> {{}};
"""


class TypeCodes:
    """`types` has C++'s spelling of each type that is known, and ours. They are numbered from 1.

    With `binds_references`, a reference to const counts as the value that it refers to. One to an array, or through
    which plain data can be changed, counts as a pointer.
    """

    def __init__(self, types: Mapping[str, str], binds_references: bool) -> None:
        self._types = types
        self._binds_references = binds_references

    @property
    def declarations(self) -> str:
        """They define `tunefleet_parameter<T>::tunefleet_code`. Every name has our prefix, since macros are about."""
        known = [
            f"template <> struct tunefleet_type<{name}> {{ enum {{ tunefleet_code = {number} }}; }};"
            for number, name in enumerate(self._types, 1)
        ]
        references = _REFERENCES if self._binds_references else _NO_REFERENCES
        return "\n".join([_TYPE, *known, _PARAMETER, references])

    def formals(self, codes: Sequence[int], function: str, code: str) -> list[Formal]:
        """`code` is the source, from which only the parameters' names are taken."""
        names = _names(code, function, len(codes))
        return [self._formal(name, number) for name, number in zip(names, codes, strict=True)]

    def _formal(self, name: str, code: int) -> Formal:
        size, rest = divmod(code, _PER_BYTE)
        if rest % _POINTER == _UNPASSABLE:
            return Formal(name, "object", "a reference or a pointer to a pointer")
        type_name = ["", *self._types.values()][rest % _POINTER]
        if size and not type_name:
            type_name = f"a {size}-byte"
        if rest >= _POINTER:
            return Formal(name, "array", type_name, read_only=rest >= _CONST, size=size or None)
        return Formal(name, "scalar", type_name, size=size)


def _names(code: str, function: str, count: int) -> list[str]:
    """Return the names in the text if they are plain to see, and else the positions."""
    bare_name = function.partition("<")[0].rpartition(":")[2]
    for listed in parameter_lists(code, bare_name):
        names = re.findall(r"(\w+)\s*(?:\[\w*\]\s*)*(?:=[^,]*)?(?:,|$)", listed.strip())
        if len(names) == count:
            return names
    return [f"number {position}" for position in range(1, count + 1)]
