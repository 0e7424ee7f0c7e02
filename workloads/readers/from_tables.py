"""Turns a workload file's tables into the model."""

import posixpath
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.objectives import PLAIN
from tunefleet.workloads.aims import overridden
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.languages import find_language
from tunefleet.workloads.model import Workload
from tunefleet.workloads.parts import Argument, ArrayFile, Check, Function, Kernel, Launch, ReferenceKernel, SpaceRules
from tunefleet.workloads.readers.arguments import read_arguments
from tunefleet.workloads.readers.blocking import read_blocking
from tunefleet.workloads.readers.command import read_command
from tunefleet.workloads.readers.expressions import expression_list, expression_table, optional_expression
from tunefleet.workloads.readers.functions import Functions
from tunefleet.workloads.readers.kernel import read_kernel
from tunefleet.workloads.readers.launches import read_launches, read_reference_launch
from tunefleet.workloads.readers.tables import KernelTable, ReferenceKernelTable, validate
from tunefleet.workloads.templates import PLACEHOLDER


def read_document(document: dict[str, Any], bundle: Bundle, entry: str, origin: str) -> Workload:
    """`document` is what TOML gave. Whether the workload's parts fit together is left to `validate_workload`."""
    return _DocumentReader(document, bundle, entry, origin).workload()


class _DocumentReader:
    def __init__(self, document: dict[str, Any], bundle: Bundle, entry: str, origin: str) -> None:
        self._bundle = bundle
        self._entry = entry
        self._origin = origin
        self._file = validate(document, origin)
        self._functions = Functions(bundle)

    def workload(self) -> Workload:
        file = self._file
        for path in file.files:
            self._bundle.require(path, self._at("files"))
        command = None
        common_files = None
        if file.command:
            command, kernel, check, common_files = read_command(file, self._bundle, self._entry, self._origin)
            launches: tuple[Launch, ...] = (Launch("run", ()),)
            arguments: tuple[Argument, ...] = ()
        else:
            assert file.kernel
            kernel = self._kernel(file.kernel, "kernel")
            launches = read_launches(file, find_language(kernel.language), self._origin)
            arguments = read_arguments(file, self._bundle, self._functions, self._origin)
            check = self._check()
        space = self._space()
        names_files = any(isinstance(each.fill, ArrayFile) and PLACEHOLDER.search(each.fill.file) for each in arguments)
        return Workload(
            name=file.name or posixpath.splitext(self._entry)[0],
            description=file.description,
            origin=self._origin,
            entry=self._entry,
            bundle=self._bundle,
            kernel=kernel,
            command=command,
            problem=file.problem or next(iter(file.problems), {}),
            problem_constraints=expression_list(file.problem_constraints, self._at("problem_constraints")),
            derived=self._derived(space),
            space=space,
            launches=launches,
            arguments=arguments,
            check=check,
            structs=file.types,
            takes=self._functions.takes,
            problems=tuple(file.problems),
            call_of=file.call_of,
            common_files=frozenset(self._bundle.asked) if names_files else common_files,
            edge_sizes=tuple(file.check.sizes),
            work=expression_table(file.work.model_dump(exclude_none=True), self._at("work")),
            metrics=expression_table(file.metrics, self._at("metrics")),
            objective=overridden(PLAIN, file.objective.in_order(), self._at("objective.")),
        )

    def _at(self, key: str) -> str:
        return f"{self._origin}: {key}"

    def _derived(self, space: SpaceRules) -> dict[str, Expression]:
        """A blocking brings the name `efficiency`, unless the file has its own use for that."""
        derived = expression_table(self._file.derived, self._at("derived"))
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
            constraints=expression_list(table.constraints, self._at("space.constraints")),
            requires=expression_list(table.requires, self._at("space.requires")),
            default=table.default,
            blocking=blocking,
            score=optional_expression(table.score, self._at("space.score")),
        )

    def _parameter(self, name: str, values: list[Value] | str) -> tuple[Value, ...] | Expression:
        if isinstance(values, str):
            return Expression(values, self._at(f"space.parameters.{name}"))
        return tuple(values)

    def _kernel(self, table: KernelTable, key: str) -> Kernel:
        return read_kernel(table, self._file, self._bundle, self._functions, self._at(key))

    def _function(self, text: str | None, key: str) -> Function | None:
        if text is None:
            return None
        return self._functions.read(text, self._at(key))

    def _check(self) -> Check:
        table = self._file.check
        if table.reference and table.kernel:
            raise InputError(f"{self._at('check')}: give `reference` or [check.kernel], not both")
        return Check(
            reference=self._function(table.reference, "check.reference"),
            verify=self._function(table.verify, "check.verify"),
            kernel=self._reference_kernel(table.kernel) if table.kernel else None,
            rtol=optional_expression(table.rtol, self._at("check.rtol")),
            atol=optional_expression(table.atol, self._at("check.atol")),
        )

    def _reference_kernel(self, table: ReferenceKernelTable) -> ReferenceKernel:
        """It has the macros and the include folders of the tuned kernel, beside its own."""
        tuned = self._file.kernel
        assert tuned
        inherited: dict[str, Any] = {
            "defines": tuned.defines | table.defines,
            "include_dirs": table.include_dirs + tuned.include_dirs,
        }
        if not table.source and not table.generator:
            inherited |= {"source": tuned.source, "language": tuned.language, "arrays": table.arrays or tuned.arrays}
        kernel = self._kernel(table.model_copy(update=inherited), "check.kernel")
        launch = read_reference_launch(table, self._file, find_language(kernel.language), self._origin)
        return ReferenceKernel(kernel, launch)
