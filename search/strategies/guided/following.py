"""A short search for a problem whose neighbours have been searched: their best configs, then single changes.

The neighbours' advice alone can be several times off, where one value suits only this problem, such as a tile that
divides its size. So the leader must also hold against the other values of each parameter.
"""

import math
from collections.abc import Sequence

import numpy as np

from tunefleet.core.values import Config
from tunefleet.search.space.points import Geometry
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.guided.candidates import Point

_WORTH_A_MOVE = 1.05
"""A config that is this many times as good as the centre takes its place."""
_MOST_UNFORESEEN = 1.15
"""If one is this many times as good as all that were advised, the neighbours are no guide."""


class Following:
    """`losses` and `pending` are the strategy's own. A config that cannot win has an infinite loss."""

    def __init__(
        self,
        space: Space,
        advised: Sequence[Config],
        losses: dict[Point, float],
        pending: dict[Point, None],
        random: np.random.Generator,
    ) -> None:
        self._geometry = Geometry(space)
        self._advised = [tuple(space.point(config)) for config in advised]
        self._losses = losses
        self._pending = pending
        self._random = random
        self._centre: Point | None = None
        self._changes: list[Point] = []
        """The points that differ from the centre on one axis."""

    @property
    def holds(self) -> bool:
        """Whether nothing so far is much better than what was advised."""
        advised = min((self._losses.get(point, math.inf) for point in self._advised), default=math.inf)
        best = min(self._losses.values(), default=math.inf)
        return advised < _worsened(best, _MOST_UNFORESEEN) or advised == best == 0

    def untried(self) -> list[Point]:
        """Return the single changes to the leader that have not been proposed."""
        leader = min(self._losses, key=self._losses.__getitem__)
        if self._centre is None or _worsened(self._losses[leader], _WORTH_A_MOVE) < self._losses[self._centre]:
            self._centre = leader
            changes = self._geometry.neighbours(np.array(leader, np.int32), self._random)
            self._changes = list(map(tuple, changes.tolist()))
        return [point for point in self._changes if point not in self._losses and point not in self._pending]


def _worsened(loss: float, factor: float) -> float:
    return loss * factor if loss > 0 else loss / factor
