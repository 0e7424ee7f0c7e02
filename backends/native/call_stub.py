"""The call into a C kernel: what its signature says, and the loop that is compiled with it."""

import re
from functools import lru_cache

from tunefleet.devices.compile.signatures import Formal, parameter_lists
from tunefleet.workloads.dtypes import C_TYPES, QUALIFIERS
from tunefleet.workloads.instance import Instance, SizedLaunch

CALL_FILE = "<call>"
LOOP = "tunefleet_loop"

C_SCALARS = {
    **{f"{sign}int{bits}": f"__{sign.upper()}INT{bits}_TYPE__" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "_Bool",
    "float16": "_Float16",
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}
_TYPE_WORDS = {*" ".join(C_TYPES).split(), "complex", "_Complex"}


def call_loop(instance: Instance, launch: SizedLaunch, name: str) -> str:
    """Return a function that calls the kernel repeatedly, through a pointer so that it cannot be inlined or hoisted.

    It is part of the kernel's own translation unit, so the kernel may be static and the compiler checks the call.
    """
    lines = []
    for number, argument in enumerate(launch.arguments):
        pointer = f"tunefleet_arguments[{number}]"
        if instance.arguments[argument].value is None:
            lines.append(f"void *tunefleet_{number} = {pointer};")
        else:
            kind = C_SCALARS[instance.dtypes[argument].name]
            lines.append(f"{kind} tunefleet_{number} = *({kind} *){pointer};")
    passed = ", ".join(f"tunefleet_{number}" for number in range(len(launch.arguments)))
    return f"""
#line 1 "{CALL_FILE}"
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wint-conversion"
__attribute__((__visibility__("default"))) void {name}(void **tunefleet_arguments, long tunefleet_count);
void {name}(void **tunefleet_arguments, long tunefleet_count) {{
    __typeof__({launch.function}) *volatile tunefleet_kernel = {launch.function};
    {" ".join(lines)}
    while (tunefleet_count-- > 0) tunefleet_kernel({passed});
}}
#pragma GCC diagnostic pop
"""


@lru_cache(4)
def read_signature(code: str, function: str) -> list[Formal] | None:
    """Return the function's parameters if they are plain to see in code without comments, or else None."""
    lists = set(parameter_lists(code, function))
    if len(lists) != 1:
        return None
    (listed,) = lists
    if "#" in listed:
        return None
    formals = []
    for text in listed.split(","):
        formal = _read_parameter(text)
        if formal is None:
            return None
        formals.append(formal)
    return formals


def _read_parameter(text: str) -> Formal | None:
    without_extents = re.sub(r"\[.*?\]", "", text)
    words = [word for word in re.findall(r"\w+", without_extents) if word not in QUALIFIERS]
    # Beside a type's own words, others are macros for qualifiers and attributes.
    type_words = [word for word in words[:-1] if word in _TYPE_WORDS]
    type_name = " ".join(type_words or words[:-1])
    if type_name and ("*" in text or "[" in text):
        is_const = "const" in re.findall(r"\w+", text.partition("*")[0])
        return Formal(words[-1], "array", type_name, read_only=is_const, converts=True)
    if type_name in C_TYPES:
        return Formal(words[-1], "scalar", type_name, converts=True)
    return None  # A macro or a typedef could stand for anything.


def is_plain(formals: list[Formal] | None, code: str) -> bool:
    """Whether the text shows the parameters' real types."""
    redefines_a_type = re.search(rf"#\s*define\s+({'|'.join(_TYPE_WORDS)})\b", code)
    return formals is not None and all(each.type in C_TYPES for each in formals) and not redefines_a_type
