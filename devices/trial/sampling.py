"""How many samples to take: a race during the search, and interleaved rounds in the final."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tunefleet.core.results import rankable
from tunefleet.search.ranking.winner import beats, pick_fastest, quiet_time

LOSER = 1.3
"""A config that is this many times slower than the best cannot win."""
_HOPELESS = 15.0
"""No warm-up explains being this many times slower than the best."""
WARM_UP = 3.0
"""A first launch that is this many times slower than the later ones is warming up."""
_CHEAP_MS = 20.0
_SETTLED = 0.03
_MOST_WARM_UP_LAUNCHES = 10
_MOST_RACE_LAUNCHES = 40

_PICKING_S = 0.5
_MEASURING_S = 1.0
_CLEAR_GAIN = 1.15
_MOST_STRETCHES = 5
_RUN_UP_LAUNCHES = 8
_RUN_UP_MS = 4.0
_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 100
_HEAT_RUN_UP_LAUNCHES = 2
_FEWEST_IN_A_HEAT = 12


def split_warm_up(times_ms: Sequence[float]) -> tuple[list[float], list[float]]:
    """Return the leading launches that are far slower than the last ones, and the rest."""
    steady = min(times_ms[-2:])
    count = next(number for number, each in enumerate(times_ms) if each <= WARM_UP * steady)
    return list(times_ms[:count]), list(times_ms[count:])


def race(
    sample: Callable[[], float], launches_ms: list[float], best_ms: float | None, thorough: bool, warm_up_launches: int
) -> tuple[list[float], list[float]]:
    """Sample until the config is a clear loser or its time is clear. Return the warm-up times and the samples.

    `launches_ms` has the times so far. The first is the checked launch's, and is a sample only if it stays alone.
    `warm_up_launches` is how many slow launches this study's kernels have been seen to start with.
    """
    times = list(filter(rankable, launches_ms))
    for _ in range(_MOST_RACE_LAUNCHES):
        if thorough and _is_thoroughly_timed(times):
            break
        if times and not thorough and _is_decided(times, best_ms, warm_up_launches):
            break
        if rankable(latest := sample()):
            times.append(latest)
    if len(times) < 2:
        return [], times
    warm_up, samples = split_warm_up(times)
    if warm_up:
        return warm_up, samples
    return samples[:1], samples[1:]


def _is_thoroughly_timed(times: list[float]) -> bool:
    """Slow first launches use up the time soonest, so only a really slow kernel may stop after a few."""
    count = len(times)
    spent_ms = sum(times)
    return count >= 16 or (count >= 8 and spent_ms > 600) or (count >= 3 and spent_ms > 3000)


def _is_decided(times: list[float], best_ms: float | None, warm_up_launches: int) -> bool:
    warm_count = len(times) - min(warm_up_launches, _MOST_WARM_UP_LAUNCHES)
    if best_ms and min(times) > LOSER * best_ms:
        return _has_surely_lost(times, best_ms, warm_count)
    recent = sorted(times[-5:])
    is_settled = warm_count >= 6 and recent[3] - recent[0] < _SETTLED * recent[0]
    return is_settled or warm_count >= 20 or (warm_count >= 3 and sum(times) > 100)


def _has_surely_lost(times: list[float], best_ms: float, warm_count: int) -> bool:
    """The further a config is behind and the more its launches cost, the fewer chances it gets."""
    fastest = min(times)
    is_costly = sum(times) > _CHEAP_MS
    if fastest > _HOPELESS * best_ms and (is_costly or len(times) > 2):
        return True
    fewest_warm = 1 if fastest > 3 * best_ms else 2
    is_falling = len(times) > 1 and times[-1] < 0.9 * min(times[:-1])
    return warm_count >= fewest_warm and (is_costly or (warm_count >= 6 and not is_falling))


@dataclass(eq=False)
class Series:
    """A finalist's samples. The first `picking` choose the winner, and the rest measure it."""

    sample: Callable[[], float]
    samples_ms: list[float] = field(default_factory=list)
    picking: int = 0

    @property
    def measuring_ms(self) -> list[float]:
        return self.samples_ms[self.picking :]

    def extend(self, launches: int = _RUN_UP_LAUNCHES) -> None:
        """Caches take several launches to settle after another kernel has run, so short launches get a run-up."""
        times: list[float] = []
        for _ in range(launches):
            if rankable(latest := self.sample()):
                times.append(latest)
            if sum(times) > _RUN_UP_MS:
                break
        self.samples_ms += times[-1:]


def interleave(series: Sequence[Series], baseline: Series | None) -> None:
    """Time all in rounds, each in a new order, so that drift and disturbances fall on all alike."""
    order = random.Random()
    _rounds(list(series), order, _PICKING_S)
    timed = [each for each in series if each.samples_ms]
    for each in timed:
        each.picking = len(each.samples_ms)
    best = min((quiet_time(each.samples_ms) for each in timed), default=0)
    left = [each for each in timed if each is baseline or min(each.samples_ms) <= LOSER * best]
    for _ in range(_MOST_STRETCHES):
        _rounds(list(left), order, _MEASURING_S)
        if baseline is None or not _gain_is_in_doubt(left, baseline):
            return


def _gain_is_in_doubt(series: list[Series], baseline: Series) -> bool:
    """Whether the config that the first rounds picked looks clearly faster, while noise still denies it the win."""
    if not baseline.measuring_ms:
        return False
    early = {number: each.samples_ms[: each.picking] for number, each in enumerate(series) if each.measuring_ms}
    picked_ms = series[pick_fastest(early)].measuring_ms
    default_ms = baseline.measuring_ms
    looks_faster = statistics.median(default_ms) > _CLEAR_GAIN * statistics.median(picked_ms)
    return looks_faster and not beats(picked_ms, default_ms)


def run_heat(series: Sequence[Series], seconds: float) -> None:
    """Time all in rounds. At each quarter of the time the slower half leaves, going by each one's least time."""
    order = random.Random()
    left = list(series)
    began = time.monotonic()
    for quarter in range(1, 5):
        for _ in range(_MOST_ROUNDS):
            for each in order.sample(left, len(left)):
                each.extend(_HEAT_RUN_UP_LAUNCHES)
            if time.monotonic() > began + seconds * quarter / 4:
                break
        left.sort(key=lambda each: min(each.samples_ms, default=math.inf))
        del left[max(_FEWEST_IN_A_HEAT, len(left) // 2) :]


def _rounds(series: list[Series], order: random.Random, seconds: float) -> None:
    """A finalist that is far behind leaves after a few rounds, since it would take most of the time."""
    deadline = time.monotonic() + seconds
    for number in range(1, _MOST_ROUNDS + 1):
        order.shuffle(series)
        for each in series:
            each.extend()
        series = [each for each in series if each.samples_ms]
        if number >= 3 and series:
            behind = _far_behind(series, number)
            series = [each for each in series if each not in behind]
            deadline += sum(sum(each.samples_ms[-number:]) for each in behind) / 1e3
        if not series or (number >= _FEWEST_ROUNDS and time.monotonic() > deadline):
            return


def _far_behind(series: list[Series], rounds: int) -> list[Series]:
    """In the first rounds, only one whose launches are long is worth dropping."""
    bar_ms = 3 * min(statistics.median(each.samples_ms) for each in series)
    if rounds < 8:
        bar_ms = max(bar_ms, 5 * _CHEAP_MS)
    return [each for each in series if min(each.samples_ms) > bar_ms]
