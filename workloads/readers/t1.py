"""Turns a T1 file, as KTT or Kernel Tuner reads it, into the model."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression, Scope, whole_number
from tunefleet.workloads.assignments import like
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.dtypes import parse_dtype
from tunefleet.workloads.languages import BUILT_IN, usual_language
from tunefleet.workloads.model import Argument, Budget, Check, Kernel, Recipe, SpaceRules, Tolerance, Workload
from tunefleet.workloads.readers.from_tables import read_document
from tunefleet.workloads.readers.t1_tables import ArgumentPart, Filled, Reference, parse_t1
from tunefleet.workloads.readers.validation import validate_workload
from tunefleet.workloads.spaces import checked_values, gather_values

_MODELS: dict[str | None, Value] = {"int": 0, "uint": 0, "float": 0.0, "bool": False, "string": ""}
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_KTT_FORGIVES = 1e-4


def read_t1(bundle: Bundle, entry: str, origin: str) -> Workload:
    """A file whose kernel cannot be run still gives its space."""
    reader = _T1Reader(bundle, entry, origin)
    name = re.sub(r"(?i)([._-]t1)?\.\w+$", "", entry) or entry
    no_kernel = Kernel(usual_language(has_grid=True).name, (), ())
    bare = Workload(name, origin, entry, bundle, no_kernel, reader.space, (), (), Check(), budget=reader.budget())
    try:
        validate_workload(workload := reader.complete(bare))
    except InputError as error:
        return replace(bare, unrunnable=str(error))
    return workload


class _T1Reader:
    def __init__(self, bundle: Bundle, entry: str, origin: str) -> None:
        self._bundle, self._entry, self._origin = bundle, entry, origin
        self._file = parse_t1(bundle.text(entry), origin)
        self._kernel = self._file.KernelSpecification
        self._is_kernel_tuners = bool(self._kernel.ProblemSize)
        self._values = gather_values(self._parameters(), f"{origin}: ConfigurationSpace.TuningParameters")
        self.space = self._space()

    def _parameters(self) -> Iterator[tuple[str, list[Value]]]:
        listed = self._file.ConfigurationSpace.TuningParameters
        counts = Counter(each.Name for each in listed)
        for each in listed:
            at = f"{self._origin}: ConfigurationSpace.TuningParameters: {each.Name}"
            if counts[each.Name] > 1 or not re.fullmatch(r"[A-Za-z_]\w*", each.Name, re.ASCII):
                raise InputError(f"{at}: a parameter needs a name of its own, made of letters, digits and _")
            values = checked_values(Expression(each.Values, at).evaluate(Scope()), at)
            yield each.Name, [like(value, _MODELS.get(each.Type, value), at) for value in values]

    def _space(self) -> SpaceRules:
        part, where = self._file.ConfigurationSpace, f"{self._origin}: ConfigurationSpace"
        default = {
            each.Name: value
            for each in part.TuningParameters
            for value in self._values[each.Name]
            if value in each.Default[:1]
        }
        constraints = tuple(Expression(each.Expression, f"{where}.Conditions") for each in part.Conditions)
        for constraint in constraints:
            constraint.require_names(self._values)
        # Published files have defaults that break their own conditions.
        if not all(each.evaluate(default) for each in constraints if each.names <= default.keys()):
            default = {}
        return SpaceRules({name: tuple(values) for name, values in self._values.items()}, constraints, default=default)

    def budget(self) -> Budget | None:
        limits = {each.Type: each.BudgetValue for each in self._file.Budget}
        count = limits.get("configurationcount")
        budget = Budget(
            math.ceil(count) if count else None, limits.get("configurationfraction"), limits.get("tuningduration")
        )
        return budget if limits else None

    def _error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self._origin}: KernelSpecification.{key}: {cause}")

    def _expression(self, text: str, key: str) -> Expression:
        return Expression(text, f"{self._origin}: KernelSpecification.{key}")

    def complete(self, bare: Workload) -> Workload:
        kernel = self._kernel
        for key in ("Language", "KernelName", "KernelFile", "Arguments"):
            if not getattr(kernel, key):
                raise self._error(key, "this is missing")
        language = kernel.Language.lower()
        runnable = {each.name: each.title for each in BUILT_IN.values() if each.launch == "grid"}
        if language not in runnable:
            raise self._error(
                "Language", f"tunefleet runs T1 files in {', '.join(runnable.values())}, not {kernel.Language}"
            )
        launch = self._launch()
        names = [each.Name or f"argument{number}" for number, each in enumerate(kernel.Arguments)]
        arguments = tuple(map(self._argument, names, kernel.Arguments))
        source = self._find(kernel.KernelFile, "KernelFile", limits.SOURCE_FILE_BYTES)
        document = {
            "kernel": {"source": source, "language": language, "function": kernel.KernelName, **self._options()},
            "launch": launch,
            "arguments": [{"name": each.name, "type": each.type, "value": 0} for each in arguments],
        }
        read = read_document(document, self._bundle, self._entry, self._origin)
        check, outputs = self._check(dict(zip(names, arguments, strict=True)))
        arguments = tuple(replace(each, unchecked=each.is_output and each.name not in outputs) for each in arguments)
        return replace(bare, kernel=read.kernel, launches=read.launches, arguments=arguments, check=check)

    def _options(self) -> dict[str, Any]:
        flags = list(filter(None, self._kernel.CompilerOptions))
        if not self._is_kernel_tuners:
            return {"flags": flags}
        # Kernel Tuner ignores this key, so its files have options for other compilers there.
        given = {f"block_size_{axis}": 1 for axis in "xyz" if f"block_size_{axis}" not in self._values}
        return {
            "flags": [flag for flag in flags if flag.startswith(("-cl-", "-D", "-I"))],
            "defines": given | {"kernel_tuner": 1},
        }

    def _find(self, path: str, key: str, most_bytes: int = limits.BUNDLE_BYTES) -> str:
        for candidate in (path, posixpath.join("..", path), posixpath.basename(path.replace("\\", "/"))):
            if self._bundle.find(candidate, most_bytes):
                return candidate
        return self._bundle.require(path, f"{self._origin}: KernelSpecification.{key}")

    def _launch(self) -> dict[str, list[str]]:
        kernel = self._kernel
        blocks = [name if name in self._values else "1" for name in ("block_size_x", "block_size_y", "block_size_z")]
        by_name = not kernel.LocalSize or (self._is_kernel_tuners and set(blocks) != {"1"})
        local = blocks if by_name else list(vars(kernel.LocalSize).values())
        if self._is_kernel_tuners:
            grid = [kernel.GridDivX, kernel.GridDivY, kernel.GridDivZ]
            divisors = [
                ") * (".join(given or ["1"]) if given is not None else size
                for given, size in zip(grid, local, strict=True)
            ]
            groups = [
                f"ceil_div({size}, ({by}))" for size, by in zip([*kernel.ProblemSize, "1", "1"], divisors, strict=False)
            ]
        elif kernel.GlobalSize:
            groups = list(vars(kernel.GlobalSize).values())
        else:
            raise self._error("GlobalSize", "this is missing, and so is ProblemSize")
        counts_groups = self._is_kernel_tuners or kernel.GlobalSizeType != "opencl"
        sizes = [f"({a}) * ({b})" for a, b in zip(groups, local, strict=True)] if counts_groups else groups
        for key, texts in (("LocalSize", local), ("GlobalSize", sizes)):
            for text in texts:
                self._expression(text, key).require_names(self._values)
        used = 1 + max(
            (axis for axis in range(3) if {groups[axis], local[axis]} - {"1", "ceil_div(1, (1))"}), default=0
        )
        return {"global": sizes[:used], "local": local[:used]}

    def _argument(self, name: str, part: ArgumentPart) -> Argument:
        key, vector = f"Arguments: {name}", re.fullmatch(r"(half|float|double)(2|4|8|16)?", part.Type)
        kind, lanes = (_FLOATS[vector[1]], int(vector[2] or 1)) if vector else (part.Type, 1)
        if part.MemoryType == "symbol" or kind == "custom" or (part.MemoryType == "scalar" and lanes > 1):
            raise self._error(key, f"tunefleet cannot pass a {part.Type} {part.MemoryType}")
        parse_dtype(kind, f"{self._origin}: KernelSpecification.{key}")
        if part.MemoryType == "scalar":
            if part.FillValue is None or part.FillType not in (None, "constant"):
                raise self._error(key, "a scalar needs a constant FillValue")
            return Argument(name, kind, self._expression(repr(part.FillValue), key))
        if part.Size is None:
            raise self._error(key, "Size is missing")
        shape = (self._expression(f"({self._size(part, key)}) * {lanes}", key),)
        if part.MemoryType == "local":
            return Argument(name, kind, shape=shape, access="local")
        if part.AccessType == "writeonly" and part.FillType is None and part.FillValue is None:
            return Argument(name, kind, shape=shape, access="out")
        is_read_only = part.AccessType == "readonly" and not part.Output
        return Argument(name, kind, shape=shape, access="in" if is_read_only else "inout", fill=self._recipe(part, key))

    def _size(self, part: ArgumentPart, key: str) -> str:
        """In a size, a parameter stands for its whole list. Only local memory can follow its value."""
        size = self._expression(part.Size or "", key)
        if part.MemoryType == "local" and not re.search(r"\b(min|max|ProblemSize)\b", size.text):
            return size.text
        problem = [int(each) if each.isdecimal() else each for each in self._kernel.ProblemSize]
        return str(whole_number(size, Scope({**self._values, "ProblemSize": problem})))

    def _recipe(self, part: Filled, key: str) -> Recipe:
        match part.FillType:
            case None | "constant":
                return Recipe("constant", part.FillValue or 0)
            case "random":
                high = 1 if part.FillValue is None else part.FillValue
                return Recipe("normal") if self._is_kernel_tuners else Recipe("uniform", high, part.RandomSeed)
            case "generator":
                self._expression(part.DataSource, f"{key}: DataSource").require_names({"i"})
                return Recipe("generator", source=part.DataSource)
            case "binaryraw":
                return Recipe("raw", source=self._bundle.name(self._find(part.DataSource, f"{key}: DataSource")))
        raise self._error(key, f"tunefleet has no FillType {part.FillType}")

    def _check(self, arguments: dict[str, Argument]) -> tuple[Check, set[str]]:
        """Return the check, and the outputs that it covers."""
        writable = [name for name, each in arguments.items() if each.is_output]
        references = {each.TargetName: each for each in self._kernel.ReferenceArguments}
        for name in references.keys() - writable:
            raise self._error(
                "ReferenceArguments", f"no writable argument is named {name!r}. {suggest(name, writable)}"
            )
        parts = dict(zip(arguments, self._kernel.Arguments, strict=True))
        marked = {name for name, each in parts.items() if each.Output}
        written = {name for name, each in parts.items() if each.AccessType == "writeonly"}
        outputs = {*references, *marked, *written} if marked else set(writable)
        if not references:
            return Check(), outputs
        recipes = {name: self._recipe(each, f"ReferenceArguments: {name}") for name, each in references.items()}
        tolerances = {name: found for name, each in references.items() if (found := _tolerance(each))}
        return Check(recipes, tolerances=tolerances), outputs


def _tolerance(reference: Reference) -> Tolerance | None:
    if (threshold := reference.ValidationThreshold) is None:
        return None
    if reference.ValidationMethod == "sidebysiderelativecomparison":
        return Tolerance(threshold, _KTT_FORGIVES)
    return Tolerance(0, threshold, in_sum=reference.ValidationMethod == "absolutedifference")
