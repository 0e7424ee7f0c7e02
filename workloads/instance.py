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

    def as_json(self) -> dict[str, Any]:
        return {"function": self.function, "global": list(self.global_size), "local": list(self.local_size)}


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
    return str(int(value) if isinstance(value, bool) else value)


class Instance:
    """Raises InputError if the workload refuses the problem. With `cold`, launches are timed on evicted data."""

    def __init__(
        self, workload: Workload, problem: Problem, facts: DeviceFacts | None = None, cold: bool = False
    ) -> None:
        self.workload = workload
        self.problem = problem
        self.cold = cold
        self.facts = facts or DeviceFacts()
        self.scope = Scope({**problem, **self.facts.names()}, workload.derived)
        for constraint in workload.problem_constraints:
            if not constraint.evaluate(self.scope):
                raise constraint.error(f"this does not hold for the problem {format_config(problem)}")
        for tolerance in filter(None, (workload.check.rtol, workload.check.atol)):
            self.number(tolerance)
        self._work: dict[Key, dict[str, float]] = {}
        work_inputs = {name for each in workload.work.values() for name in workload.inputs_of(each)}
        self._work_depends_on = work_inputs.intersection(workload.space.names)
        self.arguments = {argument.name: argument for argument in workload.arguments}
        self.dtypes = {name: self._dtype(argument) for name, argument in self.arguments.items()}
        self.alignments = {name: self._alignment(argument) for name, argument in self.arguments.items()}
        self.overreads = {name: self._overread(argument) for name, argument in self.arguments.items()}
        self.shapes = {
            name: self._shape(argument, self.scope)
            for name, argument in self.arguments.items()
            if argument.shape and argument.access not in ("scratch", "local")
        }

    def resized(self, problem: Problem) -> "Instance | None":
        """Return the instance for another problem, or None if the workload refuses that."""
        scope = Scope(problem, self.workload.derived)
        if not all(constraint.evaluate(scope) for constraint in self.workload.problem_constraints):
            return None
        return Instance(self.workload, problem, self.facts, self.cold)

    def edges(self) -> Iterator["Instance"]:
        """Yield the instances for the other problems that a winner must solve, as far as the workload accepts them."""
        problems = edge_problems(self.workload, self.problem)
        return filter(None, map(self.resized, problems))

    def for_workers(self) -> "Instance":
        """Return the instance without the files that only the making of data needs."""
        workload = replace(self.workload, bundle=self.workload.bundle.only(self.workload.kernel.files))
        return Instance(workload, self.problem, self.facts, self.cold)

    def admits(self, config: Config) -> bool:
        """Whether the config passes the constraints and the mandatory checks. Its values need not be listed ones."""
        scope = self.scope.bind(config)
        try:
            return all(each.evaluate(scope) for each in self.workload.space.conditions)
        except InputError:
            return False

    def _alignment(self, argument: Argument) -> int:
        if not argument.align:
            return self.dtypes[argument.name].alignment
        if (align := whole_number(argument.align, self.scope)).bit_count() != 1 or align > 4096:
            raise argument.align.error(f"{align} is not a power of two from 1 to 4096")
        return align

    def _overread(self, argument: Argument) -> int:
        if not argument.overread:
            return 0
        if (size := whole_number(argument.overread, self.scope, 0)) > 4096:
            raise argument.overread.error(f"{size:,} bytes is over the limit of 4,096")
        return size

    def _dtype(self, argument: Argument) -> np.dtype[Any]:
        where = f"{self.workload.origin}: arguments.{argument.name}.type"
        return parse_dtype(_insert(argument.type, self.scope), where)

    def _shape(self, argument: Argument, scope: Scope) -> tuple[int, ...]:
        minimum = 0 if argument.access in ("scratch", "local") else 1
        shape = tuple(whole_number(extent, scope, minimum) for extent in argument.shape)
        if (size := math.prod(shape) * self.dtypes[argument.name].itemsize) > limits.BUFFER_BYTES:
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
        return self.scalar(argument.name, argument.fill, self.scope) if isinstance(argument.fill, Expression) else None

    def plan(self, config: Config) -> Plan:
        scope, kernel = self.scope.bind(config), self.workload.kernel
        defines = {name: c_text(value) for name, value in config.items()}
        for name, expression in kernel.defines.items():
            value = expression.evaluate(scope)
            defines[name] = ", ".join(map(c_text, value)) if isinstance(value, list) else c_text(value)
        if broken := [name for name, text in defines.items() if "\n" in text or text.endswith("\\")]:
            raise InputError(f"{self.workload.origin}: the value of {broken[0]} does not fit on one #define line")
        active = [launch for launch in self.workload.launches if not launch.when or launch.when.evaluate(scope)]
        if not active:
            raise InputError(f"{self.workload.origin}: launch.when: no launch applies to {format_config(config)}")
        arguments = self.arguments.items()
        return Plan(
            instance=self,
            defines=defines,
            flags=self._flags(scope),
            launches=tuple(_size(launch, scope) for launch in active),
            scalars={name: self.scalar(name, each.value, scope) for name, each in arguments if each.value},
            elements={
                name: max(1, math.prod(self.shapes.get(name) or self._shape(each, scope)))
                for name, each in arguments
                if not each.value
            },
        )

    def _flags(self, scope: Scope) -> tuple[str, ...]:
        flags = [word for flag in self.workload.kernel.flags for word in self._flag_words(flag, scope)]
        return (*self.workload.language.default_flags(flags), *flags)

    def _flag_words(self, flag: str, scope: Scope) -> list[str]:
        """A parameter may hold several flags, or none."""
        try:
            return shlex.split(_insert(flag, scope)) if PLACEHOLDER.search(flag) else [flag]
        except ValueError as error:
            raise InputError(f"{self.workload.origin}: kernel.flags: {flag}: {error}") from None

    def lacks(self, config: Config) -> str | None:
        """Return why the device cannot run this config, if it cannot."""
        for requirement in self.workload.space.requires:
            if not requirement.evaluate(self.scope.bind(config)):
                used = {name: value for name, value in config.items() if name in self.workload.inputs_of(requirement)}
                values = f" with {format_config(used)}" if used else ""
                return f'the device does not meet "{requirement.text}"{values}'
        return None

    def rates(self, config: Config, time_ms: float | None) -> dict[str, float]:
        """Return `flops_per_s`, `bytes_per_s` and `elements_per_s`, as far as they are known."""
        if not time_ms or not self.workload.work:
            return {}
        key = tuple([config[name] for name in self._work_depends_on])
        if key not in self._work:
            scope = self.scope.bind(config)
            self._work = {key: {f"{name}_per_s": self.number(work, scope) for name, work in self.workload.work.items()}}
        return {name: amount / time_ms * 1e3 for name, amount in self._work[key].items()}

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
    parts = [workload.source_hash, problem, compiler, default if workload.unreferenced else None]
    return digest([*parts, "cold"] if cold else parts)


def edge_problems(workload: Workload, problem: Problem, sizes: Iterable[Wanted] | None = None) -> list[Problem]:
    """Return the problems that `check.sizes`, or these `sizes`, make of one."""
    tables = workload.edge_sizes if sizes is None else sizes
    return [each for table in tables for each in expand_problems(workload, table, problem)]


def _insert(text: str, scope: Scope) -> str:
    return PLACEHOLDER.sub(lambda match: c_text(scope[match[1]]), text)


def _size(launch: Launch, scope: Scope) -> SizedLaunch:
    sizes = tuple(whole_number(extent, scope) for extent in launch.global_size)
    local = tuple(whole_number(extent, scope) for extent in launch.local_size)
    return SizedLaunch(launch.function, launch.arguments, tuple(map(round_up, sizes, local)) if local else sizes, local)
