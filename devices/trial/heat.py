"""The heat: it gives many configs a second look, and drops each as soon as it is clearly behind."""

import math
import time
from collections.abc import Sequence

from tunefleet.devices.trial.rounds import Round, Series, level_of, medians_of, run_round

_RUN_UP_LAUNCHES = 2
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 60
_CLEAR_LEADERS = 3
_FEWEST_TO_HALVE = 8
_MARGIN = 0.25
"""How far behind one sample may put the best config. The margin shrinks as samples add up."""


def run_heat(series: Sequence[Series], seconds: float) -> None:
    """Each sample is divided by its round's level, so that those who left early compare with those who stayed."""
    left = list(series)
    began = time.monotonic()
    halvings = 0
    for rounds in range(1, _MOST_ROUNDS + 1):
        times_ms = run_round(left, _RUN_UP_LAUNCHES)
        level = level_of(times_ms, _medians(left))
        for each, time_ms in times_ms.items():
            each.samples_ms.append(time_ms / level)
        if rounds < _FEWEST_ROUNDS:
            continue
        left = _hopefuls(left, rounds)
        quarters = 4 * (time.monotonic() - began) / seconds
        if len(left) <= _CLEAR_LEADERS or quarters >= 4:
            return
        if quarters >= halvings + 1:
            halvings += 1
            del left[max(_FEWEST_TO_HALVE, len(left) // 2) :]


def _medians(series: Sequence[Series]) -> Round:
    return medians_of({each: each.samples_ms for each in series if each.samples_ms})


def _hopefuls(series: Sequence[Series], rounds: int) -> list[Series]:
    """Return those that may still be the best, the fastest first."""
    medians_ms = _medians(series)
    bar_ms = min(medians_ms.values(), default=0) * (1 + _MARGIN / math.sqrt(rounds))
    return sorted((each for each in medians_ms if medians_ms[each] <= bar_ms), key=medians_ms.__getitem__)
