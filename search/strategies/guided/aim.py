"""What the planner looks for. This is the aim for one goal with no requirement."""

import math
from collections.abc import Sequence

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.search.objectives import Outcome
from tunefleet.search.strategies.guided.candidates import Point
from tunefleet.search.strategies.guided.gaussian import log_expected_improvement, normal_scores
from tunefleet.search.strategies.guided.surrogate import Belief

MOST_A_RANK_IS_WORTH = 0.3


class Aim:
    """Keeps the results, and says what is to be gained by the beliefs about them: one for each measure."""

    plans_per_draw = 6
    """In a space that is too large to score whole, the candidates are drawn anew after so many plans."""

    def __init__(self) -> None:
        self.losses: dict[Point, float] = {}
        """The first goal's, oldest first. That of a config which cannot win is infinite."""

    def tell(self, point: Point, status: Status, loss: float | None) -> None:
        self.losses[point] = math.inf if loss is None else loss

    def weigh(self, point: Point, outcome: Outcome) -> None:
        """Take in the other measures of the last result."""

    def forget(self, point: Point) -> None:
        del self.losses[point]

    def values(self) -> Array:
        """Return a row for each measure, with a column for each result. The goals come first, and failures are inf."""
        return np.fromiter(self.losses.values(), np.float64, len(self.losses))[None]

    def scores(self, values: Array) -> Array:
        """Return what the models learn in their place."""
        return normal_scores(values[0])[None]

    def best_first(self, values: Array, random: np.random.Generator) -> Array:
        """Return the results' numbers."""
        return np.argsort(values[0], kind="stable")

    def log_gains(self, beliefs: Sequence[Belief]) -> Array:
        """Return the logarithm of what each candidate is expected to gain."""
        (belief,) = beliefs
        best = float(np.r_[belief.measured, belief.in_flight].min())
        return log_expected_improvement(belief.mean, belief.deviation, best)

    def centres(self, beliefs: Sequence[Belief], plans: int) -> list[int]:
        """If this plan is to change a single parameter of some result, return their numbers in the beliefs."""
        return []

    def drawn_losses(self, beliefs: Sequence[Belief], random: np.random.Generator) -> Array:
        """Return a number for each candidate that is lower where a random draw from the beliefs is better."""
        (belief,) = beliefs
        return draw(belief, random)

    def worth(self) -> float:
        """Return the share of the best loss that a gain of 1 stands for, or inf if it is too soon to end the search.

        The model speaks of ranks. What a rank is worth shows in how far the best quarter's losses lie apart.
        """
        losses = sorted(filter(math.isfinite, self.losses.values()))
        return min(_log_ratio(losses[0], losses[len(losses) // 4]), MOST_A_RANK_IS_WORTH)


def draw(belief: Belief, random: np.random.Generator) -> Array:
    return np.asarray(belief.mean + belief.deviation * random.standard_normal(len(belief.mean), np.float32))


def _log_ratio(better: float, worse: float) -> float:
    """Losses that have 0 between them are as far apart as can be."""
    if better == worse:
        return 0.0
    if better <= 0 <= worse:
        return math.inf
    return math.log(worse / better if better > 0 else better / worse)
