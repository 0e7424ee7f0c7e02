"""When a search ends before its budget or its space is used up: `--patience`, and `--budget auto`."""

from collections.abc import Sequence
from typing import Final, Literal

from tunefleet.search.objectives import Objective, dominates
from tunefleet.search.ranking.estimates import SMALLEST_GAIN
from tunefleet.search.strategies.base import Outlook

Budget = int | Literal["auto"] | None
"""A number of configs, as many as are likely to pay, or None for all."""

AUTO: Final = "auto"
MOST_AUTO_TRIALS = 1000
NEIGHBOURS_WERE_RIGHT = "similar problems had shown the best configs, and no single change brought a real gain"
_FEWEST_RESULTS = 24
_FEWEST_CORRECT = 8
_MOST_WITH_FEW_CORRECT = 200
_LEAST_GAIN = 2e-6
"""It is so small because the model is far too sure of itself. benchmarks/stopping.py shows what it comes to."""
_LEAST_PATIENCE = 30
_USUAL_AUTO_TRIALS = 40


def most_trials(budget: Budget) -> int | None:
    """Return how many configs a budget may come to."""
    return MOST_AUTO_TRIALS if budget == AUTO else budget


def likely_auto_trials(so_far: int) -> int:
    """Return a guess at how long a search will be that has not stopped yet."""
    return max(_USUAL_AUTO_TRIALS, so_far + max(10, so_far // 4))


def why_more_will_not_pay(outlook: Outlook, objective: Objective) -> str:
    """Return the reason to propose no more, or nothing if the search should go on."""
    if outlook.is_foreseen:
        return NEIGHBOURS_WERE_RIGHT
    if outlook.results < _FEWEST_RESULTS:
        return ""
    if outlook.correct < _FEWEST_CORRECT:
        if outlook.results < _MOST_WITH_FEW_CORRECT:
            return ""
        passed = "were correct" if objective.is_time_alone else "were correct and had the objective's metrics"
        return f"only {outlook.correct} of {outlook.results:,} configs {passed}, which is too few to learn from"
    if outlook.gain >= _LEAST_GAIN:
        return ""
    return "the model expects next to no gain from any untried config"


class Gains:
    """Counts the trials since the last real gain, which is a step beyond the front of the earlier ones."""

    def __init__(self) -> None:
        self.trials_since = 0
        self._trials_until = 0
        self._to_beat: list[list[float]] = []

    def count(self, losses: Sequence[float] | None) -> bool:
        """Take in a trial's losses, if it may win, and return whether it is a real gain."""
        if losses is None or any(dominates(bar, losses) for bar in self._to_beat):
            self.trials_since += 1
            return False
        bar = [loss - abs(loss) * SMALLEST_GAIN / (1 + SMALLEST_GAIN) for loss in losses]
        self._to_beat = [bar, *(other for other in self._to_beat if not dominates(bar, other))]
        self._trials_until += self.trials_since + 1
        self.trials_since = 0
        return True

    @property
    def auto_patience(self) -> int:
        """For a strategy with no model: as many trials again as the last gain took."""
        if not self._to_beat:
            return _MOST_WITH_FEW_CORRECT
        return max(_LEAST_PATIENCE, self._trials_until)
