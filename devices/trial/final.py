"""The rounds of a final. Some pick the winner and later ones measure it, each until their answer is clear."""

import itertools
import time
from collections.abc import Callable, Sequence

from tunefleet.devices.trial.rounds import (
    BLOCK_ROUNDS,
    Round,
    Samples,
    Series,
    medians_of,
    quiet_samples,
    run_round,
    samples_of,
)
from tunefleet.devices.trial.sampling import LOSER
from tunefleet.search.messages import Patience
from tunefleet.search.ranking.estimates import SLOW_SPELL, SMALLEST_GAIN, Estimate, ratio_interval, time_interval
from tunefleet.search.ranking.winner import pick_fastest

_PICKING_S = 0.25
_MEASURING_S = 0.5
_IN_DOUBT_S = 5.0
"""A final goes on this long for noise to let a likely gain show."""
_BRIEF_SHARE = 0.2
_CLEAR_GAIN = 1.10
_DOUBTFUL_GAIN = 1.045
_TIME_WITHIN = 0.03
_REGRET = 1.03
"""A rival that is at most this much faster than the pick is not worth more rounds."""
_FEWEST_TO_JUDGE = 15
_MOST_ROUNDS = 600
_USUAL_EVEN_S = 0.2
_LONGEST_EVEN_S = 5.0
"""For each config of an even final: how long noise is waited out, and how long slow launches may go on."""
_LONG_LAUNCH_MS = 100.0


def run_final(series: Sequence[Series], baseline: Series | None, patience: Patience) -> None:
    """Leave each one's samples in it."""
    final = _Final(baseline, patience)
    early = final.pick(series)
    if not early:
        return
    early_ms = medians_of(early)
    picked = pick_fastest(early)
    left = [each for each in early if each is baseline or min(early[each]) <= LOSER * early_ms[picked]]
    late = final.measure(left, picked)
    for each, samples_ms in early.items():
        each.samples_ms = samples_ms + late.get(each, [])
        each.picking = len(samples_ms)


def run_even_final(series: Sequence[Series]) -> None:
    """Sample all alike, since being slow rules none out. Leave each one's samples in it."""
    rounds: list[Round] = []
    began = time.monotonic()
    judged_at = 0
    while len(rounds) < _MOST_ROUNDS:
        rounds.append(run_round(series))
        spent_s = (time.monotonic() - began) / len(series)
        if len(rounds) >= BLOCK_ROUNDS and spent_s > _LONGEST_EVEN_S:
            break
        if len(rounds) >= _FEWEST_TO_JUDGE and len(rounds) > 1.2 * judged_at:
            judged_at = len(rounds)
            intervals = list(map(time_interval, quiet_samples(rounds).values()))
            if _hides_a_wide_gap(intervals) and time.monotonic() - began < _IN_DOUBT_S:
                continue
            if spent_s > _USUAL_EVEN_S or all(interval.is_within(SMALLEST_GAIN / 2) for interval in intervals):
                break
    for each, samples_ms in quiet_samples(rounds).items():
        each.samples_ms = samples_ms


def _hides_a_wide_gap(times: Sequence[Estimate]) -> bool:
    """Whether one looks far faster than another, while noise still lets their intervals meet."""
    pairs = itertools.permutations(times, 2)
    return any(slow.value > LOSER * fast.value and slow.low < _CLEAR_GAIN * fast.high for fast, slow in pairs)


