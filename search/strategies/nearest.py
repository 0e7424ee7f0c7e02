"""Tunes by nearness to the best so far, as oneDNN's convolution tuner does."""

from bisect import insort

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array, Config
from tunefleet.search.space.points import Geometry, distinct, points_of
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.ordered import shuffled

_RESULTS_BEFORE_SORTING = 8
_LEADERS = 5
_MOST_SORTED_WHOLE = 300_000
_SAMPLE = 10_000


class Nearest(Strategy):
    """Starts shuffled. From eight results on, it takes the config nearest to any of the best five, ties in list order.

    Failures count as results, and trials in flight are not waited for.
    """

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._shuffled = shuffled(space, seed)
        self._random = np.random.default_rng(abs(seed))
        self._geometry = Geometry(space)
        self._whole = space.exact and space.count <= _MOST_SORTED_WHOLE
        most = _MOST_SORTED_WHOLE if self._whole else _SAMPLE
        self._points = points_of(space, most, self._random)
        self._results = 0
        self._leaders: list[tuple[float, list[int]]] = []
        """The time and the point of each, fastest first."""
        self._queue: Array | None = None
        """The points in the order in which to try them, or None if they have to be sorted anew."""

    def learn(self, config: Config, status: Status, time_ms: float | None) -> None:
        self._results += 1
        if time_ms is not None:
            entry = (time_ms, self.space.point(config))
            insort(self._leaders, entry)
            del self._leaders[_LEADERS:]
            if entry in self._leaders:
                self._queue = None

    def propose(self) -> Config | None:
        if self._results >= _RESULTS_BEFORE_SORTING and self._leaders:
            if self._queue is None:
                self._queue = self._sorted()
            if len(self._queue):
                point = self._queue[0]
                self._queue = self._queue[1:]
                return self.space.at(point)
        return next(self._shuffled, None)

    def _sorted(self) -> Array:
        leaders = [np.array(point, np.int32) for _, point in self._leaders]
        points = self._points
        if not self._whole:
            near = [self._geometry.neighbours(leader, self._random, pairs=500) for leader in leaders]
            points = distinct(np.concatenate([points, *near]))
        apart = np.min([self._geometry.distances(points, leader) for leader in leaders], axis=0)
        return np.asarray(points[np.argsort(apart, kind="stable")])
