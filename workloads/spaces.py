"""An instance's space, its default config, and configs that a user dictates."""

import itertools
from collections.abc import Mapping
from functools import lru_cache

from tunefleet.search import limits
from tunefleet.search.axes import Axis, Config, Value, format_config
from tunefleet.search.blocking.tiles import LETTERS
from tunefleet.search.errors import InputError, suggest
from tunefleet.search.expressions import Expression
from tunefleet.search.space import Space
from tunefleet.workloads.assignments import known_name, like, parse_number, split_assignments
from tunefleet.workloads.blockings import located
from tunefleet.workloads.instance import Instance


def build_space(instance: Instance) -> Space:
    rules = instance.workload.space
    axes = [Axis.of(name, parameter_values(instance, name)) for name in rules.parameters]
    score = rules.score
    if rules.blocking:
        axes = rules.blocking.axes(instance.scope) + axes
        efficiency = rules.blocking.efficiency()
        score = Expression(f"({score.text}) * ({efficiency.text})", score.where) if score else efficiency
    return Space(axes, rules.constraints, instance.scope, score)


@lru_cache(256)
def parameter_values(instance: Instance, name: str) -> list[Value]:
    listed, where = instance.workload.space.parameters[name], f"{instance.workload.origin}: space.parameters.{name}"
    return checked_values(listed.evaluate(instance.scope) if isinstance(listed, Expression) else list(listed), where)


def checked_values(values: Value | list[Value], where: str) -> list[Value]:
    values = values if isinstance(values, list) else [values]
    if not values:
        raise InputError(f"{where}: there are no values")
    if len(values) > limits.VALUES_PER_PARAMETER:
        raise InputError(f"{where}: a parameter may have at most {limits.VALUES_PER_PARAMETER:,} values")
    if any(isinstance(value, list) or value != value or value in (float("inf"), -float("inf")) for value in values):
        raise InputError(f"{where}: values must be finite numbers, booleans or strings")
    return values


def default_config(instance: Instance, space: Space) -> tuple[Config, str]:
    """Return the default config, and a notice if this problem or device rules out the one that the file names."""
    space.require_configs()
    workload = instance.workload
    where = f"{workload.origin}: space.default"
    wanted = {name: _default_value(instance, space, name, where) for name in workload.space.default}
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


def _default_value(instance: Instance, space: Space, name: str, where: str) -> Value:
    value, values = instance.workload.space.default[name], space.values(name)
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
    for constraints in (space.constraints + requires, space.constraints):
        narrowed = Space(axes, constraints, space.scope) if wanted or requires else space
        for config in itertools.islice(narrowed, 1):
            return config
    return None


def dictated_config(instance: Instance, space: Space, given: str | Mapping[str, Value]) -> Config:
    """Return the config that `--config` means. Other parameters keep their defaults; values need not be listed ones."""
    pairs = _typed_pairs(instance, given) if isinstance(given, str) else list(given.items())
    wanted: Config = {}
    for typed, text in pairs:
        name = known_name(typed, space.names, "--config")
        value = _dictated_value(text, list(space.values(name)), f"--config {name}")
        if wanted.setdefault(name, value) != value:
            raise InputError(f"--config: {name} is given twice, as {wanted[name]} and as {value}")
    for name in (name for axis in space.axes if axis.is_blocking for name in axis.names):
        size = wanted.get(name, 1)
        if not isinstance(size, int) or size < 1:
            raise InputError(f"--config {name}: a blocking's sizes are whole numbers from 1 up, unlike {size}")
    complete = len(wanted) == len(space.names)
    config = space.config(space.key(wanted)) if complete else default_config(instance, space)[0] | wanted
    if config not in space and (nearby := first_matching(instance, space, wanted)):
        return nearby
    if broken := space.broken(config):
        config = first_matching(instance, space, wanted, unlisted=True) or config
        if space.broken(config):
            raise InputError(f'--config: {format_config(config)} breaks the constraint "{broken.text}"')
    blocking = instance.workload.space.blocking
    for check in blocking.checks if blocking and config not in space else ():
        if not check.optional and not check.require.evaluate(instance.scope.bind(config)):
            raise InputError(f'--config: {format_config(config)} fails the check "{check.require.text}"')
    return config


def _typed_pairs(instance: Instance, text: str) -> list[tuple[str, Value]]:
    """Parameters may be given one by one, as the text of a blocking, or both."""
    pairs, blocking = split_assignments(text, "--config"), instance.workload.space.blocking
    keys = {"simd", "bufs", *LETTERS.values()} - set(instance.workload.space.names)
    if not blocking or not any(name in keys & set(LETTERS.values()) for name, _ in pairs):
        return list(pairs)
    with located("--config"):
        dictated = blocking.dictated(
            " ".join(f"{name}={value}" for name, value in pairs if name in keys), instance.scope
        )
    return [*dictated.items(), *(pair for pair in pairs if pair[0] not in keys)]


def _dictated_value(given: Value, values: list[Value], where: str) -> Value:
    if given in values:
        return values[values.index(given)]
    if isinstance(given, str) and (folded := [each for each in values if str(each).lower() == given.lower()]):
        return folded[0]
    numbers = [each for each in values if not isinstance(each, str)]
    if numbers and (len(numbers) == len(values) or parse_number(str(given)) is not None):
        return like(given, numbers[0], where)
    raise InputError(f"{where}: {given!r} is not one of its values. {suggest(str(given), map(str, values))}")
