"""C++: the loop is a template over the function's own parameters, whose types the library then tells."""

import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.backends.native.compiler import CALL_FILE, LOOP, NO_NUMBER, HostCompiler, Packer
from tunefleet.backends.native.cpp_numbers import CODES, declarations
from tunefleet.devices.compile.signatures import Formal, check_ranges, check_real_types
from tunefleet.devices.compile.sources import Sources
from tunefleet.workloads.dtypes import C_TYPES, is_native
from tunefleet.workloads.plan import Plan

_MARK = struct.unpack("2i", b"tunefsig")
"""In the library, these numbers are followed by the launch's position, the number of codes, and the codes."""
_DECLARATIONS = f"""
#line 1 "{CALL_FILE}"
#pragma GCC diagnostic ignored "-Wignored-attributes"
{declarations()}
template <int tunefleet_n> struct tunefleet_signature {{ int tunefleet_numbers[tunefleet_n]; }};
template <class tunefleet_r, class... tunefleet_t>
constexpr tunefleet_signature<4 + sizeof...(tunefleet_t)>
tunefleet_describe(int tunefleet_n, tunefleet_r (*)(tunefleet_t...)) {{
    return {{{{{_MARK[0]}, {_MARK[1]}, tunefleet_n, sizeof...(tunefleet_t),
        tunefleet_parameter<tunefleet_t>::tunefleet_code...}}}};
}}

template <class tunefleet_t> struct tunefleet_value {{
    static tunefleet_t &tunefleet_get(void *tunefleet_p) {{ return *(tunefleet_t *)tunefleet_p; }}
}};
template <class tunefleet_t> struct tunefleet_value<tunefleet_t &> : tunefleet_value<tunefleet_t> {{}};
template <class tunefleet_t> struct tunefleet_value<tunefleet_t *> {{
    static tunefleet_t *tunefleet_get(void *tunefleet_p) {{ return (tunefleet_t *)tunefleet_p; }}
}};

template <class tunefleet_t> struct tunefleet_value<tunefleet_t *const> : tunefleet_value<tunefleet_t *> {{}};

template <int... tunefleet_i> struct tunefleet_indices {{}};
template <int tunefleet_n, int... tunefleet_i>
struct tunefleet_below : tunefleet_below<tunefleet_n - 1, tunefleet_n - 1, tunefleet_i...> {{}};
template <int... tunefleet_i> struct tunefleet_below<0, tunefleet_i...> : tunefleet_indices<tunefleet_i...> {{}};

template <class tunefleet_r, class... tunefleet_t, int... tunefleet_i>
void tunefleet_repeat(tunefleet_r (*tunefleet_f)(tunefleet_t...), void **tunefleet_a, long tunefleet_count,
                      tunefleet_indices<tunefleet_i...>) {{
    tunefleet_r (*volatile tunefleet_kernel)(tunefleet_t...) = tunefleet_f;
    while (tunefleet_count-- > 0)
        tunefleet_kernel(tunefleet_value<tunefleet_t>::tunefleet_get(tunefleet_a[tunefleet_i])...);
}}
template <class tunefleet_r, class... tunefleet_t>
void tunefleet_call(tunefleet_r (*tunefleet_f)(tunefleet_t...), void **tunefleet_a, long tunefleet_count) {{
    tunefleet_repeat(tunefleet_f, tunefleet_a, tunefleet_count, tunefleet_below<sizeof...(tunefleet_t)>());
}}
"""
_KEEPING = f"""
template <class tunefleet_r, class = void> struct tunefleet_number {{
    static_assert(sizeof(tunefleet_r (*)()) == 0, "{NO_NUMBER}");
}};
template <class tunefleet_r>
struct tunefleet_number<tunefleet_r, decltype(void(static_cast<double>(((tunefleet_r (*)())0)())))> {{}};

template <class tunefleet_r, class... tunefleet_t, int... tunefleet_i>
void tunefleet_repeat_keeping(tunefleet_r (*tunefleet_f)(tunefleet_t...), void **tunefleet_a, long tunefleet_count,
                              tunefleet_indices<tunefleet_i...>) {{
    tunefleet_r (*volatile tunefleet_kernel)(tunefleet_t...) = tunefleet_f;
    while (tunefleet_count-- > 0)
        *(double *)tunefleet_a[sizeof...(tunefleet_t)] = static_cast<double>(
            tunefleet_kernel(tunefleet_value<tunefleet_t>::tunefleet_get(tunefleet_a[tunefleet_i])...));
}}
template <class tunefleet_r, class... tunefleet_t>
void tunefleet_call_keeping(tunefleet_r (*tunefleet_f)(tunefleet_t...), void **tunefleet_a, long tunefleet_count) {{
    (void)sizeof(tunefleet_number<tunefleet_r>);
    tunefleet_repeat_keeping(tunefleet_f, tunefleet_a, tunefleet_count, tunefleet_below<sizeof...(tunefleet_t)>());
}}
"""
"""For the one function whose value is a metric."""
_EXPORTED = 'extern "C" __attribute__((__visibility__("default"), __used__))'


class CppCompiler(HostCompiler):
    language = "c++"
    proof = f"{_EXPORTED} void prove(void **x, long count) {{ *(int *)*x = 42 * count; }}"

    def tail(self, sources: Sources, plan: Plan, suffix: str) -> str:
        lines = [_DECLARATIONS]
        for number, launch in enumerate(plan.launches):
            caller = "tunefleet_call"
            if launch.gives_metric:
                lines.append(_KEEPING)
                caller = "tunefleet_call_keeping"
            call = f"{caller}(&{launch.function}, tunefleet_a, tunefleet_count);"
            lines.append(f"{_EXPORTED} void {LOOP}{number}(void **tunefleet_a, long tunefleet_count) {{ {call} }}")
            signature = f"tunefleet_describe({number}, &{launch.function})"
            lines.append(f'__attribute__((__visibility__("default"))) auto tunefleet_signature{number} = {signature};')
        return "\n".join([*lines, ""])

    def check_types(self, sources: Sources, plan: Plan, library: Path, is_own_build: bool) -> list[Packer]:
        codes = _codes_in(library.read_bytes())
        packers: list[Packer] = []
        for number, launch in enumerate(plan.launches):
            formals = CODES.formals(codes[number], launch.function, sources.code)
            formals = [replace(formal, converts=formal.type in C_TYPES) for formal in formals]
            check_real_types(plan.instance, launch, formals)
            check_ranges(plan, launch, formals)
            packers.append(partial(_converted, formals))
        return packers


def _codes_in(library: bytes) -> dict[int, tuple[int, ...]]:
    """Return those of each launch, by its position."""
    codes = {}
    for found in re.finditer(struct.pack("2i", *_MARK), library):
        number, count = struct.unpack_from("2i", library, found.end())
        if 0 <= count <= 256:  # Unoptimised code may have the mark too, as a constant.
            codes[number] = struct.unpack_from(f"{count}i", library, found.end() + 8)
    return codes


def _converted(formals: Sequence[Formal], arguments: Sequence[Any]) -> list[Any]:
    """The loop reads each number in its parameter's type, so it is converted here as a call would convert it."""
    converted = []
    for formal, argument in zip(formals, arguments, strict=True):
        is_number = isinstance(argument, np.generic) and is_native(argument.dtype)
        converted.append(argument.astype(C_TYPES[formal.type]) if is_number and formal.converts else argument)
    return converted
