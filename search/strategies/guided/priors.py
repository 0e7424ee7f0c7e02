"""What is believed about configs before they are tried: from other studies, and from the workload's own score."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from tunefleet.core.values import Array
from tunefleet.search.expressions.vectorised import Column, scores
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.guided.features import Features
from tunefleet.search.strategies.guided.gaussian import (
    TOTAL_WEIGHT,
    Similarity,
    covariance,
    normal_scores,
    standardised,
)
from tunefleet.search.strategies.hints import Hint

_MODELLED = 240
_SHRINKAGE = 5.0


class HintPrior:
    """A hint's opinion of any config, lower being faster: its own result, or else a model's guess.

    The hint's configs may have other values and other parameters. Only those that both have are compared.
    """

    def __init__(self, hint: Hint, features: Features) -> None:
        self.size = len(hint.results)
        configs = [config for config, _ in hint.results]
        targets = standardised(normal_scores(np.array([time_ms or np.inf for _, time_ms in hint.results])))
        order = np.argsort(targets, kind="stable")
        self.leaders = [configs[number] for number in order[:16] if hint.results[number][1]]
        shared = [name for name in features.names if all(name in each for each in configs)]
        columns = {name: Column.of(each[name] for each in configs) for name in shared}
        self._known = features.known(list(columns))
        encoded = features.encode(columns, len(configs))[:, self._known]
        self._mixer = np.random.default_rng(0).integers(1 << 62, size=encoded.shape[1]) * 2 + 1
        # Of configs that look alike from here, the best counts.
        self._hashes, first = np.unique(self._hash(encoded[order]), return_index=True)
        self._targets = targets[order[first]]
        order = order[np.sort(first)]
        if len(order) > _MODELLED:
            spread = np.linspace(_MODELLED // 3, len(order) - 1, _MODELLED - _MODELLED // 3).astype(np.intp)
            order = order[np.r_[: _MODELLED // 3, spread]]
        self._similarity = Similarity(features.shares[self._known] * TOTAL_WEIGHT / max(1, features.units))
        self._scaled = self._similarity.scale(encoded[order])
        self._alpha = cho_solve(cho_factor(self._similarity.gram(self._scaled)), targets[order]).astype(np.float32)

    @property
    def is_informative(self) -> bool:
        return bool(self._known.any() and np.ptp(self._targets))

    def _hash(self, encoded: Array) -> Array:
        return np.asarray(np.rint(encoded * 4096).astype(np.int64) @ self._mixer)

    def __call__(self, encoded: Array) -> Array:
        encoded = encoded[:, self._known]
        opinions = self._alpha @ covariance(self._scaled, self._similarity.scale(encoded))
        hashes = self._hash(encoded)
        places = np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
        return np.where(self._hashes[places] == hashes, self._targets[places], opinions)


def score_prior(space: Space, points: Array, sample: Array) -> Array:
    """Return minus the share of `sample` that the workload's score puts behind each point."""

    def scored(these: Array) -> Array:
        assert space.score
        result = scores(space.score, space.scope, space.columns(these))
        return np.broadcast_to(np.where(result.failed, -np.inf, result.values), len(these))

    return np.asarray(-np.searchsorted(np.sort(scored(sample)), scored(points)) / len(sample))


def trust(opinions: Array, targets: Array) -> Array:
    """Return how much of each centred opinion the results bear out. One that they contradict gets 0."""
    count = opinions.shape[1]
    start = np.full(count, 0.5 / max(1, count))
    shift = np.linalg.solve(
        opinions.T @ opinions + _SHRINKAGE * np.eye(count), opinions.T @ (targets - opinions @ start)
    )
    return np.asarray(np.maximum(0, start + shift))
