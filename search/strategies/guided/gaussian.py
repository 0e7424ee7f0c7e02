"""A Gaussian process over a fixed set of candidates, which takes one more point in time linear in their number.

It does without SciPy, whose import takes longer than all the proposals of a short search.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tunefleet.core.values import Array

_TOTAL_WEIGHT = 8.0
_JITTER = 1e-3
_FIT_STEPS = 10
# How far, in natural logarithms, a fit is expected to move a weight and the noise from where they start.
_WEIGHT_SPREAD = 1.0
_NOISE_SPREAD = 1.5
_FIRST_STRIDE = 0.3
_FURTHEST_SHIFT = 4.0


def normal_scores(losses: Array) -> Array:
    """Replace losses by the normal quantiles of their ranks. A failure is infinite, and equal ones share a rank."""
    _, which, counts = np.unique(losses, return_inverse=True, return_counts=True)
    middle_ranks = np.cumsum(counts) - counts / 2
    quantiles = map(NormalDist().inv_cdf, (middle_ranks / len(losses)).tolist())
    return np.asarray(np.fromiter(quantiles, np.float64)[which])


def standardised(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))


def _squared_norms(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _squared_distances(a: Array, b: Array, b_norms: Array | None = None) -> Array:
    if b_norms is None:
        b_norms = _squared_norms(b)
    squares = a @ b.T
    squares *= -2
    squares += _squared_norms(a)[:, None]
    squares += b_norms
    return np.asarray(np.maximum(squares, 0, out=squares))


def covariance(a: Array, b: Array, b_norms: Array | None = None) -> Array:
    """Return a constant plus Matérn 3/2, for rows that `Similarity.scale` gave.

    At a distance d, that is 1 + (1 + d) exp(-d). It is worked out in place, since the arrays are large.
    """
    apart = _squared_distances(a, b, b_norms)
    np.sqrt(apart, out=apart)
    decay = np.exp(-apart)
    apart += 1
    apart *= decay
    apart += 1
    return apart


@dataclass(frozen=True)
class Similarity:
    """The covariance function's settings: how much each feature matters, and the variance of the noise."""

    weights: Array
    noise: float = 0.01

    @classmethod
    def unfitted(cls, shares: Array, units: float) -> "Similarity":
        """Return the similarity to start from, given the features' `shares` and `units`."""
        return cls(shares * _TOTAL_WEIGHT / max(1, units))

    def scale(self, features: Array) -> Array:
        return np.asarray((features - np.float32(0.5)) * np.sqrt(3 * self.weights).astype(np.float32))

    def gram(self, scaled: Array) -> Array:
        wide = scaled.astype(np.float64)
        return np.asarray(covariance(wide, wide) + (self.noise + _JITTER) * np.eye(len(wide)))

    def fitted(self, features: Array, targets: Array) -> "Similarity":
        """Return the most probable similarity given these results, with this one as the centre of the prior."""
        centre = np.log(np.r_[self.weights, self.noise])
        spreads = np.r_[np.full(len(self.weights), _WEIGHT_SPREAD), _NOISE_SPREAD]

        def shifted(shifts: Array) -> Similarity:
            settings = np.exp(centre + shifts * spreads)
            return Similarity(weights=settings[:-1], noise=settings[-1])

        def gradient(shifts: Array) -> Array:
            return np.asarray(shifted(shifts)._misfit_gradient(features, targets) * spreads + shifts)

        return shifted(_descend(gradient, len(centre)))

    def _misfit_gradient(self, features: Array, targets: Array) -> Array:
        """Return the gradient of the negative log-likelihood, by the logarithms of the weights and the noise."""
        scaled = self.scale(features).astype(np.float64)
        inverse = np.linalg.inv(self.gram(scaled))
        alpha = inverse @ targets
        slope = inverse - np.outer(alpha, alpha)  # Twice the gradient by the Gram matrix.
        distances = np.sqrt(_squared_distances(scaled, scaled))
        pull = slope * np.exp(-distances)
        by_weight = (np.einsum("ij,ij->j", scaled, pull @ scaled) - pull.sum(axis=1) @ scaled**2) / 2
        by_noise = np.trace(slope) * self.noise / 2
        return np.asarray(np.r_[by_weight, by_noise])


def _descend(gradient: Callable[[Array], Array], size: int) -> Array:
    """Walk downhill from 0 by Rprop: each coordinate's stride grows while its slope keeps its sign, or else halves."""
    position = np.zeros(size)
    strides = np.full(size, _FIRST_STRIDE)
    last_signs = np.zeros(size)
    for _ in range(_FIT_STEPS):
        signs = np.sign(gradient(position))
        strides[signs * last_signs > 0] *= 1.2
        strides[signs * last_signs < 0] /= 2
        position = np.clip(position - signs * strides, -_FURTHEST_SHIFT, _FURTHEST_SHIFT)
        last_signs = signs
    return position


