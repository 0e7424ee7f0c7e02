"""Has the compiler tell a kernel's parameter types, through the symbol of a template that is made from them."""

import re

from tunefleet.devices.compile.signatures import Formal, parameter_lists

FILE = "<signature>"

_SCALARS = {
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
    "struct __half": "half",
    "struct __half2": "half2",
    # NumPy has no such type, so a workload gives its bits.
    "struct __nv_bfloat16": "ushort",
    "struct __nv_bfloat162": "ushort2",
    "struct __hip_bfloat16": "ushort",
}
_ELEMENTS = (
    "char",
    "uchar",
    "short",
    "ushort",
    "int",
    "uint",
    "long",
    "ulong",
    "longlong",
    "ulonglong",
    "float",
    "double",
)
_VECTORS = [f"{element}{lanes}" for element in _ELEMENTS for lanes in (2, 3, 4)]
_TYPES = _SCALARS | {name: name.replace("longlong", "long") for name in _VECTORS}
"""C++'s spelling of each type that we know, and ours. They are numbered from 1."""
_OUR_SPELLINGS = ["", *_TYPES.values()]

_UNPASSABLE = 99
"""The number of a reference, and of what a pointer to a pointer points to."""
# A parameter's code is its type's number, plus these, plus its size times the last.
_POINTER = 100
_CONST = 200
_PER_BYTE = 1000
_SPECIALISATIONS = "\n".join(
    f"template <> struct tunefleet_type<{name}> {{ enum {{ tunefleet_code = {number} }}; }};"
    for number, name in enumerate(_TYPES, 1)
)
# Every name has our prefix, since the workload's parameters are macros here. The pragma is for deprecated vectors.
DECLARATIONS = f"""
#line 1 "{FILE}"
#pragma nv_diag_suppress 1444
{"".join(f"{name};" for name in _TYPES if name.startswith("struct"))}
template <class tunefleet_t> struct tunefleet_type {{ enum {{ tunefleet_code = 0 }}; }};
{_SPECIALISATIONS}
template <class tunefleet_t> struct tunefleet_type<volatile tunefleet_t> : tunefleet_type<tunefleet_t> {{}};
template <class tunefleet_t, decltype(sizeof 0) tunefleet_n>
struct tunefleet_type<tunefleet_t[tunefleet_n]> : tunefleet_type<tunefleet_t> {{}};
template <class tunefleet_t, decltype(sizeof 0) tunefleet_n>
struct tunefleet_type<volatile tunefleet_t[tunefleet_n]> : tunefleet_type<tunefleet_t> {{}};
template <class tunefleet_t> struct tunefleet_type<tunefleet_t *> {{ enum {{ tunefleet_code = {_UNPASSABLE} }}; }};
template <class tunefleet_t> struct tunefleet_parameter {{
    enum {{ tunefleet_code = tunefleet_type<tunefleet_t>::tunefleet_code + {_PER_BYTE} * sizeof(tunefleet_t) }};
}};
template <class tunefleet_t> struct tunefleet_parameter<tunefleet_t *> {{
    enum {{ tunefleet_code = tunefleet_type<tunefleet_t>::tunefleet_code + {_POINTER} }};
}};
template <class tunefleet_t> struct tunefleet_parameter<const tunefleet_t *> {{
    enum {{ tunefleet_code = tunefleet_type<tunefleet_t>::tunefleet_code + {_POINTER + _CONST} }};
}};
template <class tunefleet_t> struct tunefleet_parameter<tunefleet_t &> {{ enum {{ tunefleet_code = {_UNPASSABLE} }}; }};
template <int... tunefleet_c> struct tunefleet_codes {{}};
template <class... tunefleet_t>
__host__ __device__ tunefleet_codes<tunefleet_parameter<tunefleet_t>::tunefleet_code...>
tunefleet_describe(void (*)(tunefleet_t...));
template <class tunefleet_t> __global__ void tunefleet_signature() {{}}
"""


def question(function: str) -> str:
    """Return the name whose symbol `formals` reads."""
    return f"tunefleet_signature<decltype(tunefleet_describe(&{function}))>"


def variable_question(name: str) -> str:
    """Return the name whose symbol `formals` reads as one pointer to the variable."""
    return f"tunefleet_signature<tunefleet_codes<tunefleet_parameter<decltype(&{name})>::tunefleet_code>>"


def formals(symbol: str, function: str, code: str) -> list[Formal]:
    """`code` is the source, from which only the parameters' names are taken."""
    codes = [int(number) for number in re.findall(r"Li(\d+)E", symbol)]
    names = _names(code, function, len(codes))
    return [_formal(name, number) for name, number in zip(names, codes, strict=True)]


def _formal(name: str, code: int) -> Formal:
    size, rest = divmod(code, _PER_BYTE)
    if rest % _POINTER == _UNPASSABLE:
        return Formal(name, "object", "a reference or a pointer to a pointer")
    type_name = _OUR_SPELLINGS[rest % _POINTER]
    if rest >= _POINTER:
        return Formal(name, "array", type_name, read_only=rest >= _CONST)
    return Formal(name, "scalar", type_name or f"a {size}-byte", size=size)


def _names(code: str, function: str, count: int) -> list[str]:
    """Return the names in the text if they are plain to see, and else the positions."""
    bare_name = function.partition("<")[0].rpartition(":")[2]
    for listed in parameter_lists(code, bare_name):
        names = re.findall(r"(\w+)\s*(?:\[\w*\]\s*)*(?:,|$)", listed.strip())
        if len(names) == count:
            return names
    return [f"number {position}" for position in range(1, count + 1)]
