"""One study: it spends its budget on a strategy's proposals, and takes in the results. It knows workers by name."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Protocol

from tunefleet.core.errors import InputError
from tunefleet.core.results import Phase, Result, Status, Trial
from tunefleet.core.values import Config
from tunefleet.search.expressions.operators import ceil_div
from tunefleet.search.messages import Finalist, FinalOrder
from tunefleet.search.ranking.dissent import Dissent
from tunefleet.search.ranking.drift import DriftWatch
from tunefleet.search.ranking.leaders import Leaders
from tunefleet.search.ranking.winner import SMALLEST_GAIN, Winner, decide, quiet_time
from tunefleet.search.scheduling.broken_source import BrokenSourceWatch
from tunefleet.search.scheduling.shards import Shards
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.hints import MOST_RESULTS, Hint

_STRETCH_PER_WORKER, _LONGEST_STRETCH = 64, 8192
_UNSUPPORTED_IN_A_ROW = 10_000


class Stage(StrEnum):
    SEARCH = "search"
    FINAL = "final"
    DONE = "done"


class Journal(Protocol):
    """Receives a study's results as they come."""

    def trial(self, trial: Trial) -> None: ...

    def winner(self, winner: Winner, worker: str, node: str) -> None: ...

    def notice(self, text: str) -> None: ...


