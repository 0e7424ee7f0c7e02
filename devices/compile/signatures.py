"""Compares a workload's arguments with what a kernel's signature takes."""

import ast
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.digests import digest
from tunefleet.workloads.dtypes import C_TYPES, fields_of, is_float, is_narrow
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.parts import Argument
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import SizedLaunch

Kind = Literal["scalar", "array", "local array", "object"]
_AS_VECTORS = {"complex float": "float2", "complex double": "double2"}
_WIDE_FLOATS = ("long double", "complex long double", "__float128")
"""Only an array of bytes can hold such numbers."""


@dataclass(frozen=True)
class Formal:
    """One parameter of a kernel. `type` is a C type without pointer and qualifiers, or '' if it is not known.

    With `converts`, a scalar of another size is converted on the way in, as in C. The `size` in bytes of a scalar,
    or of an array's element, is given where the compiler has told it.
    """

    name: str
    kind: Kind
    type: str
    read_only: bool = False
    converts: bool = False
    size: int | None = None


def parameter_lists(code: str, function: str) -> list[str]:
    """Return the text between the brackets of each of a function's definitions, in code without comments."""
    return re.findall(rf"\b{re.escape(function)}\s*\(([^(){{}};]*)\)\s*\{{", code)


def mismatch(instance: Instance, text: str, **extra: bool) -> TrialError:
    return TrialError(Status.LAUNCH_ERROR, f"{instance.workload.origin}: {text}", bad_workload=True, **extra)


def check_signature(instance: Instance, launch: SizedLaunch, formals: Sequence[Formal]) -> None:
    """Raise TrialError if the workload's arguments are not what the function takes."""
    names = [formal.name for formal in formals]
    if len(formals) != len(launch.arguments):
        raise mismatch(
            instance,
            f"arguments: {launch.function}({', '.join(names)}) takes {len(formals)} arguments, "
            f"but the workload gives {len(launch.arguments)}: {', '.join(launch.arguments)}",
        )
    for position, name in enumerate(launch.arguments):
        if fault := _argument_fault(instance, launch, formals, position):
            raise mismatch(instance, f"arguments.{name}: {fault}")


def check_ranges(plan: Plan, launch: SizedLaunch, formals: Sequence[Formal]) -> None:
    """Raise TrialError if an integer would lose digits as it is converted to a narrower parameter."""
    for name, formal in zip(launch.arguments, formals, strict=True):
        given = plan.instance.dtypes[name]
        taken = np.dtype(C_TYPES.get(formal.type, given))
        is_narrowed = given.kind in "iu" and taken.kind in "iu" and taken.itemsize < given.itemsize
        if formal.kind != "scalar" or not is_narrowed:
            continue
        for value in np.ravel(launch.values.get(name, plan.scalars[name])).tolist():
            if not np.iinfo(taken).min <= value <= np.iinfo(taken).max:
                cause = f"{value} does not fit {formal.name}, which {launch.function} takes as {formal.type}"
                raise mismatch(plan.instance, f"arguments.{name}: {cause}")


def _argument_fault(instance: Instance, launch: SizedLaunch, formals: Sequence[Formal], position: int) -> str:
    """Return what is wrong with one argument, or ''."""
    name = launch.arguments[position]
    formal = formals[position]
    argument = instance.arguments[name]
    dtype = instance.dtypes[name]
    taken = f"argument {position + 1} of {launch.function} ({formal.name}) is {formal.type}"
    if formal.kind == "object":
        return f"{taken}, which tunefleet cannot pass. It passes scalars and buffers."
    kind = _kind_of(argument)
    is_raw_memory = argument.access in ("scratch", "local") or argument.is_null
    if kind != formal.kind or not (is_raw_memory or _fits(dtype, formal, _lanes_of(argument))):
        fault = f"this is declared as {_title(argument, dtype)} {kind}, but {taken} {formal.kind}."
        names = [each.name for each in formals]
        if name != formal.name and name in names:
            return f"{fault} The kernel's order is {', '.join(names)}."
        if formal.kind == "local array" and kind != "local array":
            return f'{fault} Give it access = "local".'
        return fault
    if argument.value and formal.type == "double" and dtype == np.float32 and _lanes_of(argument) == 1:
        return _rounding_fault(instance, argument.value, f"{launch.function} takes {formal.name} as a double")
    if formal.read_only and argument.is_output and len(instance.workload.launches) == 1 and name not in launch.swap:
        return f"this is an output, but {launch.function} takes {formal.name} as const"
    return ""


def _title(argument: Argument, dtype: np.dtype[Any]) -> str:
    if dtype.names:
        return f"{argument.type} ({dtype.itemsize} bytes)"
    lanes = _lanes_of(argument)
    if lanes > 1 and dtype.kind != "c":
        return f"{lanes} × {dtype}"
    return str(dtype)


def _lanes_of(argument: Argument) -> int:
    """Return how many numbers a vector has, as far as the text of its value shows. It is 1 for anything else."""
    if argument.value and isinstance(argument.value.tree, ast.List | ast.Tuple):
        return len(argument.value.tree.elts)
    return 1


