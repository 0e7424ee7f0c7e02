"""Asks the C compiler what a kernel's parameters are, where typedefs or macros hide that from a reader of the text."""

import re
from collections.abc import Callable

from tunefleet.backends.native.call_stub import C_SCALARS
from tunefleet.devices.compile.signatures import Formal
from tunefleet.workloads.instance import Instance, SizedLaunch

_FILE = "<types>"
_INTEGERS = ("short", "int", "long", "long long")
_VECTORS = {f"{kind}{lanes}": (kind, lanes) for kind in ("float", "double") for lanes in (2, 4, 8, 16)}
_ELEMENTS = ["char", "signed char", "unsigned char", "half", "float", "double", *_INTEGERS, *_VECTORS]
_ELEMENTS += [f"unsigned {each}" for each in _INTEGERS]
_OWN_NAMES = {name: f"tunefleet_{name}" for name in ("half", *_VECTORS)}
_VECTOR_TYPES = "".join(
    f"typedef {kind} tunefleet_{name} __attribute__((vector_size({lanes} * sizeof({kind}))));\n"
    for name, (kind, lanes) in _VECTORS.items()
)
_START = f"""
#pragma GCC diagnostic warning "-Wincompatible-pointer-types"
#pragma GCC diagnostic warning "-Wfloat-conversion"
#pragma GCC diagnostic warning "-Wpointer-sign"
{"".join(f"#undef {word}{chr(10)}" for word in ("char", "short", "int", "long", "float", "double"))}
{_VECTOR_TYPES}
#ifdef __FLT16_MAX__
typedef _Float16 tunefleet_half;
#else
typedef struct tunefleet_none tunefleet_half;
#endif
void tunefleet_types(void *tunefleet_array, _Bool tunefleet_0, float tunefleet_1, double tunefleet_2) {{
#line 1 "{_FILE}"
"""


def compiled_signature(instance: Instance, launch: SizedLaunch, diagnose: Callable[[str], str]) -> list[Formal]:
    """`diagnose` returns the compiler's log for the kernel's source followed by some text.

    That text calls the kernel once a line, with one argument of some type. The lines that draw a warning tell what
    the parameter is not. A parameter that takes all of the types, or none, is left unknown.
    """
    is_array = [instance.arguments[name].value is None for name in launch.arguments]
    harmless = ["tunefleet_array" if each else "tunefleet_0" for each in is_array]
    tries = [
        (position, kind, f"({_OWN_NAMES.get(kind, kind)} *)tunefleet_array" if array else f"tunefleet_{number}")
        for position, array in enumerate(is_array)
        for number, kind in enumerate(_ELEMENTS if array else ("float", "double"), 1)
    ]
    calls = (f"{launch.function}({', '.join([*harmless[:at], text, *harmless[at + 1 :]])});" for at, _, text in tries)
    log = diagnose(_START + "\n".join(calls) + "\n}\n")
    warned = set(
        map(
            int,
            re.findall(rf"{_FILE}:(\d+):.*-W[\w=]*(?:incompatible-pointer-types\]|float-conversion|pointer-sign)", log),
        )
    )
    formals = []
    for position, name in enumerate(launch.arguments):
        taken = [kind for line, (at, kind, _) in enumerate(tries, 1) if at == position and line not in warned]
        if is_array[position]:
            formals.append(Formal(name, "array", taken[0] if len(taken) == 1 else ""))
        else:
            is_known = warned and C_SCALARS[instance.dtypes[name].name] not in ("_Float16", "_Bool")
            formals.append(Formal(name, "scalar", (taken or ["long"])[-1] if is_known else "", converts=True))
    return formals
