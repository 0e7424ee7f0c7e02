"""Names the winner of a final.

The fastest of several noisy times is too good to be true. So the first rounds only pick the winner, and its time and
gain come from later rounds, which took no part in the picking.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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


def quiet_time(samples_ms: Sequence[float]) -> float:
    """Return the lower quartile. Disturbances only ever add time, so it ranks more steadily than the median."""
    return sorted(samples_ms)[(len(samples_ms) - 1) // 4]


def ratio_interval(slow: Sequence[float], fast: Sequence[float], paired: bool = True) -> tuple[float, float, float]:
    """Return the ratio of two medians with its bootstrap interval. Series of one length are `paired` by round."""
    random = np.random.default_rng(0)
    a, b = np.asarray(slow), np.asarray(fast)
    rounds_a = random.integers(len(a), size=(_RESAMPLES, len(a)))
    rounds_b = rounds_a if paired and len(a) == len(b) else random.integers(len(b), size=(_RESAMPLES, len(b)))
    ratios = np.median(a[rounds_a], axis=1) / np.median(b[rounds_b], axis=1)
    low, high = np.quantile(ratios, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    ratio = float(np.median(a) / np.median(b))
    return ratio, min(float(low), ratio), max(float(high), ratio)


def pick_fastest(series: Mapping[int, Sequence[float]]) -> int:
    """Pick among the series that stayed to the end, by the third of the rounds that were disturbed least."""
    longest = max(map(len, series.values()))
    stayed = {number: samples for number, samples in series.items() if 2 * len(samples) > longest}
    rounds = min(map(len, stayed.values()))
    times = np.array([samples[:rounds] for samples in stayed.values()])
    levels = np.median(times / np.median(times, axis=1, keepdims=True), axis=0)
    quiet = np.argsort(levels, kind="stable")[: max(5, rounds // 3)]
    return list(stayed)[np.median(times[:, quiet] / levels[quiet], axis=1).argmin()]


def decide(configs: Sequence[Config], finalists: Sequence[Finalist], baseline: int | None) -> Winner | None:
    """Return the winner among the finalists that are correct, if any is. The default wins a tie."""
    correct = {number: finalist for number, finalist in enumerate(finalists) if finalist.result.ok}
    if not correct:
        return None
    early = {number: each.result.samples_ms[: each.picking] for number, each in correct.items()}
    late = {number: each.result.samples_ms[each.picking :] for number, each in correct.items()}
    late = {number: samples for number, samples in late.items() if samples}
    chosen = pick_fastest({number: early[number] for number in late})
    gain: tuple[float | None, ...] = (None, None, None)
    if baseline in late:
        gain = ratio_interval(late[baseline], late[chosen])
        if not beats(late[chosen], late[baseline]):
            chosen, gain = baseline, (1.0, 1.0, 1.0)
    rivals = [number for number in late if number != chosen]
    ties = [number for number in rivals if not beats(late[chosen], late[number])]
    intervals = [ratio_interval(late[number], late[chosen]) for number in ties]
    return Winner(
        config=configs[chosen],
        time_ms=float(np.median(late[chosen])),
        default_time_ms=float(np.median(late[baseline])) if baseline in late else None,
        speedup=gain[0],
        speedup_low=gain[1],
        speedup_high=gain[2],
        ties=tuple(configs[number] for number in ties),
        noisy=any(high / low - 1 > 2 * NOISY_INTERVAL for _, low, high in intervals),
        samples_ms=late[chosen],
    )


def beats(fast: Sequence[float], slow: Sequence[float]) -> bool:
    return ratio_interval(slow, fast)[1] > 1 + SMALLEST_GAIN
