"""Has the compiler tell a kernel's parameter types, through the symbol of a template that is made from them."""

import re

from tunefleet.devices.compile.cpp_types import SCALARS, TypeCodes
from tunefleet.devices.compile.signatures import Formal

_SCALARS = {
    **SCALARS,
    "struct __half": "half",
    "struct __half2": "half2",
    # A workload may give these as bfloat16, or as their bits.
    "struct __nv_bfloat16": "ushort",
    "struct __nv_bfloat162": "ushort2",
    "struct __hip_bfloat16": "ushort",
}
_INTEGERS = ("char", "short", "int", "long", "longlong")
_ELEMENTS = [*(sign + name for name in _INTEGERS for sign in ("", "u")), "float", "double"]
_VECTORS = [f"{element}{lanes}" for element in _ELEMENTS for lanes in (2, 3, 4)]
_CODES = TypeCodes(_SCALARS | {name: name.replace("longlong", "long") for name in _VECTORS}, binds_references=False)

# The pragma is for deprecated vectors.
DECLARATIONS = f"""
#line 1 "<signature>"
#pragma nv_diag_suppress 1444
{"".join(f"{name};" for name in _SCALARS if name.startswith("struct"))}
{_CODES.declarations}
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
    return _CODES.formals(codes, function, code)
