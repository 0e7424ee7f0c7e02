"""Asks an OpenCL compiler what a kernel's typedefs stand for."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

_ELEMENTS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double", "half")
_NEEDS = {"double": "cl_khr_fp64", "half": "cl_khr_fp16"}


def _known_types(device: Any) -> list[str]:
    elements = [each for each in _ELEMENTS if _NEEDS.get(each, "") in device.extensions]
    return [*elements, *(f"{each}{lanes}" for each in elements for lanes in (2, 3, 4, 8, 16))]


def asking_text(names: Sequence[str], device: Any) -> str:
    """Return a kernel for each name, whose required work-group size is the number of its type, and its size.

    A driver reports that without a launch. One whose compiler lacks this built-in of clang's fails the build.
    """
    lines = [f"#pragma OPENCL EXTENSION {each} : enable" for each in _NEEDS.values() if each in device.extensions]
    for position, name in enumerate(names):
        numbered = enumerate(_known_types(device), 1)
        number = " + ".join(f"{each} * __builtin_types_compatible_p({name}, {kind})" for each, kind in numbered)
        size = f"__attribute__((reqd_work_group_size(1 + {number}, sizeof({name}), 1)))"
        lines.append(f"__kernel {size} void tunefleet_type_{position}(__global int *tunefleet_x) {{}}")
    return "\n".join(lines)


def answered_types(names: Sequence[str], program: Any, device: Any) -> dict[str, dict[str, Any]]:
    """Return the `type` that each name stands for, and its `size`. A struct's name stands for itself."""
    types = {}
    info = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
    for position, name in enumerate(names):
        number, size, _ = cl.Kernel(program, f"tunefleet_type_{position}").get_work_group_info(info, device)
        types[name] = {"type": [name, name, *_known_types(device)][number], "size": size or None}
    return types
