"""How much of what a recorded space has to offer a search has found."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tunefleet.core.values import Array, Key

_MARGIN = 0.1
_SAMPLED_CELLS = 1 << 14


class Scoring:
    """`losses` has those of each config that may win, and is not empty.

    The score is the volume that the found configs dominate, as a share of what all do. In each goal, that volume ends
    at the median config or a tenth of the front's span beyond the front, whichever is further. So a shift or a change
    of unit does not change the score. If `is_time`, it is the optimum's time over the best one found.
    """

    def __init__(self, losses: Mapping[Key, tuple[float, ...]], is_time: bool) -> None:
        self._losses = losses
        self._is_time = is_time
        self._table = np.array(list(losses.values()))

    @cached_property
    def front(self) -> Array:
        """The losses of the configs that no other beats, the best in the first goal first."""
        ordered = self._table[np.lexsort(self._table.T[::-1])]
        return np.asarray(ordered[_steps(ordered)])

    def fractions(self, tried: Sequence[Key], budget: int) -> list[float]:
        """Return the score after each of `budget` evaluations. A search that ended early keeps its last."""
        numbers = np.array([number for number, key in enumerate(tried[:budget]) if key in self._losses], np.intp)
        found = np.array([self._losses[tried[number]] for number in numbers]).reshape(-1, self._table.shape[1])
        steps = _steps(found)
        scores = np.zeros(budget)
        if self._is_time:
            scores[numbers[steps]] = self.front[0, 0] / found[steps, 0]
        else:
            scores[numbers[steps]] = self._shares(found[steps])
        return list(np.maximum.accumulate(scores).tolist())

    @cached_property
    def _reference(self) -> Array:
        best, worst = self.front.min(axis=0), self.front.max(axis=0)
        reference = np.maximum(np.median(self._table, axis=0), worst + _MARGIN * (worst - best))
        # Where most configs have the best loss, the volume ends at the next one. Any end will do if all have.
        next_best = np.where(self._table > best, self._table, math.inf).min(axis=0)
        next_best = np.where(next_best < math.inf, next_best, best + abs(best) + 1)
        return np.asarray(np.where(reference > best, reference, next_best))

    def _shares(self, found: Array) -> Array:
        """Return the share of the volume after each of these."""
        best = self.front.min(axis=0)
        found, front = (np.minimum((each - best) / (self._reference - best), 1) for each in (found, self.front))
        corners, areas = _cells(np.concatenate([found, front]))
        return np.asarray(np.minimum(_volumes(found, corners, areas) / _volumes(front, corners, areas)[-1], 1))


def _steps(losses: Array) -> Array:
    """Return the numbers of the rows that are better than each earlier one in some goal."""
    if losses.shape[1] == 1:
        return np.flatnonzero(losses[:, 0] < np.minimum.accumulate(np.r_[math.inf, losses[:, 0]])[:-1])
    left = np.arange(len(losses))
    steps = []
    while len(left):
        steps.append(left[0])
        left = left[(losses[left] < losses[left[0]]).any(axis=1)]
    return np.array(steps, np.intp)


def _cells(points: Array) -> tuple[Array, Array]:
    """Cover the unit cube of all goals but the last. Return a place in each cell, and the cells' areas.

    Up to two goals, no point's edge runs through a cell, and a volume is exact. For more, the places are a sample.
    """
    goals = points.shape[1]
    if goals == 1:
        return np.zeros((1, 0)), np.ones(1)
    if goals == 2:
        edges = np.unique(points[:, 0])
        return edges[:, None], np.diff(edges, append=1)
    return np.random.default_rng(0).random((_SAMPLED_CELLS, goals - 1)), np.ones(_SAMPLED_CELLS)


def _volumes(points: Array, places: Array, areas: Array) -> Array:
    """Return what is dominated after each point: over each cell, a column as high as the last goal allows."""
    heights = np.zeros(len(areas))
    volumes = []
    for point in points:
        is_covered = (places >= point[:-1]).all(axis=1)
        heights[is_covered] = np.maximum(heights[is_covered], 1 - point[-1])
        volumes.append(heights @ areas)
    return np.array(volumes)
