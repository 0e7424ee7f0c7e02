"""An instance's space and its default config."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Config, Value, format_config
from tunefleet.search.blocking.wishes import Wish
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.workloads.instance import Instance


def build_space(instance: Instance) -> Space:
    rules = instance.workload.space
    listed = ((name, parameter_values(instance, name)) for name in rules.parameters)
    where = f"{instance.workload.origin}: space.parameters"
    axes = [Axis.of(name, values) for name, values in gather_values(listed, where).items()]
    score = rules.score
    if rules.blocking:
        blocked = rules.blocking.axes(instance.scope)
        if blocked[0].weight != 1:
            blocked = rules.blocking.axes(instance.scope, _wishes(instance, blocked + axes))
        axes = blocked + axes
        efficiency = rules.blocking.efficiency()
        score = Expression(f"({score.text}) * ({efficiency.text})", score.where) if score else efficiency
    return Space(axes, rules.constraints, instance.scope, score)


def _wishes(instance: Instance, axes: Sequence[Axis]) -> list[Wish]:
    """Return all that `default_config` may look for, so that a sample of blockings gives the whole space's answer."""
    rules = instance.workload.space
    others = [axis for axis in axes if not axis.is_blocking]
    wanted = _wanted_default(instance, axes)
    return [
        Wish(values, constraints, others)
        for values in ([wanted, {}] if wanted else [wanted])
        for constraints in dict.fromkeys([rules.constraints + rules.requires, rules.constraints])
    ]


@lru_cache(256)
def parameter_values(instance: Instance, name: str) -> list[Value]:
    listed, where = instance.workload.space.parameters[name], f"{instance.workload.origin}: space.parameters.{name}"
    return checked_values(listed.evaluate(instance.scope) if isinstance(listed, Expression) else list(listed), where)


def gather_values(listed: Iterable[tuple[str, list[Value]]], where: str) -> dict[str, list[Value]]:
    """Stop as soon as they are too many together, since a short expression can give a long list."""
    gathered, count = {}, 0
    for name, values in listed:
        gathered[name], count = values, count + len(values)
        if count > limits.VALUES_PER_SPACE:
            raise InputError(f"{where}: all parameters together may have at most {limits.VALUES_PER_SPACE:,} values")
    return gathered


def checked_values(values: Value | list[Value], where: str) -> list[Value]:
    values = values if isinstance(values, list) else [values]
    if not values:
        raise InputError(f"{where}: there are no values")
    if len(values) > limits.VALUES_PER_PARAMETER:
        raise InputError(f"{where}: a parameter may have at most {limits.VALUES_PER_PARAMETER:,} values")
    kinds = set(map(type, values))
    if list in kinds or (float in kinds and not all(math.isfinite(each) for each in values if type(each) is float)):
        raise InputError(f"{where}: values must be finite numbers, booleans or strings")
    return values


def default_config(instance: Instance, space: Space) -> tuple[Config, str]:
    """Return the default config, and a notice if this problem or device rules out the one that the file names."""
    space.require_configs()
    workload = instance.workload
    where = f"{workload.origin}: space.default"
    wanted = _wanted_default(instance, space.axes)
    config = first_matching(instance, space, wanted)
    if config is not None and not instance.lacks(config):
        return config, ""
    if config is None and len(wanted) == len(space.names):
        broken = space.broken(wanted)
        if broken and workload.inputs_of(broken) <= set(space.names):
            raise InputError(f'{where}: {format_config(wanted)} breaks the constraint "{broken.text}"')
    config = first_matching(instance, space, {}) or space[0]
    notice = f"the default config is not valid for this problem and device, so {format_config(config)} stands in"
    return config, notice if wanted else ""


def _wanted_default(instance: Instance, axes: Sequence[Axis]) -> Config:
    values = {name: axis.values(name) for axis in axes for name in axis.names}
    return {name: _default_value(instance, values[name], name) for name in instance.workload.space.default}


def _default_value(instance: Instance, values: Sequence[Value], name: str) -> Value:
    value, where = instance.workload.space.default[name], f"{instance.workload.origin}: space.default"
    if isinstance(value, str) and not any(isinstance(each, str) for each in values):
        expression = Expression(value, f"{where}.{name}")
        expression.require_names(instance.scope)
        value = expression.evaluate(instance.scope)
    if value not in values and isinstance(instance.workload.space.parameters.get(name), tuple):
        raise InputError(f"{where}: {value!r} is not a value of {name}. {suggest(str(value), map(str, values))}")
    return value


def first_matching(
    instance: Instance, space: Space, wanted: Mapping[str, Value], unlisted: bool = False
) -> Config | None:
    """Return the first valid config with these values, one that the device can run if there is one."""
    axes = [
        Axis(axis.names, [[wanted[name] for name in axis.names]])
        if unlisted and wanted.keys() >= set(axis.names)
        else axis.narrowed(wanted)
        for axis in space.axes
    ]
    if not all(axes):
        return None
    requires = instance.workload.space.requires
    for constraints in dict.fromkeys([space.constraints + requires, space.constraints]):
        config = space.first_among(axes, constraints) if wanted or constraints != space.constraints else space.first()
        if config is not None:
            return config
    return None
