"""Finding the config to use in a store. This starts no Ray, and runs a config only if the store cannot vouch for it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.files import Location
from tunefleet.core.results import Status
from tunefleet.core.values import Problem, format_config
from tunefleet.devices.device import Device
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.lookup.candidates import exact_choice, fallback_choices, finalist_choices, stored_choices
from tunefleet.lookup.choice import Choice, Question
from tunefleet.lookup.planned_choice import with_generated_source
from tunefleet.lookup.target import Target, find_target
from tunefleet.search.objectives import PLAIN, Metrics, measured_in
from tunefleet.storage.extras import JobExtra
from tunefleet.storage.named_workloads import stored_workload
from tunefleet.storage.rows import measured_of
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.aims import aimed
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import one_problem
from tunefleet.workloads.readers.load import as_workload

if TYPE_CHECKING:
    from tunefleet.verifying import Verifier

_MOST_CHECKS = 50
_UNCHECKED = "--no-verify gives it unchecked"


def _find_workload(workload: Workload | Location, store: Store) -> Workload:
    """A name that is neither a file nor built in may be that of a workload which the store's jobs have tuned."""
    try:
        return as_workload(workload)
    except InputError:
        if stored := stored_workload(str(workload), store):
            return stored
        raise


def best_in_store(question: Question) -> Choice:
    workload = question.workload
    if workload is None:
        raise InputError("name a workload. Only a lookup in a winners file needs none.")
    opened = Store(question.store)
    loaded = aimed(_find_workload(workload, opened), question.aims)
    loaded.require_kernel()
    if loaded.check.is_off and question.verify is not False:  # A workload with no file is as its latest job had it.
        raise TuneError(f"{loaded.name} was last tuned with --no-check, so its winner may be wrong. {_UNCHECKED}.")
    machine = ThisMachine(loaded.device_language)
    standing = Standing(opened, loaded, machine.has, question.cache)
    if question.portable:
        if not loaded.objective.is_plain:
            raise InputError(f"--portable compares times alone, so it cannot {loaded.objective}")
        from tunefleet.lookup.portable import portable_choices

        target = find_target(standing, machine, question.device, None)
        choices = portable_choices(standing, question.problem, target.wished)
    else:
        values = one_problem(loaded, question.problem)
        target = find_target(standing, machine, question.device, values)
        any_goals = any(value is not None for value in question.aims.values())
        choices = _candidates(standing, target, values, question.verify is False, any_goals)
    choice = _first_correct(standing, target, choices, question.verify, question.exact)
    choice = with_generated_source(choice, loaded, target.facts)
    notes = [choice.note, *opened.warnings(), target.note]
    if not choice.exact:
        notes += _notes_on_unfetched_jobs(opened, loaded)
    return replace(choice, note="; ".join(filter(None, notes)))


def _notes_on_unfetched_jobs(store: Store, workload: Workload) -> list[str]:
    """A lookup contacts no cluster, so it can only point to the jobs whose results may be waiting on one."""
    rows = store.rows("jobs", ["job", "extra"], workload=workload.name, state="running")
    waiting = [row["job"] for row in rows if JobExtra.from_json(row["extra"]).mirrored]
    return [f"`tune status {job}` fetches newer results from its cluster" for job in waiting]


def _candidates(
    standing: Standing, target: Target, problem: Problem, unchecked_too: bool = False, any_goals: bool = False
) -> Iterator[Choice]:
    """Yield the configs to consider, the most promising first. The last is the default config.

    With `any_goals`, the finalists of a search for other goals count too.
    """
    store = standing.store
    instance = Instance(standing.workload, problem, target.facts)
    for won in standing.winners(lambda won: won.device_class == target.device_class, to_json(problem)):
        yield exact_choice(instance, won)
    if target.tuned_on and target.device_class:
        others = {won.objective_key for won in standing.of_any_objective(problem=to_json(problem))}
        others.discard(standing.workload.objective_key)
        if others or not standing.workload.objective.is_plain:
            yield from finalist_choices(standing, instance, target.device_class, any_goals)
        yield from stored_choices(standing, instance, target.device_class, target.tuned_on, unchecked_too)
        cause = "no stored config suits this problem"
        if others:
            cause = f"this problem was tuned only to {' and to '.join(sorted(key or str(PLAIN) for key in others))}"
    elif store.exists():
        cause = f"the store {store.location} has no winner of {standing.workload.name}{target.on_wish}"
        for mode in standing.cache_modes() - {standing.cache}:
            cause += f" for a {standing.cache} cache (try --cache {mode})"
    else:
        cause = f"there is no store {store.location}"
    yield from fallback_choices(instance, target.device_class, cause)


def _first_correct(
    standing: Standing, target: Target, choices: Iterator[Choice], verify: bool | None, exact: bool
) -> Choice:
    """Return the first that the store vouches for, or that passes a check here. With `exact`, only a winner is run."""
    first = next(choices)
    if first.exact and not verify:
        standing.require_intact()
        return first
    if exact and (first.source != "winner" or first.stale):
        return first
    with closing(_Checker(standing, target, verify)) as checker:
        choice = checker.first_correct(chain([first], choices))
    if choice is None:
        problem = format_config(first.problem) or "this workload"
        wanted = "meets the requirements" if standing.workload.objective.requirements else "is correct"
        raise TuneError(f"none of {len(checker.seen)} config(s) {wanted} for {problem}. {checker.last_failure}")
    answer = _exact_if_it_stands(standing, target, choice)
    return replace(answer, verified=choice.verified, rejected=checker.rejected)


