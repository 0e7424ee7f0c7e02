"""What is believed about configs before they are tried: from other studies, and from the workload's own score."""

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.expressions.vectorised import Column, scores
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.guided.candidates import find_sorted
from tunefleet.search.strategies.guided.features import Features
from tunefleet.search.strategies.guided.gaussian import Similarity, covariance, normal_scores, standardised
from tunefleet.search.strategies.hints import Hint

_LEADERS = 16
_MODELLED = 240
_SHRINKAGE = 5.0


class HintPrior:
    """A hint's opinion of any config, lower being faster: its own result, or else a model's guess.

    The hint's configs may have other values and other parameters. Only those that both have are compared.
    """

    def __init__(self, hint: Hint, features: Features) -> None:
        results = list(hint.results)  # Another thread may add to them meanwhile.
        self.size = len(results)
        configs = [config for config, _ in results]
        losses = np.array([np.inf if loss is None else loss for _, loss in results])
        scores = normal_scores(losses)
        targets = standardised(scores)
        best_first = np.argsort(targets, kind="stable")
        self.leaders = [configs[number] for number in best_first[:_LEADERS] if losses[number] < np.inf]
        columns = {}
        for name in features.names:
            if all(name in config for config in configs):
                columns[name] = Column.of(config[name] for config in configs)
        self._known = features.known(list(columns))
        encoded = features.encode(columns, len(configs))[:, self._known]

        # Of configs that look alike from here, the best counts.
        self._hash_factors = np.random.default_rng(0).integers(1 << 62, size=encoded.shape[1]) * 2 + 1
        self._hashes, first_places = np.unique(self._hash(encoded[best_first]), return_index=True)
        self._targets = targets[best_first[first_places]]

        modelled = _thinned(best_first[np.sort(first_places)])
        self._similarity = Similarity.unfitted(features.shares[self._known], features.units)
        self._scaled = self._similarity.scale(encoded[modelled])
        gram = self._similarity.gram(self._scaled)
        self._alpha = np.linalg.solve(gram, targets[modelled]).astype(np.float32)

    @property
    def is_informative(self) -> bool:
        return bool(self._known.any() and np.ptp(self._targets))

    def _hash(self, encoded: Array) -> Array:
        return np.asarray(np.rint(encoded * 4096).astype(np.int64) @ self._hash_factors)

    def __call__(self, encoded: Array) -> Array:
        encoded = encoded[:, self._known]
        guesses = self._alpha @ covariance(self._scaled, self._similarity.scale(encoded))
        places, has_result = find_sorted(self._hashes, self._hash(encoded))
        return np.where(has_result, self._targets[places], guesses)


def _thinned(best_first: Array) -> Array:
    """Return as many as the model takes: a third of them the best, and the others spread evenly over the rest."""
    if len(best_first) <= _MODELLED:
        return best_first
    best = _MODELLED // 3
    spread = np.linspace(best, len(best_first) - 1, _MODELLED - best).astype(np.intp)
    return np.concatenate([best_first[:best], best_first[spread]])


def score_prior(space: Space, points: Array, sample: Array) -> Array:
    """Return minus the share of `sample` that the workload's score puts behind each point."""

    def scored(these: Array) -> Array:
        assert space.score
        result = scores(space.score, space.scope, space.columns(these))
        return np.broadcast_to(np.where(result.failed, -np.inf, result.values), len(these))

    behind = np.searchsorted(np.sort(scored(sample)), scored(points))
    return np.asarray(-behind / len(sample))


def trust(opinions: Array, targets: Array) -> Array:
    """Return how much of each centred opinion the results bear out. One that they contradict gets 0."""
    count = opinions.shape[1]
    start = np.full(count, 0.5 / max(1, count))
    # A ridge regression, which shrinks the weights towards `start`.
    unexplained = targets - opinions @ start
    shift = np.linalg.solve(opinions.T @ opinions + _SHRINKAGE * np.eye(count), opinions.T @ unexplained)
    return np.asarray(np.maximum(0, start + shift))
