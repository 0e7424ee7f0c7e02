"""Bayesian optimisation: a Gaussian process on the ranks of each measure, and expected improvement."""

from collections import deque
from functools import cache, cached_property
from typing import Any

from threadpoolctl import ThreadpoolController

from tunefleet.core.results import Status
from tunefleet.core.values import Config
from tunefleet.search.objectives import Outcome
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Cost, Outlook, Strategy
from tunefleet.search.strategies.guided.aim import Aim
from tunefleet.search.strategies.guided.candidates import Point
from tunefleet.search.strategies.guided.costs import MOST_COSTS
from tunefleet.search.strategies.guided.planner import STARTS, Planner
from tunefleet.search.strategies.guided.tradeoff import Tradeoff
from tunefleet.search.strategies.ordered import shuffled


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def _one_thread() -> Any:
    """More threads would disturb the workers' measurements, and their rounding depends on how many there are."""
    return _thread_pools().limit(limits=1)


class Guided(Strategy):
    """Proposes what the planner picks, and goes on in shuffled order when that has no candidate left."""

    has_model = True
    first_design = STARTS

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        _thread_pools()  # Its look through the loaded libraries, in another thread, could deadlock with an import.
        self._shuffled = shuffled(space, seed)
        self._pending: dict[Point, None] = {}
        self._costs: dict[Point, Cost] = {}
        self._queue = deque[Config]()
        self._all_taken_at = 0
        """How many configs will be taken when the batch that is being asked for is complete."""

    @cached_property
    def _aim(self) -> Aim:
        if len(self.objective.goals) > 1 or self.objective.requirements:
            return Tradeoff(self.objective)
        return Aim()

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self, self._aim, self._pending, self._costs)

    def claim(self, config: Config) -> bool:
        is_new = super().claim(config)
        if is_new:
            self._pending[tuple(self.space.point(config))] = None
        return is_new

    def tell(self, config: Config, status: Status, time_ms: float | None) -> None:
        super().claim(config)
        point = tuple(self.space.point(config))
        self._pending.pop(point, None)
        self._aim.tell(point, status, time_ms)

    def weigh(self, config: Config, outcome: Outcome) -> None:
        self._aim.weigh(tuple(self.space.point(config)), outcome)

    def charge(self, config: Config, cost: Cost) -> None:
        if len(self._costs) < MOST_COSTS:
            self._costs[tuple(self.space.point(config))] = cost

    def ask(self, count: int) -> list[Config]:
        self._all_taken_at = len(self.taken) + count
        with _one_thread():
            return super().ask(count)

    def outlook(self) -> Outlook:
        if self.space.count <= 2:
            return Outlook()
        with _one_thread():
            return self._planner.outlook()

    def propose(self) -> Config | None:
        if not self._queue and self.space.count > 2:
            self._queue.extend(self._planner.plan(wanted=self._all_taken_at - len(self.taken)))
        if self._queue:
            return self._queue.popleft()
        for config in self._shuffled:
            if self.space.key(config) not in self.taken:
                return config
        return None

    def finish(self) -> None:
        vars(self).pop("_planner", None)  # That is where `cached_property` keeps it.
