"""The configs that the model scores: all of a small space, or a sample of a large one and the leaders' neighbours."""

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.space.points import Geometry, distinct, points_of
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.guided.features import Features

WHOLE = 20_000
_SAMPLE, _FRESH = 8000, 1500
_NEAR = 3000


class Candidates:
    """`sample` is a fixed, uniform one. `points` and their `encoded` features change with each `draw`."""

    def __init__(self, space: Space, random: np.random.Generator) -> None:
        self._space, self._random = space, random
        self.whole = space.exact and space.count <= WHOLE
        self.sample = points_of(space, WHOLE if self.whole else _SAMPLE, random)
        self.features = Features(space.columns(self.sample))
        self._geometry = None if self.whole else Geometry(space)
        self._mixer = random.integers(1 << 62, size=len(space.axes)) * 2 + 1
        self._take(self.sample)

    def _take(self, points: Array) -> None:
        self.points, self.encoded = points, self.encode(points)
        hashes = self.hashes(points)
        self._order = np.argsort(hashes)
        self._sorted = hashes[self._order]

    def encode(self, points: Array) -> Array:
        return self.features.encode(self._space.columns(points), len(points))

    def hashes(self, points: Array) -> Array:
        return np.asarray(points.astype(np.int64) @ self._mixer)

    def find(self, hashes: Array) -> Array:
        """Return each point's position among the candidates, or -1."""
        places = np.minimum(np.searchsorted(self._sorted, hashes), len(self._sorted) - 1)
        return np.where(self._sorted[places] == hashes, self._order[places], -1)

    def draw(self, kept: Array, leaders: Array) -> None:
        """Keep these points, and add new ones: from all over the space, and most of all near the first leaders."""
        if self._geometry is None:
            return
        shares = 1 / np.arange(1, len(leaders) + 1)
        near = [
            self._geometry.neighbours(leader, self._random, pairs=int(_NEAR * share / shares.sum()))
            for leader, share in zip(leaders, shares, strict=True)
        ]
        self._take(distinct(np.concatenate([kept, points_of(self._space, _FRESH, self._random), *near])))
