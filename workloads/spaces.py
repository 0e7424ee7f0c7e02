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
        is_sample = blocked[0].weight != 1
        if is_sample:
            blocked = rules.blocking.axes(instance.scope, _wishes(instance, blocked + axes))
        axes = blocked + axes
        score = _weighted(score, rules.blocking.efficiency())
    return Space(axes, rules.constraints, instance.scope, score)


def _weighted(score: Expression | None, efficiency: Expression) -> Expression:
    if score is None:
        return efficiency
    return Expression(f"({score.text}) * ({efficiency.text})", score.where)


def _wishes(instance: Instance, axes: Sequence[Axis]) -> list[Wish]:
    """Return all that `default_config` may look for, so that a sample of blockings gives the whole space's answer."""
    rules = instance.workload.space
    others = [axis for axis in axes if not axis.is_blocking]
    wanted = _wanted_default(instance, axes)
    # What the device requires is given up first, and then the wanted values.
    constraint_sets = dict.fromkeys([rules.constraints + rules.requires, rules.constraints])
    wishes = [Wish(wanted, constraints, others) for constraints in constraint_sets]
    if wanted:
        wishes += [Wish({}, constraints, others) for constraints in constraint_sets]
    return wishes


@lru_cache(256)
def parameter_values(instance: Instance, name: str) -> list[Value]:
    listed = instance.workload.space.parameters[name]
    where = f"{instance.workload.origin}: space.parameters.{name}"
    if isinstance(listed, Expression):
        return checked_values(listed.evaluate(instance.scope), where)
    return checked_values(list(listed), where)


def gather_values(listed: Iterable[tuple[str, list[Value]]], where: str) -> dict[str, list[Value]]:
    """Stop as soon as they are too many together, since a short expression can give a long list."""
    gathered = {}
    count = 0
    for name, values in listed:
        gathered[name] = values
        count += len(values)
        if count > limits.VALUES_PER_SPACE:
            raise InputError(f"{where}: all parameters together may have at most {limits.VALUES_PER_SPACE:,} values")
    return gathered


def checked_values(values: Value | list[Value], where: str) -> list[Value]:
    """Return one parameter's values as a list. Raises InputError if no parameter may have them."""
    if not isinstance(values, list):
        values = [values]
    if not values:
        raise InputError(f"{where}: there are no values")
    if len(values) > limits.VALUES_PER_PARAMETER:
        raise InputError(f"{where}: a parameter may have at most {limits.VALUES_PER_PARAMETER:,} values")
    kinds = set(map(type, values))
    are_finite = float not in kinds or all(math.isfinite(value) for value in values if type(value) is float)
    if list in kinds or not are_finite:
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
        # If it breaks a constraint on parameters alone, no problem or device could make it valid.
        if broken and workload.inputs_of(broken) <= set(space.names):
            raise InputError(f'{where}: {format_config(wanted)} breaks the constraint "{broken.text}"')
    config = first_matching(instance, space, {}) or space[0]
    if not wanted:
        return config, ""
    return config, f"the default config is not valid for this problem and device, so {format_config(config)} stands in"


def _wanted_default(instance: Instance, axes: Sequence[Axis]) -> Config:
    values = {}
    for axis in axes:
        for name in axis.names:
            values[name] = axis.values(name)
    return {name: _default_value(instance, values[name], name) for name in instance.workload.space.default}


def _default_value(instance: Instance, values: Sequence[Value], name: str) -> Value:
    rules = instance.workload.space
    where = f"{instance.workload.origin}: space.default"
    value = rules.default[name]
    is_expression = isinstance(value, str) and not any(isinstance(listed, str) for listed in values)
    if is_expression:
        expression = Expression(str(value), f"{where}.{name}")
        expression.require_names(instance.scope)
        value = expression.evaluate(instance.scope)
    # Values that are calculated may lack it on this problem or device alone.
    has_fixed_values = isinstance(rules.parameters.get(name), tuple)
    if has_fixed_values and value not in values:
        raise InputError(f"{where}: {value!r} is not a value of {name}. {suggest(str(value), map(str, values))}")
    return value


def first_matching(
    instance: Instance, space: Space, wanted: Mapping[str, Value], unlisted: bool = False
) -> Config | None:
    """Return the first valid config with these values, one that the device can run if there is one.

    With `unlisted`, they need not be among their parameters' values.
    """
    axes = []
    for axis in space.axes:
        if unlisted and wanted.keys() >= set(axis.names):
            row = [wanted[name] for name in axis.names]
            axes.append(Axis(axis.names, [row]))
        else:
            axes.append(axis.narrowed(wanted))
    if not all(axes):
        return None
    if requires := instance.workload.space.requires:
        runnable = space.first_among(axes, space.constraints + requires)
        if runnable is not None:
            return runnable
    if wanted:
        return space.first_among(axes, space.constraints)
    return space.first()
