"""Names the front of a final. A config keeps its place only by a lead that noise cannot explain."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefleet.core.results import Result
from tunefleet.core.values import Config
from tunefleet.search.objectives import METER_METRICS, TIME, Judge, Metrics, measured_in
from tunefleet.search.ranking.estimates import (
    NOISY_INTERVAL,
    SMALLEST_GAIN,
    Doubt,
    doubt_of_median,
    ratio_interval,
    time_interval,
)
from tunefleet.search.ranking.winner import Placed, Winner

_MOST_BLOCKS = 60


@dataclass(frozen=True, eq=False)
class _Entrant:
    """For each goal, `doubts` says how far its loss may be off, and `margins` what a lead must have beyond that."""

    config: Config
    result: Result
    metrics: Metrics
    losses: tuple[float, ...]
    doubts: tuple[Doubt, ...]
    margins: tuple[float, ...]


def decide_front(fit: Sequence[tuple[Config, Result]], default: Config | None, judge: Judge) -> Winner | None:
    """`fit` are the finalists that are correct and meet the requirements. The default wins a tie."""
    entrants = [_entrant(config, result, judge) for config, result in fit]
    if not entrants:
        return None
    entrants.sort(key=lambda each: (each.losses, each.metrics[TIME]))
    baseline = next((each for each in entrants if each.config == default), None)
    front = _front(entrants)
    if baseline and baseline not in front:
        front = _with_baseline(front, baseline)
    front.sort(key=lambda each: each.losses)
    best = front[0]
    ties = [each for each in entrants if each is not best and _are_tied(each, best)]
    time_ms = time_interval(best.result.samples_ms)
    gain = ratio_interval(baseline.result.samples_ms, best.result.samples_ms) if baseline else None
    return Winner(
        config=best.config,
        time_ms=time_ms.value,
        time_low_ms=time_ms.low,
        time_high_ms=time_ms.high,
        default_time_ms=baseline.metrics[TIME] if baseline else None,
        speedup=gain.value if gain else None,
        speedup_low=gain.low if gain else None,
        speedup_high=gain.high if gain else None,
        ties=tuple(each.config for each in ties),
        noisy=any(_is_noisy(each, best) for each in ties),
        samples_ms=best.result.samples_ms,
        front=tuple(Placed(each.config, each.metrics) for each in front),
        default_metrics=baseline.metrics if baseline else None,
    )


def _entrant(config: Config, result: Result, judge: Judge) -> _Entrant:
    measured = measured_in(result)
    outcome = judge.outcome(config, measured)
    assert outcome.standing
    readings = {TIME: result.samples_ms, **result.extra.get("readings", {})}
    doubts = []
    for goal in judge.objective.goals:
        if goal.metric in readings:
            values = readings[goal.metric]
        else:
            blocks = [judge.metrics(config, measured | block) for block in _blocks(readings)]
            values = [metrics[goal.metric] for metrics in blocks if goal.metric in metrics]
        doubts.append(doubt_of_median(list(map(goal.loss, values))))
    margins = _margins(config, measured, doubts, judge)
    return _Entrant(config, result, outcome.metrics, outcome.standing, tuple(doubts), margins)


def _margins(config: Config, measured: Metrics, doubts: Sequence[Doubt], judge: Judge) -> tuple[float, ...]:
    """Time and energy differ between builds of the same code. Other metrics, such as an accuracy, may be steadier."""
    metrics = judge.metrics(config, measured)
    without_speed = {name: value for name, value in measured.items() if name not in (TIME, *METER_METRICS)}
    free_of_speed = judge.metrics(config, without_speed).keys()
    margins = []
    for goal, doubt in zip(judge.objective.goals, doubts, strict=True):
        margin = SMALLEST_GAIN * abs(metrics[goal.metric])
        margins.append(min(margin, max(doubt)) if goal.metric in free_of_speed else margin)
    return tuple(margins)


def _blocks(readings: dict[str, Sequence[float]]) -> list[Metrics]:
    """Cut series of any lengths into equally many stretches of time, so that a formula can be worked out for each."""
    count = min(_MOST_BLOCKS, *map(len, readings.values()))
    parts = {name: np.array_split(np.array(values), count) for name, values in readings.items()}
    return [{name: statistics.median(parts[name][block].tolist()) for name in parts} for block in range(count)]


def _leads(one: _Entrant, other: _Entrant) -> bool:
    """Whether the first is surely better in some goal. Where nothing varies, any lead is sure."""
    for loss, other_loss, doubt, margin in zip(one.losses, other.losses, _doubts(one, other), one.margins, strict=True):
        least = doubt + margin if doubt else 0
        if other_loss - loss > least:
            return True
    return False


def _doubts(one: _Entrant, other: _Entrant) -> list[float]:
    """Return how much of the first one's lead in each goal may be luck."""
    return [math.hypot(own.above, theirs.below) for own, theirs in zip(one.doubts, other.doubts, strict=True)]


def _is_noisy(one: _Entrant, best: _Entrant) -> bool:
    either_way = map(statistics.fmean, zip(_doubts(one, best), _doubts(best, one), strict=True))
    return any(doubt > NOISY_INTERVAL * abs(loss) for doubt, loss in zip(either_way, best.losses, strict=True))


def _are_tied(one: _Entrant, other: _Entrant) -> bool:
    return not _leads(one, other) and not _leads(other, one)


def _front(entrants: list[_Entrant]) -> list[_Entrant]:
    """Each that stays has a sure lead in some goal over every other that stays."""
    front: list[_Entrant] = []
    # One that gives way to a rival may be needed again once that rival has given way in turn, hence two passes.
    for newcomer in entrants:
        if all(_leads(newcomer, rival) for rival in front):
            front = [rival for rival in front if _leads(rival, newcomer)]
            front.append(newcomer)
    for newcomer in entrants:
        if all(_leads(newcomer, rival) and _leads(rival, newcomer) for rival in front):
            front.append(newcomer)
    return front


def _with_baseline(front: list[_Entrant], baseline: _Entrant) -> list[_Entrant]:
    """The default config takes the place of those that are no better, unless another is surely better than it."""
    others = [each for each in front if not _are_tied(each, baseline)]
    if len(others) == len(front) or not all(_leads(baseline, each) for each in others):
        return front
    return [baseline, *(each for each in others if _leads(each, baseline))]
