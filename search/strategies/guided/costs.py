"""Predicts what a trial of each candidate would cost, from the builds so far."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Cost
from tunefleet.search.strategies.guided.candidates import Candidates, Point

MOST_COSTS = 256
"""Later trials would say little that is new."""

_FEWEST_BUILDS = 6
_REFIT_GROWTH = 1.2
_SHRINKAGE = 1.0
_AS_GOOD_AS_FREE = 0.1
"""A build that takes this share of the usual time was found in the cache."""
_MOST_SAVED = 5.0
"""No config counts as cheaper than the usual one by more than this, or the search would dwell on hopeless ones."""


@dataclass(frozen=True)
class _Fit:
    """The logarithm of a build's milliseconds is `offset` plus the features times `weights`, within `limits`."""

    trials: int
    weights: Array
    offset: float
    limits: tuple[float, float]
    reaches_the_build: Array
    """A mask of the axes."""
    run_ms: float
    least_ms: float


class CostModel:
    """A build's time follows from the config's features, unless an earlier config has made the same build.

    A parameter is taken to leave the build as it is if changing it alone has cost next to nothing. `costs` is the
    strategy's own, oldest first.
    """

    def __init__(self, space: Space, candidates: Candidates, costs: dict[Point, Cost]) -> None:
        self._space = space
        self._candidates = candidates
        self._costs = costs
        self._fit: _Fit | None = None

    def log_costs(self) -> Array | float:
        """Return the logarithm of each candidate's cost, or 0 if there is nothing to tell them apart by."""
        if self._fit is None or len(self._costs) >= _REFIT_GROWTH * self._fit.trials:
            self._fit = self._fitted()
        fit = self._fit
        if fit is None:
            return 0.0
        builds_ms = np.exp(np.clip(self._candidates.encoded @ fit.weights + fit.offset, *fit.limits))
        if not fit.reaches_the_build.all():
            builds_ms[self._shares_a_build(fit.reaches_the_build)] = 0
        return np.asarray(np.log(np.maximum(builds_ms + fit.run_ms, fit.least_ms)))

    def _shares_a_build(self, reaches_the_build: Array) -> Array:
        """Return a mask of the candidates."""
        candidates = self._candidates
        built = candidates.hashes(np.array(list(self._costs)) * reaches_the_build)
        return np.isin(candidates.hashes(candidates.points * reaches_the_build), built)

    def _fitted(self) -> _Fit | None:
        """Fit a ridge regression to the builds that were really made."""
        builds_ms = np.array([cost.build_ms for cost in self._costs.values()])
        if np.count_nonzero(builds_ms) < _FEWEST_BUILDS:
            return None
        points = np.array(list(self._costs), np.int32)
        usual_build_ms = float(np.percentile(builds_ms[builds_ms > 0], 75))
        was_built = builds_ms > _AS_GOOD_AS_FREE * usual_build_ms
        logarithms = np.log(builds_ms[was_built])
        features = self._candidates.features.encode(self._space.columns(points[was_built]), len(logarithms))
        centre = features.mean(axis=0)
        centred = features - centre
        gram = centred.T @ centred + _SHRINKAGE * np.eye(len(centre))
        weights = np.linalg.solve(gram, centred.T @ (logarithms - logarithms.mean()))
        run_ms = float(np.median([cost.run_ms for cost in self._costs.values()]))
        return _Fit(
            trials=len(points),
            weights=weights.astype(np.float32),
            offset=float(logarithms.mean() - centre @ weights),
            limits=(float(logarithms.min()), float(logarithms.max())),
            reaches_the_build=_reaches_the_build(points, was_built),
            run_ms=run_ms,
            least_ms=(usual_build_ms + run_ms) / _MOST_SAVED,
        )


def _reaches_the_build(points: Array, was_built: Array) -> Array:
    """Return a mask of the axes, going by the configs that differ from an earlier one in a single axis."""
    builds_after_a_change = defaultdict[int, list[bool]](list)
    for number, point in enumerate(points):
        differs = points[:number] != point
        differs_in_one = differs[differs.sum(axis=1) == 1]
        for axis in np.flatnonzero(differs_in_one.any(axis=0)).tolist():
            builds_after_a_change[axis].append(bool(was_built[number]))
    reaches = np.ones(points.shape[1], np.bool_)
    for axis, builds in builds_after_a_change.items():
        reaches[axis] = any(builds)
    return reaches