class _Final:
    def __init__(self, baseline: Series | None, patience: Patience) -> None:
        self._baseline = baseline
        self._usual_ms = patience.usual_ms
        self._is_brief = patience.is_brief
        self._patient_until = time.monotonic() + patience.seconds

    def pick(self, series: Sequence[Series]) -> Samples:
        def is_over(samples: Samples, spent_s: float) -> bool:
            if self._awaits_quiet(samples):
                return False
            return self._has_had(_PICKING_S, samples, spent_s) or self._is_clear(samples, pick_fastest(samples))

        return _sample_until(series, is_over)

    def measure(self, series: Sequence[Series], picked: Series) -> Samples:
        def is_over(samples: Samples, spent_s: float) -> bool:
            if picked not in samples:
                return True
            if self._awaits_quiet(samples):
                return False
            if self._has_had(_MEASURING_S, samples, spent_s):
                return self._has_had(_IN_DOUBT_S, samples, spent_s) or not self._gain_is_in_doubt(samples, picked)
            return self._is_clear(samples, picked) and time_interval(samples[picked]).is_within(_TIME_WITHIN)

        return _sample_until(series, is_over)

    def _has_had(self, usual_s: float, samples: Samples, spent_s: float) -> bool:
        """Whether a part that usually takes so long has had its time."""
        rounds = max(map(len, samples.values()), default=0)
        if self._is_brief and rounds >= _FEWEST_TO_JUDGE:
            return spent_s > _BRIEF_SHARE * usual_s
        return spent_s > usual_s

    def _is_clear(self, samples: Samples, leader: Series) -> bool:
        """Whether more rounds would change nothing that matters."""
        if len(samples[leader]) < _FEWEST_TO_JUDGE:
            return False
        leads = {each: ratio_interval(samples[each], samples[leader]) for each in samples if each is not leader}
        if self._baseline in leads and not _is_gain_known(leads[self._baseline]):
            return False
        return all(lead.low > _CLEAR_GAIN or (lead.low * _REGRET > 1 and not lead.is_noisy) for lead in leads.values())

    def _awaits_quiet(self, samples: Samples) -> bool:
        if not self._usual_ms or time.monotonic() > self._patient_until:
            return False
        return min(medians_of(samples).values()) > SLOW_SPELL * self._usual_ms

    def _gain_is_in_doubt(self, samples: Samples, picked: Series) -> bool:
        """Whether one may well be faster than the default or the pick, while noise still denies it the win."""
        holders = [each for each in samples if each in (self._baseline, picked)]
        gains = [ratio_interval(samples[holder], samples[rival]) for holder in holders for rival in samples]
        unproven = [gain for gain in gains if not gain.is_real_gain]
        if time.monotonic() < self._patient_until and any(gain.high > _CLEAR_GAIN for gain in unproven):
            return True
        return any(gain.value > _DOUBTFUL_GAIN for gain in unproven)


def _is_gain_known(gain: Estimate) -> bool:
    """Whether a gain over the default is plain, or too small to count, or real and known closely."""
    if gain.low > _CLEAR_GAIN or gain.high < _DOUBTFUL_GAIN:
        return True
    return gain.is_real_gain and gain.is_within(_TIME_WITHIN)


def _sample_until(series: Sequence[Series], is_over: Callable[[Samples, float], bool]) -> Samples:
    """`is_over` gets the quiet samples so far, and the seconds that have gone to those who are still in."""
    left = list(series)
    rounds: list[Round] = []
    began = time.monotonic()
    judged_at = 0
    while left and len(rounds) < _MOST_ROUNDS:
        rounds.append(run_round(left))
        if 3 <= len(rounds) <= _FEWEST_TO_JUDGE:
            samples = samples_of(rounds)
            behind = _far_behind({each: samples[each] for each in left if each in samples}, len(rounds))
            left = [each for each in left if each in samples and each not in behind]
            began += sum(sum(samples[each]) for each in behind) / 1e3
        if left and len(rounds) % BLOCK_ROUNDS == 0 and len(rounds) > 1.2 * judged_at:
            judged_at = len(rounds)
            if is_over(quiet_samples(rounds), time.monotonic() - began):
                break
    return quiet_samples(rounds)


def _far_behind(samples: Samples, rounds: int) -> list[Series]:
    """These would take most of the time. In the first rounds, only one whose launches are long is worth dropping."""
    bar_ms = 3 * min(medians_of(samples).values(), default=0)
    if rounds < 8:
        bar_ms = max(bar_ms, _LONG_LAUNCH_MS)
    return [each for each in samples if min(samples[each]) > bar_ms]
