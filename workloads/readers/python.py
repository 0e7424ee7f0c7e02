"""Builds a workload from Python values. It becomes ordinary files in memory, so it can travel and be resumed."""

import inspect
import io
import itertools
import symtable
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import tomli_w

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Value
from tunefleet.workloads.languages import usual_language
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import restore_workload
from tunefleet.workloads.user_code import call_by_name

_LAZY = "from __future__ import annotations\n"
_STORED_ANSWERS = """from pathlib import Path

import numpy


def answers():
    return {{name: numpy.load(Path(__file__).with_name(f"expected-{{name}}.npy")) for name in {names!r}}}
"""


def build_workload(
    source: str,
    function: str,
    arguments: Mapping[str, Any],
    parameters: Mapping[str, Iterable[Value] | str],
    *,
    outputs: str | Sequence[str] = (),
    in_place: str | Sequence[str] = (),
    reference: Callable[..., Any] | None = None,
    global_size: Sequence[int | str] | int | str | None = None,
    local_size: Sequence[int | str] | int | str = (),
    problem: Mapping[str, Value] | None = None,
    constraints: str | Sequence[str] = (),
    default: Mapping[str, Value] | None = None,
    flags: str | Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    name: str | None = None,
) -> Workload:
    """Return the workload of a kernel's source text. It is OpenCL if it has a `global_size`, and otherwise C.

    `arguments` are in the kernel's order. Each is a NumPy array or scalar, an int (int32), a float (float32), or a
    dict with the keys of an `[[arguments]]` table, for one that follows the problem. `outputs` names those that the
    kernel only writes, and `in_place` those that it reads and writes. `reference` gets the inputs and problem values
    that it names, and returns the output, or a dict of them.
    """
    origin = name or function
    language = usual_language(has_grid=global_size is not None)
    files = {f"kernel{language.suffixes[0]}": source.encode()}
    access = dict.fromkeys(_listed(outputs), "out") | dict.fromkeys(_listed(in_place), "inout")
    for unknown in access.keys() - arguments.keys():
        raise InputError(f"{origin}: there is no argument {unknown!r}. {suggest(unknown, arguments)}")
    _require_plain_arrays(arguments, access, origin)
    document: dict[str, Any] = {
        "name": origin,
        "kernel": {"source": next(iter(files)), "function": function, "flags": _listed(flags)},
        "problem": problem or {},
        "space": {"parameters": parameters, "constraints": constraints, "default": default or {}},
        "arguments": [_argument(key, value, access.get(key, "in"), files) for key, value in arguments.items()],
        "check": {key: value for key, value in {"rtol": rtol, "atol": atol}.items() if value is not None},
    }
    if global_size is not None:
        document["launch"] = {"global": global_size, "local": local_size}
    if reference and any(isinstance(each, Mapping) for each in arguments.values()):
        files["reference.py"] = _source_of(reference, origin).encode()
        document["check"]["reference"] = f"reference.py:{reference.__name__}"
    elif reference:
        answers = call_by_name(reference, f"{origin}: the reference", {**(problem or {}), **arguments})
        if not isinstance(answers, Mapping):
            answers = dict.fromkeys(list(access)[:1], answers)
        files |= {
            f"expected-{key}.npy": _npy(value, f"{origin}: the answer for {key}") for key, value in answers.items()
        }
        files["reference.py"] = _STORED_ANSWERS.format(names=list(answers)).encode()
        document["check"]["reference"] = "reference.py:answers"
    try:
        files["workload.toml"] = tomli_w.dumps(_plain(document)).encode()
    except TypeError as error:
        raise InputError(f"{origin}: {error}") from None
    return restore_workload(files, "workload.toml", origin)


