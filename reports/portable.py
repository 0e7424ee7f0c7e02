"""The config whose worst slowdown over several studies is least."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.compute as pc

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.values import Config
from tunefleet.reports.choices import Choice, choice_of
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.storage.store import Store, split_by
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.problems import Wanted, matches_problem, one_problem


def _by_worst_slowdown(store: Store, winners: Sequence[Won]) -> Iterator[tuple[Config, list[dict[str, Any]], int]]:
    """Yield the configs that were correct in all these studies, by their worst slowdown.

    Each comes with what it costs in each study, and with how many such configs there are.
    """
    tables = []
    trials = store.read(
        "trials",
        ["fingerprint", "device_class", "config", "status", "time_ms"],
        fingerprint=[each.row["fingerprint"] for each in winners],
    )
    by_study = split_by(trials, "fingerprint", "device_class")
    for won in winners:
        rows = by_study.get((won.row["fingerprint"], won.row["device_class"]), trials[:0])
        times = rows.group_by("config").aggregate([("time_ms", "min"), ("time_ms", "count"), ([], "count_all")])
        times = times.filter(pc.equal(times["time_ms_count"], times["count_all"]))
        tables.append(dict(zip(times["config"].to_pylist(), times["time_ms_min"].to_pylist(), strict=True)))
    bests = [min(times.values(), default=0) for times in tables]
    common = set.intersection(*map(set, tables))

    def slowdowns(config: str) -> list[float]:
        return [times[config] / best for times, best in zip(tables, bests, strict=True)]

    for config in sorted(common, key=lambda each: (sorted(slowdowns(each), reverse=True), each)):
        costs = [
            {
                "problem": won.problem,
                "device_class": won.device_class,
                "time_ms": times[config],
                "slowdown": slowdown,
            }
            for won, times, slowdown in zip(winners, tables, slowdowns(config), strict=True)
        ]
        yield json.loads(config), costs, len(common)


def _fails(standing: Standing, config: Config, winners: Sequence[Won]) -> bool:
    return any(standing.evidence.fault(to_json(config), won.row["problem"], won.device_class) for won in winners)


def portable_choices(standing: Standing, given: Wanted, classes: set[str]) -> Iterator[Choice]:
    """The launch sizes are for the given problem if that is one, and otherwise for the first that is covered."""
    store, workload = standing.store, standing.workload
    current = standing.winners(lambda won: won.device_class in classes)
    standing.require_intact()
    covered = [each for each in current if matches_problem(each.problem, given)] or current
    if not covered:
        raise InputError(f"--portable: the store {store.location} has no current winner of {workload.name} to go by")
    several = any(isinstance(each, list | tuple | range) and len(each) > 1 for each in given.values())
    problem = covered[0].problem if several or not given else one_problem(workload, given)
    instances = [Instance(workload, each.problem, each.facts) for each in covered]
    instance, found = Instance(workload, problem, covered[0].facts), False
    for config, costs, count in _by_worst_slowdown(store, covered):
        if all(is_listed(each, config) for each in [instance, *instances]) and not _fails(standing, config, covered):
            worst, found = max(each["slowdown"] for each in costs), True
            note = f"its worst slowdown, {worst:.2f}, is the least of {count:,} config(s) that all these studies tried"
            yield choice_of(instance, covered[0].device_class, config, "portable", costs=costs, note=note)
    if not found:
        raise TuneError(
            "--portable: no config has been correct in all studies. Tune them together with --strategy random."
        )
