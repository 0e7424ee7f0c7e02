"""Writes the loop that calls a Fortran subroutine. Its last argument has the extents of all the arrays."""

import re
from dataclasses import dataclass
from typing import Any

from tunefleet.backends.native.compiler import CALL_FILE, NO_NUMBER
from tunefleet.backends.native.fortran_dump import Dummy, Subroutine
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
    """One of the workload's arguments. `type` is NumPy's name or a struct's.

    `size` is an element's, in bytes. An array that `is_single` has one element, and may stand for a scalar.
    """

    name: str
    type: str
    size: int
    rank: int
    is_value: bool
    is_null: bool
    is_single: bool


@dataclass(frozen=True)
class Callee:
    module: str
    name: str
    actuals: list[Actual]
    gives_metric: bool

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Callee":
        actuals = [Actual(**each) for each in fields["actuals"]]
        return cls(fields["module"], fields["name"], actuals, fields["gives_metric"])


def loop_in_module(callee: Callee, loop: str, found: Subroutine | None) -> str:
    """A null pointer is an absent optional argument. If the subroutine was not `found`, arrays go as declared."""
    module = found.module if found else callee.module
    dummies = found.dummies if found else [_as_declared(actual, module) for actual in callee.actuals]
    if len(dummies) < len(callee.actuals):  # Optional ones may be left out at the end.
        _require_count(callee, len(dummies))
    uses = [f"use {module}, only: tunefleet_kernel => {found.name if found else callee.name}"]
    extent_count = sum(actual.rank for actual in callee.actuals)
    declarations = ["integer(c_int64_t), pointer :: tunefleet_extents(:)"]
    steps = [f"call c_f_pointer(tunefleet_arguments({len(callee.actuals) + 1}), tunefleet_extents, [{extent_count}])"]
    passed = []
    for number, (actual, dummy) in enumerate(zip(callee.actuals, dummies, strict=False), 1):
        name = f"tunefleet_{number}"
        if dummy.derived == "c_ptr" and not actual.is_value:
            passed.append(f"tunefleet_arguments({number})")
            continue
        kind = _TYPES.get(actual.type, f"type({name}_type)")
        rank = dummy.rank if actual.is_null or (actual.is_single and not dummy.rank) else actual.rank
        if rank:
            declarations.append(f"{kind}, pointer, contiguous :: {name}({', '.join(':' * rank)})")
            skipped = sum(earlier.rank for earlier in callee.actuals[: number - 1])
            extents = f", tunefleet_extents({skipped + 1}:{skipped + rank})"
        else:
            declarations.append(f"{kind}, pointer :: {name}")
            extents = ""
        if actual.type not in _TYPES:
            uses.append(f"use {dummy.derived_module}, only: {name}_type => {dummy.derived or actual.type}")
            declarations += _size_assertion(name, actual)
        if actual.is_null:
            steps.append(f"nullify({name})")
        else:
            steps.append(f"call c_f_pointer(tunefleet_arguments({number}), {name}{extents})")
        passed.append(name)
    if callee.gives_metric and found and not found.returns_number:
        raise CallError(NO_NUMBER)
    return _loop(loop, uses, declarations, steps, _call(callee, passed, bool(found and found.is_function)))


def _as_declared(actual: Actual, module: str) -> Dummy:
    return Dummy(actual.name, actual.rank, needs_interface=False, derived="", derived_module=module)


def _size_assertion(name: str, actual: Actual) -> list[str]:
    """If the size differs, they divide by zero, in a file whose name `explain` reads."""
    return [
        f'#line 1 "{CALL_FILE}{actual.name} is declared with {actual.size} bytes"',
        f"integer, parameter :: {name}_fits = 1 / merge(1, 0, storage_size({name}) == {8 * actual.size})",
        f'#line 1 "{CALL_FILE}"',
    ]


def explain(log: str) -> None:
    """Raise CallError if the compiler's complaint about a loop has a cause that it does not name."""
    if found := re.search(r"not found in module \W(\w+)", log):
        raise CallError(f"the module {found[1]} has no such subroutine, or keeps it or an argument's type private")
    if found := re.search(rf"{CALL_FILE}(\w+ is declared with \d+ bytes)", log):
        raise CallError(f"{found[1]}, and its type in the source has another size")