def _require_plain_arrays(arguments: Mapping[str, Any], access: Mapping[str, str], origin: str) -> None:
    """Each array gets a row-major buffer of its own, so one that is anything else would be tuned as what it is not."""
    arrays = {name: each for name, each in arguments.items() if isinstance(each, np.ndarray)}
    for name, array in arrays.items():
        if not array.flags.c_contiguous and array.flags.f_contiguous:
            raise InputError(
                f"{origin}: the argument {name} is column-major. If the kernel reads it so, pass {name}.T, and "
                f"transpose it back in the reference. Otherwise pass np.ascontiguousarray({name})."
            )
        if not array.flags.c_contiguous:
            raise InputError(
                f"{origin}: the argument {name} is a strided view. Pass the whole array that the kernel gets, "
                f"or np.ascontiguousarray({name})."
            )
        if not array.dtype.isnative:
            raise InputError(f"{origin}: the argument {name} has its bytes swapped. Convert it with astype.")
    for first, second in itertools.combinations(arrays, 2):
        if (first in access or second in access) and np.shares_memory(arrays[first], arrays[second]):
            raise InputError(
                f"{origin}: the arguments {first} and {second} share memory, and one is written. Pass a copy if they "
                "are separate in real use. If they are one, have the kernel take it once, and name it in `in_place`."
            )


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, np.generic):
        return _plain(value.item()) if isinstance(value, np.complex64 | np.complex128) else value.item()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    return list(map(_plain, value)) if isinstance(value, Iterable) and not isinstance(value, str) else value


def _npy(values: Any, what: str) -> bytes:
    if np.asarray(values).dtype.kind not in "biufc":
        raise InputError(f"{what} is not an array of numbers")
    np.save(file := io.BytesIO(), np.asarray(values), allow_pickle=False)
    return file.getvalue()


def _argument(name: str, value: Any, access: str, files: dict[str, bytes]) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {"name": name, **({} if access == "in" else {"access": access}), **value}
    if isinstance(value, np.ndarray) and value.ndim:
        if access != "out":
            files[f"{name}.npy"] = _npy(value, f"the argument {name}")
        fill = {} if access == "out" else {"fill": f"{name}.npy"}
        return {"name": name, "type": value.dtype.name, "shape": value.shape, "access": access, **fill}
    if isinstance(value, np.ndarray | np.generic):
        return {"name": name, "type": value.dtype.name, "value": value.item(), "access": access}
    if isinstance(value, complex):
        raise InputError(f"the argument {name} has no size. Pass np.complex64({name}) or np.complex128({name}).")
    if not isinstance(value, int | float):
        raise InputError(f"the argument {name} is a {type(value).__name__}, not a NumPy array, a number or a dict")
    return {"name": name, "type": "float32" if isinstance(value, float) else "int32", "value": value, "access": access}


def _source_of(function: Callable[..., Any], origin: str) -> str:
    """A store holds no pickles, so a reference that has to run later is kept as text, with the modules that it uses."""
    refusal = f"{origin}: with arguments that follow the problem, the reference"
    try:
        text, enclosed = textwrap.dedent(inspect.getsource(function)), inspect.getclosurevars(function).nonlocals
    except (OSError, TypeError):
        text = ""
    if not text.startswith("def "):
        raise InputError(f"{refusal} must be a plain `def` whose source can be read")
    lines = []
    outside = {**function.__globals__, **enclosed}
    for key in sorted(_free_names(symtable.symtable(_LAZY + text, "reference", "exec")) & outside.keys()):
        value = outside[key]
        if isinstance(value, ModuleType):
            lines.append(f"import {value.__name__} as {key}\n")
        elif (text_of_value := _constant(value)) is not None:
            lines.append(f"{key} = {text_of_value}\n")
        elif value is not function:
            raise InputError(f"{refusal} may use only modules and constants from outside it, unlike {key!r}")
    return _LAZY + "".join(lines) + text


def _constant(value: Any) -> str | None:
    """Return code that gives the value. The repr of one that is not finite is a name that nothing defines."""
    if isinstance(value, np.generic):
        plain = _constant(value.item()) if value.dtype.kind in "biufc" and value.dtype.char not in "gG" else None
        return plain and f'__import__("numpy").dtype("{value.dtype.name}").type({plain})'
    if type(value) is complex or (type(value) is float and not np.isfinite(value)):
        return f'{type(value).__name__}("{value!r}")'
    return repr(value) if type(value) in (bool, int, float, str) else None


def _free_names(table: symtable.SymbolTable) -> set[str]:
    own = {each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced()}
    return own.union(*map(_free_names, table.get_children()))
