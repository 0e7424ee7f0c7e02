"""The seam between a study and the ways of deciding who wins: by time, or on a front."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tunefleet.core.results import Result
from tunefleet.core.values import Config, Key
from tunefleet.search.messages import Finalist, FinalOrder
from tunefleet.search.objectives import Judge, Metrics, measured_in
from tunefleet.search.ranking.drift import DriftWatch
from tunefleet.search.ranking.winner import Winner
from tunefleet.search.space.space import Space


@dataclass(frozen=True, order=True)
class Leader:
    """Leaders are ordered by their `losses`, and then by `rank_ms`, which allows for slow workers and the heat.

    `time_ms` is the search's. Where time is the only goal there are no `losses`, and with the plain objective no
    `metrics`.
    """

    losses: tuple[float, ...]
    rank_ms: float
    time_ms: float = field(compare=False)
    config: Config = field(compare=False)
    worker: str = field(compare=False, default="")
    """Who timed it, unless that worker's speed has been allowed for."""
    metrics: Metrics = field(compare=False, default_factory=dict)


class Ranking(ABC):
    """`ranked` has the configs that may win, the best first. `default_ms` is None unless the default config is one."""

    def __init__(self, space: Space, default: Config | None, drift: DriftWatch, judge: Judge) -> None:
        self.ranked: list[Leader] = []
        self.default_ms: float | None = None
        self.is_foreseen = False
        """Whether the leaders are much as similar problems had shown. If so, the final is brief."""
        self._space = space
        self._default = default
        self._drift = drift
        self._judge = judge
        self._work_s = 0.0
        self._may_heat = True
        self._barred: set[Key] = set()

    @abstractmethod
    def add(self, config: Config, result: Result, worker: str) -> None:
        """Take in a result of the search, whatever its status."""

    @abstractmethod
    def best_so_far(self) -> Leader | None: ...

    @abstractmethod
    def final(self, study: str) -> FinalOrder | None:
        """Return the heat or the final to run next, or None if no config is left that could win."""

    @abstractmethod
    def review(self, final: FinalOrder, finalists: Sequence[Finalist | None]) -> bool:
        """Take in a heat or a whole final, and return whether it takes another to name a winner."""

    @abstractmethod
    def decide(self, final: FinalOrder, finalists: Sequence[Finalist]) -> Winner | None: ...

    def bar(self, configs: Iterable[Config]) -> None:
        """These have failed, and cannot win whatever results they have had or will have."""
        self._barred.update(map(self._space.key, configs))
        self.ranked = [leader for leader in self.ranked if not self._is_barred(leader.config)]
        if self._default is not None and self._is_barred(self._default):
            self.default_ms = None

    def count_work(self, wall_ms: float) -> None:
        """The heat and the final may take a share of the time that the search took."""
        self._work_s += wall_ms / 1e3

    def skip_heat(self) -> None:
        self._may_heat = False

    def _is_barred(self, config: Config) -> bool:
        return bool(self._barred) and self._space.key(config) in self._barred

    def _bar_unfit(self, final: FinalOrder, finalists: Sequence[Finalist | None]) -> bool:
        """Bar the finalists that miss a requirement when they are measured again, and return whether there are any."""
        unfit = []
        for config, finalist in zip(final.configs, finalists, strict=True):
            if finalist and finalist.result.ok and self._is_unfit(config, finalist):
                unfit.append(config)
        is_news = not all(map(self._is_barred, unfit))
        self.bar(unfit)
        return is_news

    def _is_unfit(self, config: Config, finalist: Finalist) -> bool:
        """Its trial has the time of all the rounds, and a winner that of the later ones. Both must do."""
        result = finalist.result
        later_ms = statistics.median(result.samples_ms[finalist.picking :] or result.samples_ms)
        return any(self._judge.outcome(config, measured_in(result, time_ms)).unmet for time_ms in (None, later_ms))

    def _with_default(self, configs: list[Config]) -> tuple[tuple[Config, ...], int | None]:
        """Return a final's configs and its baseline."""
        if self._default is None:
            return tuple(configs), None
        if self.default_ms is not None and self._default not in configs:
            configs = [*configs, self._default]
        baseline = configs.index(self._default) if self._default in configs else None
        return tuple(configs), baseline
