"""How many samples a config gets during the search."""

from collections.abc import Callable, Sequence

from tunefleet.core.results import rankable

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


def split_warm_up(times_ms: Sequence[float]) -> tuple[list[float], list[float]]:
    """Return the leading launches that are far slower than the last ones, and the rest."""
    steady = min(times_ms[-2:])
    count = next(number for number, each in enumerate(times_ms) if each <= WARM_UP * steady)
    return list(times_ms[:count]), list(times_ms[count:])


def race(
    sample: Callable[[], float],
    launches_ms: list[float],
    best_ms: float | None,
    thorough: bool,
    warm_up_launches: int,
    untimed_ms: float = 0,
) -> tuple[list[float], list[float]]:
    """Sample until the config is a clear loser or its time is clear. Return the warm-up times and the samples.

    `launches_ms` has the times so far. The first is the checked launch's, and is a sample only if it stays alone.
    `warm_up_launches` is how many slow launches this study's kernels have been seen to start with.
    Each launch costs `untimed_ms` beyond its time.
    """
    times = list(filter(rankable, launches_ms))
    for _ in range(_MOST_RACE_LAUNCHES):
        spent_ms = sum(times) + len(times) * untimed_ms
        if thorough and _is_thoroughly_timed(len(times), spent_ms):
            break
        if times and not thorough and _is_decided(times, spent_ms, best_ms, warm_up_launches):
            break
        if rankable(latest := sample()):
            times.append(latest)
    if len(times) < 2:
        return [], times
    warm_up, samples = split_warm_up(times)
    if warm_up:
        return warm_up, samples
    return samples[:1], samples[1:]


def _is_thoroughly_timed(count: int, spent_ms: float) -> bool:
    """Slow first launches use up the time soonest, so only a really slow kernel may stop after a few."""
    return count >= 16 or (count >= 8 and spent_ms > 600) or (count >= 3 and spent_ms > 3000)


def _is_decided(times: list[float], spent_ms: float, best_ms: float | None, warm_up_launches: int) -> bool:
    warm_count = len(times) - min(warm_up_launches, _MOST_WARM_UP_LAUNCHES)
    if best_ms and min(times) > LOSER * best_ms:
        return _has_surely_lost(times, spent_ms, best_ms, warm_count)
    recent = sorted(times[-5:])
    is_settled = warm_count >= 6 and recent[3] - recent[0] < _SETTLED * recent[0]
    return is_settled or warm_count >= 20 or (warm_count >= 3 and spent_ms > 100)


def _has_surely_lost(times: list[float], spent_ms: float, best_ms: float, warm_count: int) -> bool:
    """The further a config is behind and the more its launches cost, the fewer chances it gets."""
    fastest = min(times)
    is_costly = spent_ms > _CHEAP_MS
    if fastest > _HOPELESS * best_ms and (is_costly or len(times) > 2):
        return True
    fewest_warm = 1 if fastest > 3 * best_ms else 2
    is_falling = len(times) > 1 and times[-1] < 0.9 * min(times[:-1])
    return warm_count >= fewest_warm and (is_costly or (warm_count >= 6 and not is_falling))
