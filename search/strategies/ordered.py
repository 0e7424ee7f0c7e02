"""Strategies whose order is fixed in advance."""

from collections.abc import Iterator

from tunefleet.search.axes import Config
from tunefleet.search.shuffle import Shuffle
from tunefleet.search.space import Space
from tunefleet.search.strategies.base import Strategy


def shuffled(space: Space, seed: int) -> Iterator[Config]:
    shuffle = Shuffle(space.count, seed)
    return (space[shuffle[index]] for index in range(space.count))


class Exhaustive(Strategy):
    """The order of `tune space --list`."""

    adaptive = False

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._configs = self.order()

    def order(self) -> Iterator[Config]:
        return iter(self.space)

    def propose(self) -> Config | None:
        return next(self._configs, None)


class Random(Exhaustive):
    """The order of `tune space --list --seed`."""

    def order(self) -> Iterator[Config]:
        return shuffled(self.space, self.seed)
