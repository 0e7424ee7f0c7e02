"""The parts of a workload: its kernel, launches, arguments, check and space."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.blockings import BlockingRules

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
