"""A workload: a kernel with its parameters, arguments and correct answer."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Literal

from tunefleet.core.errors import InputError
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.workloads.blockings import BlockingRules
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.languages import Language, find_language

Access = Literal["in", "out", "inout", "scratch", "local"]
Problem = dict[str, Value]

PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class DeviceFacts:
    """What expressions can read as `device.*`. The defaults stand in where there is no device to ask."""

    kind: str = "cpu"
    name: str = "generic"
    vendor: str = "generic"
    compute_units: int = 1
    max_work_group_size: int = 1024
    local_mem_size: int = 48 << 10
    vector_width: int = 4
    features: tuple[str, ...] = ()
    arch: str = ""
    warp_size: int = 0

    @classmethod
    def from_json(cls, facts: dict[str, Any]) -> "DeviceFacts":
        return replace(cls(**facts), features=tuple(facts["features"]))

    def names(self) -> dict[str, Any]:
        """Return the facts as expressions see them."""
        names = {f"device.{name}": value for name, value in vars(self).items()}
        names["device.features"] = list(self.features)
        return names


@dataclass(frozen=True)
class Function:
    """A function in one of the workload's Python files."""

    file: str
    name: str


@dataclass(frozen=True)
class ArrayFile:
    """A `.npy` file in the bundle."""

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
    copied into the kernel's variable of the same name, and is passed only if a launch lists it.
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

    @property
    def is_input(self) -> bool:
        return self.value is None and self.access in ("in", "inout")

    @property
    def is_output(self) -> bool:
        return self.access in ("out", "inout") and not self.unchecked

    @property
    def is_workspace(self) -> bool:
        """Whether it is only room for the kernel to work in, so that its size may depend on the config."""
        return self.access in ("scratch", "local")


@dataclass(frozen=True)
class Launch:
    """Unless it is a call, it has a `global_size` in threads or a `grid` of blocks. `function` may hold `{NAME}`."""

    function: str
    arguments: tuple[str, ...]
    global_size: tuple[Expression, ...] = ()
    local_size: tuple[Expression, ...] = ()
    when: Expression | None = None
    shared_bytes: Expression | None = None
    grid: tuple[Expression, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """`sources` are compiled, joined in order. `files` are those, all that they include, and library files."""

    language: str
    sources: tuple[str, ...]
    files: tuple[str, ...]
    flags: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    defines: Mapping[str, Expression] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    reference: Function | Mapping[str, Recipe] | None = None
    rtol: Expression | None = None
    atol: Expression | None = None
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)

    @property
    def verified(self) -> str:
        """What outputs are compared with, in the store's words."""
        return "reference" if self.reference else "default"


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

    @property
    def language(self) -> Language:
        return find_language(self.kernel.language)

    @property
    def path(self) -> str | None:
        """Where its file lies, if it was read from one."""
        if not self.bundle.folder:
            return None
        return str(self.bundle.folder.absolute() / self.entry)

    @property
    def unreferenced(self) -> list[str]:
        """The outputs that have no reference, and so are compared with the default config's."""
        reference = self.check.reference
        if isinstance(reference, Function):
            return []
        recipes = reference or {}
        return [argument.name for argument in self.arguments if argument.is_output and argument.name not in recipes]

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
        parts = [self.kernel, self.launches, self.arguments, self.check]
        files = {name: sha256 for name, sha256 in self.file_hashes.items() if name != self.entry}
        # With no reference, the default config's output is the answer.
        default = None if self.check.reference else self.space.default
        return digest([parts, self._derived_used_by(parts), files, default])

    def _derived_used_by(self, parts: Any) -> dict[str, Expression]:
        """Return the derived values that these parts of the model, or the workload's code, may use."""
        pending = self._names_outside_expressions()
        for expression in expressions_in(parts):
            pending |= expression.names
        used = {}
        while pending:
            name = pending.pop()
            if name in self.derived and name not in used:
                used[name] = self.derived[name]
                pending |= used[name].names
        return used

    @cached_property
    def file_hashes(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in self.bundle.files.items()}

    def _names_outside_expressions(self) -> set[str]:
        """A value may be named by a placeholder, or by a parameter of a Python function."""
        types = [argument.type for argument in self.arguments]
        functions = [launch.function for launch in self.launches]
        templates = " ".join([*self.kernel.flags, *types, *functions])
        code = " ".join(self.bundle.text(name) for name in self.bundle.files if name.endswith(".py"))
        return {*PLACEHOLDER.findall(templates), *re.findall(r"\w+", code)}

    def inputs_of(self, expression: Expression) -> frozenset[str]:
        """Return the problem values, parameters and device facts that an expression rests on."""
        return Scope(derived=self.derived).inputs(expression.names)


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


def digest(value: Any) -> str:
    """Return a short hash of JSON values and parts of the model. Stores keep it, and the names of fields count."""
    text = json.dumps(value, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _as_json(part: Any) -> Any:
    if isinstance(part, Expression):
        return part.text
    # Unset fields are left out, so that a field that a later version adds makes no stored trial stale.
    return {name: value for name, value in vars(part).items() if value}
