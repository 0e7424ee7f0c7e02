"""Builds a workload from Python values. It becomes ordinary files in memory, so it can travel and be resumed."""

import inspect
import io
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tomli_w

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Value
from tunefleet.workloads.dtypes import fields_of, is_narrow, is_native, parse_dtype, widened
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import find_language, usual_language
from tunefleet.workloads.model import Workload
from tunefleet.workloads.npy_files import save_array
from tunefleet.workloads.readers.function_source import module_with
from tunefleet.workloads.readers.load import restore_workload
from tunefleet.workloads.user_code import call_by_name

_STORED_ANSWERS = """from pathlib import Path

import numpy


def answers():
    return {{name: numpy.load(Path(__file__).with_name(f"expected-{{name}}.npy")) for name in {names!r}}}
"""


def build_workload(
    source: str | Callable[..., str],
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
    language: str | None = None,
    grid: Sequence[int | str] | int | str | None = None,
    block: Sequence[int | str] | int | str | None = None,
    shared_bytes: int | str | None = None,
    constants: str | Sequence[str] = (),
    verify: Callable[..., Any] | None = None,
    tables: Mapping[str, Any] | None = None,
    files: Mapping[str, str | bytes] | None = None,
) -> Workload:
    """Return the workload of a kernel's source text. It is launched if it has a `global_size` or a `grid`, or called.

    `arguments` are in the kernel's order. Each is a NumPy array or scalar, an int (int32), a float (float32, but
    float64 for a Python kernel), or a dict with the keys of an `[[arguments]]` table, for one that follows the problem.
    `outputs` names those that the kernel only writes, and `in_place` those that it reads and writes. `constants` names
    those that are not passed, but copied into the kernel's variables of the same names. `reference` gets the inputs and
    problem values that it names, and returns the output, or a dict of them. `verify` judges the outputs in its place. A
    structured array or record is a struct, a tuple is a vector, and None a null pointer. `source` may be a function
    that generates the text.

    `tables` has further keys of a workload file, such as `launch`, and `files` the files that those name.
    """
    origin = name or function
    sizes = {"global": global_size, "grid": grid, "block": block, "shared_bytes": shared_bytes}
    launch = {key: size for key, size in sizes.items() if size is not None}
    further = _plain(tables or {})
    kernel_language = _language(language, bool(launch) or _has_sizes(further.get("launch", [])), origin)
    contents: dict[str, bytes] = {}
    kernel: dict[str, Any] = {"function": function, "flags": _listed(flags)}
    if callable(source):
        kernel |= {"generator": _as_file(source, "generator", contents, origin), "language": kernel_language.name}
    else:
        kernel = {"source": f"kernel{kernel_language.suffixes[0]}"} | kernel
        contents[kernel["source"]] = source.encode()
    access = _access_of_written(arguments, _listed(outputs), _listed(in_place), origin)
    _require_plain_arrays(arguments, access, origin)
    typed = _with_whole_floats(arguments) if kernel_language.imports_modules else arguments
    argument_tables = _argument_tables(typed, access, _listed(constants), contents, origin)
    tolerances = {"rtol": rtol, "atol": atol}
    document: dict[str, Any] = {
        "name": origin,
        "kernel": kernel,
        "problem": problem or {},
        "space": {"parameters": parameters, "constraints": constraints, "default": default or {}},
        "arguments": argument_tables,
        "check": {key: value for key, value in tolerances.items() if value is not None},
    }
    if launch or _plain(local_size):
        document["launch"] = launch | {"local": local_size}
    if structs := _structs(arguments, origin):
        document["types"] = structs
    if verify:
        document["check"]["verify"] = _as_file(verify, "verify", contents, origin)

    if reference and _must_run_later(reference, arguments, parameters):
        subject = f"{origin}: with arguments that follow the problem, the reference"
        contents["reference.py"] = module_with(reference, subject).encode()
        document["check"]["reference"] = f"reference.py:{reference.__name__}"
    elif reference:
        answers = call_by_name(reference, f"{origin}: the reference", {**document["problem"], **arguments})
        contents |= _answer_files(answers, list(access), origin)
        document["check"]["reference"] = "reference.py:answers"

    try:
        contents["workload.toml"] = tomli_w.dumps(_merged(_plain(document), further)).encode()
    except TypeError as error:
        raise InputError(f"{origin}: {error}") from None
    for path, text in (files or {}).items():
        if path in contents:
            raise InputError(f"{origin}: files: the name {path} is taken by a file that is made here. Choose another.")
        contents[path] = text.encode() if isinstance(text, str) else text
    return restore_workload(contents, "workload.toml", origin)


