"""The config that a user names with `--config`."""

import json

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.spelling import parse_number
from tunefleet.core.values import Config, Value, format_config
from tunefleet.search.blocking.tiles import LETTERS
from tunefleet.search.space.space import Space
from tunefleet.workloads.assignments import known_name, like, split_assignments
from tunefleet.workloads.blockings import located
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import default_config, first_matching


def dictated_config(instance: Instance, space: Space, given: str) -> Config:
    """Return the config that `--config` means. Other parameters keep their defaults; values need not be listed ones."""
    wanted: Config = {}
    for typed, text in _typed_pairs(instance, given):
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
    for check in blocking.mandatory if blocking and config not in space else ():
        if not check.evaluate(instance.scope.bind(config)):
            raise InputError(f'--config: {format_config(config)} fails the check "{check.text}"')
    return config


def _typed_pairs(instance: Instance, text: str) -> list[tuple[str, Value]]:
    """Parameters may be given one by one, as the text of a blocking, or both; or in JSON, as a space is listed."""
    if text.lstrip().startswith("{"):
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--config: this is not valid JSON: {error}") from None
        return [(name, each if isinstance(each, int | str) else json.dumps(each)) for name, each in values.items()]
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
