"""A workload bound to one problem and one device: every expression has a value, given a config."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.values import Config, Key, Problem, Value, Wanted, format_config
from tunefleet.search.expressions.parse import Expression, Scope, whole_number
from tunefleet.search.objectives import Judge
from tunefleet.workloads.data_files import file_facts, files_of_problem, hashes_of_problem, shape_in_file
from tunefleet.workloads.digests import digest
from tunefleet.workloads.dtypes import fields_of, parse_dtype, to_scalar
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.model import Workload, expressions_in
from tunefleet.workloads.parts import Argument, Check
from tunefleet.workloads.plan import Plan, make_plan
from tunefleet.workloads.problems import expand_problems
from tunefleet.workloads.templates import fill_placeholders


class Instance:
    """Raises InputError if the workload refuses the problem. With `cold`, launches are timed on evicted data.

    Where the arguments depend on parameters, their types and shapes are known only in a `variant`, which has the values
    of those.
    """

    def __init__(
        self,
        workload: Workload,
        problem: Problem,
        facts: DeviceFacts | None = None,
        cold: bool = False,
        variant: Config | None = None,
    ) -> None:
        if cold and workload.command:
            raise InputError("--cache cold: a command has no arrays of ours that could be evicted")
        self.workload = workload
        self.problem = problem
        self.cold = cold
        self.variant = variant or {}
        self.facts = facts or DeviceFacts(**workload.language.usual_facts)
        self.arguments = {argument.name: argument for argument in workload.arguments}
        self.constants = [argument.name for argument in workload.arguments if argument.is_constant]
        known = Scope({**problem, **self.facts.names(), **self.variant}, workload.derived)
        self.scope = known.bind(file_facts(workload, known))
        for constraint in workload.problem_constraints:
            if not constraint.evaluate(self.scope):
                raise constraint.error(f"this does not hold for the problem {format_config(problem)}")
        self._last_work: dict[Key, dict[str, float]] = {}
        self._work_depends_on = _parameters_of_work(workload)
        self._last_variant: Instance | None = None
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self.alignments: dict[str, int] = {}
        self.overreads: dict[str, int] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        if variant or not workload.data_parameters:
            self._bind_arguments()

    def _bind_arguments(self) -> None:
        for name, argument in self.arguments.items():
            self.dtypes[name] = self._dtype(argument)
            self.alignments[name] = self._alignment(argument)
            self.overreads[name] = self._overread(argument)
            if argument.is_array and not argument.is_workspace:
                self.shapes[name] = self.shape_of(argument, self.scope)
        holders: list[Check | Argument] = [self.workload.check, *self.workload.arguments]
        for holder in holders:
            for tolerance in expressions_in([holder.rtol, holder.atol]):
                self.number(tolerance)  # This refuses a bad one before anything is built.

    def for_config(self, config: Config) -> "Instance":
        """Return the variant that has this config's arguments."""
        variant = {name: config[name] for name in self.workload.data_parameters}
        if repr(variant) == repr(self.variant):
            return self
        found = self._last_variant
        if not found or repr(found.variant) != repr(variant):
            found = self._last_variant = Instance(self.workload, self.problem, self.facts, self.cold, variant)
        return found

    def of(self, workload: Workload, facts: DeviceFacts | None = None) -> "Instance":
        """Return the same problem and variant of another workload, or on another device."""
        return Instance(workload, self.problem, facts or self.facts, self.cold, self.variant)

    @property
    def data_bytes(self) -> int:
        """The size of all its arrays, workspaces aside."""
        return sum(math.prod(shape) * self.dtypes[name].itemsize for name, shape in self.shapes.items())

    def resized(self, problem: Problem) -> "Instance | None":
        """Return the instance for another problem, or None if the workload refuses that."""
        scope = Scope(problem, self.workload.derived)
        scope = scope.bind(file_facts(self.workload, scope))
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
        workload = self.workload
        take_in_files(workload, [self.problem])
        needed = {*workload.kernel.files, *workload.kernel.data}
        if workload.command:
            needed.update(workload.bundle.files)
        if workload.check.kernel:
            needed.update(workload.check.kernel.kernel.files)
        if workload.check.verify or workload.kernel.generator:
            needed.update(workload.file_hashes.keys() - workload.file_fills.values())
        return self.of(replace(workload, bundle=workload.bundle.only(needed)))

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
        return parse_dtype(fill_placeholders(argument.type, self.scope), where, self.workload.structs)

    def shape_of(self, argument: Argument, scope: Scope) -> tuple[int, ...]:
        if not argument.shape:
            return shape_in_file(self.workload, argument.name, scope)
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
        """Return the number that fills an argument, or every field of its structs. It is None for any other fill."""
        if not isinstance(argument.fill, Expression):
            return None
        value = argument.fill.evaluate(self.scope)
        element = np.zeros((), self.dtypes[argument.name])
        try:
            for field in fields_of(element).values():
                field[...] = to_scalar(value, field.dtype)
        except ValueError as error:
            raise argument.fill.error(str(error)) from None
        return element

    def plan(self, config: Config) -> Plan:
        """Raises InputError if an expression has no usable value for this config."""
        return make_plan(self.for_config(config), config)

    def sources(self, config: Config) -> tuple[str, ...]:
        """Return the names of the files that this config is built from. There may be no such files."""
        workload = self.workload
        if not workload.kernel.family:
            return workload.kernel.sources
        scope = self.scope.bind(config)
        return tuple(workload.bundle.name(fill_placeholders(path, scope)) for path in workload.kernel.sources)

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
        kernel = self.workload.kernel
        missing = [name for name in self.sources(config) if kernel.family and name not in kernel.files]
        if missing:
            return f"there is no source {missing[0]}"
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

    def judge(self) -> Judge:
        return Judge(self.workload.objective, self.workload.metrics, self.scope, self.rates)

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
    answering_config = default if workload.needs_default else None
    parts: list[Any] = [workload.source_hash, problem, compiler, answering_config]
    if cold:
        parts.append("cold")
    if hashes := hashes_of_problem(workload, problem):
        parts.append(hashes)
    return digest(parts)


def edge_problems(workload: Workload, problem: Problem, sizes: Iterable[Wanted] | None = None) -> list[Problem]:
    """Return the problems that `check.sizes`, or these `sizes`, make of one."""
    if sizes is None:
        sizes = workload.edge_sizes
    problems = []
    for table in sizes:
        problems += expand_problems(workload, table, problem)
    return problems


def take_in_files(workload: Workload, problems: Iterable[Problem]) -> None:
    """Complete the bundle with the files that these problems and their edge sizes name."""
    if not workload.common_files:
        return
    for problem in problems:
        for each in [problem, *edge_problems(workload, problem)]:
            files_of_problem(workload, each)


def _parameters_of_work(workload: Workload) -> set[str]:
    inputs: set[str] = set()
    for amount in workload.work.values():
        inputs |= workload.inputs_of(amount)
    return inputs.intersection(workload.space.names)
