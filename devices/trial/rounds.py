"""Times several configs in rounds, each in a new order, so that drift and disturbances fall on all alike."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tunefleet.core.results import rankable
from tunefleet.search.ranking.estimates import SLOW_SPELL

_RUN_UP_LAUNCHES = 8
_RUN_UP_MS = 4.0
BLOCK_ROUNDS = 5


@dataclass(eq=False)
class Series:
    """A config's samples that count. The first `picking` choose the winner, and the rest measure it."""

    sample: Callable[[], float]
    samples_ms: list[float] = field(default_factory=list)
    picking: int = 0
    untimed_ms: float = 0
    _least_ms: float = math.inf

    def settled_sample(self, launches: int = _RUN_UP_LAUNCHES) -> float | None:
        """Caches take several launches to settle after another kernel has run, so short launches get a run-up.

        Its length is fixed beforehand. If it ended once its time was up, a slow launch would more often be the last.
        """
        count = min(launches, 1 + int(_RUN_UP_MS / (self._least_ms + self.untimed_ms)))
        times_ms = list(filter(rankable, (self.sample() for _ in range(count))))
        if not times_ms:
            return None
        self._least_ms = min(self._least_ms, *times_ms)
        return times_ms[-1]


Round = dict[Series, float]
Samples = dict[Series, list[float]]


def run_round(series: Sequence[Series], launches: int = _RUN_UP_LAUNCHES) -> Round:
    """One whose timer gives nothing believable is missing from the round."""
    times_ms = {}
    for each in random.sample(series, len(series)):
        if time_ms := each.settled_sample(launches):
            times_ms[each] = time_ms
    return times_ms


def samples_of(rounds: Sequence[Round]) -> Samples:
    samples: Samples = {}
    for times_ms in rounds:
        for each, time_ms in times_ms.items():
            samples.setdefault(each, []).append(time_ms)
    return samples


def medians_of(samples: Samples) -> Round:
    return {each: statistics.median(samples_ms) for each, samples_ms in samples.items()}


def quiet_samples(rounds: Sequence[Round]) -> Samples:
    """Leave out the blocks of rounds in which most configs were slow together.

    No config can gain from that by being fast now and then. One that ran only in such blocks keeps its samples.
    """
    samples = samples_of(rounds)
    usual_ms = medians_of(samples)
    blocks = [rounds[start : start + BLOCK_ROUNDS] for start in range(0, len(rounds), BLOCK_ROUNDS)]
    timed = [samples_of(block) for block in blocks if any(block)]
    if not timed:
        return samples
    levels = [level_of(medians_of(block), usual_ms) for block in timed]
    bar = min(levels) * (SLOW_SPELL + 2 * statistics.median(map(_jitter, timed)))
    quiet: Samples = {}
    for block, level in zip(timed, levels, strict=True):
        if level <= bar:
            for each, samples_ms in block.items():
                quiet.setdefault(each, []).extend(samples_ms)
    return samples | quiet


def _jitter(block: Samples) -> float:
    """Return the share by which a sample usually misses its config's median."""
    usual_ms = medians_of(block)
    return statistics.median(abs(sample_ms / usual_ms[each] - 1) for each in block for sample_ms in block[each])


def level_of(times_ms: Round, usual_ms: Round) -> float:
    """Return how many times slower than usual most of these configs were."""
    slowdowns = [time_ms / usual_ms[each] for each, time_ms in times_ms.items() if each in usual_ms]
    return statistics.median_high(slowdowns or [1.0])
