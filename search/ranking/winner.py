"""Names the winner of a final.

The fastest of several noisy times is too good to be true. So the first rounds only pick the winner, and its time and
gain come from later rounds, which took no part in the picking.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tunefleet.core.values import Config
from tunefleet.search.messages import Finalist

CONFIDENCE = 0.99
SMALLEST_GAIN = 0.02
"""Two builds of the same code can differ by this much through the placement of code and data alone."""
NOISY_INTERVAL = 0.10
_RESAMPLES = 2000


@dataclass(frozen=True)
class Winner:
    """The speed-up and its interval are None if the default config is not correct."""

    config: Config
    time_ms: float
    default_time_ms: float | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    ties: tuple[Config, ...]
    noisy: bool
    samples_ms: tuple[float, ...]


class Ratio(NamedTuple):
    """A ratio of two times, and its confidence interval."""

    value: float
    low: float
    high: float

    @property
    def is_real_gain(self) -> bool:
        """Whether it shows a gain even at the low end of its interval."""
        return self.low > 1 + SMALLEST_GAIN

    @property
    def is_noisy(self) -> bool:
        return self.high / self.low - 1 > 2 * NOISY_INTERVAL


def quiet_time(samples_ms: Sequence[float]) -> float:
    """Return the lower quartile. Disturbances only ever add time, so it ranks more steadily than the median."""
    return sorted(samples_ms)[(len(samples_ms) - 1) // 4]


def ratio_interval(slow: Sequence[float], fast: Sequence[float], paired: bool = True) -> Ratio:
    """Return the ratio of two medians with its bootstrap interval. Series of one length are `paired` by round."""
    random = np.random.default_rng(0)
    slow_rounds = random.integers(len(slow), size=(_RESAMPLES, len(slow)))
    if paired and len(slow) == len(fast):
        fast_rounds = slow_rounds
    else:
        fast_rounds = random.integers(len(fast), size=(_RESAMPLES, len(fast)))
    slow_medians = np.median(np.asarray(slow)[slow_rounds], axis=1)
    fast_medians = np.median(np.asarray(fast)[fast_rounds], axis=1)
    low, high = np.quantile(slow_medians / fast_medians, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    ratio = float(np.median(slow) / np.median(fast))
    return Ratio(ratio, min(float(low), ratio), max(float(high), ratio))


def pick_fastest(series: Mapping[int, Sequence[float]]) -> int:
    """Pick among the series that stayed to the end, by the third of the rounds that were disturbed least."""
    longest = max(map(len, series.values()))
    stayed = {number: samples for number, samples in series.items() if 2 * len(samples) > longest}
    rounds = min(map(len, stayed.values()))
    times = np.array([samples[:rounds] for samples in stayed.values()])
    # A round's level is how much slower than usual the series were in it.
    levels = np.median(times / np.median(times, axis=1, keepdims=True), axis=0)
    quiet_rounds = np.argsort(levels, kind="stable")[: max(5, rounds // 3)]
    levelled_times = np.median(times[:, quiet_rounds] / levels[quiet_rounds], axis=1)
    return list(stayed)[levelled_times.argmin()]


def decide(configs: Sequence[Config], finalists: Sequence[Finalist], baseline: int | None) -> Winner | None:
    """Return the winner among the finalists that are correct, if any is. The default wins a tie."""
    if not any(finalist.result.ok for finalist in finalists):
        return None
    early = {}
    late = {}
    for number, finalist in enumerate(finalists):
        samples_ms = finalist.result.samples_ms
        if finalist.result.ok and len(samples_ms) > finalist.picking:
            early[number] = samples_ms[: finalist.picking]
            late[number] = samples_ms[finalist.picking :]
    chosen = pick_fastest(early)
    default_time_ms = speedup = speedup_low = speedup_high = None
    if baseline in late:
        default_time_ms = float(np.median(late[baseline]))
        gain = ratio_interval(late[baseline], late[chosen])
        if gain.is_real_gain:
            speedup, speedup_low, speedup_high = gain
        else:
            chosen = baseline
            speedup = speedup_low = speedup_high = 1.0
    leads = {number: ratio_interval(late[number], late[chosen]) for number in late if number != chosen}
    ties = [number for number, lead in leads.items() if not lead.is_real_gain]
    return Winner(
        config=configs[chosen],
        time_ms=float(np.median(late[chosen])),
        default_time_ms=default_time_ms,
        speedup=speedup,
        speedup_low=speedup_low,
        speedup_high=speedup_high,
        ties=tuple(configs[number] for number in ties),
        noisy=any(leads[number].is_noisy for number in ties),
        samples_ms=late[chosen],
    )


def beats(fast: Sequence[float], slow: Sequence[float]) -> bool:
    return ratio_interval(slow, fast).is_real_gain
