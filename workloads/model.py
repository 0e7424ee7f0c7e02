"""A workload: a kernel with its parameters, arguments and correct answer."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression, Scope, definitions_used
from tunefleet.search.objectives import METER_METRICS, PLAIN, Objective
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.commands import Command, names_in
from tunefleet.workloads.digests import digest
from tunefleet.workloads.dtypes import Structs
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import ANY_COMPILER, find_language, variant_of
from tunefleet.workloads.parts import (
    Argument,
    ArrayFile,
    Budget,
    Check,
    Function,
    Kernel,
    Launch,
    SpaceRules,
)
from tunefleet.workloads.templates import placeholders_in


@dataclass(frozen=True, eq=False)
class Workload:
    """`origin` is what the user named it by, and `entry` is the workload file's name in the bundle.

    `takes` has the names that each of its Python functions asks for. `problems` are the rows of its list of problems.
    If `unrunnable` gives a reason, it has only a space.
    """

    name: str
    origin: str
    entry: str
    bundle: Bundle = field(repr=False)
    kernel: Kernel
    space: SpaceRules
    launches: tuple[Launch, ...]
    arguments: tuple[Argument, ...]
    check: Check
    description: str = ""
    problem: Mapping[str, Value] = field(default_factory=dict)
    problem_constraints: tuple[Expression, ...] = ()
    derived: Mapping[str, Expression] = field(default_factory=dict)
    edge_sizes: tuple[Mapping[str, Sequence[Value]], ...] = ()
    work: Mapping[str, Expression] = field(default_factory=dict)
    budget: Budget | None = None
    unrunnable: str = ""
    structs: Structs = field(default_factory=dict)
    takes: Mapping[Function, frozenset[str]] = field(default_factory=dict)
    problems: tuple[Mapping[str, Value], ...] = ()
    common_files: frozenset[str] | None = None
    """If a problem names further files, these are the ones that every problem has."""
    command: Command | None = None
    """With one, `kernel` has only the files, and there are no arguments."""
    metrics: Mapping[str, Expression] = field(default_factory=dict)
    objective: Objective = PLAIN
    call_of: str = ""
    """If `autotune` made it for one call, the digest of the function. The workloads of all its calls share that."""

    @property
    def language(self) -> Language:
        has_grid = any(launch.grid for launch in self.launches)
        return variant_of(find_language(self.kernel.language), self.kernel.arrays, has_grid)

    @property
    def device_language(self) -> str:
        """The language whose devices run it. With a compiler of its own, those are the bare processors."""
        return ANY_COMPILER if self.kernel.compiler else self.language.name

    @property
    def path(self) -> str | None:
        """Where its file lies, if it was read from one."""
        if not self.bundle.folder:
            return None
        return str(self.bundle.folder.absolute() / self.entry)

    @property
    def answered(self) -> list[str]:
        """The outputs that need an answer: to be compared with, or because `verify` asks for it."""
        check = self.check
        if check.is_off or (check.verify and "expected" not in self.takes[check.verify]):
            return []
        return [argument.name for argument in self.arguments if argument.is_output]

    @property
    def unreferenced(self) -> list[str]:
        """The outputs that have no reference, and so take the default config's as their answer."""
        if self.command:
            return list(self.check.files)
        reference = self.check.reference
        if isinstance(reference, Function) or self.check.kernel:
            return []
        return [name for name in self.answered if name not in (reference or {})]

    @property
    def needs_default(self) -> bool:
        """Whether the answers depend on the default config. A reference kernel is built with its macros."""
        return bool(self.unreferenced or self.check.kernel)

    @property
    def file_fills(self) -> dict[str, str]:
        """The file of each argument that is filled from one."""
        return {each.name: each.fill.file for each in self.arguments if isinstance(each.fill, ArrayFile)}

    @cached_property
    def data_parameters(self) -> tuple[str, ...]:
        """The parameters on which the arguments and the answers depend. Configs that agree in them share their data."""
        names = set(placeholders_in([*(each.type for each in self.arguments), *self.file_fills.values()]))
        parts: list[Any] = [self.check.rtol, self.check.atol]
        functions: list[Any] = [self.check.reference]
        for each in self.arguments:
            parts += [each.fill, each.align, each.overread, each.valid, each.rtol, each.atol]
            parts.append(() if each.is_workspace else each.shape)
            functions.append(each.fill)
        values = {each.name: each.value for each in self.arguments}
        for function in functions:
            taken = self.takes[function] if isinstance(function, Function) else frozenset()
            parts += [values[name] for name in taken & values.keys()]
            names |= taken - values.keys()
        names.update(*(expression.names for expression in expressions_in(parts)))
        inputs = Scope(derived=self.derived).inputs(frozenset(names))
        return tuple(name for name in self.space.names if name in inputs)

    def unchecked(self) -> "Workload":
        """Return the workload with no comparison of its outputs. It has another hash."""
        return replace(self, check=Check(is_off=True))

    def as_reference(self) -> "Workload":
        """Return the workload whose kernel is this one's `check.kernel`."""
        assert self.check.kernel
        return replace(self, kernel=self.check.kernel.kernel, launches=(self.check.kernel.launch,))

    @property
    def has_code(self) -> bool:
        """Whether making its data runs Python code."""
        if isinstance(self.check.reference, Function):
            return True
        return any(isinstance(argument.fill, Function) for argument in self.arguments)

    def require_kernel(self) -> None:
        if self.unrunnable:
            raise InputError(f"{self.unrunnable}\nSo this cannot be run, though `tune space` shows its space.")

    @cached_property
    def source_hash(self) -> str:
        """A digest of all in the workload's files that could change a result. Lists of values are left out."""
        if self.call_of:
            return self.call_of
        parts: list[Any] = [self.kernel, self.launches, self.arguments, self.check]
        if self.command:
            parts.append(self.command)
        if self.structs:
            parts.append([[name, list(fields.items())] for name, fields in self.structs.items()])
        files = {name: sha256 for name, sha256 in self.file_hashes.items() if name != self.entry}
        # With no reference, the default config's output is the answer.
        has_own_answers = self.check.reference or (self.command and not self.needs_default)
        default = None if has_own_answers else self.space.default
        return digest([parts, self._derived_used_by(parts), files, default])

    def _derived_used_by(self, parts: Any) -> dict[str, Expression]:
        """Return the derived values that these parts of the model, or the workload's code, may use."""
        names = self._names_outside_expressions()
        for expression in expressions_in(parts):
            names |= expression.names
        return definitions_used(names, self.derived)

    @cached_property
    def file_hashes(self) -> dict[str, str]:
        """The files that only some problems name are left out. They count in those problems' fingerprints."""
        return {name: self.bundle.sha256(name) for name in self.common_files or self.bundle.files}

    @property
    def named_by_command(self) -> frozenset[str]:
        """The parameters and other values that are put into a command and its checks."""
        if not self.command:
            return frozenset()
        return names_in([*self.command.templates, self.check.expect, *self.check.files])

    def _names_outside_expressions(self) -> set[str]:
        """A value may be named by a placeholder, or by a parameter of a Python function."""
        if self.command:
            return set(self.named_by_command)
        types = [argument.type for argument in self.arguments]
        functions = [launch.function for launch in self.launches]
        templates = [*self.kernel.flags, *self.kernel.sources, self.kernel.compiler, *types, *functions]
        templates += self.file_fills.values()
        code = " ".join(self.bundle.text(name) for name in self.bundle.files if name.endswith(".py"))
        return {*placeholders_in(templates), *re.findall(r"\w+", code)}

    def inputs_of(self, expression: Expression) -> frozenset[str]:
        """Return the problem values, parameters and device facts that an expression rests on."""
        return Scope(derived=self.derived).inputs(expression.names)

    @cached_property
    def _objective_formulas(self) -> dict[str, Expression]:
        """The definitions on which the objective rests."""
        rates = {f"{name}_per_s": amount for name, amount in self.work.items()}
        return definitions_used(self.objective.names, {**self.derived, **rates, **self.metrics})

    @cached_property
    def needed_metrics(self) -> frozenset[str]:
        """What a trial must have measured to be judged by the objective."""
        formulas = self._objective_formulas
        names = self.objective.names.union(*(formula.names for formula in formulas.values()))
        values = {*self.problem, *self.space.names, *formulas}
        return frozenset(name for name in names - values if "." not in name)

    @cached_property
    def metered(self) -> tuple[str, ...]:
        """The metrics that its trials get from a meter: none, unless the objective needs one that no command prints."""
        printed = self.command.metrics if self.command else ()
        names = tuple(name for name in METER_METRICS if name not in printed)
        return names if self.needed_metrics.intersection(names) else ()

    @cached_property
    def objective_key(self) -> str:
        """Says all that the objective means, and is empty for the plain one. A winner answers only under its key."""
        if self.objective.is_plain:
            return ""
        parts = [str(self.objective)]
        for name, formula in sorted(self._objective_formulas.items()):
            is_rate = name not in self.metrics and name not in self.derived
            parts.append(f"where {name} {'counts' if is_rate else '='} {ast.unparse(formula.tree)}")
        return ", ".join(parts)


def expressions_in(part: Any) -> Iterator[Expression]:
    """Return every expression in a part of the model, however deep."""
    if isinstance(part, Expression):
        yield part
    elif is_dataclass(part):
        for member in fields(part):
            yield from expressions_in(getattr(part, member.name))
    elif isinstance(part, Mapping):
        yield from expressions_in(list(part.values()))
    elif isinstance(part, list | tuple):
        for item in part:
            yield from expressions_in(item)
