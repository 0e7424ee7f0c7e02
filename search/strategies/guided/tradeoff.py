"""The aim for several goals or for requirements: a gain for the front, weighed by the chance that it counts."""

import math
from collections.abc import Sequence

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.search.objectives import Objective, Outcome
from tunefleet.search.strategies.guided.aim import MOST_A_RANK_IS_WORTH, Aim, draw
from tunefleet.search.strategies.guided.candidates import Point
from tunefleet.search.strategies.guided.gaussian import (
    log_chance_below,
    log_expected_improvement,
    normal_scores,
    standardised,
)
from tunefleet.search.strategies.guided.hypervolume import front_of, log_expected_growth, shortfalls
from tunefleet.search.strategies.guided.surrogate import Belief

_MOST_EXCESSES = 4
"""Further conditions share the last model, which gets the largest of their excesses."""
_DIRECTIONS = 32
_PLANS_PER_SMALL_STEP = 2
_FEWEST_FOR_SMALL_STEPS = 30
_FEWEST_TO_COMPARE = 8
_LEAST_SEEKING = 200
"""While no config meets the requirements, a search does not end by itself with fewer results."""
_FEWEST_PER_GOAL = 40
_WORTH_OF_A_VOLUME = 4e-3
"""A front can nearly always be filled in a little more, so this is small, and falls as the search goes on."""
_BEHIND_ANY_THAT_MAY_WIN = 100.0


class Tradeoff(Aim):
    """Its measures are each goal's loss, and then each condition's excess."""

    plans_per_draw = 3

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self._goals = len(objective.goals)
        self._excesses = min(len(objective.conditions), _MOST_EXCESSES)
        self._measures: dict[Point, list[float]] = {}

    def tell(self, point: Point, status: Status, loss: float | None) -> None:
        super().tell(point, status, loss)
        # A config that was too slow to measure to the end may well have met the requirements.
        excess = math.nan if status is Status.PRUNED else math.inf
        self._measures[point] = [math.inf] * self._goals + [excess] * self._excesses

    def weigh(self, point: Point, outcome: Outcome) -> None:
        losses = [loss for loss in outcome.losses if loss is not None]
        if len(losses) < self._goals:
            losses = [math.inf] * self._goals
        excesses = [math.inf if excess is None else excess for excess in outcome.excesses]
        if len(excesses) > _MOST_EXCESSES:
            excesses[_MOST_EXCESSES - 1 :] = [max(excesses[_MOST_EXCESSES - 1 :])]
        self._measures[point] = losses + excesses

    def forget(self, point: Point) -> None:
        super().forget(point)
        del self._measures[point]

    def values(self) -> Array:
        return np.array(list(self._measures.values()), np.float64).reshape(-1, self._goals + self._excesses).T

    def scores(self, values: Array) -> Array:
        """Ranks hide how wide a gap in a front is, so with several goals the sizes count as much. NaN stays."""
        scores = values.copy()
        for row in scores:
            is_known = ~np.isnan(row)
            row[is_known] = normal_scores(row[is_known])
        if self._goals > 1:
            scores[: self._goals] += [_sizes(losses) for losses in values[: self._goals]]
        return scores

    def _may_win(self, values: Array) -> Array:
        return np.asarray(np.isfinite(values[0]) & (values[self._goals :] <= 0).all(axis=0))

    def best_first(self, values: Array, random: np.random.Generator) -> Array:
        """Random directions take turns, so the first lie all along the front. Those that miss by least follow them."""
        may_win = self._may_win(values)
        misses = np.maximum(np.nan_to_num(values[self._goals :], nan=np.inf), 0)
        missed_by = sum(map(normal_scores, misses), np.zeros(len(may_win)))
        turns = np.zeros(len(may_win))
        if may_win.any():
            turns[may_win] = _turns(values[: self._goals, may_win], random)
        return np.asarray(np.lexsort([turns, missed_by, ~may_win]))

    def log_gains(self, beliefs: Sequence[Belief]) -> Array:
        """While no config may win, the gain is in coming to meet the requirements."""
        goals, excesses = beliefs[: self._goals], beliefs[self._goals :]
        log_chances = sum(map(_log_hope, excesses), np.zeros(len(goals[0].mean)))
        front = self._front(beliefs)
        if not len(front):
            # Of those that are sure to meet the requirements, the ones that do not fail are better.
            return np.asarray(log_chances + sum(map(_log_hope_of_a_value, goals)))
        if self._goals == 1:
            return np.asarray(log_chances + log_expected_improvement(goals[0].mean, goals[0].deviation, front[0, 0]))
        return np.asarray(log_chances + log_expected_growth(goals, front))

    def _front(self, beliefs: Sequence[Belief]) -> Array:
        """Return the front of the results that may win, and of the trials in flight that are believed to."""
        may_win = self._may_win(np.array([belief.values for belief in beliefs]))
        will_win = np.full(len(beliefs[0].in_flight), may_win.any())
        for belief in beliefs[self._goals :]:
            will_win &= belief.in_flight <= _threshold(belief)
        goals = [np.r_[_bars(belief)[may_win], belief.in_flight[will_win]] for belief in beliefs[: self._goals]]
        points = np.transpose(goals)
        return np.asarray(points[front_of(points)])

    def centres(self, beliefs: Sequence[Belief], plans: int) -> list[int]:
        """A front's configs tend to differ in few parameters, by steps too small for the model to foresee."""
        if self._goals == 1 or plans % _PLANS_PER_SMALL_STEP or len(self.losses) < _FEWEST_FOR_SMALL_STEPS:
            return []
        values = np.array([belief.values for belief in beliefs])
        numbers = np.flatnonzero(self._may_win(values))
        return list(numbers[front_of(values[: self._goals, numbers].T)].tolist())

    def drawn_losses(self, beliefs: Sequence[Belief], random: np.random.Generator) -> Array:
        missed_by = np.zeros(len(beliefs[0].mean))
        for belief in beliefs[self._goals :]:
            missed_by += np.maximum(draw(belief, random) - _threshold(belief), 0)
        draws = [draw(belief, random) for belief in beliefs[: self._goals]]
        front = self._front(beliefs)
        behind = shortfalls(draws, front) if len(front) else draws[0]
        return np.where(missed_by > 0, _BEHIND_ANY_THAT_MAY_WIN + missed_by, behind)

    def worth(self) -> float:
        may_win = sum(map(math.isfinite, self.losses.values()))
        if not may_win and len(self.losses) < _LEAST_SEEKING:
            return math.inf
        if may_win and self._goals > 1:
            length = len(self.losses) / (_FEWEST_PER_GOAL * self._goals)
            return _WORTH_OF_A_VOLUME / length**2 if length >= 1 else math.inf
        return MOST_A_RANK_IS_WORTH if may_win < _FEWEST_TO_COMPARE else super().worth()