def _require_count(callee: Callee, taken: int) -> None:
    if taken != len(callee.actuals):
        raise CallError(f"it takes {taken} arguments, not {len(callee.actuals)}")


def loop_by_prototype(callee: Callee, loop: str, found: Subroutine | None, prototypes: str, underscore: str) -> str:
    """`underscore` is what the compiler adds to a name that is not bound to C."""
    for actual, dummy in zip(callee.actuals, found.dummies if found else [], strict=False):
        _require_plain(actual, dummy)
    sought = (found.binding or found.name) if found else callee.name
    result, symbol, parameters = _prototype(sought, prototypes)
    if found and not found.binding:
        symbol = found.name + underscore
    _require_count(callee, len(parameters))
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
    kind = "subroutine"
    if callee.gives_metric:
        kind = "function"
        dummies.append(f"{_number_type(result)} :: tunefleet_kernel")
    head = f'{kind} tunefleet_kernel({names}) &\n bind(C, name="{symbol}")'
    interface = ["interface", head, "import", *dummies, f"end {kind}", "end interface"]
    return _loop(loop, [], [*interface, *declarations], steps, _call(callee, passed, is_function=False))


def _number_type(in_c: str) -> str:
    kind = _TYPES.get(_IN_PROTOTYPES.get(in_c, ""), "")
    if not kind.startswith(("integer", "real")):
        raise CallError(NO_NUMBER)
    return kind


def _require_plain(actual: Actual, dummy: Dummy) -> None:
    if dummy.needs_interface:
        raise CallError(f"{dummy.name} is assumed-shape, a pointer or allocatable. Put it in a module.")
    if dummy.rank and not actual.rank:
        raise CallError(f"{actual.name} is declared as a scalar, but {dummy.name} is an array")


def _prototype(name: str, prototypes: str) -> tuple[str, str, list[str]]:
    """Return the type of the subroutine's result, its symbol, and the text of each of its parameters."""
    without_comments = re.sub(r"(?s)/\*.*?\*/", "", prototypes)
    found = re.search(rf"(?im)^(\w[\w ]*) ({name}_?) \((.*)\);", without_comments)
    if not found:
        raise CallError("there is no such subroutine. Write module::name for a generic one, or if FC is not gfortran.")
    return found[1], found[2], [each.strip() for each in found[3].split(",") if each.strip() not in ("", "void")]


def _require_fit(actual: Actual, parameter: str, function: str) -> None:
    *words, dummy = (word for word in re.findall(r"\w+", parameter) if word != "const")
    taken = _IN_PROTOTYPES.get(" ".join(words))
    is_raw = taken is None or actual.is_null
    if not is_raw and taken != actual.type:
        raise CallError(f"{actual.name} is declared as {actual.type}, but {function} takes {dummy} as {taken}")
    is_number = actual.is_value and not actual.rank and actual.type in _TYPES
    if "*" not in parameter and not is_number:
        raise CallError(f"{function} takes {dummy} by value. Outside a module, only a number can be passed so.")


def _call(callee: Callee, passed: list[str], is_function: bool) -> str:
    called = f"tunefleet_kernel({_continued(passed)})"
    if callee.gives_metric:
        place = f"call c_f_pointer(tunefleet_arguments({len(callee.actuals) + 2}), tunefleet_returned)"
        return f"{place}\ntunefleet_returned = {called}"
    if is_function:  # Fortran cannot drop a value.
        return f"associate(tunefleet_result => {called})\nend associate"
    return f"call {called}"


def _loop(name: str, uses: list[str], declarations: list[str], steps: list[str], call: str) -> str:
    return "\n".join(
        [
            f'subroutine {name}(tunefleet_arguments, tunefleet_count) bind(C, name="{name}")',
            "use, intrinsic :: iso_c_binding",
            *uses,
            "implicit none",
            "type(c_ptr), intent(in) :: tunefleet_arguments(*)",
            "integer(c_long), value :: tunefleet_count",
            "integer(c_long) :: tunefleet_turn",
            "real(c_double), pointer :: tunefleet_returned",
            *declarations,
            *steps,
            "do tunefleet_turn = 1, tunefleet_count",
            call,
            "end do",
            "end subroutine",
        ]
    )


def _continued(items: list[str]) -> str:
    """A line may have only 132 characters."""
    return ", &\n ".join(items)
