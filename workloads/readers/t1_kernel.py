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
from tunefleet.workloads.includes import without_comments
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import BUILT_IN
from tunefleet.workloads.model import Workload
from tunefleet.workloads.parts import Argument, Check, Recipe, Tolerance
from tunefleet.workloads.readers.from_tables import read_document
from tunefleet.workloads.readers.t1_launch import LaunchSizes
from tunefleet.workloads.readers.t1_tables import ArgumentPart, Filled, KernelPart, Reference

_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_KTT_FORGIVES = 1e-4
"""The absolute error that KTT lets pass where it compares relative ones."""
_CUDA_OPTIONS = ("std", "use_fast_math", "ftz", "prec-", "fmad", "maxrregcount", "restrict", "extra-device-vector")
_OPTIONS_KEPT = {
    "opencl": "-cl-|-D|-I",
    "cuda": f"-D|-I|-U|--?({'|'.join(_CUDA_OPTIONS)})",
    "hip": "-D|-I|-U|-O|--?std|-ffast-math|-ffp-|-munsafe-fp-atomics",
}
"""How each language's own options start. Kernel Tuner ignores `CompilerOptions`, so its files have others there too."""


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
        for key in ("Language", "KernelName", "KernelFile", "Arguments"):
            if not getattr(part, key):
                raise self._error(key, "this is missing")
        self._language = self._find_language()
        self._sizes = LaunchSizes(part, self._language, set(values), f"{space_only.origin}: KernelSpecification")

    def workload(self) -> Workload:
        launch: dict[str, Any] = self._sizes.table()
        arguments = []
        passed = []
        shared = []
        for number, part in enumerate(self._kernel.Arguments):
            argument = self._argument(part.Name or f"argument{number}", part)
            if part.MemoryType == "local" and "shared_bytes" in self._language.options:
                shared.append(argument)
                continue
            arguments.append(argument)
            if part.MemoryType != "symbol":
                passed.append(argument.name)
        launch["arguments"] = passed
        if shared_bytes := self._shared_bytes(shared):
            launch["shared_bytes"] = shared_bytes
        # The TOML reader gathers the sources and makes the launch. Of the arguments, it needs only the names.
        document: dict[str, Any] = {
            "kernel": self._kernel_table(),
            "launch": launch,
            "arguments": [{"name": argument.name, "type": argument.type, "value": 0} for argument in arguments],
        }
        as_toml = self._read(document)
        if self._kernel.is_for_kernel_tuner:
            code = "\n".join([*map(as_toml.bundle.text, as_toml.kernel.files), *self._kernel.CompilerOptions])
            document["kernel"]["defines"] = self._sizes.kernel_tuner_defines(without_comments(code))
            as_toml = self._read(document)
        return replace(
            self._space_only,
            kernel=as_toml.kernel,
            launches=as_toml.launches,
            check=self._check(arguments),
            arguments=tuple(arguments),
        )

    def _read(self, document: dict[str, Any]) -> Workload:
        return read_document(document, self._bundle, self._space_only.entry, self._space_only.origin)

    def _at(self, key: str) -> str:
        return f"{self._space_only.origin}: KernelSpecification.{key}"

    def _error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self._at(key)}: {cause}")

    def _expression(self, text: str, key: str) -> Expression:
        return Expression(text, self._at(key))

    def _find_language(self) -> Language:
        named = self._kernel.Language
        if named.lower() in _OPTIONS_KEPT.keys() & BUILT_IN.keys():
            return BUILT_IN[named.lower()]
        titles = [language.title for language in BUILT_IN.values() if language.name in _OPTIONS_KEPT]
        raise self._error("Language", f"tunefleet runs T1 files in {', '.join(titles)}, not {named}")

    def _kernel_table(self) -> dict[str, Any]:
        flags = [flag for flag in self._kernel.CompilerOptions if flag]
        if self._kernel.is_for_kernel_tuner:
            flags = [flag for flag in flags if re.match(_OPTIONS_KEPT[self._language.name], flag)]
        return {
            "source": self._find(self._kernel.KernelFile, "KernelFile", limits.SOURCE_FILE_BYTES),
            "language": self._language.name,
            "function": self._function(),
            "flags": flags,
        }

    def _function(self) -> str:
        """KTT lists a template's arguments apart. Kernel Tuner puts values in place of the parameters in a name."""
        name = self._kernel.KernelName
        if "templates" not in self._language.options:
            return name
        if self._kernel.KernelTypeNames:
            name += f"<{', '.join(self._kernel.KernelTypeNames)}>"
        return re.sub(r"\w+", lambda word: f"{{{word[0]}}}" if word[0] in self._values else word[0], name)

    def _shared_bytes(self, local_arguments: list[Argument]) -> str:
        """As in KTT, local arguments are not passed where a launch has a size of shared memory, but add to that."""
        if "shared_bytes" not in self._language.options:
            return ""
        stated = self._expression(self._kernel.SharedMemory, "SharedMemory")
        stated.require_names(self._values)
        terms = [] if stated.text == "0" else [f"({stated.text})"]
        for argument in local_arguments:
            element_bytes = parse_dtype(argument.type, self._at("Arguments")).itemsize
            terms.append(f"{argument.shape[0].text} * {element_bytes}")
        return " + ".join(terms)

    def _find(self, path: str, key: str, most_bytes: int = limits.BUNDLE_BYTES) -> str:
        """A path is often relative to where its tuner was started, so the likely places are tried."""
        one_up = posixpath.join("..", path)
        file_name = posixpath.basename(path.replace("\\", "/"))
        for candidate in (path, one_up, file_name):
            if self._bundle.find(candidate, most_bytes):
                return candidate
        return self._bundle.require(path, self._at(key))

    def _argument(self, name: str, part: ArgumentPart) -> Argument:
        key = f"Arguments: {name}"
        element_type, lanes = _element_and_lanes(part.Type)
        has_constants = "constant" in self._language.options
        is_vector_by_value = part.MemoryType == "scalar" and lanes > 1
        if (part.MemoryType == "symbol" and not has_constants) or element_type == "custom" or is_vector_by_value:
            raise self._error(key, f"tunefleet cannot pass a {part.Type} {part.MemoryType}")
        parse_dtype(element_type, self._at(key))
        is_constant = has_constants and (part.MemoryType == "symbol" or part.MemType == "constant")
        if is_constant:
            self._require_variable(part, key)
        if part.MemoryType == "scalar":
            if part.FillValue is None or part.FillType not in (None, "constant"):
                raise self._error(key, "a scalar needs a constant FillValue")
            return Argument(name, element_type, value=self._expression(repr(part.FillValue), key))
        shape = (self._expression(f"({self._size(part, key)}) * {lanes}", key),)
        if part.MemoryType == "local":
            return Argument(name, element_type, shape=shape, access="local")
        if is_constant:
            return Argument(name, element_type, shape=shape, fill=self._recipe(part, key), is_constant=True)
        is_filled = part.FillType is not None or part.FillValue is not None
        if part.AccessType == "writeonly" and not is_filled:
            return Argument(name, element_type, shape=shape, access="out")
        fill = self._recipe(part, key)
        if part.AccessType == "readonly" and not part.Output:
            return Argument(name, element_type, shape=shape, access="in", fill=fill)
        unchecked = not self._is_result(name, part)
        return Argument(name, element_type, shape=shape, access="inout", fill=fill, unchecked=unchecked)

    def _require_variable(self, part: ArgumentPart, key: str) -> None:
        """Refuse what cannot be copied into a variable of the kernel's."""
        if part.MemoryType not in ("symbol", "vector"):
            raise self._error(key, f"a {part.MemoryType} cannot have MemType Constant. Give it MemoryType Symbol")
        if not part.Name:
            raise self._error(key, "Name is missing, which says what variable of the kernel gets these values")
        if part.Output or part.AccessType == "writeonly":
            raise self._error(key, "a variable of the kernel's is only an input, and cannot be an output")

    def _is_result(self, name: str, part: ArgumentPart) -> bool:
        """If the file marks any argument as `Output`, what the kernel leaves in other read-write ones is no result."""
        if not any(other.Output for other in self._kernel.Arguments):
            return True
        is_referenced = any(reference.TargetName == name for reference in self._kernel.ReferenceArguments)
        return part.Output or part.AccessType == "writeonly" or is_referenced

    def _size(self, part: ArgumentPart, key: str) -> str:
        """In a size, a parameter stands for its whole list. Only local memory can follow its value."""
        if part.Size is None and part.MemoryType == "symbol":
            return "1"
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
            case "random" if self._kernel.is_for_kernel_tuner:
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
