"""The configs that a store has to offer for a problem, the most promising first."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.values import Config, Problem
from tunefleet.lookup.choice import EDITED, Choice, nearest_note
from tunefleet.lookup.planned_choice import choice_of
from tunefleet.search.objectives import TIME
from tunefleet.search.strategies.ordered import Ranked
from tunefleet.storage.finalists import stored_finalists
from tunefleet.storage.rows import measured_of
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.problems import problem_distance
from tunefleet.workloads.spaces import build_space, default_config

_FROM_ONE_SIZE = 20


def stored_choices(
    standing: Standing, instance: Instance, device_class: str, tuned_on: str, unchecked_too: bool
) -> Iterator[Choice]:
    """Yield what may serve a problem that has no winner: configs of the nearest size first, the stale last.

    They are for `device_class`, and come from the studies on `tuned_on`. Those of jobs with `--no-check` serve only
    with `unchecked_too`.
    """
    is_same_device = tuned_on == device_class
    for won, stale in _nearest_winners(standing, instance.problem, tuned_on, unchecked_too):
        is_same_problem = won.row["problem"] == to_json(instance.problem)
        if is_same_device:
            note = _why_inexact(standing, won, stale, is_same_problem)
        else:
            note = f"this was tuned on {tuned_on}"
        for batch in next_best(standing.store, won, instance):
            standing.evidence.read(map(to_json, batch))
            for config in batch:
                won_here = is_same_device and is_same_problem and config == won.config
                source = "winner" if won_here else "nearest"
                yield choice_of(instance, device_class, config, source, stale=stale, note=note, **_taken_from(won))


def _taken_from(won: Won) -> dict[str, Any]:
    """Return the fields of a `Choice` that name its study."""
    study = {name: won.row[name] for name in ("job", "study", "source_hash")}
    return study | {"tuned_for": won.problem, "unchecked": won.row["verified"] == "none"}


def _nearest_winners(
    standing: Standing, problem: Problem, device_class: str, unchecked_too: bool
) -> Iterator[tuple[Won, bool]]:
    """Yield a current winner of each problem, nearest first, and then a stale one of each. Say if it is stale."""

    def is_of_class(won: Won) -> bool:
        return won.device_class == device_class and (unchecked_too or won.row["verified"] != "none")

    texts = standing.problems()
    distances = [problem_distance(problem, each) for each in json.loads(f"[{','.join(texts)}]")]
    stale = []
    for _, text in sorted(zip(distances, texts, strict=True), key=lambda pair: pair[0]):
        # A later winner replaces an earlier one, and the one that stands replaces any other.
        winners = [*filter(is_of_class, standing.winners_on(text)), *standing.winners(is_of_class, text)]
        by_currency = {standing.is_current(won): won for won in winners}
        if True in by_currency:
            yield by_currency[True], False
        if False in by_currency:
            stale.append(by_currency[False])
    for won in stale:
        yield won, True


def exact_choice(instance: Instance, won: Won) -> Choice:
    doubt = "the machine was too noisy to tell it from its rivals; tune again" if won.extra["noisy"] else ""
    measured = {"time_ms": won.row["time_ms"], "speedup": won.row["speedup"], "metrics": won.metrics}
    measured |= _taken_from(won)
    return choice_of(instance, won.device_class, won.config, "winner", exact=True, note=doubt, **measured)


def finalist_choices(standing: Standing, instance: Instance, device_class: str, any_goals: bool) -> Iterator[Choice]:
    """Yield the configs of this problem's finals that suit the objective, the best first."""
    for each in stored_finalists(standing, instance, device_class, any_goals):
        fields: dict[str, Any] = {"exact": each.is_exact, "time_ms": each.metrics[TIME], "metrics": each.metrics}
        if not each.is_exact:
            fields["note"] = f"this is the best finalist of a search to {each.won.objective}"
        yield choice_of(instance, device_class, each.config, "finalist", **fields, **_taken_from(each.won))


def _why_inexact(standing: Standing, won: Won, stale: bool, is_same_problem: bool) -> str:
    if standing.origins.is_of_a_namesake(won.row):
        return "this was tuned for another workload of the same name"
    if won.row["verified"] == "none":
        return "this was tuned with --no-check, so its outputs were never compared"
    if stale:
        if changed := standing.origins.changed(won.row):
            return f"this was tuned before {changed[0]} changed"
        return EDITED
    if is_same_problem:
        return "the stored winner does not stand as it is, so this is the best that is left"
    return nearest_note(won.problem)


def next_best(store: Store, won: Won, instance: Instance) -> Iterator[list[Config]]:
    """Yield the winner with its ties, and then the next best. The trials are read only if those will not do."""
    leaders = [won.config, *json.loads(won.row["ties"])]
    yield [config for config in leaders if is_listed(instance, config)]
    others = (
        config for config in _best_first(store, won, instance) if config not in leaders and is_listed(instance, config)
    )
    yield list(islice(others, _FROM_ONE_SIZE))


def _best_first(store: Store, won: Won, instance: Instance) -> Iterator[Config]:
    """Yield the configs of a winner's study that could have won it."""
    study = {name: won.row[name] for name in ("workload", "fingerprint", "device_class")}
    if won.objective_key:
        rows = store.rows("trials", ["config", "time_ms", "extra"], status="ok", phase="search", **study)
        yield from _by_objective(rows, instance, won.problem)
        return
    trials = store.read("trials", ["config", "time_ms"], status="ok", phase="search", **study)
    for batch in trials.sort_by("time_ms").to_batches(1000):
        yield from map(json.loads, batch["config"].to_pylist())


def _by_objective(rows: list[Row], instance: Instance, problem: Problem) -> Iterator[Config]:
    try:
        judge = Instance(instance.workload, problem, instance.facts).judge()
    except InputError:  # The workload no longer takes that problem.
        return
    ranked = []
    for row in rows:
        config = json.loads(row["config"])
        if is_listed(instance, config) and (losses := judge.outcome(config, measured_of(row)).standing):
            ranked.append((losses, config))
    yield from (config for _, config in sorted(ranked, key=lambda pair: pair[0]))


def fallback_choices(instance: Instance, device_class: str | None, cause: str) -> Iterator[Choice]:
    """Yield what needs no store: the highest-ranked configs, if the space has a score, and then the default."""
    space = build_space(instance)
    default, _ = default_config(instance, space)
    if space.score:
        runnable = (config for config in Ranked(space, 0).order() if not instance.lacks(config))
        note = f"{cause}, so this is the highest-ranked config"
        for config in islice(runnable, _FROM_ONE_SIZE):
            yield choice_of(instance, device_class, config, "ranked", note=note)
    yield choice_of(instance, device_class, default, "default", note=f"{cause}, so this is the default config")
