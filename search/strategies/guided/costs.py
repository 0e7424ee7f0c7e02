"""Predicts what a trial of each candidate would cost, from the builds so far."""

from collections import defaultdict

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Cost
from tunefleet.search.strategies.guided.candidates import Candidates, Point

MOST_COSTS = 256
"""Later trials would say little that is new."""

_FEWEST_BUILDS = 6
_SHRINKAGE = 1.0
_AS_GOOD_AS_FREE = 0.1
"""A build that takes this share of the usual time was found in the cache."""
_MOST_SAVED = 8.0
"""No config counts as cheaper than the usual one by more than this, or the search would dwell on hopeless ones."""


class CostModel:
    """A build's time follows from the config's features, unless an earlier config has made the same build.

    A parameter is taken to leave the build as it is if changing it alone has cost next to nothing. `costs` is the
    strategy's own, in the order in which they came.
    """

    def __init__(self, space: Space, candidates: Candidates, costs: dict[Point, Cost]) -> None:
        self._space = space
        self._candidates = candidates
        self._costs = costs
        self._points = np.empty((0, len(space.axes)), np.int32)
        self._builds_after_a_change = defaultdict[int, list[float]](list)
        """By axis, the builds of the configs that differ from an earlier one in only that."""

    def log_costs(self) -> Array | float:
        """Return the logarithm of each candidate's cost, or 0 if there is nothing to tell them apart by."""
        builds_ms = np.array([cost.build_ms for cost in self._costs.values()])
        if np.count_nonzero(builds_ms) < _FEWEST_BUILDS:
            return 0.0
        self._catch_up(builds_ms)
        usual_build_ms = np.percentile(builds_ms[builds_ms > 0], 75)
        free_below_ms = _AS_GOOD_AS_FREE * usual_build_ms
        was_built = builds_ms > free_below_ms
        predicted_ms = self._predict_builds(self._points[was_built], builds_ms[was_built])
        predicted_ms[self._shares_a_build(free_below_ms)] = 0
        run_ms = np.median([cost.run_ms for cost in self._costs.values()])
        least_ms = (usual_build_ms + run_ms) / _MOST_SAVED
        return np.asarray(np.log(np.maximum(predicted_ms + run_ms, least_ms)))

    def _catch_up(self, builds_ms: Array) -> None:
        points = np.array(list(self._costs), np.int32)
        for number in range(len(self._points), len(points)):
            differs = points[:number] != points[number]
            differs_in_one = differs[differs.sum(axis=1) == 1]
            for axis in np.flatnonzero(differs_in_one.any(axis=0)).tolist():
                self._builds_after_a_change[axis].append(builds_ms[number])
        self._points = points

    def _predict_builds(self, points: Array, builds_ms: Array) -> Array:
        """Return each candidate's build time, by a ridge regression on the logarithms of these."""
        features = self._candidates.features.encode(self._space.columns(points), len(points))
        centre = features.mean(axis=0)
        centred = features - centre
        logarithms = np.log(builds_ms)
        gram = centred.T @ centred + _SHRINKAGE * np.eye(len(centre))
        weights = np.linalg.solve(gram, centred.T @ logarithms).astype(np.float32)
        predicted = logarithms.mean() + self._candidates.encoded @ weights - centre @ weights
        return np.asarray(np.exp(np.clip(predicted, logarithms.min(), logarithms.max())))

    def _shares_a_build(self, free_below_ms: float) -> Array:
        """Return a mask of the candidates."""
        candidates = self._candidates
        reaches_the_build = np.ones(len(self._space.axes), np.int32)
        for axis, builds_ms in self._builds_after_a_change.items():
            if np.median(builds_ms) <= free_below_ms:
                reaches_the_build[axis] = 0
        if reaches_the_build.all():
            return np.zeros(len(candidates.points), np.bool_)
        built = candidates.hashes(self._points * reaches_the_build)
        return np.isin(candidates.hashes(candidates.points * reaches_the_build), built)
