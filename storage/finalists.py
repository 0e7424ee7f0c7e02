"""Answers an objective that has no winner from the configs that have passed the finals of other objectives."""

import json
from dataclasses import dataclass, replace

from tunefleet.core.errors import InputError
from tunefleet.core.results import Phase, Status
from tunefleet.core.values import Config
from tunefleet.search.objectives import Metrics
from tunefleet.storage.rows import measured_of
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed


@dataclass(frozen=True)
class StoredFinalist:
    """`won` is the winner of its study. It `is_exact` if that study's front holds the answer to this objective."""

    config: Config
    metrics: Metrics
    losses: tuple[float, ...]
    won: Won
    is_exact: bool


def stored_finalists(
    standing: Standing, instance: Instance, device_class: str, any_goals: bool
) -> list[StoredFinalist]:
    """Return those that may win by the workload's objective, the best first. Each counts as it was last measured.

    What a front that holds the answer says of a config stands, unless that has since missed a requirement. Without
    `any_goals`, only studies that had all of its goals count.
    """
    problem = to_json(instance.problem)
    goals = set(instance.workload.objective.goals)
    judge = instance.judge()
    latest: dict[str, StoredFinalist | None] = {}
    settled: set[str] = set()
    for won in standing.of_any_objective(problem=problem):
        is_related = any_goals or goals <= set(won.objective.goals)
        if won.device_class != device_class or not is_related or not _is_sound(standing, won):
            continue
        covers = _covers(won, instance)
        on_front = {to_json(placed["config"]) for placed in won.front} if covers else set()
        for text, measured in _passed_final(standing, won).items():
            config = json.loads(text)
            if not is_listed(instance, config) or not instance.workload.needed_metrics <= measured.keys():
                continue
            outcome = judge.outcome(config, measured)
            if outcome.standing is None:
                latest[text] = None
                settled.discard(text)
            elif covers or text not in settled:
                latest[text] = StoredFinalist(config, outcome.metrics, outcome.standing, won, text in on_front)
                if covers:
                    settled.add(text)
    standing.evidence.read(latest)
    fit = [each for text, each in latest.items() if each and not standing.evidence.fault(text, problem, device_class)]
    return _exact_first(sorted(fit, key=lambda each: (each.losses, each.metrics["time_ms"])))


def winner_from_a_front(standing: Standing, other: Won) -> Won | None:
    """Return the workload's winner for the problem and device of another objective's, if a front holds it."""
    try:
        instance = Instance(standing.workload, other.problem, other.facts)
    except InputError:  # The workload no longer takes that problem.
        return None
    finalists = stored_finalists(standing, instance, other.device_class, any_goals=True)
    if not finalists or not finalists[0].is_exact:
        return None
    best = finalists[0]
    return Won(best.won.row | {"config": to_json(best.config), "ties": "[]"})


def _exact_first(ranked: list[StoredFinalist]) -> list[StoredFinalist]:
    """A final has weighed its front against noise. So its other configs, which may lead by luck, come after it."""
    settled = {each.won.row["study"] for each in ranked if each.is_exact}
    return sorted(ranked, key=lambda each: each.won.row["study"] in settled and not each.is_exact)


def _is_sound(standing: Standing, won: Won) -> bool:
    """Whether its study's final checked all that the workload now asks for."""
    evidence = standing.evidence
    if not standing.is_current(won) or evidence.dispute(won.device_class, won.row["problem"]):
        return False
    return standing.origins.is_sure(won.row) and evidence.covers_edges(won.row)


def _covers(won: Won, instance: Instance) -> bool:
    """Whether the objective asks for a part of this winner's front, and that still means what it meant."""
    workload = instance.workload
    asked = workload.objective
    then = won.objective
    if replace(workload, objective=then).objective_key != won.objective_key:
        return False
    if not set(asked.goals) <= set(then.goals) or not then.conditions.keys() <= asked.conditions.keys():
        return False
    further = [condition for text, condition in asked.conditions.items() if text not in then.conditions]
    return all(condition.names <= {goal.metric for goal in then.goals} for condition in further)


def _passed_final(standing: Standing, won: Won) -> dict[str, Metrics]:
    """Return what was last measured of each config, by its JSON text."""
    study = {name: won.row[name] for name in ("job", "workload", "study")}
    columns = ["trial", "config", "time_ms", "extra"]
    rows = standing.store.rows("trials", columns, phase=str(Phase.FINAL), status=str(Status.OK), **study)
    return {row["config"]: measured_of(row) for row in sorted(rows, key=lambda row: row["trial"])}
