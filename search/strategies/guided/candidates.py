"""The configs that the model scores: all of a small space, or a sample of a large one and the leaders' neighbours."""

from collections.abc import Sequence

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.space.points import Geometry, distinct, points_of
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.guided.features import Features

_MOST_SCORED_WHOLE = 20_000
_SAMPLE = 8000
_FRESH_PER_DRAW = 1500
_NEAR_PER_DRAW = 3000

Point = tuple[int, ...]


class Candidates:
    """`sample` is a fixed, uniform one. `points` and their `encoded` features change with each `draw`."""

    def __init__(self, space: Space, random: np.random.Generator) -> None:
        self._space = space
        self._random = random
        self.whole = space.exact and space.count <= _MOST_SCORED_WHOLE
        most = _MOST_SCORED_WHOLE if self.whole else _SAMPLE
        self.sample = points_of(space, most, random)
        self.features = Features(space.columns(self.sample))
        self._geometry = None if self.whole else Geometry(space)
        self._hash_factors = random.integers(1 << 62, size=len(space.axes)) * 2 + 1
        self._take(self.sample)

    def _take(self, points: Array) -> None:
        self.points = points
        self.encoded = self.features.encode(self._space.columns(points), len(points))
        hashes = self.hashes(points)
        self._order_by_hash = np.argsort(hashes)
        self._sorted_hashes = hashes[self._order_by_hash]

    def hashes(self, points: Array) -> Array:
        return np.asarray(points.astype(np.int64) @ self._hash_factors)

    def find(self, points: Sequence[Point]) -> Array:
        """Return each point's position among the candidates, or -1."""
        table = np.array(points, np.int32).reshape(len(points), len(self._space.axes))
        places, is_found = find_sorted(self._sorted_hashes, self.hashes(table))
        return np.where(is_found, self._order_by_hash[places], -1)

    def one_change_from(self, places: Array) -> Array:
        """Return a mask of the candidates that differ from one of these in a single parameter."""
        columns = [column.positions for column in self._space.columns(self.points).values()]
        is_near = np.zeros(len(self.points), np.bool_)
        for place in places:
            changes = np.zeros(len(self.points), np.int16)
            for positions in columns:
                changes += positions != positions[place]
            is_near |= changes == 1
        return is_near

    def draw(self, kept: Array, leaders: Array) -> None:
        """Keep these points, and add new ones: from all over the space, and most of all near the first leaders."""
        if self._geometry is None:
            return
        shares = 1 / np.arange(1, len(leaders) + 1)
        near = []
        for leader, share in zip(leaders, shares, strict=True):
            pairs = int(_NEAR_PER_DRAW * share / shares.sum())
            near.append(self._geometry.neighbours(leader, self._random, pairs))
        fresh = points_of(self._space, _FRESH_PER_DRAW, self._random)
        self._take(distinct(np.concatenate([kept, fresh, *near])))


def find_sorted(known: Array, sought: Array) -> tuple[Array, Array]:
    """Return a place in `known` for each sought value, and whether it is there. `known` is sorted and not empty."""
    places = np.minimum(np.searchsorted(known, sought), len(known) - 1)
    return places, known[places] == sought
