"""One study: it spends its budget on a strategy's proposals, and takes in the results. It knows workers by name."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from enum import StrEnum
from typing import NamedTuple

from tunefleet.core.errors import InputError
from tunefleet.core.results import Phase, Result, Status
from tunefleet.core.values import Config
from tunefleet.search.messages import Finalist, FinalOrder
from tunefleet.search.objectives import PLAIN_JUDGE, Judge
from tunefleet.search.ranking.shortfall import meters_failure
from tunefleet.search.ranking.winner import Winner
from tunefleet.search.scheduling.broken_source import BrokenSourceWatch
from tunefleet.search.scheduling.findings import Findings
from tunefleet.search.scheduling.portions import Portions
from tunefleet.search.scheduling.proposer import Proposer
from tunefleet.search.scheduling.shards import Shards
from tunefleet.search.scheduling.stopping import (
    AUTO,
    NEIGHBOURS_WERE_RIGHT,
    Budget,
    likely_auto_trials,
    most_trials,
)
from tunefleet.search.scheduling.trial_log import Journal, TrialLog
from tunefleet.search.strategies.base import Strategy

_UNSUPPORTED_IN_A_ROW = 10_000
_FEWEST_TO_COMPARE = 2
_MOST_CONFIGS_LEFT = 10**15


class Stage(StrEnum):
    SEARCH = "search"
    FINAL = "final"
    DONE = "done"


class _HeldResult(NamedTuple):
    """A result that blames the workload, and waits for the default config to bear that out or not."""

    config: Config
    result: Result
    worker: str
    node: str


class Study:
    """`budget` counts new configs. `lacks` says why the device cannot run a config, if so.

    The search ends early after `patience` trials without a real gain. With `controls`, each worker times a control
    config now and then. A recorded space needs none, and has no `default`. A strategy's model works in `thread`.
    """

    def __init__(
        self,
        id: str,
        device_class: str,
        strategy: Strategy,
        default: Config | None,
        budget: Budget,
        journal: Journal,
        lacks: Callable[[Config], str | None] = lambda config: None,
        patience: int | None = None,
        controls: bool = False,
        thread: Executor | None = None,
        judge: Judge = PLAIN_JUDGE,
    ) -> None:
        self.id = id
        self.device_class = device_class
        self.space = strategy.space
        self.strategy = strategy
        self.default = default
        self.budget = most_trials(budget)
        self.is_auto = budget == AUTO
        self.journal = journal
        self.log = TrialLog(journal, judge)
        self.findings = Findings(id, self.space, default, judge, controls)
        self.stage = Stage.SEARCH
        self.statuses = Counter[Status]()
        strategy.objective = judge.objective
        self.winner: Winner | None = None
        self.failure = ""
        self.stop_reason = ""
        """Why the search has ended."""
        self.reused = 0
        self.shards = Shards[Config]()
        self.suspects = deque[Config]()
        """Configs that were leased to a worker that died. They run one at a time, to show which is at fault."""
        self.in_flight = 0
        self.stopped = False
        self._lacks = lacks
        self._patience = patience
        self._proposer = Proposer(strategy, thread, weighs_gain=self.is_auto)
        self._waiting: dict[str, int] = {}
        """How many configs each worker wants that the shards had none for."""
        self._charged = 0
        """The configs that count against the budget: those that are done, in flight or queued."""
        self._exhausted = False
        self._default_had_its_turn = False
        self._default_number: int | None = None
        """The trial number that is kept for the default config while it is in flight."""
        self._held: list[_HeldResult] = []
        self._unsupported_in_a_row = 0
        self._source_watch = BrokenSourceWatch(self.space, self._try_first)

    @property
    def spent(self) -> int:
        """How much of the budget has gone to trials that are done."""
        return self.statuses.total() - self.statuses[Status.UNSUPPORTED]

    @property
    def planned(self) -> int:
        """How many configs this job will have tried, at most, when the search ends. If `is_auto`, it is a guess."""
        if self.stage is not Stage.SEARCH:
            return self.spent
        untried = self.space.size - self.reused - self.statuses[Status.UNSUPPORTED]
        if self.budget is None:
            return untried
        if self.is_auto:
            return min(self.budget, untried, likely_auto_trials(self._charged))
        return min(self.budget, untried)

    @property
    def configs_left(self) -> int:
        """How many of the planned ones are still to be done. A space can have more than a float holds."""
        if self.stopped:
            return 0
        return min(max(0, self.planned - self.spent), _MOST_CONFIGS_LEFT)

    @property
    def is_proposing(self) -> bool:
        """Whether configs are about to come."""
        return self._proposer.requested > 0

    @property
    def searched(self) -> bool:
        """Whether the last result of the search is in."""
        if self.in_flight or self.shards or self.suspects or self.is_proposing:
            return False
        return not self._may_ask()

    @property
    def lacks_a_comparison(self) -> bool:
        """Whether so few configs have results that the best of them would win unopposed."""
        return self.spent + self.reused < _FEWEST_TO_COMPARE

    def restore(self, config: Config, result: Result, own: bool) -> None:
        """Take in a stored trial, before the search starts. This job's `own` trials count against its budget."""
        self._learn(config, result)
        if own:
            self.statuses[result.status] += 1
            if result.status is not Status.UNSUPPORTED:
                self._charged += 1
        else:
            self.reused += 1
            self.findings.gains.trials_since = 0

    def lease(self, worker: str, appetite: int, builders: int = 1, held: int = 0) -> list[Config]:
        """Return the next configs for a worker that has `held` already. If `is_proposing`, it should ask again soon."""
        self.shards.join(worker)
        self._proposer.builders = builders
        self._check_patience()
        if self.default is not None and not self._default_had_its_turn:
            self._default_had_its_turn = True
            if self._start_default(self.default):
                return [self.default]
        portions = self._portions()
        most = portions.lease(appetite, self._proposer.useful_builders, held)
        self._waiting[worker] = most
        while most and not self.shards and self._may_ask() and not self.is_proposing:
            self._request(most)
        configs = self.shards.lease(worker, most)
        # Proposals go stale, and a worker builds a longer lease for less, so it fills up from the others' shards.
        while portions.order_matters and self.shards and len(configs) < most:
            configs += self.shards.lease(worker, most - len(configs))
        self.in_flight += len(configs)
        if configs or not self.is_proposing:
            del self._waiting[worker]
        if len(self.shards) < portions.lead and self._may_ask() and not self.is_proposing:
            self._request(most)
        return configs

    def _start_default(self, default: Config) -> bool:
        """Put the default config in flight, unless it has a stored result or cannot run."""
        if self.stopped or not self._affordable(1):
            return False
        if not self._proposer.claim(default) or not self._admit([default]):
            return False
        self._default_number = self.log.take_number()
        self.in_flight += 1
        return True

    def _portions(self) -> Portions:
        planned = self.planned
        return Portions(
            self.strategy,
            team=self.shards.team,
            known=self.spent + self.reused,
            in_flight=self.in_flight,
            unbegun=planned - self.spent - self.in_flight,
            may_leave_some_untried=bool(self.is_auto or self._patience or planned + self.reused < self.space.size),
            wanted_lead=self._proposer.lead(self.shards.team),
        )

    def _affordable(self, wanted: int) -> int:
        """Return how many of the wanted configs the budget still has room for."""
        if self.budget is None:
            return wanted
        return max(0, min(wanted, self.budget - self._charged))

    def _may_ask(self) -> bool:
        if self.stopped or self._exhausted or self._proposer.objection:
            return False
        return self._affordable(1) > 0

    def _request(self, lease_size: int) -> None:
        wanted = self._portions().batch(lease_size, awaited=sum(self._waiting.values()))
        self._proposer.request(self._affordable(wanted))
        self.collect_proposals()

    def collect_proposals(self, wait: bool = False) -> None:
        """If a batch is ready, give each worker its balance211 share of it."""
        batch = self._proposer.collect(wait)
        if batch is None or self.stopped:
            return
        self._waiting = {worker: count for worker, count in self._waiting.items() if worker in self.shards}
        self._exhausted = batch.is_last
        self.shards.add(self._admit(batch.configs))

    def _admit(self, configs: Sequence[Config]) -> list[Config]:
        """Record what the device cannot run, and charge the rest to the budget."""
        admitted = []
        for config in configs:
            reason = self._lacks(config)
            if reason:
                self._record_unsupported(config, reason)
            else:
                self._unsupported_in_a_row = 0
                admitted.append(config)
        self._charged += len(admitted)
        return admitted

    def _record_unsupported(self, config: Config, reason: str) -> None:
        self._record(config, Result(Status.UNSUPPORTED, reason), worker="", node="")
        self._unsupported_in_a_row += 1
        if self._unsupported_in_a_row == _UNSUPPORTED_IN_A_ROW:
            self.journal.notice(f"the search ends: {_UNSUPPORTED_IN_A_ROW:,} configs in a row were unsupported")
            self._exhausted = True

    def lease_suspect(self) -> list[Config]:
        """Return one of the `suspects`, if there are any."""
        if not self.suspects:
            return []
        self.in_flight += 1
        return [self.suspects.popleft()]

    def requeue(self, configs: Sequence[Config], as_suspects: bool = False) -> None:
        """Take back leased configs that have no result."""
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

    def run_out_of_time(self) -> None:
        if not self.stopped and not self.searched:
            if self.lacks_a_comparison:
                self.failure = "--time was spent before its search could begin, so it has no winner"
            else:
                self.stop_reason = "--time is spent"
        self.stop()

    def report(self, config: Config, result: Result, worker: str, node: str) -> None:
        """Take in the result of a leased config."""
        self.in_flight -= 1
        self.findings.drift.count_trial(worker)
        default_is_awaited = self._default_number is not None
        is_default = default_is_awaited and config == self.default
        if result.bad_workload:
            if is_default or result.extra.get("spoils_all"):
                raise InputError(result.message)
            if default_is_awaited:
                # The default config decides whether the workload is at fault, or only this config.
                self._held.append(_HeldResult(config, result, worker, node))
                return
        if is_default:
            self._record(config, result, worker, node, self._default_number)
            self._default_number = None
            while self._held:
                self._record(*self._held.pop())
        else:
            self._record(config, result, worker, node)
        self._watch_for_broken_source(config, result)
        self._check_patience()

    def report_control(self, result: Result, worker: str, node: str) -> None:
        control = self.findings.drift.control
        assert control is not None
        self.log.write(Phase.CONTROL, control, result, worker, node)
        if result.is_misdeed:
            self.findings.fail(control, result)
        for warning in self.findings.drift.report(worker, result):
            self.journal.notice(warning)

    def _check_patience(self) -> None:
        limits = [self._patience]
        if self.is_auto and not self.strategy.has_model:
            limits.append(self.findings.gains.auto_patience)
        patience = min(filter(None, limits), default=None)
        if patience and self.findings.gains.trials_since >= patience and not self.stopped:
            self.stop_reason = f"{patience:,} trial(s) in a row brought no real gain"
            self.journal.notice(f"the search ends: {self.stop_reason}")
            self.stop()

    def _record(self, config: Config, result: Result, worker: str, node: str, number: int | None = None) -> None:
        self.statuses[result.status] += 1
        self.findings.ranking.count_work(result.wall_ms or 0)
        self._learn(config, result, worker)
        self.log.write(Phase.SEARCH, config, result, worker, node, number)

    def _learn(self, config: Config, result: Result, worker: str = "") -> None:
        self._proposer.tell(config, result, *self.findings.add(config, result, worker))

    def _watch_for_broken_source(self, config: Config, result: Result) -> None:
        if self.findings.ranking.ranked or result.status is not Status.COMPILE_ERROR or self.stopped:
            return
        if self._source_watch.is_broken(config, result.extra.get("first_error", ""), self.spent):
            self.stop(f"all {self.spent} configs that were tried fail to compile with the same error")

    def _try_first(self, wanted: list[Config]) -> list[Config]:
        """Put untried configs ahead of the queue, and return those of them that the device can run."""
        self.collect_proposals(wait=True)
        queued = self.shards.take_all()
        self._charged -= len(queued)
        first = [config for config in wanted if config in queued or self._proposer.claim(config)]
        rest = [config for config in queued if config not in first]
        for configs in (first, rest):
            affordable = configs[: self._affordable(len(configs))]
            self.shards.add(self._admit(affordable))
        return [config for config in first if not self._lacks(config)]

    def _why_searched(self) -> str:
        if self.stopped:
            return self.failure
        if self._exhausted or self.statuses.total() + self.reused >= self.space.size:
            return "no config is left to try"
        return self._proposer.objection or f"the budget of {self.budget:,} configs is spent"

    def end_search(self) -> None:
        """Go on to the final, unless the other configs have outvoted the default."""
        self.stage = Stage.FINAL
        self.strategy.finish()
        self.stop_reason = self.stop_reason or self._why_searched()
        self.findings.hint.is_complete = True
        self.findings.ranking.is_foreseen = self.stop_reason == NEIGHBOURS_WERE_RIGHT
        if not self.failure and self.final() is None:
            self.failure = self.findings.shortfall.explanation()
        if self.default is None or self.failure:
            return
        objection = self.findings.dissent.objection()
        if objection:
            outvoted = Result(Status.WRONG_RESULT, objection, extra={"outvoted": True})
            self.log.write(Phase.FINAL, self.default, outvoted, worker="", node="")
            self.failure = objection

    def final(self) -> FinalOrder | None:
        """Return the next final to run, or None if no config is left that could win."""
        if self.failure:
            return None
        return self.findings.ranking.final(self.id)

    def conclude(self, final: FinalOrder, finalists: Sequence[Finalist | None], worker: str, node: str) -> None:
        """Take in a final. If leaders failed in it and others deserve their places, the stage stays `FINAL`."""
        is_heat = bool(final.heat_s)
        ran = []
        failed = []
        for config, finalist in zip(final.configs, finalists, strict=True):
            if finalist is None:
                continue
            ran.append(finalist)
            if not finalist.result.ok:
                failed.append(config)
                self.findings.fail(config, finalist.result)
            if not is_heat or not finalist.result.ok:  # Of a heat, only the failures are kept.
                self.log.write(Phase.FINAL, config, finalist.result, worker, node)
        was_called_off = len(ran) < len(finalists) and not is_heat
        if was_called_off:
            return
        if cause := meters_failure(ran):
            self.stage = Stage.DONE
            self.failure = cause
            return
        wants_another = self.findings.ranking.review(final, finalists)
        if is_heat or (wants_another and self.final()) or (failed and self._has_new_finalists(final)):
            return
        self.stage = Stage.DONE
        self.winner = self.findings.ranking.decide(final, ran)
        if self.winner:
            self.journal.winner(self.winner, worker, node)
        elif len(failed) < len(ran):
            self.failure = "no config met the requirements again when the final measured it"

    def _has_new_finalists(self, last: FinalOrder) -> bool:
        following = self.final()
        return following is not None and any(config not in last.configs for config in following.configs)
