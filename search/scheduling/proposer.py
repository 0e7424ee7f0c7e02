"""Asks a study's strategy for batches of configs. A model works in another thread, so that leases never wait for it."""

import math
import time
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config
from tunefleet.search.objectives import Outcome
from tunefleet.search.scheduling.stopping import why_more_will_not_pay
from tunefleet.search.strategies.base import Cost, Strategy

_SAFETY = 2
_BATCH_S_PER_WORKER = 0.001
_USUAL_LARGE_BATCH_S = 0.1
_PEAK_DECAY = 0.9
_NEWEST_TRIALS_SHARE = 0.05


@dataclass(frozen=True)
class Batch:
    configs: list[Config]
    is_last: bool = False
    objection: str = ""
    """Why the batch is empty, although the strategy has more."""
    took_s: float = 0.0


class Proposer:
    """The only caller of a strategy. Results that come while it works on a batch are passed on afterwards.

    With no `thread`, a batch is ready as soon as it is requested. With `weighs_gain`, none is made unless it may pay.
    """

    def __init__(self, strategy: Strategy, thread: Executor | None, weighs_gain: bool) -> None:
        self.requested = 0
        """The size of the batch that has not been collected yet."""
        self.objection = ""
        """Why no batch is worth making. The next result may change that."""
        self.builders = 1
        """How many configs the study's workers can each build at once."""
        self._strategy = strategy
        self._thread = thread if strategy.has_model else None
        self._weighs_gain = weighs_gain
        self._batch = Future[Batch]()
        self._untold: list[tuple[Config, Status, float | None, Outcome | None, Cost | None]] = []
        self._slowest_batch_s = 0.0
        self._usual_trial_s = 0.0
        self._total_build_ms = 0.0
        self._total_run_ms = 0.0

    def lead(self, team: int) -> int:
        """Return how many configs the team gets through while a batch is made, with a margin."""
        if not self._thread or not self._usual_trial_s:
            return 0
        # The first batches are drawn at random, and say nothing of how long the model will take.
        batch_s = max(self._slowest_batch_s, min(team * _BATCH_S_PER_WORKER, _USUAL_LARGE_BATCH_S))
        return int(_SAFETY * team * batch_s / self._usual_trial_s)

    @property
    def useful_builders(self) -> int:
        """How many of a worker's builders it takes to keep its device busy, with one config to measure meanwhile."""
        if not self._total_run_ms or not self._total_build_ms:
            return self.builders
        return min(self.builders, 1 + math.ceil(self._total_build_ms / self._total_run_ms))

    def claim(self, config: Config) -> bool:
        """Note that a config is being tried, and return whether it is new."""
        assert not self.requested
        return self._strategy.claim(config)

    def tell(self, config: Config, result: Result, loss: float | None, outcome: Outcome | None = None) -> None:
        cost = None
        if result.wall_ms:
            cost = self._cost(result.wall_ms, result.compile_ms or 0)
            self._total_build_ms += result.compile_ms or 0
            self._total_run_ms += cost.run_ms
            self._note_pace((cost.build_ms + cost.run_ms) / 1e3)
        self._untold.append((config, result.status, loss, outcome, cost))
        if not self.requested:
            self._pass_on()

    def _cost(self, wall_ms: float, compile_ms: float) -> Cost:
        if self.builders > 1:  # It was built on the side, which `wall_ms` leaves out.
            return Cost(compile_ms / self.builders, wall_ms)
        build_ms = min(compile_ms, wall_ms)
        return Cost(build_ms, wall_ms - build_ms)

    def _note_pace(self, trial_s: float) -> None:
        usual_s = self._usual_trial_s or trial_s
        # The first trials are the slowest by far, and too short a lead leaves workers idle. So it falls faster.
        share = _NEWEST_TRIALS_SHARE if trial_s > usual_s else 2 * _NEWEST_TRIALS_SHARE
        self._usual_trial_s = usual_s + share * (trial_s - usual_s)

    def _pass_on(self) -> None:
        for config, status, loss, outcome, cost in self._untold:
            self._strategy.tell(config, status, loss)
            if outcome:
                self._strategy.weigh(config, outcome)
            if cost:
                self._strategy.charge(config, cost)
            self.objection = ""
        self._untold = []

    def request(self, count: int) -> None:
        """Start on a batch. The last one must have been collected."""
        assert count > 0 and not self.requested
        if self._thread:
            self._batch = self._thread.submit(self._make, count)
        else:
            self._batch = Future[Batch]()
            self._batch.set_result(self._make(count))
        self.requested = count

    def _make(self, count: int) -> Batch:
        began = time.perf_counter()
        if self._weighs_gain:
            objection = why_more_will_not_pay(self._strategy.outlook(), self._strategy.objective)
            if objection:
                return Batch([], objection=objection)
        configs = self._strategy.ask(count)
        return Batch(configs, is_last=len(configs) < count, took_s=time.perf_counter() - began)

    def collect(self, wait: bool = False) -> Batch | None:
        """Return the requested batch, if it is ready. What the strategy has raised is raised here."""
        if not self.requested or not (wait or self._batch.done()):
            return None
        self.requested = 0
        batch = self._batch.result()
        self._slowest_batch_s = max(batch.took_s, _PEAK_DECAY * self._slowest_batch_s)
        self.objection = batch.objection
        self._pass_on()
        return batch
