"""Strategies whose order is fixed in advance."""

from collections.abc import Iterator

import numpy as np

from tunefleet.core.values import Config
from tunefleet.search.expressions.vectorised import scores
from tunefleet.search.space.points import points_of
from tunefleet.search.space.shuffle import Shuffle
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Strategy

_MOST_RANKED = 2_000_000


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


class Ranked(Exhaustive):
    """By falling score, ties in list order. Of a space that is too large to rank whole, a sample is ranked."""

    def order(self) -> Iterator[Config]:
        space = self.space
        if space.score is None or not space.count:
            return iter(space)
        points = points_of(space, _MOST_RANKED, np.random.default_rng(abs(self.seed)))
        scored = scores(space.score, space.scope, space.columns(points))
        failed = np.broadcast_to(scored.failed, len(points))
        if failed.any():
            config = space.at(points[failed.argmax()])
            value = space.score.evaluate(space.scope.bind(config))  # This raises, unless it is a string or a list.
            raise space.score.error(f"{value!r} is not a number")
        values = np.broadcast_to(scored.values, len(points))
        order = np.argsort(-values, kind="stable")
        return (space.at(points[index]) for index in order)
