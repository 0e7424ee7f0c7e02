"""All that it takes to build and launch one config."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.values import Config, format_config
from tunefleet.search.expressions.operators import round_up
from tunefleet.search.expressions.parse import Expression, Scope, whole_number
from tunefleet.workloads.dtypes import to_scalar
from tunefleet.workloads.parts import Launch
from tunefleet.workloads.sized_launch import SizedLaunch, Stage
from tunefleet.workloads.templates import PLACEHOLDER, c_text, fill_placeholders

if TYPE_CHECKING:
    from tunefleet.workloads.instance import Instance


class Call(NamedTuple):
    """One repeat of the launch in position `launch`.

    Each of its `arguments` is the name of an array's buffer, a value, or None for a null pointer.
    """

    launch: int
    stage: Stage
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Plan:
    """`elements` has the size of each array argument. If a generator gives the source, `generated` is to hold that."""

    instance: "Instance"
    config: Config
    sources: tuple[str, ...]
    compiler: str
    defines: dict[str, str]
    flags: tuple[str, ...]
    launches: tuple[SizedLaunch, ...]
    scalars: dict[str, Any]
    shapes: dict[str, tuple[int, ...]]
    generated: str = ""

    @cached_property
    def elements(self) -> dict[str, int]:
        return {name: max(1, prod(shape)) for name, shape in self.shapes.items()}

    def arrays(self) -> dict[str, dict[str, Any]]:
        """Return each array's `type` and `shape`, as a program needs them to allocate it."""
        arrays = {}
        for name, shape in self.shapes.items():
            dtype = self.instance.dtypes[name]
            declared = fill_placeholders(self.instance.arguments[name].type, self.instance.scope)
            arrays[name] = {"type": declared if dtype.names else dtype.name, "shape": list(shape)}
        return arrays

    @cached_property
    def calls(self) -> list[Call]:
        buffers = {name: name for name in self.shapes}
        dtypes = self.instance.dtypes
        calls = []
        for position, launch in enumerate(self.launches):
            for repeat in range(launch.repeat):
                own = {name: to_scalar(values[repeat], dtypes[name]) for name, values in launch.values.items()}
                passed = {**self.scalars, **own, **buffers}
                calls.append(Call(position, launch.stage, tuple(map(passed.get, launch.arguments))))
                _swap(buffers, launch.swap)
        return calls

    @cached_property
    def last_buffers(self) -> dict[str, str]:
        """The buffer that has each array's name when all launches have run."""
        buffers = {name: name for name in self.shapes}
        for launch in self.launches:
            if launch.repeat % 2:
                _swap(buffers, launch.swap)
        return buffers

    def builds(self) -> tuple[list["Plan"], list[int]]:
        """Launches that have other macros are built apart. Return a plan for each build, and each launch's build."""
        keys = [tuple(launch.defines.items()) for launch in self.launches]
        distinct = list(dict.fromkeys(keys))
        plans = []
        for key in distinct:
            launches = tuple(launch for launch, own in zip(self.launches, keys, strict=True) if own == key)
            plans.append(replace(self, defines=self.defines | dict(key), launches=launches))
        return plans, list(map(distinct.index, keys))


def _swap(buffers: dict[str, str], names: tuple[str, ...]) -> None:
    if names:
        first, second = names
        buffers[first], buffers[second] = buffers[second], buffers[first]


def make_plan(instance: "Instance", config: Config) -> Plan:
    """`instance` is the config's variant."""
    workload = instance.workload
    kernel = workload.kernel
    scope = instance.scope.bind(config)
    if workload.command:
        return _command_plan(instance, config, workload.command.bound(scope))
    arguments = instance.arguments.items()
    macros = {name: c_text(value) for name, value in config.items() if name not in kernel.not_macros}
    plan = Plan(
        instance=instance,
        config=config,
        sources=instance.sources(config),
        compiler=fill_placeholders(kernel.compiler, scope),
        defines=_one_line_each(macros | macros_of(kernel.defines, scope), workload.origin),
        flags=_flags(instance, scope),
        launches=_with_metric(list(_launches(instance, scope)), kernel.returns),
        scalars={name: instance.scalar(name, each.value, scope) for name, each in arguments if each.value},
        shapes={
            name: instance.shapes.get(name) or instance.shape_of(each, scope)
            for name, each in arguments
            if each.is_array
        },
    )
    if not any(launch.stage == "timed" for launch in plan.launches):
        raise InputError(f"{workload.origin}: launch.when: no launch applies to {format_config(config)}, and is timed")
    _require_alike_swaps(plan)
    return plan


