"""A study's fastest configs, and which of them go to the heat and to the final."""

import heapq
from bisect import insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tunefleet.core.values import Config, Key
from tunefleet.search.messages import Finalist, FinalOrder, Patience
from tunefleet.search.ranking.drift import DriftWatch
from tunefleet.search.ranking.estimates import SLOW_SPELL
from tunefleet.search.space.space import Space

_KEPT = 2000
_FINALISTS = 6
_FINALIST_WITHIN = 1.25
_FORESEEN_FINALISTS = 3
_FORESEEN_WITHIN = 1.15
_FEW_HOPEFULS = 3
_FEW_FINALISTS = 2
_WITHIN_AFTER_A_HEAT = 1.08
_LONG_SEARCH_S = 120.0
"""After less work than this, each finalist's build and audit is a share of the job that counts."""
_HEAT_SIZE = 128
_HEAT_WITHIN = 2.0
_HEAT_SHARE = 0.04
_WORTH_A_HEAT_S = 2.0
_SHORTEST_HEAT_S = 0.4
_LONGEST_HEAT_S = 10.0
_PATIENCE_SHARE = 0.5
_LONGEST_PATIENCE_S = 4.0


@dataclass(frozen=True, order=True)
class Leader:
    """Leaders are ordered by `rank_ms`, which allows for slow workers and the heat. `time_ms` is the search's."""

    rank_ms: float
    time_ms: float = field(compare=False)
    config: Config = field(compare=False)
    worker: str = field(compare=False)
    """Who timed it, unless that worker's speed has been allowed for."""


class Leaders:
    """`ranked` has the fastest first. `default_ms` is None unless the default config is correct."""

    def __init__(self, space: Space, default: Config | None, drift: DriftWatch) -> None:
        self.ranked: list[Leader] = []
        self.default_ms: float | None = None
        self.is_foreseen = False
        """Whether the leaders are much as similar problems had shown. If so, the final is brief."""
        self._space = space
        self._default = default
        self._drift = drift
        self._work_s = 0.0
        self._may_heat = True
        self._had_heat = False
        self._barred: set[Key] = set()
        self._pruned: list[Leader] = []

    def _is_barred(self, config: Config) -> bool:
        return bool(self._barred) and self._space.key(config) in self._barred

    def add(self, config: Config, time_ms: float, worker: str) -> None:
        if self._is_barred(config):
            return
        rank_ms = time_ms
        slowness = self._drift.slowness.get(worker)
        if slowness:
            rank_ms /= slowness
            worker = ""
        insort(self.ranked, Leader(rank_ms, time_ms, config, worker))
        del self.ranked[_KEPT:]
        if config == self._default:
            self.default_ms = time_ms

    def add_pruned(self, config: Config, stopped_after_ms: float) -> None:
        """It is known to take at least this long, so it goes to the final if all that are faster fall."""
        if len(self._pruned) < _KEPT and not self._is_barred(config):
            insort(self._pruned, Leader(stopped_after_ms, stopped_after_ms, config, ""))

    def bar(self, configs: Iterable[Config]) -> None:
        """These have failed, and cannot win whatever times they have had or will have."""
        self._barred.update(map(self._space.key, configs))
        self.ranked = [leader for leader in self.ranked if not self._is_barred(leader.config)]
        self._pruned = [leader for leader in self._pruned if not self._is_barred(leader.config)]
        if self._default is not None and self._is_barred(self._default):
            self.default_ms = None

    def count_work(self, wall_ms: float) -> None:
        """The heat may take a share of the time that the search took."""
        self._work_s += wall_ms / 1e3

    def skip_heat(self) -> None:
        self._may_heat = False

    def final(self, study: str) -> FinalOrder | None:
        """Return the heat or the final to run next, or None if no config is left that could win."""
        leaders = self._fastest()
        pruned = self._pruned
        if leaders:
            pruned = [leader for leader in pruned if leader.rank_ms < leaders[0].rank_ms]
        elif not pruned:
            return None
        # A busy neighbour can double a time, so many more configs than finalists get a second look if that is cheap.
        hopefuls = [leader.config for leader in _within(_HEAT_WITHIN, leaders)]
        if len(hopefuls) > _FEW_HOPEFULS and self._may_heat and self._work_s > _WORTH_A_HEAT_S:
            heat_s = min(max(_HEAT_SHARE * self._work_s, _SHORTEST_HEAT_S), _LONGEST_HEAT_S)
            return FinalOrder(study, tuple(hopefuls), baseline=None, heat_s=heat_s)
        finalists = self._finalists(leaders)
        configs = [leader.config for leader in finalists]
        configs += [leader.config for leader in pruned[:_FINALISTS]]
        baseline = None
        if self._default is not None:
            if self.default_ms is not None and self._default not in configs:
                configs.append(self._default)
            if self._default in configs:
                baseline = configs.index(self._default)
        usual_ms = min((leader.time_ms for leader in leaders), default=None)
        patience = Patience(min(_PATIENCE_SHARE * self._work_s, _LONGEST_PATIENCE_S), usual_ms, self.is_foreseen)
        return FinalOrder(study, tuple(configs), baseline, patience=patience)

    def _finalists(self, leaders: Sequence[Leader]) -> list[Leader]:
        if self.is_foreseen and not self._had_heat:
            return _within(_FORESEEN_WITHIN, leaders[:_FORESEEN_FINALISTS])
        if not self._had_heat or self._work_s > _LONG_SEARCH_S or not leaders:
            return _within(_FINALIST_WITHIN, leaders[:_FINALISTS])
        finalists = _within(_WITHIN_AFTER_A_HEAT, leaders[:_FEW_FINALISTS])
        # A heat that ran in a slow spell may have ranked otherwise than a quiet machine would.
        best_in_search = min(leaders, key=lambda leader: leader.time_ms)
        is_chosen = any(finalist is best_in_search for finalist in finalists)
        if not is_chosen and leaders[0].rank_ms > SLOW_SPELL * best_in_search.time_ms:
            finalists.append(best_in_search)
        return finalists

    def _fastest(self) -> list[Leader]:
        """Return as many as a heat takes. Workers that have always been slow are allowed for in hindsight."""
        handicap = self._drift.handicap
        if not handicap:
            return self.ranked[:_HEAT_SIZE]
        levelled = [replace(leader, rank_ms=leader.rank_ms / handicap.get(leader.worker, 1)) for leader in self.ranked]
        return heapq.nsmallest(_HEAT_SIZE, levelled)

    def rank_by_heat(self, heat: FinalOrder, finalists: Sequence[Finalist | None]) -> None:
        """Those that did not run in it come after all that did."""
        heat_ms = {}
        for config, finalist in zip(heat.configs, finalists, strict=True):
            if finalist and finalist.result.time_ms:
                heat_ms[self._space.key(config)] = finalist.result.time_ms
        slowest_ms = max(heat_ms.values(), default=0)
        reranked = []
        for leader in self.ranked:
            rank_ms = heat_ms.get(self._space.key(leader.config), max(leader.rank_ms, slowest_ms))
            reranked.append(replace(leader, rank_ms=rank_ms, worker=""))
        self.ranked = sorted(reranked)
        self._had_heat = True
        self.skip_heat()


def _within(factor: float, leaders: Sequence[Leader]) -> list[Leader]:
    """Return those that take at most `factor` times as long as the first."""
    return [leader for leader in leaders if leader.rank_ms <= leaders[0].rank_ms * factor]