def _sizes(losses: Array) -> Array:
    """Return the losses standardised, as logarithms if they are all positive. A failure counts as the worst."""
    is_finite = np.isfinite(losses)
    if not losses[is_finite].any():
        return np.zeros(len(losses))
    losses = np.minimum(losses, losses[is_finite].max())
    return standardised(np.log(losses) if losses.min() > 0 else losses / abs(losses).max())


def _turns(losses: Array, random: np.random.Generator) -> Array:
    """Return each result's earliest turn, where each direction takes the results in the order of its own liking."""
    scores = np.array([normal_scores(row) for row in losses])
    offsets = random.normal(scale=1.5, size=(_DIRECTIONS, len(scores), 1))
    distances = (scores + offsets).max(axis=1) + 1e-3 * scores.sum(axis=0)
    places = distances.argsort(axis=1).argsort(axis=1)
    return np.asarray((places * _DIRECTIONS + np.arange(_DIRECTIONS)[:, None]).min(axis=0))


def _bars(goal: Belief) -> Array:
    """Return the score that beats each result. Equal results share their middle rank, and all must be beaten.

    Otherwise, where many have an error of 0, say, half of those like them would be expected to have less.
    """
    order = np.argsort(goal.values, kind="stable")
    first_of_equals = np.searchsorted(goal.values[order], goal.values)
    if_all_differed = normal_scores(np.arange(len(order)))
    return np.asarray(goal.measured + if_all_differed[first_of_equals] - normal_scores(goal.values))


def _threshold(excess: Belief) -> float:
    """Return the score of an excess of 0. If no result has met the condition, that of the nearest stands in."""
    is_met, is_missed = excess.values <= 0, excess.values > 0
    if not is_missed.any():
        return math.inf
    nearest_miss = float(excess.measured[is_missed].min())
    if not is_met.any():
        return nearest_miss
    return (float(excess.measured[is_met].max()) + nearest_miss) / 2


def _log_hope(excess: Belief) -> Array:
    """Return the chance of meeting a condition or, if no result has, the expected step towards it."""
    threshold = _threshold(excess)
    if (excess.values <= 0).any() or threshold == math.inf:
        return log_chance_below(excess.mean, excess.deviation, threshold)
    return log_expected_improvement(excess.mean, excess.deviation, float(np.r_[threshold, excess.in_flight].min()))


def _log_hope_of_a_value(goal: Belief) -> Array:
    """Return the chance of doing better than a failure. If there was none, it is 1."""
    worst = goal.measured[np.isinf(goal.values)].min(initial=math.inf)
    if np.isinf(goal.values).all():  # The mean is the same everywhere, so go where least is known.
        return np.asarray(np.log(goal.deviation))
    return log_chance_below(goal.mean, goal.deviation, float(worst))
