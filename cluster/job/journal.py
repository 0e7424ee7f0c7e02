"""Hands a study's results to the store's writer."""

from collections.abc import Callable

from tunefleet.cluster.study_setup import StudySetup
from tunefleet.core.errors import InputError
from tunefleet.core.results import Trial
from tunefleet.search.ranking.winner import Winner
from tunefleet.storage.rows import trial_row, winner_row
from tunefleet.storage.writer import JobWriter


class StoreJournal:
    def __init__(
        self, setup: StudySetup, writer: JobWriter, notice: Callable[[str], None], fresh: bool = False
    ) -> None:
        self._identity = setup.identity
        self._instance = setup.instance
        self._writer = writer
        self._notice = notice
        self._fresh = fresh

    def notice(self, text: str) -> None:
        self._notice(text)

    def trial(self, trial: Trial) -> None:
        row = trial_row(self._identity, trial, self._instance.workload.check.verified)
        try:
            row |= self._instance.rates(trial.config, row["time_ms"])
        except InputError as error:
            self._notice(f"a rate is unknown: {error}")
        self._writer.add("trials", row)

    def winner(self, winner: Winner, worker: str, node: str) -> None:
        row = winner_row(self._identity, self._instance, winner, self._fresh)
        self._writer.add("winners", row | {"worker": worker, "node": node})
