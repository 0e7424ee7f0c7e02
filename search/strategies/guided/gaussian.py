"""A Gaussian process over a fixed set of candidates, which takes one more point in time linear in their number."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

from tunefleet.core.values import Array

TOTAL_WEIGHT = 8.0
_JITTER = 1e-3
_FIT_STEPS = 15
_WEIGHT_SPREAD, _NOISE_SPREAD = 1.0, 1.5
"""How far, in natural logarithms, a fit is expected to move a weight and the noise from where they start."""


def normal_scores(times: Array) -> Array:
    """Replace times by the normal quantiles of their ranks. A failure is infinite, and equal times share a rank."""
    _, which, counts = np.unique(times, return_inverse=True, return_counts=True)
    return np.asarray(ndtri((np.cumsum(counts) - counts / 2) / len(times))[which])


def standardised(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() or 1.0))


def _squared_distances(a: Array, b: Array, b_norms: Array | None = None) -> Array:
    squares = a @ b.T
    squares *= -2
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b) if b_norms is None else b_norms
    return np.asarray(np.maximum(squares, 0, out=squares))


def covariance(a: Array, b: Array, b_norms: Array | None = None) -> Array:
    """Return a constant plus Matérn 3/2, for rows that `Similarity.scale` gave."""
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

    def scale(self, features: Array) -> Array:
        return np.asarray((features - np.float32(0.5)) * np.sqrt(3 * self.weights).astype(np.float32))

    def gram(self, scaled: Array) -> Array:
        wide = scaled.astype(np.float64)
        return np.asarray(covariance(wide, wide) + (self.noise + _JITTER) * np.eye(len(wide)))

    def fitted(self, features: Array, targets: Array) -> "Similarity":
        """Return the most probable similarity given these results, with this one as the centre of the prior."""
        centre = np.log(np.r_[self.weights, self.noise])
        spreads = np.r_[np.full(len(self.weights), _WEIGHT_SPREAD), _NOISE_SPREAD]

        def loss(shifts: Array) -> tuple[float, Array]:
            *weights, noise = np.exp(centre + shifts * spreads)
            similarity = Similarity(np.array(weights), noise)
            scaled = similarity.scale(features).astype(np.float64)
            factor = cho_factor(similarity.gram(scaled), lower=True, check_finite=False)
            inverse = cho_solve(factor, np.eye(len(targets)), check_finite=False)
            alpha = inverse @ targets
            slope = inverse - np.outer(alpha, alpha)
            pull = slope * np.exp(-np.sqrt(_squared_distances(scaled, scaled)))
            by_weight = (np.einsum("ij,ij->j", scaled, pull @ scaled) - pull.sum(axis=1) @ scaled**2) / 2
            value = targets @ alpha / 2 + np.log(np.diag(factor[0])).sum() + shifts @ shifts / 2
            return value, np.r_[by_weight, np.trace(slope) * noise / 2] * spreads + shifts

        bounds, options = [(-4, 4)] * len(centre), {"maxfun": _FIT_STEPS, "ftol": 1e-3}
        best = minimize(loss, np.zeros(len(centre)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        *weights, noise = np.exp(centre + best.x * spreads)
        return Similarity(np.array(weights), noise)


class GaussianProcess:
    """`rows` lists the candidates that were added. Each lowers `variance` near it, even before its result is in."""

    def __init__(self, similarity: Similarity, features: Array, rows: list[int], capacity: int) -> None:
        self.rows = list(rows)
        self._noise = similarity.noise + _JITTER
        self._scaled = similarity.scale(features)
        self._norms = np.einsum("ij,ij->i", self._scaled, self._scaled)
        self._gram, self._factor = np.zeros((2, capacity, capacity))
        # With the Gram matrix as L Lᵀ, this is L⁻¹ times the covariance of the rows with all candidates.
        self._whitened = np.empty((capacity, len(features)), np.float32)
        count = len(rows)
        self._gram[:count, :count] = similarity.gram(self._scaled[rows])
        factor = self._factor[:count, :count] = np.linalg.cholesky(self._gram[:count, :count])
        inverse = solve_triangular(factor, np.eye(count), lower=True).astype(np.float32)
        np.matmul(inverse, covariance(self._scaled[rows], self._scaled, self._norms), out=self._whitened[:count])
        self.variance = 2 - np.einsum("ij,ij->j", self._whitened[:count], self._whitened[:count])

    @property
    def room(self) -> int:
        return len(self._gram) - len(self.rows)

    def add(self, candidate: int) -> None:
        count, point = len(self.rows), self._scaled[candidate : candidate + 1]
        known = self._whitened[:count, candidate].copy()
        pivot = np.sqrt(max(float(self.variance[candidate]), 0) + self._noise)
        row = covariance(point, self._scaled, self._norms)[0]
        row -= known @ self._whitened[:count]
        row /= pivot
        self._whitened[count] = row
        self.variance -= row * row
        self._factor[count, :count], self._factor[count, count] = known, pivot
        # Taken from the factor, the Gram matrix stays positive definite whatever the rounding.
        self._gram[count, : count + 1] = self._gram[: count + 1, count] = (
            self._factor[: count + 1] @ self._factor[count]
        )
        self.rows.append(candidate)

    def mean(self, finished: Array, targets: Array) -> Array:
        """Return the posterior mean of every candidate, given targets for these positions in `rows`."""
        count = len(self.rows)
        factor = cho_factor(self._gram[np.ix_(finished, finished)], lower=True, overwrite_a=True, check_finite=False)
        alpha = cho_solve(factor, targets, check_finite=False)
        return np.asarray((alpha @ self._factor[finished, :count]).astype(np.float32) @ self._whitened[:count])

    @property
    def deviation(self) -> Array:
        return np.asarray(np.sqrt(np.maximum(self.variance, np.float32(1e-8))))


def expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    """Far from any hope it underflows to 0, so a trace of the z-score keeps the order there."""
    z = (np.float32(best) - mean) / deviation
    return np.asarray(deviation * (z * ndtr(z) + np.exp(-z * z / 2) * np.float32(0.39894228)) + np.float32(1e-20) * z)
