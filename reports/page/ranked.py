"""A study's correct trials as an objective sees them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tunefleet.core.values import Array
from tunefleet.reports import judging
from tunefleet.reports.judging import Judges
from tunefleet.search.objectives import Objective, Outcome


@dataclass(frozen=True)
class Ranked:
    """`values` has a row for each of the `trials`, and a column for each goal. A missing value is NaN."""

    trials: Any
    objective: Objective
    judges: Judges
    values: Array
    may_win: Array

    @classmethod
    def of(cls, trials: Any, objective: Objective, judges: Judges) -> "Ranked":
        if objective.is_plain:  # A large study is spared the parsing.
            times = trials["time_ms"].to_numpy()
            return cls(trials, objective, judges, times[:, None], np.ones(len(times), bool))
        outcomes = list(map(judges.outcome, trials.select(judging.COLUMNS).to_pylist()))
        values = [[outcome.metrics.get(goal.metric, np.nan) for goal in objective.goals] for outcome in outcomes]
        may_win = np.array([not outcome.unmet for outcome in outcomes], bool)
        return cls(trials, objective, judges, np.array(values, float).reshape(-1, len(objective.goals)), may_win)

    @property
    def losses(self) -> Array:
        return np.asarray(self.values * [goal.loss(1) for goal in self.objective.goals])

    def order(self) -> Array:
        """Return positions: first those that may win, and in each group the best by the goals in turn, then by time."""
        return np.asarray(np.lexsort([self.trials["time_ms"].to_numpy(), *self.losses.T[::-1], ~self.may_win]))

    def outcome(self, position: int) -> Outcome:
        (row,) = self.trials.slice(position, 1).select(judging.COLUMNS).to_pylist()
        return self.judges.outcome(row)

    def front(self, most: int) -> list[int]:
        """Return the positions of the first so many that may win and that no other beats, the best first."""
        losses = self.losses
        left = self.order()[: self.may_win.sum()]
        found: list[int] = []
        while len(left) and len(found) < most:
            found.append(int(left[0]))
            left = left[(losses[left] < losses[left[0]]).any(axis=1)]
        return found
