"""The one estimator of a config's time, which is the median of its samples, and how sure that is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.99
SMALLEST_GAIN = 0.02
"""Two builds of the same code can differ by this much through the placement of code and data alone."""
NOISY_INTERVAL = 0.10
SLOW_SPELL = 1.10
"""Where configs take this many times as long as they once did, the machine is in a slow spell."""
_RESAMPLES = 1000
_TAILS = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]


class Estimate(NamedTuple):
    """A time, or a ratio of two, and its confidence interval."""

    value: float
    low: float
    high: float

    @property
    def is_real_gain(self) -> bool:
        """Whether a ratio shows a gain even at the low end of its interval."""
        return self.low > 1 + SMALLEST_GAIN

    @property
    def is_noisy(self) -> bool:
        return not self.is_within(NOISY_INTERVAL)

    def is_within(self, share: float) -> bool:
        """Whether the interval is no wider than this share either way."""
        return self.high / self.low - 1 <= 2 * share


def time_interval(samples_ms: Sequence[float]) -> Estimate:
    """Return the median with its bootstrap interval."""
    return ratio_interval(samples_ms, [1.0])


def ratio_interval(slow: Sequence[float], fast: Sequence[float], paired: bool = True) -> Estimate:
    """Return the ratio of two medians with its bootstrap interval. Series of one length are `paired` by round."""
    random = np.random.default_rng(0)
    slow_rounds = random.integers(len(slow), size=(_RESAMPLES, len(slow)))
    if paired and len(slow) == len(fast):
        fast_rounds = slow_rounds
    else:
        fast_rounds = random.integers(len(fast), size=(_RESAMPLES, len(fast)))
    slow_medians = np.median(np.asarray(slow)[slow_rounds], axis=1)
    fast_medians = np.median(np.asarray(fast)[fast_rounds], axis=1)
    low, high = np.quantile(slow_medians / fast_medians, _TAILS)
    ratio = float(np.median(slow) / np.median(fast))
    return Estimate(ratio, min(float(low), ratio), max(float(high), ratio))


class Doubt(NamedTuple):
    """How far below and above a value its interval ends. A disturbance only adds time, so the two can differ widely."""

    below: float
    above: float


def doubt_of_median(samples: Sequence[float]) -> Doubt:
    """It is 0 only if the samples are all the same."""
    if len(set(samples)) < 2:
        return Doubt(0.0, 0.0)
    rounds = np.random.default_rng(0).integers(len(samples), size=(_RESAMPLES, len(samples)))
    low, high = np.quantile(np.median(np.asarray(samples, np.float64)[rounds], axis=1), _TAILS)
    median = np.median(samples)
    return Doubt(max(float(median - low), math.ulp(0)), max(float(high - median), math.ulp(0)))
