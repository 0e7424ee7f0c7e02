"""Likely mends for a workload whose default config fails. That is seldom the config's own fault."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tunefleet.core.results import Result, Status
from tunefleet.devices.compile.signatures import parameter_lists
from tunefleet.workloads.includes import without_comments
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.parts import Launch

_RAN_BADLY = (Status.WRONG_RESULT, Status.MEMORY_ERROR, Status.CRASHED)


def with_hints(result: Result, instance: Instance) -> Result:
    if instance.workload.command:
        hints = _on_a_command(result)
    elif result.status in _RAN_BADLY:
        hints = _on_running(result, instance, _code(instance))
    elif result.status is Status.COMPILE_ERROR and not instance.workload.language.imports_modules:
        hints = _on_building(result, instance, _code(instance))
    else:
        return result
    lines = [result.message, *(f"Hint: {hint}" for hint in hints)]
    return replace(result, message="\n".join(lines))


def _on_a_command(result: Result) -> Iterator[str]:
    if re.search("No such file|not found|No rule to make|no makefile|No module named", result.message):
        yield "It runs in a private folder. List all that it needs there in `files` (--file)."


def _code(instance: Instance) -> str:
    kernel = instance.workload.kernel
    sources = [name for name in kernel.files if name not in kernel.libraries]
    return without_comments("\n".join(map(instance.workload.bundle.text, sources)))


def _on_building(result: Result, instance: Instance, code: str) -> Iterator[str]:
    for name in dict.fromkeys(re.findall(r"#\s*pragma\s+GCC\s+unroll\s*\(?\s*(\w+)", code)):
        if name in instance.workload.space.names and name in result.message:
            yield f"gcc expands no macro in `#pragma GCC unroll`. Add `enum {{ steps = {name} }};` and name `steps`."
    for name in instance.workload.space.names:
        if name not in instance.workload.kernel.not_macros and re.search(
            rf"\b(int|unsigned|bool|float|class|typename|size_t)\s+\**{name}\s*[,>)=;]", code
        ):
            yield f"{name} is a parameter, and so a macro, but the source also declares it. Rename one of them."


def _on_running(result: Result, instance: Instance, code: str) -> Iterator[str]:
    for launch in instance.workload.launches:
        taken = _parameter_names(launch, code)
        if sorted(taken) == sorted(launch.arguments) and taken != list(launch.arguments):
            yield f"{launch.function} takes ({', '.join(taken)}), and is given ({', '.join(launch.arguments)})."
    arrays = [each for each in instance.arguments.values() if each.is_array]
    language = instance.workload.language
    is_compiled_for_host = language.is_host_code and not language.imports_modules
    if is_compiled_for_host and not any(each.align or each.overread for each in arrays):
        if "SIGSEGV" in result.message and "`align`" not in result.message:
            yield "Arrays are aligned only as their elements are. If the kernel needs more, state that with `align`."
        elif "read or written at byte" in result.message:
            yield "If the kernel is meant to read a little past an array, state how many bytes with `overread`."
    if "never written" in result.message:
        if language.imports_modules:
            yield "A function must write into its outputs, as in `y[:] = ...`. What it returns is ignored."
        yield 'If the kernel is meant to read them, or to leave some alone, use access = "inout" and fill = 0.'
        return
    for name, argument in instance.arguments.items():
        dtype = instance.dtypes[name]
        if argument.is_input and argument.fill is None and dtype.kind in "iu" and dtype.itemsize > 1:
            yield f"{name} holds random integers. If they are indices or offsets, give it a `fill`."


def _parameter_names(launch: Launch, code: str) -> list[str]:
    lists = parameter_lists(code, launch.function)
    if not lists:
        return []
    declarations = re.sub(r"\[.*?\]", "", lists[0]).split(",")
    return [words[-1] for each in declarations if (words := re.findall(r"\w+", each))]
