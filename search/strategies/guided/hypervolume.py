"""By how much each candidate is expected to enlarge the volume that a front dominates."""

from collections.abc import Sequence

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.strategies.guided.gaussian import expected_improvements
from tunefleet.search.strategies.guided.surrogate import Belief

_MOST_BOXES = 64
_MARGIN = 1.5
"""How far beyond the front's ends the volume reaches, in deviations of the scores."""
_LEAST_STEP = 0.1
"""A smaller step beyond the front counts for nothing, or the search would polish one part and never find the rest."""
_DOUBT = 1.5
"""The models are too sure of themselves, so their deviations count this many times."""
_FAR = 1e3


def front_of(points: Array) -> Array:
    """Return the numbers of the rows that no other is ahead of, one of each kind, in the order of the first column."""
    order = np.lexsort(points.T[::-1])
    is_no_worse = np.ones((len(points), len(points)), np.bool_)
    for column in points[order].T:
        is_no_worse &= column[:, None] >= column
    return np.asarray(order[~np.tril(is_no_worse, -1).any(axis=1)])


def open_boxes(front: Array, reference: Array) -> tuple[Array, Array]:
    """Cut what the front does not dominate into boxes, and return their lower and their upper corners.

    Their number grows steeply with the goals. So only the largest are kept, which underrates a gain.
    """
    lows = np.full((1, len(reference)), -_FAR)
    highs = np.array([reference])
    likely_low = front.min(axis=0) - _MARGIN
    for point in front:
        is_hit = (point < highs).all(axis=1)
        rest_lows, rest_highs = lows[is_hit], highs[is_hit]
        pieces = [(lows[~is_hit], highs[~is_hit])]
        for goal, level in enumerate(point):
            is_cut = rest_lows[:, goal] < level
            below_lows, below_highs = rest_lows[is_cut], rest_highs[is_cut]
            below_highs[:, goal] = level
            pieces.append((below_lows, below_highs))
            rest_lows[is_cut, goal] = level
        lows, highs = map(np.concatenate, zip(*pieces, strict=True))
        if len(lows) > _MOST_BOXES:
            volumes = (highs - np.maximum(lows, likely_low)).prod(axis=1)
            largest = np.argsort(-volumes)[:_MOST_BOXES]
            lows, highs = lows[largest], highs[largest]
    return lows, highs


def log_expected_growth(goals: Sequence[Belief], front: Array) -> Array:
    """The goals are taken to be independent, so the gain in a box is a product with a factor for each."""
    front = front - _LEAST_STEP
    lows, highs = open_boxes(front, reference=np.maximum(front.max(axis=0), 0) + _MARGIN)
    gains = np.ones((len(lows), len(goals[0].mean)), np.float32)
    for belief, low, high in zip(goals, lows.T, highs.T, strict=True):
        levels, which = np.unique(np.r_[low, high], return_inverse=True)
        below = expected_improvements(belief.mean, _DOUBT * belief.deviation, levels)
        for gain, lower, upper in zip(gains, which[: len(low)], which[len(low) :], strict=True):
            gain *= below[upper] - below[lower]
    growth = np.maximum(gains.sum(axis=0).astype(np.float64), 1e-30)
    # Far from any hope the growth is 0, so a trace of the means keeps an order there.
    return np.asarray(np.log(growth) - 1e-6 * sum(belief.mean for belief in goals))


def shortfalls(points: Sequence[Array], front: Array) -> Array:
    """Return by how much each point must fall in all goals to pass the front. `points` has a row for each goal."""
    worst = np.full(len(points[0]), -np.inf)
    for member in front:
        behind = np.min([row - level for row, level in zip(points, member, strict=True)], axis=0)
        worst = np.maximum(worst, behind)
    return worst
