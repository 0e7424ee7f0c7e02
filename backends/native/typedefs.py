"""Asks the C compiler what a kernel's parameters are, where typedefs or macros hide that from a reader of the text."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from tunefleet.devices.compile.signatures import Formal
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.sized_launch import SizedLaunch

C_SCALARS = {
    **{f"{sign}int{bits}": f"__{sign.upper()}INT{bits}_TYPE__" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "_Bool",
    "float16": "_Float16",
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}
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
_UNDEFINE_TYPES = "".join(f"#undef {word}\n" for word in ("char", "short", "int", "long", "float", "double"))
_WARNING = re.compile(rf"{_FILE}:(\d+):.*-W[\w=]*(?:incompatible-pointer-types\]|float-conversion|pointer-sign)")
_START = f"""
#pragma GCC diagnostic warning "-Wincompatible-pointer-types"
#pragma GCC diagnostic warning "-Wfloat-conversion"
#pragma GCC diagnostic warning "-Wpointer-sign"
{_UNDEFINE_TYPES}
{_VECTOR_TYPES}
#ifdef __FLT16_MAX__
typedef _Float16 tunefleet_half;
#else
typedef struct tunefleet_none tunefleet_half;
#endif
void tunefleet_types(void *tunefleet_array, _Bool tunefleet_0, float tunefleet_1, double tunefleet_2) {{
#line 1 "{_FILE}"
"""


@dataclass(frozen=True)
class _Call:
    """A call of the kernel in which the argument at `position` has the type `kind`, and no other can draw a warning."""

    position: int
    kind: str
    text: str


def compiled_signature(
    instance: Instance, launch: SizedLaunch, opaque_types: Mapping[str, str], diagnose: Callable[[str], str]
) -> list[Formal]:
    """`diagnose` returns the compiler's log for the kernel's source followed by some text.

    That text calls the kernel once a line, with one argument of some type. The lines that draw a warning tell what
    the parameter is not. A parameter that takes all of the types, or none, is left unknown. So is a value
    that has one of the `opaque_types`, whose size the build has checked.
    """
    calls = list(_calls(instance, launch, opaque_types))
    log = diagnose(_START + "\n".join(call.text for call in calls) + "\n}\n")
    warned_lines = set(map(int, _WARNING.findall(log)))
    accepted = [call for line, call in enumerate(calls, 1) if line not in warned_lines]
    formals = []
    for position, name in enumerate(launch.arguments):
        kinds = [call.kind for call in accepted if call.position == position]
        if instance.arguments[name].value is None:
            element = kinds[0] if len(kinds) == 1 else ""
            formals.append(Formal(name, "array", element))
        elif warned_lines and name not in opaque_types and instance.dtypes[name].name not in ("float16", "bool"):
            widest = kinds[-1] if kinds else "long"  # What takes no float without a warning is an integer.
            formals.append(Formal(name, "scalar", widest, converts=True))
        else:
            formals.append(Formal(name, "scalar", "", converts=True))
    return formals


def _calls(instance: Instance, launch: SizedLaunch, opaque_types: Mapping[str, str]) -> Iterator[_Call]:
    arrays = {kind: f"({_OWN_NAMES.get(kind, kind)} *)tunefleet_array" for kind in _ELEMENTS}
    scalars = {"float": "tunefleet_1", "double": "tunefleet_2"}
    harmless = []
    candidates: list[dict[str, str]] = []
    for name in launch.arguments:
        if instance.arguments[name].value is None:
            harmless.append("tunefleet_array")
            candidates.append(arrays)
        elif name in opaque_types:
            harmless.append(f"*({opaque_types[name]} *)tunefleet_array")
            candidates.append({})
        else:
            harmless.append("tunefleet_0")
            candidates.append(scalars)
    for position, by_kind in enumerate(candidates):
        for kind, argument in by_kind.items():
            arguments = [*harmless[:position], argument, *harmless[position + 1 :]]
            yield _Call(position, kind, f"{launch.function}({', '.join(arguments)});")
