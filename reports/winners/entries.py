"""The model of a winners file, and what it answers. It imports nothing that is slow to load.

Everything that a workload's expressions say of a config is worked out when an entry is made, but for its `open` sizes.
So a size is a number, or the text of an expression in those.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.values import Config, Problem, Value
from tunefleet.search.expressions.operators import round_up
from tunefleet.search.expressions.parse import Expression, Scope, whole_number
from tunefleet.workloads.languages import ANY_COMPILER
from tunefleet.workloads.sized_launch import SizedLaunch

Size = int | str
_UNLIKE = 256
"""How many times apart two values count if one is not above zero. The templates have the same number."""


@dataclass(frozen=True, kw_only=True)
class Define:
    """A macro has a `text`, or else an `expression` that gives a whole number."""

    name: str
    text: str = ""
    expression: str = ""


@dataclass(frozen=True, kw_only=True)
class ShippedLaunch:
    """`threads` is rounded up to a multiple of `local`. `values` are expressions that may read `i` too."""

    function: str
    threads: list[Size] = field(default_factory=list)
    local: list[Size] = field(default_factory=list)
    shared_bytes: Size = 0
    timed: bool = True
    repeat: Size = 1
    values: dict[str, str] = field(default_factory=dict)
    swap: list[str] = field(default_factory=list)
    defines: list[Define] = field(default_factory=list)
    command: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ShippedArray:
    type: str
    shape: list[Size]
    depends_on_config: bool = False


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A config for `problem`, and for other values of the `open` sizes wherever all of `holds` is true.

    Unless it has `won`, it only stands in on those other sizes. `files_hash` is that of all it was tuned with.
    """

    device_class: str
    cache: str
    problem: Problem
    config: Config
    files_hash: str
    launches: list[ShippedLaunch]
    won: bool = True
    open: list[str] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)
    defines: list[Define] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    compiler: str = ""
    sources: list[str] = field(default_factory=list)
    link: list[str] = field(default_factory=list)
    generated: str = ""
    arrays: dict[str, ShippedArray] = field(default_factory=dict)

    @property
    def device(self) -> str:
        return self.device_class.rsplit(" | ", 3)[0]

    @property
    def version(self) -> str:
        """The part of `files_hash` that all problems share."""
        return self.files_hash.partition("+")[0]

    def distance(self, problem: Problem) -> float:
        """Return the product of the ratios of the open sizes, or infinity if another value differs."""
        distance = 1.0
        for name, tuned in sorted(self.problem.items()):
            if name in self.open:
                distance *= _ratio(problem[name], tuned)
            elif problem[name] != tuned:
                return math.inf
        return distance

    def suits(self, problem: Problem) -> bool:
        return all(_expression(condition).evaluate(problem) for condition in self.holds)


@dataclass(frozen=True, kw_only=True)
class Winners:
    """`problem` has the workload's own values. `order` lists its names and the parameters as the workload does.

    `devices` has the facts of each device class. A workload that is `builtin` comes with tunefleet. All entries are for
    one `objective`, which is empty for the plain one, and which `aims` has in parts.
    """

    workload: str
    language: str
    problem: Problem
    order: list[str]
    devices: dict[str, dict[str, Any]]
    entries: list[Entry]
    builtin: bool = False
    objective: str = ""
    aims: dict[str, Any] = field(default_factory=dict)

    @property
    def device_language(self) -> str:
        return ANY_COMPILER if any(entry.compiler for entry in self.entries) else self.language

    def in_order(self, values: dict[str, Value]) -> dict[str, Value]:
        return {name: values[name] for name in self.order if name in values}


def _ratio(a: Value, b: Value) -> float:
    if a == b:
        return 1
    if isinstance(a, str) or isinstance(b, str):
        return math.inf
    if min(a, b) <= 0:
        return _UNLIKE
    try:
        return max(a, b) / min(a, b)
    except OverflowError:
        return math.inf


def nearest_first(entries: Iterable[Entry], problem: Problem) -> Iterator[Entry]:
    """Yield those that serve a problem. Of several that are equally near, the first comes first."""
    by_distance = sorted(((entry.distance(problem), entry) for entry in entries), key=lambda pair: pair[0])
    return (entry for distance, entry in by_distance if distance < math.inf and entry.suits(problem))


def _expression(size: Size) -> Expression:
    return Expression(str(size), "the winners file")


def _number(size: Size, problem: Problem, least: int) -> int:
    return whole_number(_expression(size), Scope(problem), least)


def macros_for(defines: Iterable[Define], problem: Problem) -> dict[str, str]:
    macros = {}
    for define in defines:
        if define.expression:
            macros[define.name] = str(_number(define.expression, problem, least=-(2**63)))
        else:
            macros[define.name] = define.text
    return macros


def arrays_for(entry: Entry, problem: Problem) -> dict[str, dict[str, Any]]:
    """Return them as a `Choice` has them."""
    return {
        name: {"type": array.type, "shape": [_number(size, problem, least=0) for size in array.shape]}
        for name, array in entry.arrays.items()
    }


def launches_for(entry: Entry, problem: Problem, counts_blocks: bool) -> list[dict[str, Any]]:
    """Return them as a `Choice` has them."""
    repeats = [_number(launch.repeat, problem, least=0) for launch in entry.launches]
    if sum(repeats) > limits.LAUNCHES:
        raise InputError(f"a config may have at most {limits.LAUNCHES:,} launches, not {sum(repeats):,}")
    return [
        _sized(launch, repeat, problem, counts_blocks).as_json()
        for launch, repeat in zip(entry.launches, repeats, strict=True)
        if repeat
    ]


def _sized(launch: ShippedLaunch, repeat: int, problem: Problem, counts_blocks: bool) -> SizedLaunch:
    local = [_number(size, problem, least=1) for size in launch.local]
    threads = [_number(size, problem, least=1) for size in launch.threads]
    if local or counts_blocks:
        if len(local) != len(threads):
            raise InputError(f"the winners file: {launch.function} needs as many `local` sizes as `threads`")
        threads = list(map(round_up, threads, local))
    values = {}
    for name, text in launch.values.items():
        expression = _expression(text)
        values[name] = [expression.evaluate(problem | {"i": number}) for number in range(repeat)]
    return SizedLaunch(
        function=launch.function,
        arguments=(),
        global_size=tuple(threads),
        local_size=tuple(local),
        shared_bytes=_number(launch.shared_bytes, problem, least=0),
        counts_blocks=counts_blocks,
        stage="timed" if launch.timed else "before",
        repeat=repeat,
        values=values,
        swap=tuple(launch.swap),
        defines=macros_for(launch.defines, problem),
        command=launch.command,
    )


def require_workload(winners: Winners, name: str, file: object) -> None:
    if winners.workload != name:
        raise InputError(f"{file} has the winners of {winners.workload}, not of {name}")


def require_objective(winners: Winners, objective_key: str, file: object) -> None:
    """A winner answers only for the objective that it was tuned for."""
    if objective_key != winners.objective:
        own, asked = (key or "minimise time_ms" for key in (winners.objective, objective_key))
        mend = "Give its objective with --minimise, --maximise or --require, or use a file for each objective."
        raise InputError(f"{file} has winners that {own}, and not that {asked}. {mend}")
