"""A study's fastest configs, and which of them go to the heat and to the final."""

import heapq
from bisect import insort
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config
from tunefleet.search.messages import Finalist, FinalOrder, Patience
from tunefleet.search.objectives import PLAIN_JUDGE, Judge, measured_in
from tunefleet.search.ranking.base import Leader, Ranking
from tunefleet.search.ranking.drift import DriftWatch
from tunefleet.search.ranking.estimates import SLOW_SPELL
from tunefleet.search.ranking.winner import Placed, Winner, decide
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


class Leaders(Ranking):
    """The ranking where time is the only goal."""

    def __init__(self, space: Space, default: Config | None, drift: DriftWatch, judge: Judge = PLAIN_JUDGE) -> None:
        super().__init__(space, default, drift, judge)
        self._had_heat = False
        self._pruned: list[Leader] = []

    def add(self, config: Config, result: Result, worker: str) -> None:
        if self._is_barred(config):
            return
        if result.status is Status.PRUNED:
            self._add_pruned(config, 1e3 * result.extra.get("stopped_after_s", 1))
        time_ms = result.time_ms
        if time_ms is None:
            return
        metrics = {}
        if not self._judge.objective.is_plain:
            outcome = self._judge.outcome(config, measured_in(result))
            if outcome.unmet:
                return
            metrics = outcome.metrics
        rank_ms = time_ms
        slowness = self._drift.slowness.get(worker)
        if slowness:
            rank_ms /= slowness
            worker = ""
        insort(self.ranked, Leader((), rank_ms, time_ms, config, worker, metrics))
        del self.ranked[_KEPT:]
        if config == self._default:
            self.default_ms = time_ms

    def _add_pruned(self, config: Config, stopped_after_ms: float) -> None:
        """It is known to take at least this long, so it goes to the final if all that are faster fall."""
        if len(self._pruned) < _KEPT:
            insort(self._pruned, Leader((), stopped_after_ms, stopped_after_ms, config))

    def bar(self, configs: Iterable[Config]) -> None:
        super().bar(configs)
        self._pruned = [leader for leader in self._pruned if not self._is_barred(leader.config)]

    def best_so_far(self) -> Leader | None:
        return min(self.ranked[:50], key=lambda leader: leader.time_ms, default=None)

    def final(self, study: str) -> FinalOrder | None:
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
        entrants, baseline = self._with_default(configs)
        usual_ms = min((leader.time_ms for leader in leaders), default=None)
        patience = Patience(min(_PATIENCE_SHARE * self._work_s, _LONGEST_PATIENCE_S), usual_ms, self.is_foreseen)
        return FinalOrder(study, entrants, baseline, patience=patience)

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

    def review(self, final: FinalOrder, finalists: Sequence[Finalist | None]) -> bool:
        if final.heat_s:
            self._rank_by_heat(final, finalists)
            return True
        return self._bar_unfit(final, finalists)

    def decide(self, final: FinalOrder, finalists: Sequence[Finalist]) -> Winner | None:
        entrants = zip(final.configs, finalists, strict=True)
        fit = [None if self._is_barred(config) else finalist for config, finalist in entrants]
        winner = decide(final.configs, fit, final.baseline)
        if winner is None:
            return None
        result = finalists[final.configs.index(winner.config)].result
        metrics = self._judge.metrics(winner.config, measured_in(result, winner.time_ms))
        return replace(winner, front=(Placed(winner.config, metrics),))

    def _rank_by_heat(self, heat: FinalOrder, finalists: Sequence[Finalist | None]) -> None:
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
