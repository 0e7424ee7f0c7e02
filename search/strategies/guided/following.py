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
"""A config that is this many times as fast as the centre takes its place."""
_MOST_UNFORESEEN = 1.15
"""If one is this many times as fast as all that were advised, the neighbours are no guide."""


class Following:
    """`times` and `pending` are the strategy's own. A failure's time is infinite."""

    def __init__(
        self,
        space: Space,
        advised: Sequence[Config],
        times: dict[Point, float],
        pending: dict[Point, None],
        random: np.random.Generator,
    ) -> None:
        self._geometry = Geometry(space)
        self._advised = [tuple(space.point(config)) for config in advised]
        self._times = times
        self._pending = pending
        self._random = random
        self._centre: Point | None = None
        self._changes: list[Point] = []
        """The points that differ from the centre on one axis."""

    @property
    def holds(self) -> bool:
        """Whether nothing so far is much faster than what was advised."""
        advised_ms = min((self._times.get(point, math.inf) for point in self._advised), default=math.inf)
        return advised_ms < _MOST_UNFORESEEN * min(self._times.values(), default=0)

    def untried(self) -> list[Point]:
        """Return the single changes to the leader that have not been proposed."""
        leader = min(self._times, key=self._times.__getitem__)
        if self._centre is None or _WORTH_A_MOVE * self._times[leader] < self._times[self._centre]:
            self._centre = leader
            changes = self._geometry.neighbours(np.array(leader, np.int32), self._random)
            self._changes = list(map(tuple, changes.tolist()))
        return [point for point in self._changes if point not in self._times and point not in self._pending]
