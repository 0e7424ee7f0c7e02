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
    wanted = _wanted_values(instance, space, given)
    _require_block_sizes(space, wanted)
    if len(wanted) == len(space.names):
        config = space.config(space.key(wanted))
    else:
        default, _ = default_config(instance, space)
        config = default | wanted
    if config not in space:
        # The defaults of the other parameters may not go with these values.
        listed = first_matching(instance, space, wanted)
        if listed:
            return listed
    if broken := space.broken(config):
        config = first_matching(instance, space, wanted, unlisted=True) or config
        if space.broken(config):
            raise InputError(f'--config: {format_config(config)} breaks the constraint "{broken.text}"')
    _require_blocking_checks(instance, space, config)
    return config


def _wanted_values(instance: Instance, space: Space, given: str) -> Config:
    wanted: Config = {}
    for typed_name, typed_value in _typed_pairs(instance, given):
        name = known_name(typed_name, space.names, "--config")
        value = _dictated_value(typed_value, list(space.values(name)), f"--config {name}")
        first = wanted.setdefault(name, value)
        if first != value:
            raise InputError(f"--config: {name} is given twice, as {first} and as {value}")
    return wanted


def _require_block_sizes(space: Space, wanted: Config) -> None:
    for axis in space.axes:
        if not axis.is_blocking:
            continue
        for name in axis.names:
            size = wanted.get(name, 1)
            if not isinstance(size, int) or size < 1:
                raise InputError(f"--config {name}: a blocking's sizes are whole numbers from 1 up, unlike {size}")


def _require_blocking_checks(instance: Instance, space: Space, config: Config) -> None:
    """The space's own blockings have passed them already."""
    blocking = instance.workload.space.blocking
    if not blocking or config in space:
        return
    for check in blocking.mandatory:
        if not check.evaluate(instance.scope.bind(config)):
            raise InputError(f'--config: {format_config(config)} fails the check "{check.text}"')


def _typed_pairs(instance: Instance, text: str) -> list[tuple[str, Value]]:
    """Parameters may be given one by one, as the text of a blocking, or both; or in JSON, as a space is listed."""
    if text.lstrip().startswith("{"):
        return _json_pairs(text)
    pairs = split_assignments(text, "--config")
    rules = instance.workload.space
    tile_keys = set(LETTERS.values()).difference(rules.names)
    has_tiles = any(name in tile_keys for name, _ in pairs)
    if not rules.blocking or not has_tiles:
        return list(pairs)
    blocking_keys = tile_keys | {"simd", "bufs"}.difference(rules.names)
    blocking_text = " ".join(f"{name}={value}" for name, value in pairs if name in blocking_keys)
    others = [(name, value) for name, value in pairs if name not in blocking_keys]
    with located("--config"):
        dictated = rules.blocking.dictated(blocking_text, instance.scope)
    return [*dictated.items(), *others]


def _json_pairs(text: str) -> list[tuple[str, Value]]:
    try:
        given = json.loads(text, object_pairs_hook=list)  # A dict would hide a name that comes twice.
    except (ValueError, RecursionError) as error:
        raise InputError(f"--config: this is not valid JSON: {error}") from None
    pairs: list[tuple[str, Value]] = []
    for name, value in given:
        if isinstance(value, int | str):
            pairs.append((name, value))
        else:
            pairs.append((name, json.dumps(value)))  # As text, it is read or refused like anything else that is typed.
    return pairs


def _dictated_value(given: Value, values: list[Value], where: str) -> Value:
    """Return the listed value that is meant, or else a number of the listed ones' type."""
    if given in values:
        return values[values.index(given)]
    if isinstance(given, str):
        for value in values:
            if str(value).lower() == given.lower():
                return value
    numbers = [value for value in values if not isinstance(value, str)]
    must_be_number = len(numbers) == len(values)
    if numbers and (must_be_number or parse_number(str(given)) is not None):
        return like(given, numbers[0], where)
    raise InputError(f"{where}: {given!r} is not one of its values. {suggest(str(given), map(str, values))}")