def _command_plan(instance: "Instance", config: Config, command: dict[str, Any]) -> Plan:
    for word in [*command["build"], *command["run"], *command["env"].values()]:
        if "\0" in word:
            raise InputError(f"{instance.workload.origin}: command: {word!r:.60}: a program cannot be given a NUL")
    launch = SizedLaunch(command["run"][0], arguments=(), global_size=(), local_size=(), command=command)
    return Plan(
        instance, config, sources=(), compiler="", defines={}, flags=(), launches=(launch,), scalars={}, shapes={}
    )


def _with_metric(launches: list[SizedLaunch], returns: str) -> tuple[SizedLaunch, ...]:
    """The last timed launch gives the metric that `returns` names, if any."""
    timed = [position for position, launch in enumerate(launches) if launch.stage == "timed"]
    if returns and timed:
        launches[timed[-1]] = replace(launches[timed[-1]], gives_metric=True)
    return tuple(launches)


def macros_of(expressions: Mapping[str, Expression], scope: Scope) -> dict[str, str]:
    macros = {}
    for name, expression in expressions.items():
        value = expression.evaluate(scope)
        macros[name] = ", ".join(map(c_text, value)) if isinstance(value, list) else c_text(value)
    return macros


def _one_line_each(macros: dict[str, str], origin: str) -> dict[str, str]:
    for name, text in macros.items():
        if "\n" in text or text.endswith("\\"):
            raise InputError(f"{origin}: the value of {name} does not fit on one #define line")
    return macros


def _flags(instance: "Instance", scope: Scope) -> tuple[str, ...]:
    workload = instance.workload
    flags = []
    for flag in workload.kernel.flags:
        flags += _flag_words(flag, scope, workload.origin)
    flags = [flag for flag in flags if flag not in workload.language.idle_flags]
    return (*workload.language.default_flags(flags), *flags)


def _flag_words(flag: str, scope: Scope, origin: str) -> list[str]:
    """A parameter may hold several flags, or none."""
    if not PLACEHOLDER.search(flag):
        return [flag]
    try:
        return shlex.split(fill_placeholders(flag, scope))
    except ValueError as error:
        raise InputError(f"{origin}: kernel.flags: {flag}: {error}") from None


def _launches(instance: "Instance", scope: Scope) -> Iterator[SizedLaunch]:
    """Yield those that run for this config."""
    has_timed = False
    count = 0
    for launch in instance.workload.launches:
        has_timed |= not launch.is_untimed
        if launch.when and not launch.when.evaluate(scope):
            continue
        repeat = whole_number(launch.repeat, scope, 0) if launch.repeat else 1
        count += repeat
        if launch.repeat and count > limits.LAUNCHES:
            raise launch.repeat.error(f"a config may have at most {limits.LAUNCHES:,} launches, not {count:,}")
        stage: Stage = "timed"
        if launch.is_untimed:
            stage = "after" if has_timed else "before"
        if repeat:
            yield _sized(instance, launch, scope, stage, repeat)


def _sized(instance: "Instance", launch: Launch, scope: Scope, stage: Stage, repeat: int) -> SizedLaunch:
    global_size = tuple(whole_number(extent, scope) for extent in launch.global_size)
    local_size = tuple(whole_number(extent, scope) for extent in launch.local_size)
    if launch.grid:
        grid = [whole_number(extent, scope) for extent in launch.grid]
        global_size = tuple(blocks * threads for blocks, threads in zip(grid, local_size, strict=True))
    elif local_size:
        global_size = tuple(map(round_up, global_size, local_size))
    return SizedLaunch(
        function=fill_placeholders(launch.function, scope),
        arguments=launch.arguments,
        global_size=global_size,
        local_size=local_size,
        shared_bytes=whole_number(launch.shared_bytes, scope, 0) if launch.shared_bytes else 0,
        counts_blocks=instance.workload.language.counts_blocks,
        stage=stage,
        repeat=repeat,
        values={name: _each_repeat(instance, name, value, scope, repeat) for name, value in launch.values.items()},
        swap=launch.swap,
        defines=_one_line_each(macros_of(launch.defines, scope), instance.workload.origin),
    )


def _each_repeat(instance: "Instance", name: str, expression: Expression, scope: Scope, repeat: int) -> list[Any]:
    values = []
    for number in range(repeat):
        in_repeat = scope.bind({"i": number})
        instance.scalar(name, expression, in_repeat)  # This refuses one that does not fit its type.
        values.append(expression.evaluate(in_repeat))
    return values


def _require_alike_swaps(plan: Plan) -> None:
    dtypes = plan.instance.dtypes
    for launch in plan.launches:
        kinds = [f"{plan.elements[name]:,} of {dtypes[name]}" for name in launch.swap]
        if len(set(kinds)) > 1:
            pair = " and ".join(launch.swap)
            cause = f"{pair} need one type and size, but have {' and '.join(kinds)}"
            raise InputError(f"{plan.instance.workload.origin}: launch.swap: {cause}")
