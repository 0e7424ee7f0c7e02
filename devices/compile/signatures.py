"""Compares a workload's arguments with what a kernel's signature takes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.dtypes import C_TYPES
from tunefleet.workloads.instance import Instance, Plan, SizedLaunch
from tunefleet.workloads.model import digest

Kind = Literal["scalar", "array", "local array", "object"]


@dataclass(frozen=True)
class Formal:
    """One parameter of a kernel. `type` is a C type without pointer and qualifiers, or '' if it is not known.

    With `converts`, a scalar of another size is converted on the way in, as in C.
    """

    name: str
    kind: Kind
    type: str
    read_only: bool = False
    converts: bool = False


def parameter_lists(code: str, function: str) -> list[str]:
    """Return the text between the brackets of each of a function's definitions, in code without comments."""
    return re.findall(rf"\b{function}\s*\(([^(){{}};]*)\)\s*\{{", code)


def mismatch(instance: Instance, text: str, **extra: bool) -> TrialError:
    return TrialError(Status.LAUNCH_ERROR, f"{instance.workload.origin}: {text}", bad_workload=True, **extra)


def check_signature(instance: Instance, launch: SizedLaunch, formals: Sequence[Formal]) -> None:
    function, names = launch.function, [formal.name for formal in formals]
    if len(formals) != len(launch.arguments):
        raise mismatch(
            instance,
            f"arguments: {function}({', '.join(names)}) takes {len(formals)} arguments, "
            f"but the workload gives {len(launch.arguments)}: {', '.join(launch.arguments)}",
        )
    for position, (name, formal) in enumerate(zip(launch.arguments, formals, strict=True), 1):
        argument, dtype = instance.arguments[name], instance.dtypes[name]
        if formal.kind == "object":
            cause = f"argument {position} of {function} ({formal.name}) is {formal.type}, which tunefleet cannot pass"
            raise mismatch(instance, f"arguments.{name}: {cause}. It passes scalars and buffers.")
        kind = "scalar" if argument.value else "local array" if argument.access == "local" else "array"
        if kind != formal.kind or not (argument.access in ("scratch", "local") or _fits(dtype, formal)):
            mend = f" The kernel's order is {', '.join(names)}." if name != formal.name and name in names else ""
            if formal.kind == "local array" != kind:
                mend = mend or ' Give it access = "local".'
            raise mismatch(
                instance,
                f"arguments.{name}: this is declared as {dtype} {kind}, but argument {position} of {function} "
                f"({formal.name}) is {formal.type} {formal.kind}.{mend}",
            )
        if argument.value and formal.type == "double" and dtype == np.float32:
            _require_exact(instance, name, argument.value, f"{function} takes {formal.name} as a double")
        if formal.read_only and argument.is_output and len(instance.workload.launches) == 1:
            raise mismatch(
                instance, f"arguments.{name}: this is an output, but {function} takes {formal.name} as const"
            )


class HiddenTypes:
    """Checks the types behind typedefs and macros. That takes a run of the compiler, so the search does without."""

    def __init__(self) -> None:
        self._passed: set[str] = set()

    def check(self, instance: Instance, plan: Plan, launch: SizedLaunch, ask: Callable[[], list[Formal]]) -> None:
        """`ask` has the compiler tell. A config that has passed is not asked about again for each edge size."""
        workload = instance.workload
        values = [plan.defines[name] for name in workload.space.names]
        sources = [workload.file_hashes[name] for name in workload.kernel.files]
        scalars = [str(each) for each in plan.scalars.values() if each.dtype.kind == "f"]
        key = digest([sources, values, launch.function, list(map(str, instance.dtypes.values())), scalars])
        if key not in self._passed:
            formals = zip(launch.arguments, ask(), strict=True)
            check_signature(instance, launch, [_unless_bits(instance, name, each) for name, each in formals])
            self._passed.add(key)


def _unless_bits(instance: Instance, name: str, formal: Formal) -> Formal:
    """An unsigned type of its own is how a kernel takes floats as bits. A reference shows whether that was meant."""
    dtype, element = instance.dtypes[name], formal.type.rstrip("0123456789")
    is_bits = formal.kind == "array" and dtype.kind == "f" and C_TYPES.get(element) == f"uint{8 * dtype.itemsize}"
    return replace(formal, type="") if is_bits and not instance.workload.unreferenced else formal


def _require_exact(instance: Instance, name: str, expression: Expression, taken: str) -> None:
    """A number that is rounded to float32 on its way to a double is not the one that the user's program passes."""
    if instance.workload.inputs_of(expression).isdisjoint(instance.workload.space.names):
        value = expression.evaluate(instance.scope)
        if (rounded := float(np.float32(value))) != value == value:
            cause = f"{taken}, and as float32 its value {value} would arrive as {rounded}"
            raise mismatch(instance, f"arguments.{name}: {cause}. Declare it as float64, or pass np.float64({value}).")


def _fits(dtype: np.dtype[Any], formal: Formal) -> bool:
    vector = re.fullmatch(r"([a-z]+)(2|3|4|8|16)", formal.type)
    element, lanes = (vector[1], int(vector[2])) if vector else (formal.type, 1)
    if element not in C_TYPES:
        return True
    taken = np.dtype(C_TYPES[element])
    if formal.kind == "scalar" and formal.converts:
        return (taken.kind == "f") == (dtype.kind in "fc")
    if formal.kind == "scalar" and taken.itemsize * lanes != dtype.itemsize:
        return False
    if dtype.kind == "c":
        return bool(taken == np.finfo(dtype).dtype)
    # Bytes are how C reaches raw memory, and 16-bit integers how it holds float16.
    if (taken.itemsize == 1 and formal.kind != "scalar") or (dtype == np.float16 and taken.itemsize == 2):
        return True
    return taken.itemsize == dtype.itemsize and (taken.kind == "f") == (dtype.kind == "f")
