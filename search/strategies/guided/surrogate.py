"""The model of one measure, such as the time or a requirement's excess."""

from dataclasses import dataclass

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.strategies.guided.gaussian import GaussianProcess, Similarity, standardised
from tunefleet.search.strategies.guided.priors import trust

_CAPACITY = 352


@dataclass(frozen=True)
class Belief:
    """All but `values` are on one scale of standardised scores, lower being better."""

    mean: Array
    deviation: Array
    """These two have a number for each candidate."""
    values: Array
    measured: Array
    """These two have one for each result that the model holds, which is NaN if that says nothing of the measure."""
    in_flight: Array
    """The means of the pending trials. If they did not count as results, the same hope would be proposed again."""


class Surrogate:
    """A Gaussian process on what the `opinions`, a row for each, leave unexplained. A place is a candidate's."""

    def __init__(self, similarity: Similarity, opinions: Array, features: Array, places: Array) -> None:
        self.process = GaussianProcess(similarity, features, places.tolist(), _CAPACITY)
        self._opinions = opinions

    def belief(self, finished: Array, values: Array, scores: Array) -> Belief:
        """`finished` has the rows of the process to which the values and their scores belong."""
        places = np.array(self.process.rows)
        is_known = ~np.isnan(scores)
        known_places = places[finished[is_known]]
        residuals, expected = _residuals(self._opinions, known_places, scores[is_known])
        mean = expected + self.process.mean(finished[is_known], residuals)
        measured = scores.copy()
        measured[is_known] = residuals + expected[known_places]
        return Belief(mean, self.process.deviation, values, measured, np.delete(mean[places], finished))


def fitted(start: Similarity, opinions: Array, features: Array, places: Array, scores: Array) -> Similarity:
    """Return the similarity that suits the scores of the candidates at these places."""
    is_known = ~np.isnan(scores)
    if not is_known.any():
        return start
    residuals, _ = _residuals(opinions, places[is_known], scores[is_known])
    return start.fitted(features[places[is_known]], residuals)


def _residuals(opinions: Array, places: Array, scores: Array) -> tuple[Array, Array]:
    """Return what the opinions leave unexplained of these results, and what they expect of every candidate."""
    if not len(scores):
        return scores, np.zeros(opinions.shape[1], np.float32)
    targets = standardised(scores)
    of_results = opinions[:, places]
    centres = of_results.mean(axis=1)
    weights = trust(of_results.T - centres, targets).astype(np.float32)
    expected = weights @ opinions - weights @ centres
    return targets - expected[places], expected