class Study:
    """`budget` counts new configs, and None means all. `lacks` says why the device cannot run a config, if so.

    The search ends early after `patience` trials without a real gain. A recorded space has no `default`, and needs no
    `controls` of its workers' speed.
    """

    def __init__(
        self,
        id: str,
        device_class: str,
        strategy: Strategy,
        default: Config | None,
        budget: int | None,
        journal: Journal,
        lacks: Callable[[Config], str | None] = lambda config: None,
        patience: int | None = None,
        controls: bool = False,
    ) -> None:
        self.id = id
        self.device_class = device_class
        self.space = strategy.space
        self.strategy = strategy
        self.default = default
        self.budget = budget
        self.journal = journal
        self.controls = DriftWatch(enabled=controls)
        self.stage = Stage.SEARCH
        self.statuses = Counter[Status]()
        self.leaders = Leaders(self.space, default, self.controls)
        self.dissent = Dissent()
        self.winner: Winner | None = None
        self.failure = ""
        self.reused = 0
        self.next_number = 0
        self.shards = Shards[Config]()
        self.suspects = deque[Config]()
        """Configs that were leased to a worker that died. They run one at a time, to show which is at fault."""
        self.in_flight = 0
        self.stopped = False
        self.results = Hint(id)
        """What other studies may learn from."""
        self._lacks = lacks
        self._patience = patience
        self._to_beat_ms = math.inf
        self._since_gain = 0
        self._issued = 0
        self._exhausted = False
        self._started = False
        self._default_number: int | None = None
        self._held: list[tuple[Config, Result, str, str]] = []
        self._unsupported_run = 0
        self._source_watch = BrokenSourceWatch(self.space, self._try_first)

    @property
    def spent(self) -> int:
        return self.statuses.total() - self.statuses[Status.UNSUPPORTED]

    @property
    def planned(self) -> int:
        """How many configs this job will have tried, at most, when the search ends."""
        if self.stage is not Stage.SEARCH:
            return self.spent
        untried = self.space.size - self.reused - self.statuses[Status.UNSUPPORTED]
        return untried if self.budget is None else min(self.budget, untried)

    @property
    def searched(self) -> bool:
        waiting = self.in_flight or self.shards or self.suspects
        return not waiting and (self.stopped or self._exhausted or self._allowance(1) == 0)

    def restore(self, config: Config, result: Result, own: bool) -> None:
        """Take in a stored trial, before the search starts. This job's `own` trials count against its budget."""
        if own:
            self.statuses[result.status] += 1
            self._issued += result.status is not Status.UNSUPPORTED
        else:
            self.reused += 1
        self._learn(config, result)
        if not own:
            self._since_gain = 0

    def lease(self, worker: str, appetite: int) -> list[Config]:
        """Return the next configs for a worker: none if the budget or the space is used up."""
        self.shards.join(worker)
        self._check_patience()
        if not self._started and self.default is not None:
            self._started = True
            may_start = not self.stopped and self._allowance(1)
            if may_start and self.strategy.claim(self.default) and self._admit([self.default]):
                self._default_number, self.next_number = self.next_number, self.next_number + 1
                self.in_flight += 1
                return [self.default]
        # Leases shrink towards the end, so that workers finish together.
        most = max(1, min(appetite, ceil_div(self.planned - self.spent - self.in_flight, self.shards.team)))
        # What is in flight teaches nothing yet. That does not matter if every config will be tried anyway.
        if self.strategy.adaptive and (self._patience or self.planned + self.reused < self.space.size):
            most = min(most, 1 + (self.spent + self.reused) // (4 * self.shards.team))
        while not self.shards and self._refill(worker, most):
            pass
        configs = self.shards.lease(worker, most)
        self.in_flight += len(configs)
        return configs

    def _allowance(self, wanted: int) -> int:
        return wanted if self.budget is None else max(0, min(wanted, self.budget - self._issued))

    def _refill(self, worker: str, most: int) -> bool:
        stretch = min(_STRETCH_PER_WORKER * self.shards.team, _LONGEST_STRETCH)  # Workers wait while it is drawn.
        wanted = self._allowance(most if self.strategy.adaptive else stretch)
        if self.stopped or self._exhausted or not wanted:
            return False
        proposals = self.strategy.ask(wanted)
        self._exhausted = len(proposals) < wanted
        if self.strategy.adaptive:
            self.shards.put_first(worker, self._admit(proposals))
        else:
            self.shards.add(self._admit(proposals))
        return True

    def _admit(self, configs: Sequence[Config]) -> list[Config]:
        """Record what the device cannot run, and charge the rest to the budget."""
        admitted = []
        for config in configs:
            if reason := self._lacks(config):
                self._record(config, Result(Status.UNSUPPORTED, reason), "", "")
                self._unsupported_run += 1
                if self._unsupported_run == _UNSUPPORTED_IN_A_ROW:
                    self.journal.notice(f"the search ends: {_UNSUPPORTED_IN_A_ROW:,} configs in a row were unsupported")
                    self._exhausted = True
            else:
                self._unsupported_run = 0
                admitted.append(config)
        self._issued += len(admitted)
        return admitted

    def lease_suspect(self) -> list[Config]:
        self.in_flight += bool(self.suspects)
        return [self.suspects.popleft()] if self.suspects else []

    def requeue(self, configs: Sequence[Config], as_suspects: bool = False) -> None:
        self.in_flight -= len(configs)
        if self.stopped:
            return
        if as_suspects:
            self.suspects.extend(configs)
        else:
            self.shards.add(configs)

    def stop(self, failure: str = "") -> None:
        """Hand out no more configs. With a failure, there will be no final either."""
        self.stopped = True
        self.shards.take_all()
        self.suspects.clear()
        self.failure = self.failure or failure

    def report(self, config: Config, result: Result, worker: str, node: str) -> None:
        """Take in the result of a leased config."""
        self.in_flight -= 1
        self.controls.count_trial(worker)
        is_default = self._default_number is not None and config == self.default
        if result.bad_workload and (is_default or result.extra.get("spoils_all")):
            raise InputError(result.message)
        if result.bad_workload and self._default_number is not None:
            # The default config decides whether the workload is at fault, or only this config.
            self._held.append((config, result, worker, node))
            return
        self._record(config, result, worker, node, self._default_number if is_default else None)
        if is_default:
            self._default_number = None
            while self._held:
                self._record(*self._held.pop())
        self._watch_for_broken_source(config, result)
        self._check_patience()

    def report_control(self, result: Result, worker: str, node: str) -> None:
        assert self.controls.config is not None
        self._write(Phase.CONTROL, self.controls.config, result, worker, node)
        if result.is_misdeed:
            self.leaders.bar([self.controls.config])
        for warning in self.controls.report(worker, result):
            self.journal.notice(warning)

    def _check_patience(self) -> None:
        if self._patience and self._since_gain >= self._patience and not self.stopped:
            self.journal.notice(f"the search ends: {self._patience:,} trial(s) in a row brought no real gain")
            self.stop()

    def _record(self, config: Config, result: Result, worker: str, node: str, number: int | None = None) -> None:
        self.statuses[result.status] += 1
        self.leaders.count_work(result.wall_ms or 0)
        self._learn(config, result, worker)
        self._write(Phase.SEARCH, config, result, worker, node, number)

    def _write(
        self, phase: Phase, config: Config, result: Result, worker: str, node: str, number: int | None = None
    ) -> None:
        if number is None:
            number, self.next_number = self.next_number, self.next_number + 1
        self.journal.trial(Trial(number, phase, config, result, worker, node))

    def _learn(self, config: Config, result: Result, worker: str = "") -> None:
        status, time_ms = result.status, result.time_ms
        if config != self.default:
            self.dissent.add(status, result.extra.get("sketches"))
        if status is Status.PRUNED:
            self.leaders.add_pruned(config, 1e3 * result.extra.get("stopped_after_s", 1))
        self.strategy.tell(config, status, time_ms and time_ms / self.controls.slowness.get(worker, 1))
        gained = time_ms is not None and time_ms < self._to_beat_ms
        if status is not Status.UNSUPPORTED:
            self._since_gain = 0 if gained else self._since_gain + 1
            if gained or len(self.results.results) < MOST_RESULTS:
                self.results.results.append((config, time_ms))
        if time_ms is not None:
            self._to_beat_ms = time_ms / (1 + SMALLEST_GAIN) if gained else self._to_beat_ms
            self.leaders.add(config, time_ms, quiet_time(result.samples_ms), worker)

    def _watch_for_broken_source(self, config: Config, result: Result) -> None:
        if self.leaders.ranked or result.status is not Status.COMPILE_ERROR or self.stopped:
            return
        if self._source_watch.is_broken(config, result.extra.get("first_error", ""), self.spent):
            self.stop(f"all {self.spent} configs that were tried fail to compile with the same error")

    def _try_first(self, wanted: list[Config]) -> list[Config]:
        queued = self.shards.take_all()
        self._issued -= len(queued)
        first = [config for config in wanted if config in queued or self.strategy.claim(config)]
        for configs in (first, [config for config in queued if config not in first]):
            self.shards.add(self._admit(configs[: self._allowance(len(configs))]))
        return [config for config in first if not self._lacks(config)]

    def end_search(self) -> None:
        self.stage = Stage.FINAL
        self.strategy.finish()
        if self.default is not None and not self.failure and (objection := self.dissent.objection()):
            outvoted = Result(Status.WRONG_RESULT, objection, extra={"outvoted": True})
            self._write(Phase.FINAL, self.default, outvoted, "", "")
            self.failure = objection

    def final(self) -> FinalOrder | None:
        """Return the next final to run, or None if no config is left that could win."""
        return None if self.failure else self.leaders.final(self.id)

    def conclude(self, final: FinalOrder, finalists: Sequence[Finalist | None], worker: str, node: str) -> None:
        """Take in a final. If leaders failed in it and others deserve their places, the stage stays `FINAL`."""
        ran = [(config, each.result) for config, each in zip(final.configs, finalists, strict=True) if each]
        for config, result in ran:
            if not (final.heat_s and result.ok):
                self._write(Phase.FINAL, config, result, worker, node)
        failed = [config for config, result in ran if not result.ok]
        self.leaders.bar(failed)
        if final.heat_s:
            self.leaders.rank_by_heat(final, finalists)
            return
        again = self.final() if failed else None
        if None in finalists or (again and any(config not in final.configs for config in again.configs)):
            return
        self.stage = Stage.DONE
        self.winner = decide(final.configs, list(filter(None, finalists)), final.baseline)
        if self.winner:
            self.journal.winner(self.winner, worker, node)
