"""Finds where a series of winning times has surely stepped up or down.

A job's own interval says nothing of how the machine differs from night to night, so that noise is judged from the
series. Each time starts as a stretch of its own. The two neighbouring stretches that differ least surely are joined,
again and again, until only sure steps are left.
"""

import heapq
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tunefleet.search.ranking.estimates import CONFIDENCE, SMALLEST_GAIN, Estimate

_USUAL_NOISE = 0.05
"""The deviation from night to night that is assumed until the series shows its own."""
_USUAL_NOISE_WEIGHT = 3
_FEWEST_DIFFERENCES = 8
_KEPT_SHARE = 0.8
_KEPT_RMS = 0.66
"""The root mean square of the smallest `_KEPT_SHARE` of a standard normal's values."""
_INTERVAL_DEVIATIONS = 2 * statistics.NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_DEVIATIONS_AT_AN_EDIT = 4.0
_DEVIATIONS_ELSEWHERE = 6.0
"""Every night is a chance of a false mark, so both are far beyond one comparison's 99%."""
_WINDOW = 5
"""With the same files, a time counts only if most of this many nights around it agree."""
_WORST_BUSY_NIGHT = math.log(2)
_BUSY_MARGIN = 1.5
"""A short slow stretch must exceed the machine's slowest spell so far by this factor."""


class Night(NamedTuple):
    """One study's winning time. `version` names its files, and `is_edited` says if any differs from the last night."""

    time: Estimate
    version: str
    is_edited: bool


class Step(NamedTuple):
    """`at` is the position of the first night after the step. The times are the levels on either side."""

    at: int
    before_ms: float
    after_ms: float


@dataclass
class _Stretch:
    """The nights from `start` up to `stop`, with the sums of their logarithms and of the variances of those."""

    start: int
    stop: int
    total: float
    variance: float

    @property
    def level(self) -> float:
        return self.total / (self.stop - self.start)

    @property
    def level_variance(self) -> float:
        return self.variance / (self.stop - self.start) ** 2


def find_steps(nights: Sequence[Night]) -> list[Step]:
    """`nights` come oldest first."""
    if len(nights) < 2:
        return []
    logs = [math.log(night.time.value) for night in nights]
    noise_variance = _noise_variance(nights, logs)
    smooth = _without_busy_nights(nights, logs)
    busiest = float(np.max(np.subtract(logs, smooth)))
    stretches = []
    for at, log in enumerate(smooth):
        own_deviation = math.log(nights[at].time.high / nights[at].time.low) / _INTERVAL_DEVIATIONS
        stretches.append(_Stretch(at, at + 1, log, noise_variance + own_deviation**2))
    joined = _join_alike(stretches, nights, busiest)
    return [Step(after.start, math.exp(before.level), math.exp(after.level)) for before, after in pairwise(joined)]


def _noise_variance(nights: Sequence[Night], logs: list[float]) -> float:
    """Judge it by the differences between neighbours, but for the largest, which may be steps."""
    differences = np.abs(np.diff(logs))
    unedited = differences[[not night.is_edited for night in nights[1:]]]
    # An edit may well be a step, so edits count only where they are many and there is little else to go by.
    if len(unedited) >= _FEWEST_DIFFERENCES or len(differences) < _FEWEST_DIFFERENCES:
        differences = unedited
    kept = np.sort(differences)[: round(_KEPT_SHARE * len(differences))]
    # A difference has the noise of two nights.
    seen = float(np.sum((kept / _KEPT_RMS) ** 2)) / 2
    return (seen + _USUAL_NOISE_WEIGHT * _USUAL_NOISE**2) / (len(kept) + _USUAL_NOISE_WEIGHT)


def _without_busy_nights(nights: Sequence[Night], logs: list[float]) -> list[float]:
    """Smooth each run of nights that had the same files. Medians remove a short slow spell, and move no step."""
    edits = [at for at in range(1, len(nights)) if nights[at].is_edited]
    smooth = []
    for start, stop in pairwise([0, *edits, len(nights)]):
        if stop - start == 1 and 0 < start < len(nights) - 1:
            smooth.append(_lone_night(nights, logs, start))
            continue
        for at in range(start, stop):
            first = max(start, min(at - _WINDOW // 2, stop - _WINDOW))
            window = logs[first : min(first + _WINDOW, stop)]
            smooth.append(statistics.median_low(window))  # A busy machine is only ever slower.
    return smooth


def _lone_night(nights: Sequence[Night], logs: list[float], at: int) -> float:
    """Files that ran once are to blame for a slow night only if it was very slow, or if the edit was then undone."""
    slower_neighbour = max(logs[at - 1], logs[at + 1])
    was_undone = nights[at - 1].version == nights[at + 1].version
    if was_undone or logs[at] - slower_neighbour > _WORST_BUSY_NIGHT:
        return logs[at]
    return min(logs[at], slower_neighbour)


def _sureness(before: _Stretch, after: _Stretch, nights: Sequence[Night], busiest: float) -> float:
    """Return the step between two stretches as a share of the smallest that is sure.

    `busiest` is the most by which the machine has been seen to slow a night down.
    """
    deviations = _DEVIATIONS_AT_AN_EDIT if nights[after.start].is_edited else _DEVIATIONS_ELSEWHERE
    deviation = math.sqrt(before.level_variance + after.level_variance)
    smallest = SMALLEST_GAIN + deviations * deviation
    slower = max(before, after, key=lambda stretch: stretch.level)
    if slower.stop - slower.start <= _WINDOW // 2:
        smallest = max(smallest, _BUSY_MARGIN * busiest)
    return abs(after.level - before.level) / smallest


def _join_alike(stretches: list[_Stretch], nights: Sequence[Night], busiest: float) -> list[_Stretch]:
    by_start = {stretch.start: stretch for stretch in stretches}
    by_stop = {stretch.stop: stretch for stretch in stretches}
    sureness_at: dict[int, float] = {}
    queue: list[tuple[float, int]] = []

    def judge(border: int) -> None:
        if 0 < border < len(nights):
            sureness_at[border] = _sureness(by_stop[border], by_start[border], nights, busiest)
            heapq.heappush(queue, (sureness_at[border], border))

    for border in by_start:
        judge(border)
    while queue and queue[0][0] <= 1:
        sureness, border = heapq.heappop(queue)
        if sureness_at.get(border) != sureness:  # The border is gone, or has been judged again since.
            continue
        del sureness_at[border]
        before = by_stop.pop(border)
        after = by_start.pop(border)
        joined = _Stretch(before.start, after.stop, before.total + after.total, before.variance + after.variance)
        by_start[joined.start] = joined
        by_stop[joined.stop] = joined
        judge(joined.start)
        judge(joined.stop)
    return [by_start[start] for start in sorted(by_start)]