class GaussianProcess:
    """`rows` lists the candidates that were added. Each lowers `variance` near it, even before its result is in."""

    def __init__(self, similarity: Similarity, features: Array, rows: list[int], capacity: int) -> None:
        self.rows = list(rows)
        self._noise = similarity.noise + _JITTER
        self._scaled = similarity.scale(features)
        self._norms = _squared_norms(self._scaled)
        # The Gram matrix is L Lᵀ, with L as its factor. The whitened rows are L⁻¹ times the covariance of the rows with
        # all candidates. All three have room for `capacity` rows.
        self._gram = np.zeros((capacity, capacity))
        self._factor = np.zeros((capacity, capacity))
        self._whitened = np.empty((capacity, len(features)), np.float32)
        count = len(rows)
        gram = similarity.gram(self._scaled[rows])
        factor = np.linalg.cholesky(gram)
        self._gram[:count, :count] = gram
        self._factor[:count, :count] = factor
        inverse = np.linalg.inv(factor).astype(np.float32)
        whitened = self._whitened[:count]
        np.matmul(inverse, covariance(self._scaled[rows], self._scaled, self._norms), out=whitened)
        self.variance = 2 - np.einsum("ij,ij->j", whitened, whitened)  # At distance 0, the covariance is 2.

    @property
    def room(self) -> int:
        return len(self._gram) - len(self.rows)

    def add(self, candidate: int) -> None:
        """Extend the factor by one row."""
        count = len(self.rows)
        point = self._scaled[candidate : candidate + 1]
        known = self._whitened[:count, candidate].copy()
        pivot = np.sqrt(max(float(self.variance[candidate]), 0) + self._noise)
        row = covariance(point, self._scaled, self._norms)[0]
        row -= known @ self._whitened[:count]
        row /= pivot
        self._whitened[count] = row
        self.variance -= row * row
        self._factor[count, :count] = known
        self._factor[count, count] = pivot
        # Taken from the factor, the Gram matrix stays positive definite whatever the rounding.
        gram_row = self._factor[: count + 1] @ self._factor[count]
        self._gram[count, : count + 1] = gram_row
        self._gram[: count + 1, count] = gram_row
        self.rows.append(candidate)

    def mean(self, finished: Array, targets: Array) -> Array:
        """Return the posterior mean of every candidate, given targets for these positions in `rows`."""
        count = len(self.rows)
        alpha = np.linalg.solve(self._gram[np.ix_(finished, finished)], targets)
        weights = (alpha @ self._factor[finished, :count]).astype(np.float32)
        return np.asarray(weights @ self._whitened[:count])

    @property
    def deviation(self) -> Array:
        return np.asarray(np.sqrt(np.maximum(self.variance, np.float32(1e-8))))


def _standard_improvement(z: float) -> float:
    """Return by how much a standard normal variable is expected to fall below `z`."""
    return z * math.erfc(-z / math.sqrt(2)) / 2 + NormalDist().pdf(z)


_TABLED_Z = np.linspace(-30, 10, 801)
_TABLED_LOG_IMPROVEMENTS = np.log([_standard_improvement(z) for z in _TABLED_Z.tolist()])


def log_expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    """Far from any hope the table ends, so a trace of the z-score keeps the order there."""
    z = (best - mean) / deviation
    return np.asarray(np.log(deviation) + np.interp(z, _TABLED_Z, _TABLED_LOG_IMPROVEMENTS) + 1e-6 * z)


_TABLED_LOG_CHANCES = np.log([math.erfc(-z / math.sqrt(2)) / 2 for z in _TABLED_Z.tolist()])


def log_chance_below(mean: Array, deviation: Array, level: float) -> Array:
    return np.asarray(np.interp((level - mean) / deviation, _TABLED_Z, _TABLED_LOG_CHANCES))


_STEPS_PER_DEVIATION = 1024
_TAIL_Z = -np.arange(8 * _STEPS_PER_DEVIATION) / _STEPS_PER_DEVIATION
_TAIL_IMPROVEMENTS = np.r_[np.exp(np.interp(_TAIL_Z, _TABLED_Z, _TABLED_LOG_IMPROVEMENTS)), 0].astype(np.float32)


def expected_improvements(mean: Array, deviation: Array, levels: Array) -> Array:
    """Return a row for each level. It is quicker than the logarithm's function, and 0 far from any hope."""
    steps = np.float32(_STEPS_PER_DEVIATION) / deviation
    rows = np.empty((len(levels), len(mean)), np.float32)
    for row, level in zip(rows, levels.tolist(), strict=True):
        lead = level - mean
        places = np.minimum(np.abs(lead) * steps, len(_TAIL_Z)).astype(np.intp)
        row[:] = np.maximum(lead, 0) + deviation * _TAIL_IMPROVEMENTS.take(places)
    return rows
