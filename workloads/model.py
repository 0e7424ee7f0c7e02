"""A workload: a kernel with its parameters, arguments and correct answer."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Literal

from tunefleet.core.errors import InputError
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression, Scope, definitions_used
from tunefleet.search.objectives import METER_METRICS, PLAIN, Objective
from tunefleet.workloads.blockings import BlockingRules
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.commands import Command, names_in
from tunefleet.workloads.digests import digest
from tunefleet.workloads.dtypes import Structs
from tunefleet.workloads.languages import ANY_COMPILER, Language, find_language
from tunefleet.workloads.templates import placeholders_in

Access = Literal["in", "out", "inout", "scratch", "local"]


@dataclass(frozen=True)
class Function:
    """A function in one of the workload's Python files."""

    file: str
    name: str


@dataclass(frozen=True)
class ArrayFile:
    """A `.npy` file in the bundle. Its name may hold `{NAME}`."""

    file: str


@dataclass(frozen=True)
class Range:
    """Random values between these. Integers may equal `high` too."""

    low: Expression
    high: Expression


@dataclass(frozen=True)
class Recipe:
    """How a T1 file makes an array. `source` is a generator's expression in `i`, or a raw file's name."""

    kind: Literal["constant", "uniform", "normal", "generator", "raw"]
    value: float = 0
    seed: int | None = None
    source: str = ""


@dataclass(frozen=True)
class Tolerance:
    """With `in_sum`, `atol` also bounds the sum of all absolute errors."""

    rtol: float
    atol: float
    in_sum: bool = False


@dataclass(frozen=True)
class Budget:
    """What a file asks for, unless the command says otherwise. The first limit that is reached ends the search."""

    count: int | None
    fraction: float | None
    seconds: float | None


@dataclass(frozen=True)
class Argument:
    """A scalar has a `value`; an array has a `shape`. With no `fill`, an input is random.

    The kernel may write to an `unchecked` array, but what it leaves there is no result. An input that `is_constant` is
    copied into the kernel's variable of the same name, and is passed only if a launch lists it. One that `is_null` has
    neither a value nor a shape. `valid` says how much of an output counts: an expression, or another output's name.
    """

    name: str
    type: str
    value: Expression | None = None
    shape: tuple[Expression, ...] = ()
    access: Access = "in"
    fill: Expression | Function | ArrayFile | Range | Recipe | None = None
    align: Expression | None = None
    overread: Expression | None = None
    unchecked: bool = False
    is_constant: bool = False
    is_null: bool = False
    is_column_major: bool = False
    is_unordered: bool = False
    valid: Expression | str | None = None
    rtol: Expression | None = None
    atol: Expression | None = None

    @property
    def is_array(self) -> bool:
        return bool(self.shape) or isinstance(self.fill, ArrayFile)

    @property
    def order(self) -> Literal["C", "F"]:
        return "F" if self.is_column_major else "C"

    @property
    def is_input(self) -> bool:
        return self.is_array and self.access in ("in", "inout")

    @property
    def is_output(self) -> bool:
        return self.access in ("out", "inout") and not self.unchecked

    @property
    def is_workspace(self) -> bool:
        """Whether it is only room for the kernel to work in, so that its size may depend on the config."""
        return self.access in ("scratch", "local")


@dataclass(frozen=True)
class Launch:
    """Unless it is a call, it has a `global_size` in threads or a `grid` of blocks. `function` may hold `{NAME}`.

    `values` are those of scalar arguments, and may read `i`, the number of the repeat.
    """

    function: str
    arguments: tuple[str, ...]
    global_size: tuple[Expression, ...] = ()
    local_size: tuple[Expression, ...] = ()
    when: Expression | None = None
    shared_bytes: Expression | None = None
    grid: tuple[Expression, ...] = ()
    is_untimed: bool = False
    repeat: Expression | None = None
    values: Mapping[str, Expression] = field(default_factory=dict)
    swap: tuple[str, ...] = ()
    defines: Mapping[str, Expression] = field(default_factory=dict)


@dataclass(frozen=True)
class Kernel:
    """`sources` are compiled, joined in order. `files` are those, all that they include, and library files.

    `sources`, `flags` and `compiler` may hold `{NAME}`. `family` has all the files that such sources can name. A
    `generator` gives the text in place of sources. The files in `link` are compiled apart. The parameters in
    `not_macros` are declared by the source, as those of a template. `arrays` names the library whose arrays a Python
    kernel gets, unless that is NumPy, and `data` has the files that it may open. `returns` is the name under which a
    native function's value is a metric.
    """

    language: str
    sources: tuple[str, ...]
    files: tuple[str, ...]
    flags: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    defines: Mapping[str, Expression] = field(default_factory=dict)
    family: tuple[str, ...] = ()
    generator: Function | None = None
    compiler: str = ""
    link: tuple[str, ...] = ()
    not_macros: tuple[str, ...] = ()
    arrays: str = ""
    data: tuple[str, ...] = ()
    returns: str = ""


@dataclass(frozen=True)
class ReferenceKernel:
    """A plain kernel that takes the workload's arguments, and gives the answers."""

    kernel: Kernel
    launch: Launch


@dataclass(frozen=True)
class Check:
    """`verify` judges the outputs in place of a comparison. If it `is_off`, nothing does.

    What a command prints must match `expect`, and the `files` that it writes must equal the default config's.
    """

    reference: Function | Mapping[str, Recipe] | None = None
    rtol: Expression | None = None
    atol: Expression | None = None
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    verify: Function | None = None
    kernel: ReferenceKernel | None = None
    is_off: bool = False
    expect: str = ""
    files: tuple[str, ...] = ()

    @property
    def verified(self) -> str:
        """What outputs are compared with, in the store's words."""
        if self.is_off:
            return "none"
        if self.verify:
            return "verify"
        if self.expect and not self.files:
            return "expect"
        return "reference" if self.reference or self.kernel else "default"


@dataclass(frozen=True)
class SpaceRules:
    parameters: Mapping[str, tuple[Value, ...] | Expression] = field(default_factory=dict)
    constraints: tuple[Expression, ...] = ()
    requires: tuple[Expression, ...] = ()
    default: Mapping[str, Value] = field(default_factory=dict)
    blocking: BlockingRules | None = None
    score: Expression | None = None

    @property
    def names(self) -> tuple[str, ...]:
        if self.blocking:
            return (*self.blocking.names, *self.parameters)
        return tuple(self.parameters)

    @property
    def conditions(self) -> list[Expression]:
        """All that a config must pass, even one whose values are not listed."""
        conditions = list(self.constraints)
        if self.blocking:
            conditions += self.blocking.mandatory
        return conditions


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
        return find_language(self.kernel.language).variant(self.kernel.arrays, has_grid)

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
