"""A workload bound to one problem and one device: every expression has a value, given a config."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.values import Config, Key, Value, format_config
from tunefleet.search.expressions.operators import round_up
from tunefleet.search.expressions.parse import Expression, Scope, whole_number
from tunefleet.workloads.dtypes import parse_dtype, to_scalar
from tunefleet.workloads.model import PLACEHOLDER, Argument, DeviceFacts, Launch, Problem, Workload, digest
from tunefleet.workloads.problems import Wanted, expand_problems


@dataclass(frozen=True)
class SizedLaunch:
    """With no `local_size`, the driver chooses."""

    function: str
    arguments: tuple[str, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    shared_bytes: int = 0
    counts_blocks: bool = False
    """Whether its language's users think of it as a grid of blocks."""

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(threads // block for threads, block in zip(self.global_size, self.local_size, strict=True))

    def as_json(self) -> dict[str, Any]:
        described = {"function": self.function, "global": list(self.global_size), "local": list(self.local_size)}
        if not self.counts_blocks:
            return described
        return described | {"grid": list(self.grid), "block": list(self.local_size), "shared_bytes": self.shared_bytes}


@dataclass(frozen=True)
class Plan:
    """All that it takes to build and launch one config. `elements` has the size of each array argument."""

    instance: "Instance"
    defines: dict[str, str]
    flags: tuple[str, ...]
    launches: tuple[SizedLaunch, ...]
    scalars: dict[str, Any]
    elements: dict[str, int]


def c_text(value: Value) -> str:
    """Return a value as it appears in source code."""
    if isinstance(value, bool):
        return str(int(value))
    return str(value)


class Instance:
    """Raises InputError if the workload refuses the problem. With `cold`, launches are timed on evicted data."""

    def __init__(
        self, workload: Workload, problem: Problem, facts: DeviceFacts | None = None, cold: bool = False
    ) -> None:
        self.workload = workload
        self.problem = problem
        self.cold = cold
        self.facts = facts or DeviceFacts(**workload.language.usual_facts)
        self.scope = Scope({**problem, **self.facts.names()}, workload.derived)
        for constraint in workload.problem_constraints:
            if not constraint.evaluate(self.scope):
                raise constraint.error(f"this does not hold for the problem {format_config(problem)}")
        for tolerance in (workload.check.rtol, workload.check.atol):
            if tolerance:
                self.number(tolerance)  # This refuses a bad one before anything is built.
        self._last_work: dict[Key, dict[str, float]] = {}
        self._work_depends_on = _parameters_of_work(workload)
        self.arguments = {argument.name: argument for argument in workload.arguments}
        self.constants = [argument.name for argument in workload.arguments if argument.is_constant]
        self.dtypes = {name: self._dtype(argument) for name, argument in self.arguments.items()}
        self.alignments = {name: self._alignment(argument) for name, argument in self.arguments.items()}
        self.overreads = {name: self._overread(argument) for name, argument in self.arguments.items()}
        self.shapes = {
            name: self._shape(argument, self.scope)
            for name, argument in self.arguments.items()
            if argument.shape and not argument.is_workspace
        }

    @property
    def data_bytes(self) -> int:
        """The size of all its arrays, workspaces aside."""
        return sum(math.prod(shape) * self.dtypes[name].itemsize for name, shape in self.shapes.items())

    def resized(self, problem: Problem) -> "Instance | None":
        """Return the instance for another problem, or None if the workload refuses that."""
        scope = Scope(problem, self.workload.derived)
        if not all(constraint.evaluate(scope) for constraint in self.workload.problem_constraints):
            return None
        return Instance(self.workload, problem, self.facts, self.cold)

    def edges(self) -> Iterator["Instance"]:
        """Yield the instances for the other problems that a winner must solve, as far as the workload accepts them."""
        problems = edge_problems(self.workload, self.problem)
        instances = map(self.resized, problems)
        return (instance for instance in instances if instance is not None)

    def for_workers(self) -> "Instance":
        """Return the instance without the files that only the making of data needs."""
        bundle = self.workload.bundle.only(self.workload.kernel.files)
        workload = replace(self.workload, bundle=bundle)
        return Instance(workload, self.problem, self.facts, self.cold)

    def admits(self, config: Config) -> bool:
        """Whether the config passes the constraints and the mandatory checks. Its values need not be listed ones."""
        scope = self.scope.bind(config)
        try:
            return all(condition.evaluate(scope) for condition in self.workload.space.conditions)
        except InputError:
            return False

    def _alignment(self, argument: Argument) -> int:
        if not argument.align:
            return self.dtypes[argument.name].alignment
        align = whole_number(argument.align, self.scope)
        if align.bit_count() != 1 or align > 4096:
            raise argument.align.error(f"{align} is not a power of two from 1 to 4096")
        return align

    def _overread(self, argument: Argument) -> int:
        if not argument.overread:
            return 0
        size = whole_number(argument.overread, self.scope, 0)
        if size > 4096:
            raise argument.overread.error(f"{size:,} bytes is over the limit of 4,096")
        return size

    def _dtype(self, argument: Argument) -> np.dtype[Any]:
        where = f"{self.workload.origin}: arguments.{argument.name}.type"
        return parse_dtype(fill_placeholders(argument.type, self.scope), where)

    def _shape(self, argument: Argument, scope: Scope) -> tuple[int, ...]:
        minimum = 0 if argument.is_workspace else 1
        shape = tuple(whole_number(extent, scope, minimum) for extent in argument.shape)
        size = math.prod(shape) * self.dtypes[argument.name].itemsize
        if size > limits.BUFFER_BYTES:
            limit = limits.BUFFER_BYTES >> 30
            raise argument.shape[0].error(f"{size:,} bytes is over the limit of {limit} GiB for one argument")
        return shape

    def scalar(self, name: str, expression: Expression, scope: Scope) -> Any:
        """Return an expression's value in the type of the named argument."""
        value = expression.evaluate(scope)
        try:
            return to_scalar(value, self.dtypes[name])
        except ValueError as error:
            raise expression.error(str(error)) from None

    def constant_fill(self, argument: Argument) -> Any:
        """Return the number that fills an argument, or None if it is filled otherwise."""
        if isinstance(argument.fill, Expression):
            return self.scalar(argument.name, argument.fill, self.scope)
        return None

    def plan(self, config: Config) -> Plan:
        """Raises InputError if an expression has no usable value for this config."""
        scope = self.scope.bind(config)
        defines = self._defines(config, scope)
        launches = [launch for launch in self.workload.launches if not launch.when or launch.when.evaluate(scope)]
        if not launches:
            raise InputError(f"{self.workload.origin}: launch.when: no launch applies to {format_config(config)}")
        return Plan(
            instance=self,
            defines=defines,
            flags=self._flags(scope),
            launches=tuple(_sized(launch, scope, self.workload.language.counts_blocks) for launch in launches),
            scalars=self._scalars(scope),
            elements=self._elements(scope),
        )

    def _defines(self, config: Config, scope: Scope) -> dict[str, str]:
        defines = {name: c_text(value) for name, value in config.items()}
        for name, expression in self.workload.kernel.defines.items():
            value = expression.evaluate(scope)
            if isinstance(value, list):
                defines[name] = ", ".join(map(c_text, value))
            else:
                defines[name] = c_text(value)
        for name, text in defines.items():
            if "\n" in text or text.endswith("\\"):
                raise InputError(f"{self.workload.origin}: the value of {name} does not fit on one #define line")
        return defines

    def _scalars(self, scope: Scope) -> dict[str, Any]:
        scalars = {}
        for name, argument in self.arguments.items():
            if argument.value:
                scalars[name] = self.scalar(name, argument.value, scope)
        return scalars

    def _elements(self, scope: Scope) -> dict[str, int]:
        elements = {}
        for name, argument in self.arguments.items():
            if not argument.value:
                shape = self.shapes.get(name) or self._shape(argument, scope)
                elements[name] = max(1, math.prod(shape))
        return elements

    def _flags(self, scope: Scope) -> tuple[str, ...]:
        flags = []
        for flag in self.workload.kernel.flags:
            flags += self._flag_words(flag, scope)
        language = self.workload.language
        flags = [flag for flag in flags if flag not in language.idle_flags]
        return (*language.default_flags(flags), *flags)

    def _flag_words(self, flag: str, scope: Scope) -> list[str]:
        """A parameter may hold several flags, or none."""
        if not PLACEHOLDER.search(flag):
            return [flag]
        try:
            return shlex.split(fill_placeholders(flag, scope))
        except ValueError as error:
            raise InputError(f"{self.workload.origin}: kernel.flags: {flag}: {error}") from None

    def lacks(self, config: Config) -> str | None:
        """Return why the device cannot run this config, if it cannot."""
        for requirement in self.workload.space.requires:
            if requirement.evaluate(self.scope.bind(config)):
                continue
            reason = f'the device does not meet "{requirement.text}"'
            inputs = self.workload.inputs_of(requirement)
            used = {name: value for name, value in config.items() if name in inputs}
            if used:
                reason += f" with {format_config(used)}"
            return reason
        return None

    def rates(self, config: Config, time_ms: float | None) -> dict[str, float]:
        """Return `flops_per_s`, `bytes_per_s` and `elements_per_s`, as far as they are known."""
        if not time_ms or not self.workload.work:
            return {}
        # The work seldom depends on the config, so it is worth keeping from one call to the next.
        key = tuple([config[name] for name in self._work_depends_on])
        if key not in self._last_work:
            scope = self.scope.bind(config)
            amounts = {f"{name}_per_s": self.number(work, scope) for name, work in self.workload.work.items()}
            self._last_work = {key: amounts}
        return {name: amount / time_ms * 1e3 for name, amount in self._last_work[key].items()}

    def number(self, expression: Expression, scope: Scope | None = None) -> float:
        value = expression.evaluate(scope or self.scope)
        if not isinstance(value, int | float) or not 0 <= value < 1e300:
            raise expression.error(f"{value!r} is not a number from 0 up")
        return float(value)

    def fingerprint(self, compiler: str, default: Mapping[str, Value]) -> str:
        return fingerprint_of(self.workload, self.problem, compiler, default, self.cold)


def fingerprint_of(
    workload: Workload, problem: Problem, compiler: str, default: Mapping[str, Value] | None, cold: bool
) -> str:
    """Return a digest of all in a workload, and of a job's choices, that could change a result."""
    # The default config counts only where its output is the answer.
    answering_config = default if workload.unreferenced else None
    parts = [workload.source_hash, problem, compiler, answering_config]
    if cold:
        parts.append("cold")
    return digest(parts)


def edge_problems(workload: Workload, problem: Problem, sizes: Iterable[Wanted] | None = None) -> list[Problem]:
    """Return the problems that `check.sizes`, or these `sizes`, make of one."""
    if sizes is None:
        sizes = workload.edge_sizes
    problems = []
    for table in sizes:
        problems += expand_problems(workload, table, problem)
    return problems


def _parameters_of_work(workload: Workload) -> set[str]:
    inputs: set[str] = set()
    for amount in workload.work.values():
        inputs |= workload.inputs_of(amount)
    return inputs.intersection(workload.space.names)


def fill_placeholders(text: str, scope: Scope) -> str:
    return PLACEHOLDER.sub(lambda match: c_text(scope[match[1]]), text)


def _sized(launch: Launch, scope: Scope, counts_blocks: bool) -> SizedLaunch:
    global_size = tuple(whole_number(extent, scope) for extent in launch.global_size)
    local_size = tuple(whole_number(extent, scope) for extent in launch.local_size)
    if launch.grid:
        grid = [whole_number(extent, scope) for extent in launch.grid]
        global_size = tuple(blocks * threads for blocks, threads in zip(grid, local_size, strict=True))
    elif local_size:
        global_size = tuple(map(round_up, global_size, local_size))
    shared_bytes = whole_number(launch.shared_bytes, scope, 0) if launch.shared_bytes else 0
    function = fill_placeholders(launch.function, scope)
    return SizedLaunch(function, launch.arguments, global_size, local_size, shared_bytes, counts_blocks)
