"""The config whose worst slowdown over several studies is least."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.compute as pc

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.values import Config, Wanted
from tunefleet.lookup.choice import Choice
from tunefleet.lookup.planned_choice import choice_of
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.storage.store import Store, split_by
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.problems import matches_problem, one_problem


class _Slowdowns:
    """How much slower than the best of each study the configs are that were correct in all of them."""

    def __init__(self, store: Store, winners: Sequence[Won]) -> None:
        self._winners = winners
        self._times = _times_in_each_study(store, winners)
        self._bests = [min(times.values(), default=0) for times in self._times]

    def ranking(self) -> list[str]:
        """Return the configs as JSON, ordered by their worst slowdown, then by their second worst, and so on."""

        def rank(config_json: str) -> tuple[list[float], str]:
            return sorted(self._slowdowns(config_json), reverse=True), config_json

        common = set.intersection(*map(set, self._times))
        return sorted(common, key=rank)

    def costs(self, config_json: str) -> list[dict[str, Any]]:
        return [
            {
                "problem": won.problem,
                "device_class": won.device_class,
                "time_ms": times[config_json],
                "slowdown": slowdown,
            }
            for won, times, slowdown in zip(self._winners, self._times, self._slowdowns(config_json), strict=True)
        ]

    def _slowdowns(self, config_json: str) -> list[float]:
        return [times[config_json] / best for times, best in zip(self._times, self._bests, strict=True)]


def _times_in_each_study(store: Store, winners: Sequence[Won]) -> list[dict[str, float]]:
    """For each winner's study, return the least time of every config whose trials there all have one."""
    columns = ["fingerprint", "device_class", "config", "status", "time_ms"]
    trials = store.read("trials", columns, fingerprint=[won.row["fingerprint"] for won in winners])
    by_study = split_by(trials, "fingerprint", "device_class")
    times = []
    for won in winners:
        rows = by_study.get((won.row["fingerprint"], won.row["device_class"]), trials[:0])
        configs = rows.group_by("config").aggregate([("time_ms", "min"), ("time_ms", "count"), ([], "count_all")])
        correct = configs.filter(pc.equal(configs["time_ms_count"], configs["count_all"]))
        times.append(dict(zip(correct["config"].to_pylist(), correct["time_ms_min"].to_pylist(), strict=True)))
    return times


def _fails(standing: Standing, config: Config, winners: Sequence[Won]) -> bool:
    return any(standing.evidence.fault(to_json(config), won.row["problem"], won.device_class) for won in winners)


def _names_one_problem(given: Wanted) -> bool:
    has_several = any(isinstance(values, list | tuple | range) and len(values) > 1 for values in given.values())
    return bool(given) and not has_several


def portable_choices(standing: Standing, given: Wanted, classes: set[str]) -> Iterator[Choice]:
    """The launch sizes are for the given problem if that is one, and otherwise for the first that is covered."""
    store = standing.store
    workload = standing.workload
    current = standing.winners(lambda won: won.device_class in classes)
    standing.require_intact()
    covered = [won for won in current if matches_problem(won.problem, given)] or current
    if not covered:
        raise InputError(f"--portable: the store {store.location} has no current winner of {workload.name} to go by")
    first = covered[0]
    problem = one_problem(workload, given) if _names_one_problem(given) else first.problem
    asked = Instance(workload, problem, first.facts)
    instances = [asked, *(Instance(workload, won.problem, won.facts) for won in covered)]

    slowdowns = _Slowdowns(store, covered)
    ranking = slowdowns.ranking()
    has_found_one = False
    for config_json in ranking:
        config = json.loads(config_json)
        is_allowed = all(is_listed(instance, config) for instance in instances)
        if not is_allowed or _fails(standing, config, covered):
            continue
        has_found_one = True
        costs = slowdowns.costs(config_json)
        worst = max(cost["slowdown"] for cost in costs)
        rivals = f"{len(ranking):,} config(s) that all these studies tried"
        note = f"its worst slowdown, {worst:.2f}, is the least of {rivals}"
        yield choice_of(asked, first.device_class, config, "portable", costs=costs, note=note)
    if not has_found_one:
        raise TuneError(
            "--portable: no config has been correct in all studies. Tune them together with --strategy random."
        )