def _kind_of(argument: Argument) -> Kind:
    if argument.value:
        return "scalar"
    if argument.access == "local":
        return "local array"
    return "array"


class HiddenTypes:
    """Checks the types behind typedefs and macros. That takes a run of the compiler, so the search does without."""

    def __init__(self) -> None:
        self._passed: set[str] = set()

    def check(self, plan: Plan, launch: SizedLaunch, ask: Callable[[], list[Formal]]) -> None:
        """`ask` has the compiler tell. A config that has passed is not asked about again for each edge size."""
        instance = plan.instance
        workload = instance.workload
        values = [plan.config, plan.generated, launch.defines]
        sources = [workload.file_hashes[name] for name in workload.kernel.files]
        scalars = [str(each) for each in plan.scalars.values() if each.dtype.kind == "f"]
        key = digest([sources, values, launch.function, list(map(str, instance.dtypes.values())), scalars])
        if key not in self._passed:
            check_real_types(instance, launch, ask())
            self._passed.add(key)


def check_real_types(instance: Instance, launch: SizedLaunch, formals: Sequence[Formal]) -> None:
    """As `check_signature`, for types that a compiler has traced through their typedefs."""
    if len(formals) == len(launch.arguments):
        formals = [_unless_bits(instance, name, formal) for name, formal in zip(launch.arguments, formals, strict=True)]
    check_signature(instance, launch, formals)


def check_variable(instance: Instance, name: str, formal: Formal) -> None:
    """Raise TrialError if a constant argument does not have the type of its variable's elements."""
    dtype = instance.dtypes[name]
    if formal.kind == "object" or not _fits(dtype, _unless_bits(instance, name, formal)):
        cause = f"this is declared as {dtype}, but the kernel's variable of that name holds {formal.type}"
        raise mismatch(instance, f"arguments.{name}: {cause}")


def _unless_bits(instance: Instance, name: str, formal: Formal) -> Formal:
    """An unsigned type of its own is how a kernel takes floats as bits. A reference shows whether that was meant."""
    if formal.kind != "array" or instance.workload.unreferenced:
        return formal
    dtype = instance.dtypes[name]
    element = formal.type.rstrip("0123456789")
    if is_float(dtype) and dtype.kind != "c" and C_TYPES.get(element) == f"uint{8 * dtype.itemsize}":
        return replace(formal, type="")
    return formal


def _rounding_fault(instance: Instance, expression: Expression, taken: str) -> str:
    """A number that is rounded to float32 on its way to a double is not the one that the user's program passes."""
    if not instance.workload.inputs_of(expression).isdisjoint(instance.workload.space.names):
        return ""
    value = expression.evaluate(instance.scope)
    rounded = float(np.float32(value))
    if rounded == value or math.isnan(rounded):
        return ""
    cause = f"{taken}, and as float32 its value {value} would arrive as {rounded}"
    return f"{cause}. Declare it as float64, or pass np.float64({value})."


def _fits(dtype: np.dtype[Any], formal: Formal, given_lanes: int = 1) -> bool:
    element = _AS_VECTORS.get(formal.type, formal.type)
    if element in _WIDE_FLOATS and formal.kind != "scalar" and dtype.itemsize > 1:
        return False
    lanes = 1
    if vector := re.fullmatch(r"([a-z]+)(2|3|4|8|16)", element):
        element = vector[1]
        lanes = int(vector[2])
    if dtype.names or dtype.kind == "c":
        given_lanes = 1
    if element not in C_TYPES:
        return _has_the_size(dtype, formal, given_lanes)
    taken = np.dtype(C_TYPES[element])
    if taken.itemsize == 1 and formal.kind != "scalar":
        return True  # Bytes are how C reaches raw memory.
    if dtype.names:
        is_uniform = all(field.dtype == taken for field in fields_of(np.zeros(0, dtype)).values())
        return is_uniform and (formal.kind != "scalar" or taken.itemsize * lanes == dtype.itemsize)
    if is_narrow(dtype):  # Only an integer of its size can hold its bits.
        holds_bits = taken.itemsize == dtype.itemsize and taken.kind != "f"
        return holds_bits and (formal.kind != "scalar" or lanes == given_lanes)
    if formal.kind == "scalar" and formal.converts:
        return (taken.kind == "f") == (dtype.kind in "fc") and lanes == given_lanes
    if formal.kind == "scalar" and taken.itemsize * lanes != dtype.itemsize * given_lanes:
        return False
    if dtype.kind == "c":
        return bool(taken == np.finfo(dtype).dtype)
    if dtype == np.float16 and taken.itemsize == 2:
        return True  # C holds float16 in 16-bit integers.
    return taken.itemsize == dtype.itemsize and (taken.kind == "f") == (dtype.kind == "f")


def _has_the_size(dtype: np.dtype[Any], formal: Formal, lanes: int) -> bool:
    """Only the size of an unknown type can tell. An array of numbers may hold structs or vectors of any size."""
    is_other_complex = dtype.kind == "c" and formal.size in (8, 16)
    if formal.kind != "scalar" and not dtype.names and not is_other_complex:
        return True
    return formal.size in (None, dtype.itemsize * lanes)
