"""Turns a workload file's tables into the model."""

import ast
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.languages import find_language
from tunefleet.workloads.model import Argument, ArrayFile, Check, Function, Range, SpaceRules, Workload
from tunefleet.workloads.readers.blocking import read_blocking
from tunefleet.workloads.readers.gather import gather_python
from tunefleet.workloads.readers.kernel import read_kernel
from tunefleet.workloads.readers.launches import read_launches
from tunefleet.workloads.readers.tables import ArgumentTable, RangeTable, validate


def read_document(document: dict[str, Any], bundle: Bundle, entry: str, origin: str) -> Workload:
    """`document` is what TOML gave. Whether the workload's parts fit together is left to `validate_workload`."""
    return _DocumentReader(document, bundle, entry, origin).workload()


class _DocumentReader:
    def __init__(self, document: dict[str, Any], bundle: Bundle, entry: str, origin: str) -> None:
        self._bundle = bundle
        self._entry = entry
        self._origin = origin
        self._file = validate(document, origin)

    def workload(self) -> Workload:
        file = self._file
        for path in file.files:
            self._bundle.require(path, self._at("files"))
        kernel = read_kernel(file.kernel, file.space.parameters, self._bundle, self._at("kernel"))
        space = self._space()
        return Workload(
            name=file.name or posixpath.splitext(self._entry)[0],
            description=file.description,
            origin=self._origin,
            entry=self._entry,
            bundle=self._bundle,
            kernel=kernel,
            problem=file.problem,
            problem_constraints=self._expressions(file.problem_constraints, "problem_constraints"),
            derived=self._derived(space),
            space=space,
            launches=read_launches(file, find_language(kernel.language), self._origin),
            arguments=tuple(map(self._argument, file.arguments)),
            check=self._check(),
            edge_sizes=tuple(file.check.sizes),
            work=self._named(file.work.model_dump(exclude_none=True), "work"),
        )

    def _at(self, key: str) -> str:
        return f"{self._origin}: {key}"

    def _optional(self, text: str | None, key: str) -> Expression | None:
        if text is None:
            return None
        return Expression(text, self._at(key))

    def _expressions(self, texts: Iterable[str], key: str) -> tuple[Expression, ...]:
        return tuple(Expression(text, self._at(key)) for text in texts)

    def _named(self, texts: Mapping[str, str], key: str) -> dict[str, Expression]:
        return {name: Expression(text, self._at(f"{key}.{name}")) for name, text in texts.items()}

    def _derived(self, space: SpaceRules) -> dict[str, Expression]:
        """A blocking brings the name `efficiency`, unless the file has its own use for that."""
        derived = self._named(self._file.derived, "derived")
        is_taken = "efficiency" in [*self._file.problem, *space.names]
        if space.blocking and not is_taken:
            return {"efficiency": space.blocking.efficiency()} | derived
        return derived

    def _space(self) -> SpaceRules:
        table = self._file.space
        blocking = None
        if table.blocking:
            blocking = read_blocking(table.blocking, self._at("space.blocking"))
        return SpaceRules(
            parameters={name: self._parameter(name, values) for name, values in table.parameters.items()},
            constraints=self._expressions(table.constraints, "space.constraints"),
            requires=self._expressions(table.requires, "space.requires"),
            default=table.default,
            blocking=blocking,
            score=self._optional(table.score, "space.score"),
        )

    def _parameter(self, name: str, values: list[Value] | str) -> tuple[Value, ...] | Expression:
        if isinstance(values, str):
            return Expression(values, self._at(f"space.parameters.{name}"))
        return tuple(values)

    def _argument(self, table: ArgumentTable) -> Argument:
        key = f"arguments.{table.name}"
        if (table.value is None) == (table.shape is None):
            raise InputError(f"{self._at(key)}: give either `value`, for a scalar, or `shape`, for an array")
        has_keys_of_array = table.access != "in" or any([table.fill, table.align, table.overread])
        if table.value is not None and has_keys_of_array:
            raise InputError(f"{self._at(key)}: a scalar takes no `access`, `fill`, `align` or `overread`")
        if table.fill is not None and table.access in ("out", "local"):
            advice = "Remove the key."
            if table.access == "out":
                advice = 'Use access = "inout" if the kernel reads it.'
            raise InputError(f"{self._at(key)}.fill: an argument with access {table.access!r} is not filled. {advice}")
        fill = self._fill(table.fill or "random", f"{key}.fill")
        if table.access == "scratch" and isinstance(fill, Function | ArrayFile | Range):
            raise InputError(f"{self._at(key)}.fill: a scratch argument can only be filled with a number")
        return Argument(
            name=table.name,
            type=table.type,
            value=self._optional(table.value, f"{key}.value"),
            shape=self._expressions(table.shape or (), f"{key}.shape"),
            access="in" if table.access == "constant" else table.access,
            is_constant=table.access == "constant",
            fill=fill,
            align=self._optional(table.align, f"{key}.align"),
            overread=self._optional(table.overread, f"{key}.overread"),
        )

    def _fill(self, given: str | RangeTable, key: str) -> Expression | Function | ArrayFile | Range | None:
        if isinstance(given, RangeTable):
            low = Expression(given.low, self._at(f"{key}.low"))
            high = Expression(given.high, self._at(f"{key}.high"))
            return Range(low, high)
        if given.strip().lower() == "random":
            return None
        if given.lower().endswith(".npy"):
            return ArrayFile(self._bundle.require(given, self._at(key)))
        if ".py:" in given or given.endswith(".py"):
            return self._function(given, key)
        return Expression(given, self._at(key))

    def _check(self) -> Check:
        table = self._file.check
        reference = None
        if table.reference is not None:
            reference = self._function(table.reference, "check.reference")
        return Check(
            reference=reference,
            rtol=self._optional(table.rtol, "check.rtol"),
            atol=self._optional(table.atol, "check.atol"),
        )

    def _function(self, text: str, key: str) -> Function:
        path, _, name = map(str.strip, text.rpartition(":"))
        if not path or not name.isidentifier():
            raise InputError(f'{self._at(key)}: write {text!r} as "FILE.py:FUNCTION"')
        file, module = gather_python(self._bundle, path, self._at(key))
        if not _may_define(module, name):
            functions = [node.name for node in module.body if isinstance(node, ast.FunctionDef)]
            raise InputError(f"{self._at(key)}: {file} has no function {name!r}. {suggest(name, functions)}")
        return Function(file, name)


def _may_define(module: ast.Module, name: str) -> bool:
    """Whether the code has a `def`, an assignment or an import that could bind the name."""
    bound = set()
    for node in ast.walk(module):
        match node:
            case ast.FunctionDef():
                bound.add(node.name)
            case ast.Name(ctx=ast.Store()):
                bound.add(node.id)
            case ast.alias():
                bound.add(node.asname or node.name)
    return name in bound or "*" in bound
