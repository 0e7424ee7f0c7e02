"""The strategies, by name."""

from tunefleet.search.errors import InputError, suggest
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.nearest import Nearest
from tunefleet.search.strategies.ordered import Exhaustive, Random, Ranked

STRATEGIES: dict[str, type[Strategy]] = {
    "exhaustive": Exhaustive,
    "random": Random,
    "ranked": Ranked,
    "nearest": Nearest,
}


def find_strategy(name: str) -> type[Strategy]:
    if name.lower() not in STRATEGIES:
        raise InputError(f"--strategy: there is no strategy {name!r}. {suggest(name, STRATEGIES)}")
    return STRATEGIES[name.lower()]