def _must_run_later(reference: Callable[..., Any], arguments: Mapping[str, Any], parameters: Iterable[str]) -> bool:
    """Whether its answers depend on the problem or the config, so that they cannot be worked out now."""
    if any(isinstance(value, Mapping) for value in arguments.values()):
        return True
    taken = inspect.signature(reference).parameters
    return any(name in taken and name not in arguments for name in parameters)


def _as_file(function: Callable[..., Any], role: str, files: dict[str, bytes], origin: str) -> str:
    """Add a function's source to `files`, and return how a workload file names it."""
    files[f"{role}.py"] = module_with(function, f"{origin}: {role}").encode()
    return f"{role}.py:{function.__name__}"


def _merged(document: dict[str, Any], further: dict[str, Any]) -> dict[str, Any]:
    merged = dict(document)
    for key, value in further.items():
        are_tables = isinstance(value, dict) and isinstance(document.get(key), dict)
        merged[key] = _merged(document[key], value) if are_tables else value
    return merged


def _structs(arguments: Mapping[str, Any], origin: str) -> dict[str, dict[str, str]]:
    """Return a table for each argument that is structured. It is named after the argument."""
    structs = {}
    for name, value in arguments.items():
        dtype = getattr(value, "dtype", None)
        if dtype is None or not dtype.names:
            continue
        struct = f"{name}_type"
        structs[struct] = {field: _field_type(dtype[field]) for field in dtype.names}
        if parse_dtype(struct, f"{origin}: the argument {name}", structs) != dtype:
            raise InputError(f"{origin}: the argument {name} has not C's layout. Make its dtype with align=True.")
    return structs


def _field_type(dtype: np.dtype[Any]) -> str:
    if dtype.shape:
        return f"{dtype.base.name}[{math.prod(dtype.shape)}]"
    return dtype.name


def _language(named: str | None, has_launch: bool, origin: str) -> Language:
    if named is None:
        return usual_language(has_grid=has_launch)
    try:
        return find_language(str(named).strip().lower())
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _has_sizes(launches: Any) -> bool:
    tables = launches if isinstance(launches, list) else [launches]
    return any(isinstance(table, dict) and table.keys() & {"global", "grid"} for table in tables)


