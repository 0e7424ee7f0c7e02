"""C: what a kernel's signature says, and the loop that is compiled with it."""

import re
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from tunefleet.backends.native.compiler import (
    CALL_FILE,
    LOOP,
    NO_NUMBER,
    HostCompiler,
    Packer,
    plain_options,
    run_compiler,
)
from tunefleet.backends.native.typedefs import C_SCALARS, compiled_signature
from tunefleet.devices.compile.signatures import Formal, HiddenTypes, check_ranges, check_signature, parameter_lists
from tunefleet.devices.compile.sources import Sources
from tunefleet.workloads.dtypes import C_TYPES, QUALIFIERS, is_native, struct_named
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import SizedLaunch

_TYPE_WORDS = {*" ".join(C_TYPES).split(), "complex", "_Complex"}
_COMPLEX_BYTES = {"complex float": 8, "complex double": 16}
_STRUCT_CLASS = 12
"""What __builtin_classify_type says of a struct."""
_NUMBER_CLASSES = (1, 2, 3, 4, 8)
"""And of an integer, a char, an enum, a bool and a real number."""


class CCompiler(HostCompiler):
    language = "c"
    proof = '__attribute__((visibility("default"))) void prove(void **x, long count) { *(int *)*x = 42 * count; }'
    reads_as_c = True

    @cached_property
    def _hidden_types(self) -> HiddenTypes:
        return HiddenTypes()

    def tail(self, sources: Sources, plan: Plan, suffix: str) -> str:
        loops = []
        for number, launch in enumerate(plan.launches):
            loops.append(_loop(sources.code, plan, launch, f"{LOOP}{number}{suffix}"))
        return "".join(loops)

    def check_text(self, sources: Sources, plan: Plan) -> None:
        for launch in plan.launches:
            if formals := _read_signature(sources.code, launch.function):
                check_signature(plan.instance, launch, formals)
                check_ranges(plan, launch, formals)

    def check_types(self, sources: Sources, plan: Plan, library: Path, is_own_build: bool) -> list[Packer]:
        for launch in plan.launches:
            if is_own_build and not _is_plain(_read_signature(sources.code, launch.function), sources.code):
                self._hidden_types.check(plan, launch, partial(self._ask_types, sources, plan, launch))
        return super().check_types(sources, plan, library, is_own_build)

    def _ask_types(self, sources: Sources, plan: Plan, launch: SizedLaunch) -> list[Formal]:
        source = sources.text(sources.joint_source.used(plan.defines, plan.flags))
        options = [*plain_options(self.options(sources, plan)), "-fsyntax-only", "-fdiagnostics-color=never"]
        command = [*self.command, "-x", "c", "-", "-x", "none", *options]
        audible = [each for each in command if each != "-w" and not each.startswith(("-Werror", "-Wfatal"))]

        def diagnose(calls: str) -> str:
            return run_compiler(audible, source + calls).stderr.decode(errors="replace")

        return compiled_signature(plan.instance, launch, _opaque_types(sources.code, plan, launch), diagnose)


