"""Numbers a study's trials, and hands them to its journal."""

from dataclasses import replace
from typing import Protocol

from tunefleet.core.results import Phase, Result, Trial
from tunefleet.core.values import Config
from tunefleet.search.objectives import Judge
from tunefleet.search.ranking.winner import Winner


class Journal(Protocol):
    """Receives a study's results as they come."""

    def trial(self, trial: Trial) -> None: ...

    def winner(self, winner: Winner, worker: str, node: str) -> None: ...

    def notice(self, text: str) -> None: ...


class TrialLog:
    def __init__(self, journal: Journal, judge: Judge) -> None:
        self.next_number = 0
        self._journal = journal
        self._judge = judge

    def take_number(self) -> int:
        self.next_number += 1
        return self.next_number - 1

    def write(
        self, phase: Phase, config: Config, result: Result, worker: str, node: str, number: int | None = None
    ) -> None:
        """A trial gets the next number, unless one was taken for it before."""
        if number is None:
            number = self.take_number()
        if self._judge.formulas and result.ok:
            result = replace(result, extra=result.extra | {"metrics": self._judge.with_formulas(config, result)})
        self._journal.trial(Trial(number, phase, config, result, worker, node))
