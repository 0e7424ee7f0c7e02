"""A pool of pretend workers on a clock of its own. It runs the real coordinator where results are already known."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable

from tunefleet.core.results import Result, Trial
from tunefleet.core.values import Config
from tunefleet.search.messages import (
    Evaluated,
    Event,
    Finalist,
    FinalOrder,
    FinalResults,
    Joined,
    Lease,
    Order,
    Recall,
    Returned,
    Task,
)
from tunefleet.search.ranking.winner import Winner

DEVICE_CLASS = "simulated"
_NODE = "node"


class SimulatedPool:
    """`evaluate` gets a study's id and a config. A trial takes its result's `wall_ms`, or else a second."""

    def __init__(self, workers: int, evaluate: Callable[[str, Config], Result], appetite: int = 1) -> None:
        self._evaluate = evaluate
        self._appetite = appetite
        self._queues = {f"worker-{number}": deque[tuple[str, Task]]() for number in range(workers)}
        self._running: set[str] = set()
        self._tie_breakers = itertools.count()
        self._clock = 0.0
        self._events: list[tuple[float, int, Event]] = []
        """A heap by the time at which each is due, and then by the order in which they were scheduled."""
        for worker in self._queues:
            self._schedule(0, Joined(worker, _NODE, DEVICE_CLASS, "host"))

    def _schedule(self, delay_s: float, event: Event) -> None:
        heapq.heappush(self._events, (self._clock + delay_s, next(self._tie_breakers), event))

    def send(self, worker: str, order: Order) -> None:
        queue = self._queues.get(worker, deque())
        match order:
            case Lease():
                queue.extend((order.study, task) for task in order.tasks)
                self._begin_next(worker)
            case Recall():
                self._schedule(0, Returned(worker, tuple(task.id for _, task in queue)))
                queue.clear()
            case FinalOrder():
                finalists = tuple(self._finalist(order.study, config) for config in order.configs)
                self._schedule(0, FinalResults(worker, finalists))

    def _finalist(self, study: str, config: Config) -> Finalist:
        """The samples come twice: once to pick the winner, and once to measure it."""
        result = self._evaluate(study, config)
        doubled = Result(result.status, result.message, result.samples_ms * 2, extra=result.extra)
        return Finalist(doubled, picking=len(result.samples_ms))

    def _begin_next(self, worker: str) -> None:
        queue = self._queues.get(worker)
        if not queue or worker in self._running:
            return
        study, task = queue.popleft()
        result = self._evaluate(study, task.config)
        self._running.add(worker)
        wall_ms = result.wall_ms or 1e3
        self._schedule(wall_ms / 1e3, Evaluated(worker, task.id, result, self._appetite))

    def poll(self, timeout_s: float) -> list[Event]:
        """Return one event at a time, so that each proposal knows exactly the results that came before it."""
        if not self._events:
            self._clock += timeout_s
            return []
        self._clock, _, event = heapq.heappop(self._events)
        if isinstance(event, Evaluated):
            self._running.discard(event.worker)
            self._begin_next(event.worker)
        return [event]

    def expects(self, device_class: str) -> bool:
        return bool(self._queues)

    def nodes(self, device_class: str) -> set[str]:
        return {_NODE}

    def leave_out(self, node: str, cause: str) -> None:
        raise AssertionError("the only node is never left out")

    def now(self) -> float:
        return self._clock


class MemoryJournal:
    """A study's journal that keeps all in lists."""

    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.winners: list[Winner] = []
        self.notices: list[str] = []

    def trial(self, trial: Trial) -> None:
        self.trials.append(trial)

    def winner(self, winner: Winner, worker: str, node: str) -> None:
        self.winners.append(winner)

    def notice(self, text: str) -> None:
        self.notices.append(text)
