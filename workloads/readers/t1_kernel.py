"""Turns a T1 file's `KernelSpecification` into the kernel, launch, arguments and check of a workload."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression, Scope, whole_number
from tunefleet.workloads.dtypes import parse_dtype
from tunefleet.workloads.languages import BUILT_IN
from tunefleet.workloads.model import Argument, Check, Recipe, Tolerance, Workload
from tunefleet.workloads.readers.from_tables import read_document
from tunefleet.workloads.readers.t1_tables import ArgumentPart, Filled, KernelPart, Reference

_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_KTT_FORGIVES = 1e-4
"""The absolute error that KTT lets pass where it compares relative ones."""
_BLOCK_SIZES = ("block_size_x", "block_size_y", "block_size_z")
"""The parameters that Kernel Tuner takes for the local size."""
_OPTIONS_KEPT = ("-cl-", "-D", "-I")
"""Kernel Tuner ignores `CompilerOptions`, so its files have options for other compilers there."""
_UNUSED_AXIS = {"1", "ceil_div(1, (1))"}


def with_kernel(workload: Workload, part: KernelPart, values: Mapping[str, list[Value]]) -> Workload:
    """Complete a workload that has only a space. Raises InputError if the kernel cannot be run.

    `values` has each parameter's list.
    """
    return _KernelReader(workload, part, values).workload()


class _KernelReader:
    def __init__(self, space_only: Workload, part: KernelPart, values: Mapping[str, list[Value]]) -> None:
        self._space_only = space_only
        self._bundle = space_only.bundle
        self._kernel = part
        self._values = values
        self._is_for_kernel_tuner = bool(part.ProblemSize)

    def workload(self) -> Workload:
        for key in ("Language", "KernelName", "KernelFile", "Arguments"):
            if not getattr(self._kernel, key):
                raise self._error(key, "this is missing")
        language = self._language()
        launch = self._launch_table()
        arguments = []
        for number, part in enumerate(self._kernel.Arguments):
            arguments.append(self._argument(part.Name or f"argument{number}", part))
        # The TOML reader gathers the sources and makes the launch. Of the arguments, it needs only the names.
        document = {
            "kernel": self._kernel_table(language),
            "launch": launch,
            "arguments": [{"name": argument.name, "type": argument.type, "value": 0} for argument in arguments],
        }
        as_toml = read_document(document, self._bundle, self._space_only.entry, self._space_only.origin)
        return replace(
            self._space_only,
            kernel=as_toml.kernel,
            launches=as_toml.launches,
            check=self._check(arguments),
            arguments=self._mark_unchecked(arguments),
        )

    def _at(self, key: str) -> str:
        return f"{self._space_only.origin}: KernelSpecification.{key}"

    def _error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self._at(key)}: {cause}")

    def _expression(self, text: str, key: str) -> Expression:
        return Expression(text, self._at(key))

    def _language(self) -> str:
        named = self._kernel.Language
        titles = {language.name: language.title for language in BUILT_IN.values() if language.launch == "grid"}
        if named.lower() not in titles:
            raise self._error("Language", f"tunefleet runs T1 files in {', '.join(titles.values())}, not {named}")
        return named.lower()

    def _kernel_table(self, language: str) -> dict[str, Any]:
        flags = [flag for flag in self._kernel.CompilerOptions if flag]
        defines = {}
        if self._is_for_kernel_tuner:
            flags = [flag for flag in flags if flag.startswith(_OPTIONS_KEPT)]
            defines = {name: 1 for name in _BLOCK_SIZES if name not in self._values}
            defines["kernel_tuner"] = 1
        return {
            "source": self._find(self._kernel.KernelFile, "KernelFile", limits.SOURCE_FILE_BYTES),
            "language": language,
            "function": self._kernel.KernelName,
            "flags": flags,
            "defines": defines,
        }

    def _find(self, path: str, key: str, most_bytes: int = limits.BUNDLE_BYTES) -> str:
        """A path is often relative to where its tuner was started, so the likely places are tried."""
        one_up = posixpath.join("..", path)
        file_name = posixpath.basename(path.replace("\\", "/"))
        for candidate in (path, one_up, file_name):
            if self._bundle.find(candidate, most_bytes):
                return candidate
        return self._bundle.require(path, self._at(key))

    def _launch_table(self) -> dict[str, list[str]]:
        kernel = self._kernel
        local = self._local_size()
        if self._is_for_kernel_tuner:
            grid = self._kernel_tuner_grid(local)
        elif kernel.GlobalSize:
            grid = kernel.GlobalSize.as_list()
        else:
            raise self._error("GlobalSize", "this is missing, and so is ProblemSize")
        global_size = grid
        grid_counts_groups = self._is_for_kernel_tuner or kernel.GlobalSizeType != "opencl"
        if grid_counts_groups:
            global_size = [f"({groups}) * ({size})" for groups, size in zip(grid, local, strict=True)]
        for text in local:
            self._expression(text, "LocalSize").require_names(self._values)
        for text in global_size:
            self._expression(text, "GlobalSize").require_names(self._values)
        axes = 3
        while axes > 1 and {grid[axes - 1], local[axes - 1]} <= _UNUSED_AXIS:
            axes -= 1
        return {"global": global_size[:axes], "local": local[:axes]}

    def _local_size(self) -> list[str]:
        """Return an expression for each of the three axes."""
        has_block_sizes = any(name in self._values for name in _BLOCK_SIZES)
        if self._kernel.LocalSize and not (self._is_for_kernel_tuner and has_block_sizes):
            return self._kernel.LocalSize.as_list()
        return [name if name in self._values else "1" for name in _BLOCK_SIZES]

    def _kernel_tuner_grid(self, local: list[str]) -> list[str]:
        """Return the number of groups on each axis: the problem's size over its divisors, or over the local size."""
        kernel = self._kernel
        extents = [*kernel.ProblemSize, "1", "1"]
        grid = []
        for axis, divisors in enumerate([kernel.GridDivX, kernel.GridDivY, kernel.GridDivZ]):
            if divisors is None:
                divisors = [local[axis]]
            product = " * ".join(f"({divisor})" for divisor in divisors or ["1"])
            grid.append(f"ceil_div({extents[axis]}, {product})")
        return grid

    def _argument(self, name: str, part: ArgumentPart) -> Argument:
        key = f"Arguments: {name}"
        element_type, lanes = _element_and_lanes(part.Type)
        is_vector_by_value = part.MemoryType == "scalar" and lanes > 1
        if part.MemoryType == "symbol" or element_type == "custom" or is_vector_by_value:
            raise self._error(key, f"tunefleet cannot pass a {part.Type} {part.MemoryType}")
        parse_dtype(element_type, self._at(key))
        if part.MemoryType == "scalar":
            if part.FillValue is None or part.FillType not in (None, "constant"):
                raise self._error(key, "a scalar needs a constant FillValue")
            return Argument(name, element_type, value=self._expression(repr(part.FillValue), key))
        shape = (self._expression(f"({self._size(part, key)}) * {lanes}", key),)
        if part.MemoryType == "local":
            return Argument(name, element_type, shape=shape, access="local")
        is_filled = part.FillType is not None or part.FillValue is not None
        if part.AccessType == "writeonly" and not is_filled:
            return Argument(name, element_type, shape=shape, access="out")
        fill = self._recipe(part, key)
        if part.AccessType == "readonly" and not part.Output:
            return Argument(name, element_type, shape=shape, access="in", fill=fill)
        return Argument(name, element_type, shape=shape, access="inout", fill=fill)

    def _size(self, part: ArgumentPart, key: str) -> str:
        """In a size, a parameter stands for its whole list. Only local memory can follow its value."""
        if part.Size is None:
            raise self._error(key, "Size is missing")
        size = self._expression(part.Size, key)
        if part.MemoryType == "local" and not re.search(r"\b(min|max|ProblemSize)\b", size.text):
            return size.text
        problem_size = list(map(_int_if_digits, self._kernel.ProblemSize))
        scope = Scope({**self._values, "ProblemSize": problem_size})
        return str(whole_number(size, scope))

    def _recipe(self, part: Filled, key: str) -> Recipe:
        match part.FillType:
            case None | "constant":
                return Recipe("constant", part.FillValue or 0)
            case "random" if self._is_for_kernel_tuner:
                return Recipe("normal")
            case "random":
                high = 1 if part.FillValue is None else part.FillValue
                return Recipe("uniform", high, part.RandomSeed)
            case "generator":
                self._expression(part.DataSource, f"{key}: DataSource").require_names({"i"})
                return Recipe("generator", source=part.DataSource)
            case "binaryraw":
                path = self._find(part.DataSource, f"{key}: DataSource")
                return Recipe("raw", source=self._bundle.name(path))
        raise self._error(key, f"tunefleet has no FillType {part.FillType}")

    def _check(self, arguments: list[Argument]) -> Check:
        references = {reference.TargetName: reference for reference in self._kernel.ReferenceArguments}
        if not references:
            return Check()
        writable = [argument.name for argument in arguments if argument.is_output]
        for name in references:
            if name not in writable:
                cause = f"no writable argument is named {name!r}. {suggest(name, writable)}"
                raise self._error("ReferenceArguments", cause)
        recipes = {}
        tolerances = {}
        for name, reference in references.items():
            recipes[name] = self._recipe(reference, f"ReferenceArguments: {name}")
            if tolerance := _tolerance(reference):
                tolerances[name] = tolerance
        return Check(recipes, tolerances=tolerances)

    def _mark_unchecked(self, arguments: list[Argument]) -> tuple[Argument, ...]:
        """If the file marks any argument as `Output`, what the kernel leaves in other read-write ones is no result."""
        parts = self._kernel.Arguments
        if not any(part.Output for part in parts):
            return tuple(arguments)
        referenced = {reference.TargetName for reference in self._kernel.ReferenceArguments}
        marked = []
        for argument, part in zip(arguments, parts, strict=True):
            is_result = part.Output or part.AccessType == "writeonly" or argument.name in referenced
            marked.append(replace(argument, unchecked=argument.is_output and not is_result))
        return tuple(marked)


def _element_and_lanes(type_name: str) -> tuple[str, int]:
    """An array of vectors, such as `float4`, becomes a longer array of their elements."""
    match = re.fullmatch(r"(?P<element>half|float|double)(?P<lanes>2|4|8|16)?", type_name)
    if not match:
        return type_name, 1
    return _FLOATS[match["element"]], int(match["lanes"] or 1)


def _int_if_digits(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _tolerance(reference: Reference) -> Tolerance | None:
    threshold = reference.ValidationThreshold
    if threshold is None:
        return None
    if reference.ValidationMethod == "sidebysiderelativecomparison":
        return Tolerance(rtol=threshold, atol=_KTT_FORGIVES)
    return Tolerance(rtol=0, atol=threshold, in_sum=reference.ValidationMethod == "absolutedifference")