def _loop(code: str, plan: Plan, launch: SizedLaunch, name: str) -> str:
    """Return a function that calls the kernel repeatedly, through a pointer so that it cannot be inlined or hoisted.

    It is part of the kernel's own translation unit, so the kernel may be static and the compiler checks the call.
    """
    opaque_types = _opaque_types(code, plan, launch)
    lines = []
    for number, argument in enumerate(launch.arguments):
        pointer = f"tunefleet_arguments[{number}]"
        if argument in plan.scalars:
            kind = opaque_types.get(argument) or C_SCALARS[plan.instance.dtypes[argument].name]
            lines.append(f"{kind} tunefleet_{number} = *({kind} *){pointer};")
        else:
            lines.append(f"void *tunefleet_{number} = {pointer};")
    for argument, kind in opaque_types.items():
        size = plan.scalars[argument].nbytes if argument in plan.scalars else plan.instance.dtypes[argument].itemsize
        fits = f"sizeof({kind}) == {size}"
        if argument not in plan.scalars:  # Structs may be taken as an array of their numbers.
            fits += f" || __builtin_classify_type(*({kind} *)0) != {_STRUCT_CLASS}"
        lines.append(f'__extension__ _Static_assert({fits}, "{argument} is declared with {size} bytes");')
    passed = ", ".join(f"tunefleet_{number}" for number in range(len(launch.arguments)))
    call = f"tunefleet_kernel({passed})"
    if launch.gives_metric:
        lines.append(_number_assertion(call))
        call = f"*(double *)tunefleet_arguments[{len(launch.arguments)}] = (double){call}"
    return f"""
#line 1 "{CALL_FILE}"
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wint-conversion"
__attribute__((__visibility__("default"))) void {name}(void **tunefleet_arguments, long tunefleet_count);
void {name}(void **tunefleet_arguments, long tunefleet_count) {{
    __typeof__({launch.function}) *volatile tunefleet_kernel = {launch.function};
    {" ".join(lines)}
    while (tunefleet_count-- > 0) {call};
}}
#pragma GCC diagnostic pop
"""


def _number_assertion(call: str) -> str:
    is_void = f"__builtin_types_compatible_p(__typeof__({call}), void)"
    kind = f"__builtin_classify_type(__builtin_choose_expr({is_void}, (void *)0, {call}))"
    is_number = " || ".join(f"{kind} == {each}" for each in _NUMBER_CLASSES)
    return f'__extension__ _Static_assert({is_number}, "{NO_NUMBER}");'


def _opaque_types(code: str, plan: Plan, launch: SizedLaunch) -> dict[str, str]:
    """Return the source's own name for each type that C has no word for: structs, vectors and narrow floats."""
    declarations = next((each.split(",") for each in parameter_lists(code, launch.function)), [])
    if len(declarations) != len(launch.arguments):
        declarations = [""] * len(launch.arguments)
    types = {}
    for name, declaration in zip(launch.arguments, declarations, strict=True):
        words = [word for word in re.findall(r"\w+", declaration.partition("[")[0]) if word not in QUALIFIERS][:-1]
        dtype = plan.instance.dtypes[name]
        struct = struct_named(plan.instance.arguments[name].type, plan.instance.workload.structs)
        if name not in plan.scalars:
            is_one_name = len(words) == 1 and words[0] not in {*_TYPE_WORDS, "void"}
            if struct and re.search(r"[*\[]", declaration) and (is_one_name or words[:1] == ["struct"]):
                types[name] = " ".join(words)
        elif plan.scalars[name].ndim or not is_native(dtype):
            types[name] = " ".join(words) or struct or _guessed_type(plan.scalars[name])
    return types


def _guessed_type(value: Any) -> str:
    """For a vector or a narrow float whose declaration a macro hides."""
    element = C_SCALARS.get(value.dtype.name, C_SCALARS[f"uint{8 * min(8, value.itemsize)}"])
    if not value.ndim:
        return element
    return f"__typeof__({element} __attribute__((vector_size({value.nbytes}))))"


@lru_cache(4)
def _read_signature(code: str, function: str) -> list[Formal] | None:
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
        size = _COMPLEX_BYTES.get(" ".join(sorted(type_name.replace("_Complex", "complex").split())))
        return Formal(words[-1], "array", type_name, read_only=is_const, converts=True, size=size)
    if type_name in C_TYPES:
        return Formal(words[-1], "scalar", type_name, converts=True)
    return None  # A macro or a typedef could stand for anything.


def _is_plain(formals: list[Formal] | None, code: str) -> bool:
    """Whether the text shows the parameters' real types."""
    redefines_a_type = re.search(rf"#\s*define\s+({'|'.join(_TYPE_WORDS)})\b", code)
    return formals is not None and all(each.type in C_TYPES for each in formals) and not redefines_a_type
