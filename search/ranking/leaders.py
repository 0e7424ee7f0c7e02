"""A study's fastest configs, and which of them go to the heat and to the final."""

import heapq
from bisect import insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tunefleet.core.values import Config, Key
from tunefleet.search.messages import Finalist, FinalOrder
from tunefleet.search.ranking.drift import DriftWatch
from tunefleet.search.space.space import Space

_KEPT = 2000
_FINALISTS, _FINALIST_WITHIN = 6, 1.25
_HEAT_SIZE, _HEAT_WITHIN = 128, 2.0
_HEAT_SHARE, _WORTH_A_HEAT_S, _SHORTEST_HEAT_S, _LONGEST_HEAT_S = 0.1, 0.2, 2.5, 10.0


@dataclass(frozen=True, order=True)
class Leader:
    rank_ms: float
    time_ms: float = field(compare=False)
    config: Config = field(compare=False)
    worker: str = field(compare=False)
    """Who timed it, unless that worker's speed has been allowed for."""


class Leaders:
    """`ranked` has the fastest first. `default_ms` is None unless the default config is correct."""

    def __init__(self, space: Space, default: Config | None, controls: DriftWatch) -> None:
        self.ranked: list[Leader] = []
        self.default_ms: float | None = None
        self._space, self._default, self._controls = space, default, controls
        self._heat_s = 0.0
        self._barred: set[Key] = set()
        self._pruned: list[Leader] = []

    def add(self, config: Config, time_ms: float, rank_ms: float, worker: str) -> None:
        if self._barred and self._space.key(config) in self._barred:
            return
        if slowness := self._controls.slowness.get(worker):
            rank_ms, worker = rank_ms / slowness, ""
        insort(self.ranked, Leader(rank_ms, time_ms, config, worker))
        del self.ranked[_KEPT:]
        if config == self._default:
            self.default_ms = time_ms

    def add_pruned(self, config: Config, stopped_after_ms: float) -> None:
        """It is known to take at least this long, so it goes to the final if all that are faster fall."""
        if len(self._pruned) < _KEPT and self._space.key(config) not in self._barred:
            insort(self._pruned, Leader(stopped_after_ms, stopped_after_ms, config, ""))

    def bar(self, configs: Iterable[Config]) -> None:
        """These have failed, and cannot win whatever times they have had or will have."""
        self._barred.update(map(self._space.key, configs))
        self.ranked, self._pruned = (
            [each for each in leaders if self._space.key(each.config) not in self._barred]
            for leaders in (self.ranked, self._pruned)
        )
        if self._default is not None and self._space.key(self._default) in self._barred:
            self.default_ms = None

    def count_work(self, wall_ms: float) -> None:
        """The heat may take a share of the time that the search took."""
        self._heat_s += _HEAT_SHARE * wall_ms / 1e3

    def skip_heat(self) -> None:
        self._heat_s = 0

    def final(self, study: str) -> FinalOrder | None:
        """Return the heat or the final to run next, or None if no config is left that could win."""
        handicap = self._controls.handicap
        levelled = (replace(each, rank_ms=each.rank_ms / handicap.get(each.worker, 1)) for each in self.ranked)
        leaders = heapq.nsmallest(_HEAT_SIZE, levelled) if handicap else self.ranked[:_HEAT_SIZE]
        pruned = [each for each in self._pruned if not leaders or each.rank_ms < leaders[0].rank_ms][:_FINALISTS]
        if not (leaders or pruned):
            return None
        least_ms = leaders[0].rank_ms if leaders else 0
        # A busy neighbour can double a time, so many more configs than finalists get a second look if that is cheap.
        hopefuls = tuple(each.config for each in leaders if each.rank_ms <= least_ms * _HEAT_WITHIN)
        if len(hopefuls) > _FINALISTS and self._heat_s > _WORTH_A_HEAT_S:
            return FinalOrder(study, hopefuls, None, min(max(self._heat_s, _SHORTEST_HEAT_S), _LONGEST_HEAT_S))
        configs = [each.config for each in leaders[:_FINALISTS] if each.rank_ms <= least_ms * _FINALIST_WITHIN]
        configs += [each.config for each in pruned]
        if self.default_ms is not None and self._default is not None and self._default not in configs:
            configs.append(self._default)
        baseline = next((number for number, config in enumerate(configs) if config == self._default), None)
        return FinalOrder(study, tuple(configs), baseline)

    def rank_by_heat(self, heat: FinalOrder, finalists: Sequence[Finalist | None]) -> None:
        """Those that did not run in it come after all that did."""
        key, ran = self._space.key, zip(heat.configs, finalists, strict=True)
        least_ms = {key(config): min(each.result.samples_ms) for config, each in ran if each and each.result.ok}
        slowest_ms = max(least_ms.values(), default=0)
        self.ranked = sorted(
            replace(each, rank_ms=least_ms.get(key(each.config), max(each.rank_ms, slowest_ms)), worker="")
            for each in self.ranked
        )
        self.skip_heat()
