"""A Gaussian process over a fixed set of candidates, which takes one more point in time linear in their number."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

from tunefleet.core.values import Array

_TOTAL_WEIGHT = 8.0
_JITTER = 1e-3
_FIT_STEPS = 15
# How far, in natural logarithms, a fit is expected to move a weight and the noise from where they start.
_WEIGHT_SPREAD = 1.0
_NOISE_SPREAD = 1.5
_NORMAL_PEAK = np.float32(0.39894228)


def normal_scores(times: Array) -> Array:
    """Replace times by the normal quantiles of their ranks. A failure is infinite, and equal times share a rank."""
    _, which, counts = np.unique(times, return_inverse=True, return_counts=True)
    middle_ranks = np.cumsum(counts) - counts / 2
    return np.asarray(ndtri(middle_ranks / len(times))[which])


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

        def loss(shifts: Array) -> tuple[float, Array]:
            misfit, gradient = shifted(shifts)._misfit(features, targets)
            return misfit + shifts @ shifts / 2, gradient * spreads + shifts

        best = minimize(
            loss,
            np.zeros(len(centre)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-4, 4)] * len(centre),
            options={"maxfun": _FIT_STEPS, "ftol": 1e-3},
        )
        return shifted(best.x)

    def _misfit(self, features: Array, targets: Array) -> tuple[float, Array]:
        """Return the negative log-likelihood, and its gradient by the logarithms of the weights and the noise."""
        scaled = self.scale(features).astype(np.float64)
        factor = cho_factor(self.gram(scaled), lower=True, check_finite=False)
        inverse = cho_solve(factor, np.eye(len(targets)), check_finite=False)
        alpha = inverse @ targets
        misfit = targets @ alpha / 2 + np.log(np.diag(factor[0])).sum()
        slope = inverse - np.outer(alpha, alpha)  # Twice the gradient by the Gram matrix.
        distances = np.sqrt(_squared_distances(scaled, scaled))
        pull = slope * np.exp(-distances)
        by_weight = (np.einsum("ij,ij->j", scaled, pull @ scaled) - pull.sum(axis=1) @ scaled**2) / 2
        by_noise = np.trace(slope) * self.noise / 2
        return misfit, np.r_[by_weight, by_noise]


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
        inverse = solve_triangular(factor, np.eye(count), lower=True).astype(np.float32)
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
        factor = cho_factor(self._gram[np.ix_(finished, finished)], lower=True, overwrite_a=True, check_finite=False)
        alpha = cho_solve(factor, targets, check_finite=False)
        weights = (alpha @ self._factor[finished, :count]).astype(np.float32)
        return np.asarray(weights @ self._whitened[:count])

    @property
    def deviation(self) -> Array:
        return np.asarray(np.sqrt(np.maximum(self.variance, np.float32(1e-8))))


def expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    """Far from any hope it underflows to 0, so a trace of the z-score keeps the order there."""
    z = (np.float32(best) - mean) / deviation
    density = np.exp(-z * z / 2) * _NORMAL_PEAK
    improvement = deviation * (z * ndtr(z) + density)
    return np.asarray(improvement + np.float32(1e-20) * z)
