"""A lookup in a winners file that has the workload too. An entry for other files is run here before it is given."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from tunefleet.core.errors import TuneError
from tunefleet.core.results import Result
from tunefleet.core.values import format_config
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.lookup.choice import EDITED, Choice, Question, no_answer, origin_of
from tunefleet.lookup.planned_choice import choice_of, with_generated_source
from tunefleet.naming import require_own_name
from tunefleet.reports.winners.entries import Entry, Winners, nearest_first, require_objective
from tunefleet.reports.winners.freshness import facts_of, is_fresh
from tunefleet.search.messages import Effort
from tunefleet.search.objectives import measured_in
from tunefleet.workloads.aims import aimed
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.problems import one_problem
from tunefleet.workloads.readers.load import as_workload
from tunefleet.workloads.spaces import build_space, default_config

_MOST_CHECKS = 10


def best_for_workload(question: Question, winners: Winners, entries: list[Entry]) -> Choice:
    """`entries` are those of one device class."""
    assert question.workload and question.store
    workload = aimed(as_workload(question.workload), question.aims)
    require_own_name(workload, winners, question.store)
    require_objective(winners, workload.objective_key, question.store)
    facts = facts_of(winners, entries[0].device_class)
    instance = Instance(workload, one_problem(workload, question.problem), facts)
    choices = _choices(instance, winners, entries)
    first = next(choices, None)
    if first is None:
        raise no_answer(question.store, instance.problem)
    is_refused_anyway = question.exact and not first.exact
    if question.verify or (first.stale and question.verify is None and not is_refused_anyway):
        first = _first_correct(instance, [first, *islice(choices, _MOST_CHECKS - 1)])
    return with_generated_source(first, workload, facts)


def _choices(instance: Instance, winners: Winners, entries: list[Entry]) -> Iterator[Choice]:
    """Yield the fresh ones, and then the stale."""
    problem = instance.problem
    comparable = [entry for entry in entries if entry.problem.keys() == problem.keys()]
    stale = []
    for entry in nearest_first(comparable, problem):
        if not is_listed(instance, entry.config):
            continue
        choice = choice_of(instance, entry.device_class, entry.config, **origin_of(entry, winners, problem))
        if is_fresh(entry, winners, instance.workload):
            yield choice
        else:
            stale.append(replace(choice, exact=False, stale=True, note=EDITED))
    yield from stale


def _first_correct(instance: Instance, choices: list[Choice]) -> Choice:
    device_class = choices[0].device_class or ""
    device = ThisMachine(instance.workload.device_language).device_of(device_class)
    if device is None:
        doubt = f"{format_config(choices[0].config)} must be checked first"
        raise TuneError(f"{doubt}, but this machine has no {device_class}. --no-verify gives it unchecked.")
    default, _ = default_config(instance, build_space(instance))
    rejected: list[dict[str, Any]] = []
    with closing(SingleWorker(device, TimeLimits())) as worker:
        for choice in choices:
            result = worker.evaluate(instance, choice.config, default, 0, Effort.AUDIT)
            unmet = _unmet_requirement(instance, choice, result) if result.ok else ""
            if result.ok and not unmet:
                return replace(choice, verified=True, rejected=rejected)
            rejected.append({"config": choice.config, "status": str(result.status), "message": unmet or result.message})
    failure = f"is correct, but {unmet}" if unmet else f"ends in {result.status}: {result.message}"
    wanted = "meets the requirements" if instance.workload.objective.requirements else "is correct"
    problem = format_config(instance.problem) or "this workload"
    raise TuneError(
        f"none of {len(rejected)} config(s) {wanted} for {problem}. {format_config(choice.config)} {failure}"
    )


def _unmet_requirement(instance: Instance, choice: Choice, checked: Result) -> str:
    """A check takes no time and no energy. An exact winner has met the limits on those in its final."""
    judge = instance.judge()
    why_not = judge.missed_requirement if choice.exact else judge.unmet_requirement
    return why_not(choice.config, measured_in(checked))