def _with_whole_floats(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A call of a Python function rounds no float to float32."""

    def whole(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(whole, value))
        return np.float64(value) if isinstance(value, float) else value

    return {name: whole(value) for name, value in arguments.items()}


def _argument_tables(
    arguments: Mapping[str, Any], written: Mapping[str, str], constants: list[str], files: dict[str, bytes], origin: str
) -> list[dict[str, Any]]:
    """`written` has the access of those that the kernel writes."""
    _require_arguments(constants, arguments, origin)
    for name in constants:
        if name in written:
            raise InputError(f"{origin}: the argument {name} is among the constants, so it cannot be written")
    access = dict.fromkeys(constants, "constant") | dict(written)
    return [_argument(name, value, access.get(name, "in"), files) for name, value in arguments.items()]


def _require_arguments(names: Iterable[str], arguments: Mapping[str, Any], origin: str) -> None:
    for name in names:
        if name not in arguments:
            raise InputError(f"{origin}: there is no argument {name!r}. {suggest(name, arguments)}")


def _access_of_written(
    arguments: Mapping[str, Any], outputs: list[str], in_place: list[str], origin: str
) -> dict[str, str]:
    access = dict.fromkeys(outputs, "out") | dict.fromkeys(in_place, "inout")
    _require_arguments(access, arguments, origin)
    return access


def _answer_files(answers: Any, outputs: list[str], origin: str) -> dict[str, bytes]:
    """Return a file for each answer, and a reference that reads them. A lone array is the first output's."""
    if not isinstance(answers, Mapping):
        answers = dict.fromkeys(outputs[:1], answers)
    files = {}
    for name, answer in answers.items():
        files[f"expected-{name}.npy"] = _npy(widened(np.asarray(answer)), f"{origin}: the answer for {name}")
    files["reference.py"] = _STORED_ANSWERS.format(names=list(answers)).encode()
    return files


def _require_plain_arrays(arguments: Mapping[str, Any], access: Mapping[str, str], origin: str) -> None:
    """Each array gets a row-major buffer of its own, so one that is anything else would be tuned as what it is not."""
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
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
        is_written = first in access or second in access
        if is_written and np.shares_memory(arrays[first], arrays[second]):
            raise InputError(
                f"{origin}: the arguments {first} and {second} share memory, and one is written. Pass a copy if they "
                "are separate in real use. If they are one, have the kernel take it once, and name it in `in_place`."
            )


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _plain(value: Any) -> Any:
    """Return the value in the types that TOML has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, complex | np.complex64):
        return [float(value.real), float(value.imag)]
    if isinstance(value, np.generic):
        return value.item()
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    if is_scalar_type or isinstance(value, np.dtype):
        return np.dtype(value).name
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value


def _npy(values: Any, what: str) -> bytes:
    array = np.asarray(values)
    if not all(is_native(field.dtype) or is_narrow(field.dtype) for field in fields_of(array).values()):
        raise InputError(f"{what} is not an array of numbers")
    file = io.BytesIO()
    save_array(file, array)
    return file.getvalue()


def _argument(name: str, value: Any, access: str, files: dict[str, bytes]) -> dict[str, Any]:
    """Return its `[[arguments]]` table. An array that the kernel reads is added to `files`."""
    table: dict[str, Any] = {"name": name}
    if isinstance(value, Mapping):
        if access != "in":
            table["access"] = access
        return {**table, **value}
    if value is None:
        return table | {"type": "uint8", "null": True}
    type_name = f"{name}_type" if getattr(getattr(value, "dtype", None), "names", None) else None
    if access == "constant" and not np.ndim(value):
        scalar = _argument(name, value, "in", files)
        value = np.array([value], scalar["type"])  # A variable that holds one number is an array of one.
    if isinstance(value, np.ndarray) and value.ndim:
        table |= {"type": type_name or value.dtype.name, "shape": value.shape, "access": access}
        if access != "out":
            files[f"{name}.npy"] = _npy(value, f"the argument {name}")
            table["fill"] = f"{name}.npy"
        return table
    if type_name:
        return table | {"type": type_name, "value": {field: value[field].tolist() for field in value.dtype.names}}
    if isinstance(value, tuple) and value:
        lane_with_the_type = next((lane for lane in value if isinstance(lane, float)), value[0])
        return _argument(name, lane_with_the_type, access, files) | {"value": value}
    if isinstance(value, np.ndarray | np.generic):
        return table | {"type": value.dtype.name, "value": value.item(), "access": access}
    if isinstance(value, float):
        return table | {"type": "float32", "value": value, "access": access}
    if isinstance(value, int):
        return table | {"type": "int32", "value": value, "access": access}
    if isinstance(value, complex):
        raise InputError(f"the argument {name} has no size. Pass np.complex64({name}) or np.complex128({name}).")
    raise InputError(f"the argument {name} is a {type(value).__name__}, not a NumPy array, a number or a dict")
