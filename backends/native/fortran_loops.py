"""Writes the loop that calls a Fortran subroutine. Its last argument has the extents of all the arrays."""

import re
from dataclasses import dataclass
from typing import Any

from tunefleet.workloads.dtypes import C_TYPES

_TYPES = {
    **{f"int{bits}": f"integer(c_int{bits}_t)" for bits in (8, 16, 32, 64)},
    "bool": "logical(c_bool)",
    "float32": "real(c_float)",
    "float64": "real(c_double)",
    "complex64": "complex(c_float_complex)",
    "complex128": "complex(c_double_complex)",
}
_IN_PROTOTYPES = C_TYPES | {
    "_Bool": "bool",
    "int_least32_t": "int32",  # A default `logical`.
    "__GFORTRAN_FLOAT_COMPLEX": "complex64",
    "__GFORTRAN_DOUBLE_COMPLEX": "complex128",
}


class CallError(Exception):
    """The subroutine cannot be called with the workload's arguments."""


@dataclass(frozen=True)
class Actual:
    """One of the workload's arguments. `type` is NumPy's name or a struct's. One that `is_single` has one element."""

    name: str
    type: str
    rank: int
    is_value: bool
    is_null: bool
    is_single: bool


@dataclass(frozen=True)
class Callee:
    module: str
    name: str
    actuals: list[Actual]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Callee":
        return cls(fields["module"], fields["name"], [Actual(**each) for each in fields["actuals"]])


def loop_in_module(callee: Callee, loop: str, as_scalars: bool) -> str:
    """A null pointer is an absent optional argument. With `as_scalars`, a single element is passed as a scalar."""
    structs = dict.fromkeys(actual.type for actual in callee.actuals if actual.type not in _TYPES)
    uses = [f"use {callee.module}, only: {name}" for name in [f"tunefleet_kernel => {callee.name}", *structs]]
    extent_count = sum(actual.rank for actual in callee.actuals)
    declarations = ["integer(c_int64_t), pointer :: tunefleet_extents(:)"]
    steps = [f"call c_f_pointer(tunefleet_arguments({len(callee.actuals) + 1}), tunefleet_extents, [{extent_count}])"]
    passed = []
    first = 1
    for number, actual in enumerate(callee.actuals, 1):
        name = f"tunefleet_{number}"
        kind = _TYPES.get(actual.type, f"type({actual.type})")
        if actual.rank:
            declarations.append(f"{kind}, pointer, contiguous :: {name}({', '.join(':' * actual.rank)})")
            extents = f", tunefleet_extents({first}:{first + actual.rank - 1})"
        else:
            declarations.append(f"{kind}, pointer :: {name}")
            extents = ""
        steps.append(
            f"nullify({name})"
            if actual.is_null
            else f"call c_f_pointer(tunefleet_arguments({number}), {name}{extents})"
        )
        passed.append(f"{name}(1)" if as_scalars and actual.is_single else name)
        first += actual.rank
    return _loop(loop, uses, declarations, steps, passed)


def loop_by_prototype(callee: Callee, loop: str, prototypes: str) -> str:
    symbol, parameters = _prototype(callee, prototypes)
    dummies = []
    declarations = []
    steps = []
    passed = []
    for number, (actual, parameter) in enumerate(zip(callee.actuals, parameters, strict=True), 1):
        name = f"tunefleet_{number}"
        _require_fit(actual, parameter, callee.name)
        if "*" in parameter:
            dummies.append(f"type(c_ptr), value :: {name}")
            passed.append(f"tunefleet_arguments({number})")
        else:
            dummies.append(f"{_TYPES[actual.type]}, value :: {name}")
            declarations.append(f"{_TYPES[actual.type]}, pointer :: {name}")
            steps.append(f"call c_f_pointer(tunefleet_arguments({number}), {name})")
            passed.append(name)
    names = _continued([f"tunefleet_{number}" for number in range(1, len(passed) + 1)])
    head = f'subroutine tunefleet_kernel({names}) &\n bind(C, name="{symbol}")'
    interface = ["interface", head, "import", *dummies, "end subroutine", "end interface"]
    return _loop(loop, [], [*interface, *declarations], steps, passed)


def _prototype(callee: Callee, prototypes: str) -> tuple[str, list[str]]:
    """Return the subroutine's symbol, and the text of each of its parameters."""
    without_comments = re.sub(r"(?s)/\*.*?\*/", "", prototypes)
    found = re.search(rf"(?im)^\w[\w ]* ({callee.name}_?) \((.*)\);", without_comments)
    if not found:
        advice = "Outside a module, only gfortran can call one, and by its binding name if it has one."
        raise CallError(f"there is no such subroutine. {advice}")
    parameters = [each.strip() for each in found[2].split(",") if each.strip() not in ("", "void")]
    if len(parameters) != len(callee.actuals):
        raise CallError(f"it takes {len(parameters)} arguments, not {len(callee.actuals)}")
    return found[1], parameters


def _require_fit(actual: Actual, parameter: str, function: str) -> None:
    *words, dummy = (word for word in re.findall(r"\w+", parameter) if word != "const")
    taken = _IN_PROTOTYPES.get(" ".join(words))
    is_raw = taken is None or actual.is_null
    if not is_raw and taken != actual.type:
        raise CallError(f"{actual.name} is declared as {actual.type}, but {function} takes {dummy} as {taken}")
    is_number = actual.is_value and not actual.rank and actual.type in _TYPES
    if "*" not in parameter and not is_number:
        raise CallError(f"{function} takes {dummy} by value. Outside a module, only a number can be passed so.")


def _loop(name: str, uses: list[str], declarations: list[str], steps: list[str], passed: list[str]) -> str:
    return "\n".join(
        [
            f'subroutine {name}(tunefleet_arguments, tunefleet_count) bind(C, name="{name}")',
            "use, intrinsic :: iso_c_binding",
            *uses,
            "implicit none",
            "type(c_ptr), intent(in) :: tunefleet_arguments(*)",
            "integer(c_long), value :: tunefleet_count",
            "integer(c_long) :: tunefleet_turn",
            *declarations,
            *steps,
            "do tunefleet_turn = 1, tunefleet_count",
            f"call tunefleet_kernel({_continued(passed)})",
            "end do",
            "end subroutine",
        ]
    )


def _continued(items: list[str]) -> str:
    """A line may have only 132 characters."""
    return ", &\n ".join(items)
