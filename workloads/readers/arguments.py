"""Turns the `[[arguments]]` tables into the model."""

import re
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.dtypes import struct_named
from tunefleet.workloads.parts import Argument, ArrayFile, Function, Range
from tunefleet.workloads.readers.expressions import expression_list, optional_expression
from tunefleet.workloads.readers.functions import Functions
from tunefleet.workloads.readers.tables import ArgumentTable, RangeTable, WorkloadFile
from tunefleet.workloads.templates import PLACEHOLDER

_OF_ARRAYS = ("access", "fill", "align", "overread", "order")
_OF_OUTPUTS = ("check", "compare", "valid", "rtol", "atol")
_OTHER_DATA_FILE = re.compile(r"(?i)\.(npz|mtx|csv|tsv|txt|bin|raw|dat|mat|h5|pt|json)(\.gz)?$")


def read_arguments(file: WorkloadFile, bundle: Bundle, functions: Functions, origin: str) -> tuple[Argument, ...]:
    return tuple(_ArgumentReader(table, file, bundle, functions, origin).argument() for table in file.arguments)


class _ArgumentReader:
    def __init__(
        self, table: ArgumentTable, file: WorkloadFile, bundle: Bundle, functions: Functions, origin: str
    ) -> None:
        self._table = table
        self._file = file
        self._bundle = bundle
        self._functions = functions
        self._where = f"{origin}: arguments.{table.name}"

    def argument(self) -> Argument:
        table = self._table
        is_from_file = isinstance(table.fill, str) and table.fill.lower().endswith(".npy")
        is_array = table.shape is not None or (is_from_file and table.value is None)
        if table.null:
            if table.value is not None or is_array:
                raise InputError(f"{self._where}: a null pointer has no `value` and no `shape`")
            self._refuse_keys(_OF_ARRAYS + _OF_OUTPUTS, "a null pointer")
            return Argument(table.name, table.type, is_null=True)
        value = table.value
        if value is None and not is_array and any(table.name in launch.values for launch in self._file.launch):
            value = "0"
        if (value is not None) == is_array:
            raise InputError(f"{self._where}: give either `value`, for a scalar, or `shape`, for an array")
        if is_array:
            return self._array()
        self._refuse_keys(_OF_ARRAYS + _OF_OUTPUTS, "a scalar")
        return Argument(table.name, table.type, value=self._expression(self._text_of(value, table.type), "value"))

    def _refuse_keys(self, keys: tuple[str, ...], subject: str) -> None:
        changed = self._table.model_dump(exclude_defaults=True, include=set(keys), warnings=False)
        if changed:
            raise InputError(f"{self._where}: {subject} takes no `{next(iter(changed))}`")

    def _expression(self, text: str | None, key: str) -> Expression | None:
        return optional_expression(text, f"{self._where}.{key}")

    def _text_of(self, value: Any, type_name: str) -> str:
        """A struct's value becomes a list, in the order of its fields."""
        if not isinstance(value, dict):
            return str(value)
        struct = struct_named(type_name, self._file.types)
        if struct is None:
            raise InputError(
                f"{self._where}.value: a table is the value of a struct, and {type_name} is not in [types]"
            )
        fields = self._file.types[struct]
        if value.keys() != fields.keys():
            raise InputError(
                f"{self._where}.value: {struct} has the fields {', '.join(fields)}, not {', '.join(value)}"
            )
        return f"[{', '.join(self._text_of(value[name], field_type) for name, field_type in fields.items())}]"

    def _array(self) -> Argument:
        table = self._table
        if table.fill is not None and table.access in ("out", "local"):
            advice = "Remove the key."
            if table.access == "out":
                advice = 'Use access = "inout" if the kernel reads it.'
            raise InputError(f"{self._where}.fill: an argument with access {table.access!r} is not filled. {advice}")
        fill = self._fill(table.fill or "random")
        if table.access == "scratch" and isinstance(fill, Function | ArrayFile | Range):
            raise InputError(f"{self._where}.fill: a scratch argument can only be filled with a number")
        if table.access not in ("out", "inout"):
            self._refuse_keys(_OF_OUTPUTS[1:], f"an argument with access {table.access!r} is no output, and so")
        return Argument(
            name=table.name,
            type=table.type,
            shape=expression_list(table.shape or (), f"{self._where}.shape"),
            access="in" if table.access == "constant" else table.access,
            is_constant=table.access == "constant",
            fill=fill,
            align=self._expression(table.align, "align"),
            overread=self._expression(table.overread, "overread"),
            unchecked=not table.check and table.access in ("out", "inout"),
            is_column_major=table.order == "f",
            is_unordered=table.compare == "unordered",
            valid=self._valid(table.valid),
            rtol=self._expression(table.rtol, "rtol"),
            atol=self._expression(table.atol, "atol"),
        )

    def _valid(self, text: str | None) -> Expression | str | None:
        outputs = [each.name for each in self._file.arguments if each.access in ("out", "inout")]
        if text and text.strip() in outputs:
            return text.strip()
        return self._expression(text, "valid")

    def _fill(self, given: str | RangeTable) -> Expression | Function | ArrayFile | Range | None:
        where = f"{self._where}.fill"
        if isinstance(given, RangeTable):
            return Range(Expression(given.low, f"{where}.low"), Expression(given.high, f"{where}.high"))
        if given.strip().lower() == "random":
            return None
        if given.lower().endswith(".npy"):
            return ArrayFile(given if PLACEHOLDER.search(given) else self._bundle.require(given, where))
        if ".py:" in given or given.endswith(".py"):
            return self._functions.read(given, where)
        if _OTHER_DATA_FILE.search(given):
            mend = 'Convert it with numpy.save, or list it in `files` and load it in a function, as "inputs.py:make".'
            raise InputError(f"{where}: only .npy files are read, unlike {given}. {mend}")
        return Expression(given, where)
