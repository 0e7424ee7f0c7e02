"""The strategies, by name."""

import os
from tokenize import open as open_source

from tunefleet.core.errors import InputError, suggest
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.nearest import Nearest
from tunefleet.search.strategies.ordered import Exhaustive, Random, Ranked
from tunefleet.search.strategies.plugins import Factory, load_plugin, name_of


def _guided(space: Space, seed: int) -> Strategy:
    # Its imports take time, and most processes that get here never search.
    from tunefleet.search.strategies.guided.strategy import Guided

    return Guided(space, seed)


STRATEGIES: dict[str, Factory] = {
    "guided": _guided,
    "exhaustive": Exhaustive,
    "random": Random,
    "ranked": Ranked,
    "nearest": Nearest,
}


def describe_strategy(strategy: str | type[Strategy]) -> tuple[str, str]:
    """Return what `find_strategy` needs, here or on another machine: a name, and the source of a user's file."""
    if not isinstance(strategy, str):
        return name_of(strategy), ""
    if strategy.endswith(".py"):
        raise InputError(f"--strategy: name the class too, as in {strategy}:MyStrategy")
    file, _, _ = strategy.rpartition(":")
    if not file.endswith(".py"):
        return strategy, ""
    try:
        with open_source(os.path.expanduser(file)) as source:
            return strategy, source.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"--strategy: {file} cannot be read: {getattr(error, 'strerror', error)}") from None


def find_strategy(name: str, source: str = "") -> Factory:
    """Return what makes the strategy of this name: a built-in one, or a user's class."""
    if ":" in name:
        return load_plugin(name, source)
    factory = STRATEGIES.get(name.strip().lower())
    if factory is None:
        raise InputError(f"--strategy: there is no strategy {name!r}. {suggest(name, STRATEGIES)}")
    return factory
