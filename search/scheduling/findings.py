"""All that a study concludes from its results."""

from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config
from tunefleet.search.objectives import Judge, Outcome, measured_in
from tunefleet.search.ranking.base import Ranking
from tunefleet.search.ranking.dissent import Dissent
from tunefleet.search.ranking.drift import DriftWatch
from tunefleet.search.ranking.leaders import Leaders
from tunefleet.search.ranking.pareto import Front
from tunefleet.search.ranking.shortfall import Shortfall
from tunefleet.search.ranking.twins import Twins
from tunefleet.search.scheduling.stopping import Gains
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.hints import MOST_RESULTS, Hint


class Findings:
    """`hint` is what other studies may learn from. With `controls`, workers' speeds are watched."""

    def __init__(self, study: str, space: Space, default: Config | None, judge: Judge, controls: bool) -> None:
        self.judge = judge
        self.drift = DriftWatch(enabled=controls)
        kind = Leaders if judge.objective.is_time_alone else Front
        self.ranking: Ranking = kind(space, default, self.drift, judge)
        self.twins = Twins(space, default, self.ranking)
        self.dissent = Dissent()
        self.shortfall = Shortfall()
        self.gains = Gains()
        self.hint = Hint(study)
        self._default = default

    @property
    def leader(self) -> Config | None:
        return self.ranking.ranked[0].config if self.ranking.ranked else None

    @property
    def time_to_beat_ms(self) -> float | None:
        """A config that is clearly slower than this cannot win."""
        if self.ranking.ranked and self.judge.objective.is_time_alone:
            return self.ranking.ranked[0].time_ms
        return None

    def add(self, config: Config, result: Result, worker: str) -> tuple[float | None, Outcome | None]:
        """Take in a result of the search, new or stored. Return what a strategy is to `learn`, and to `weigh`."""
        if config != self._default:
            self.dissent.add(result.status, result.extra.get("sketches"))
        if result.status is Status.UNSUPPORTED:
            return None, None
        is_plain = self.judge.objective.is_plain
        entrance = self.twins if is_plain else self.ranking  # A metric may tell twins apart.
        entrance.add(config, result, worker)
        time_ms = result.time_ms
        if time_ms is None:
            self._count(config, None)
            return None, None
        levelled_ms = time_ms / self.drift.slowness.get(worker, 1)
        if is_plain:
            self._count(config, (time_ms,))
            return levelled_ms, None
        outcome = self.judge.outcome(config, measured_in(result, levelled_ms))
        self.shortfall.add(config, outcome)
        self._count(config, outcome.standing)
        return outcome.first_loss, outcome

    def fail(self, config: Config, result: Result) -> None:
        """Take in the failure of a config that had passed the search."""
        self.twins.fail(config, result)
        self.ranking.bar([config])

    def _count(self, config: Config, losses: tuple[float, ...] | None) -> None:
        is_gain = self.gains.count(losses)
        if is_gain or len(self.hint.results) < MOST_RESULTS:
            self.hint.results.append((config, losses[0] if losses else None))
