"""Gives a workload its objective, from its file or from a command's options, and checks the names in that."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tunefleet.core.errors import InputError, suggest
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.objectives import METER_METRICS, TIME, Direction, Goal, Objective, formula_order
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.model import Workload

_DIRECTIONS: dict[str, Direction] = {
    "minimise": "minimise",
    "minimize": "minimise",
    "maximise": "maximise",
    "maximize": "maximise",
}
_MOST_GOALS = 8


def overridden(objective: Objective, wishes: Mapping[str, Any], where: str = "--") -> Objective:
    """Goals take the place of all goals, in the order in which they are given, and requirements of all requirements."""
    given = {key: value for key, value in wishes.items() if value is not None}
    if unknown := given.keys() - {*_DIRECTIONS, "require"}:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    goals = tuple(_goals(given, where))
    if len(goals) > _MOST_GOALS:
        raise InputError(f"{where}{goals[-1].direction}: there may be at most {_MOST_GOALS} objectives")
    requirements = objective.requirements
    if "require" in given:
        texts = _texts(given["require"], f"{where}require")
        requirements = tuple(Expression(text, f"{where}require") for text in texts if text.strip())
    return Objective(goals or objective.goals, requirements)


def _goals(given: Mapping[str, Any], where: str) -> Iterator[Goal]:
    seen = set()
    keys = [key for key in given if key in _DIRECTIONS]
    for key in keys:
        for text in _texts(given[key], where + key):
            for metric in map(str.strip, unicodedata.normalize("NFKC", text).split(",")):  # As expressions read names.
                if not metric.isidentifier():
                    raise InputError(f"{where}{key}: {metric!r} is no metric's name. Name a formula under [metrics].")
                if metric in seen:
                    raise InputError(f"{where}{key}: {metric} is an objective twice")
                seen.add(metric)
                yield Goal(_DIRECTIONS[key], metric)


def _texts(given: Any, where: str) -> list[str]:
    texts = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{where}: expected a text or a list of texts, not {given!r:.60}")
    return texts


def aimed(workload: Workload, wishes: Mapping[str, Any]) -> Workload:
    """Return the workload with the objective that these options make of its own."""
    objective = overridden(workload.objective, wishes)
    if objective != workload.objective:
        workload = replace(workload, objective=objective)
    if objective.is_plain:
        return workload
    try:
        check_objective(workload, "--")
    except InputError as error:
        if not workload.check.is_off or workload.command:
            raise
        raise InputError(f"{error}\nWith --no-check there is no max_error, and no metric from `verify`.") from None
    return workload


def check_objective(workload: Workload, where: str) -> None:
    """Raises InputError for a name that no trial can have. Some workloads name their metrics only as they run."""
    formula_order(workload.metrics)
    if workload.metered and not workload.language.can_be_metered:
        cause = f"the back end for {workload.language.title} cannot repeat its launches for a meter"
        raise InputError(f"{workload.origin}: {workload.metered[0]} cannot be measured: {cause}")
    measured = measured_names(workload)
    values = {*workload.problem, *workload.space.names, *workload.derived, *DeviceFacts().names()}
    if taken := workload.metrics.keys() & (measured | values):
        name = min(taken)
        raise workload.metrics[name].error(f"the name {name} is taken; give this metric another")
    returns = workload.kernel.returns
    if returns in values | _built_in_names(workload):
        raise InputError(f"{workload.origin}: kernel.returns: the name {returns} is taken; give this metric another")
    metrics = measured | workload.metrics.keys()
    for goal in workload.objective.goals:
        if goal.metric in values:
            mend = f'Define a metric from it, as with `cost = "{goal.metric}"` under [metrics].'
            raise InputError(f"{where}{goal.direction}: {goal.metric} is not a metric. {mend}")
        if goal.metric not in metrics and not _names_metrics_as_it_runs(workload):
            cause = f"{workload.name} has no metric {goal.metric!r}. {suggest(goal.metric, metrics)}"
            raise InputError(f"{where}{goal.direction}: {cause}")
    if not _names_metrics_as_it_runs(workload):
        for expression in [*workload.metrics.values(), *workload.objective.requirements]:
            expression.require_names(metrics | values)


def measured_names(workload: Workload) -> set[str]:
    """Return the metrics that its trials are known to have, or to get once they are asked for."""
    names = _built_in_names(workload)
    if workload.command:
        names.update(workload.command.metrics)
    if workload.kernel.returns:
        names.add(workload.kernel.returns)
    return names


def _built_in_names(workload: Workload) -> set[str]:
    names = {TIME, *workload.language.metrics, *METER_METRICS}
    names.update(f"{amount}_per_s" for amount in workload.work)
    if workload.answered and not workload.check.verify:
        names.add("max_error")
    return names


def _names_metrics_as_it_runs(workload: Workload) -> bool:
    return bool(workload.check.verify or (workload.command and workload.command.format))