class _Checker:
    """Judges choices by what the store says of them, and runs those of which it says nothing."""

    def __init__(self, standing: Standing, target: Target, verify: bool | None) -> None:
        self.seen: set[str] = set()
        self.rejected: list[dict[str, Any]] = []
        self.last_failure = ""
        self._standing = standing
        self._target = target
        self._verify = verify
        self._verifier: Verifier | None = None

    def first_correct(self, choices: Iterator[Choice]) -> Choice | None:
        """A config that has once run out of time may have met a busy machine, so it gets another turn, but the last."""
        timed_out = []
        for choice in self._worth_judging(choices):
            stored = self._stored_outcome(choice)
            if not stored:
                if passed := self._check(choice):
                    return passed
            elif stored["status"] == Status.OK:
                if self._meets_requirements(choice, measured_of(stored)):
                    return replace(choice, verified=True)
            elif stored["status"] == Status.TIMEOUT:
                timed_out.append(choice)
            else:
                config = format_config(choice.config)
                self.last_failure = f"{config} is stored as {stored['status']}: {stored['message']}"
        for choice in timed_out:
            if passed := self._check(choice):
                return passed
        return None

    def _worth_judging(self, choices: Iterator[Choice]) -> Iterator[Choice]:
        """Yield each config once. After many have been rejected, yield only the default."""
        for choice in choices:
            if len(self.rejected) >= _MOST_CHECKS and choice.source != "default":
                continue
            config_json = to_json(choice.config)
            if config_json not in self.seen:
                self.seen.add(config_json)
                yield choice

    def _stored_outcome(self, choice: Choice) -> Row | None:
        """Return a row that shows the choice to be wrong or else, unless `verify` is set, that of its last check."""
        row = self._stored_fault(choice)
        if not row and not self._verify:
            device_class = self._target.device_class or ""
            row = self._standing.evidence.last_check(to_json(choice.config), to_json(choice.problem), device_class)
        self._standing.require_intact()
        return row

    def _stored_fault(self, choice: Choice) -> Row | None:
        if choice.exact:  # A winner with a fault does not stand, and so is not exact.
            return None
        evidence = self._standing.evidence
        config_json = to_json(choice.config)
        problem_json = to_json(choice.problem)
        for device_class in dict.fromkeys([choice.device_class, self._target.device_class]):
            if not device_class:
                continue
            row = evidence.dispute(device_class) or evidence.fault(config_json, problem_json, device_class)
            if row:
                return row
        return None

    def _check(self, choice: Choice) -> Choice | None:
        """Run a choice, unless `verify` is False. Return None if it is wrong."""
        from tunefleet.verifying import Verifier

        if self._verify is False:
            return None if self._is_known_to_miss(choice) else choice
        if not self._verifier:
            self._verifier = Verifier(self._standing, _device_to_check(self._target, choice))
        try:
            result = self._verifier.check(choice.config, choice.problem)
        except TuneError as error:
            raise TuneError(f"{_in_doubt(choice)}, and that check cannot run: {error}\n{_UNCHECKED}.") from None
        if result.ok:
            return replace(choice, verified=True) if self._meets_requirements(choice, measured_in(result)) else None
        self.rejected.append({"config": choice.config, "status": str(result.status), "message": result.message})
        self.last_failure = f"{format_config(choice.config)} ends in {result.status}: {result.message}"
        return None

    def _meets_requirements(self, choice: Choice, checked: Metrics) -> bool:
        """A check takes no time, so only a final on this very problem can show that a limit on time is met."""
        judge = Instance(self._standing.workload, choice.problem, self._target.facts).judge()
        unmet = judge.unmet_requirement(choice.config, checked | choice.metrics)
        if unmet:
            self.last_failure = f"{format_config(choice.config)} is correct, but {unmet}"
        return not unmet

    def _is_known_to_miss(self, choice: Choice) -> bool:
        """Even an unchecked guess is no config that has been seen to miss a requirement."""
        workload = self._standing.workload
        if not workload.objective.requirements:
            return False
        place = (to_json(choice.problem), self._target.device_class or "")
        measured = choice.metrics or self._standing.last_measured(to_json(choice.config), *place)
        judge = Instance(workload, choice.problem, self._target.facts).judge()
        if missed := judge.missed_requirement(choice.config, measured):
            self.last_failure = f"{format_config(choice.config)} cannot win: {missed}"
        return bool(missed)

    def close(self) -> None:
        if self._verifier:
            self._verifier.close()


def _in_doubt(choice: Choice) -> str:
    text = f"{format_config(choice.config)} must be checked first"
    if choice.note:
        text += f" ({choice.note})"
    return text


def _device_to_check(target: Target, choice: Choice) -> Device:
    if target.here is None:
        raise TuneError(f"{_in_doubt(choice)}, but {target.why_not_here}. Look it up on such a device; {_UNCHECKED}.")
    return target.here


def _exact_if_it_stands(standing: Standing, target: Target, choice: Choice) -> Choice:
    """A winner that lacked only a check, such as that of a new edge size, stands again once it has passed."""
    lacked_only_a_check = choice.source == "winner" and not choice.exact and not choice.stale
    if lacked_only_a_check and choice.verified:
        leader = next(_candidates(standing.afresh(), target, choice.problem))
        if leader.exact and leader.config == choice.config:
            return leader
    return choice
