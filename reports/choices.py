"""The config to use for a problem, from what a store holds."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

import pyarrow.compute as pc

from tunefleet.search.axes import Config, format_config
from tunefleet.search.errors import InputError
from tunefleet.search.strategies.ordered import Ranked
from tunefleet.search.trials import Status
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.assignments import problem_distance
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import DeviceFacts, Problem, Workload
from tunefleet.workloads.spaces import build_space, default_config, parameter_values

VERIFY_FILES = "verify-"
_FROM_ONE_SIZE = 20
_FAULTS = [str(each) for each in (Status.WRONG_RESULT, Status.MEMORY_ERROR, Status.CRASHED, Status.COMPILE_ERROR)]


@dataclass(frozen=True)
class Choice:
    """A config, with all that it takes to build and launch it for `problem`.

    `source` is winner, nearest, portable, ranked or default. It is `exact` only if it won for this very problem and
    these very files, and only then has a `time_ms`. A `stale` one won before the workload was last edited.
    """

    workload: str
    problem: Problem
    device: str
    device_class: str | None
    config: Config
    defines: dict[str, str]
    flags: list[str]
    launches: list[dict[str, Any]]
    source: str
    exact: bool = False
    stale: bool = False
    time_ms: float | None = None
    speedup: float | None = None
    tuned_for: Problem | None = None
    verified: bool = False
    rejected: list[dict[str, Any]] = field(default_factory=list)
    costs: list[dict[str, Any]] = field(default_factory=list)
    note: str = ""

    @property
    def options(self) -> list[str]:
        """The compiler's options: the defines, and then the flags."""
        return [*(f"-D{name}={value}" for name, value in self.defines.items()), *self.flags]

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"options": shlex.join(self.options)}

    def __getitem__(self, key: str) -> Any:
        return self.as_json()[key]


def choice_of(instance: Instance, device_class: str | None, config: Config, source: str, **facts: Any) -> Choice:
    config = {name: config[name] for name in instance.workload.space.names}
    plan = instance.plan(config)
    launches = [launch.as_json() for launch in plan.launches]
    name, device = instance.workload.name, instance.facts.name
    return Choice(
        name, instance.problem, device, device_class, config, plan.defines, list(plan.flags), launches, source, **facts
    )


@dataclass(frozen=True)
class Won:
    """A row of the winners."""

    row: Row
    problem: Problem
    extra: dict[str, Any]
    stale: bool

    @property
    def facts(self) -> DeviceFacts:
        return DeviceFacts(**self.extra["facts"] | {"features": tuple(self.extra["facts"]["features"])})


def standing_winners(store: Store, workload: Workload, cache: str = "warm") -> list[Won]:
    """Return one winner for each problem and device class, and one more where that is from before an edit.

    A job builds on all before it, so its winner replaces theirs. One with `--fresh` does so only if it gains more.
    """
    standing: dict[tuple[str, str, bool], Won] = {}
    for row in sorted(store.rows("winners", workload=workload.name), key=lambda row: row["finished_at"]):
        won = Won(row, json.loads(row["problem"]), json.loads(row["extra"]), row["source_hash"] != workload.source_hash)
        earlier = standing.get(key := (row["problem"], row["device_class"], won.stale))
        rivals = earlier and won.extra.get("fresh") and earlier.row["fingerprint"] == row["fingerprint"]
        if won.extra["cache"] == cache and not (
            earlier and rivals and _merit(earlier.row, row) > _merit(row, earlier.row)
        ):
            standing[key] = won
    return list(standing.values())


def _merit(row: Row, other: Row) -> float:
    """A gain over the default depends less on the machine's mood than a time does."""
    return float(row["speedup"] if row["speedup"] and other["speedup"] else 1 / row["time_ms"])


def is_usable(instance: Instance, config: Config) -> bool:
    try:
        return bool(
            config.keys() == set(instance.workload.space.names)
            and all(config[name] in parameter_values(instance, name) for name in instance.workload.space.parameters)
            and instance.admits(config)
            and not instance.lacks(config)
            and instance.plan(config)
        )
    except InputError:
        return False


def is_refuted(store: Store, won: Won) -> bool:
    """Whether a lookup has found this winner wrong for its own problem since it won."""
    wanted = {name: won.row[name] for name in ("fingerprint", "device_class", "config")}
    rows = store.rows("trials", ["finished_at"], VERIFY_FILES, phase="verify", **wanted)
    return any(row["finished_at"] > won.row["finished_at"] for row in rows)


def still_holds(store: Store, workload: Workload, won: Won) -> bool:
    """Lists of values and constraints can rule a winner out without making it stale."""
    if won.stale or won.problem.keys() != workload.problem.keys():
        return False
    try:
        instance = Instance(workload, won.problem, won.facts)
    except InputError:
        return False
    return is_usable(instance, json.loads(won.row["config"])) and not is_refuted(store, won)


def stored_choices(store: Store, instance: Instance, winners: Sequence[Won]) -> Iterator[Choice]:
    """Yield the configs of one device class that suit the problem: those of the nearest size first, the stale last."""
    seen: set[str] = set()
    faulty: set[str] | None = None
    for won in sorted(winners, key=lambda each: (each.stale, problem_distance(instance.problem, each.problem))):
        row, same = won.row, won.problem == instance.problem
        for config in islice((each for each in _by_time(store, won) if is_usable(instance, each)), _FROM_ONE_SIZE):
            exact = same and not won.stale and to_json(config) == row["config"] and not is_refuted(store, won)
            if not exact and faulty is None:
                faulty = _faulty(store, instance, row["device_class"])
            if to_json(config) in seen or (not exact and to_json(config) in (faulty or ())):
                continue
            seen.add(to_json(config))
            note = (
                "this was tuned before the workload was last edited"
                if won.stale
                else ""
                if exact
                else _borrowed(won, same)
            )
            choice = choice_of(
                instance,
                row["device_class"],
                config,
                "winner" if same and (exact or won.stale) else "nearest",
                note=note,
            )
            measured = {"time_ms": row["time_ms"], "speedup": row["speedup"]} if exact else {}
            yield replace(choice, exact=exact, stale=won.stale, tuned_for=won.problem, **measured)


def _borrowed(won: Won, same: bool) -> str:
    if same:
        return "the stored winner cannot be used, so this is the next best"
    return f"this problem has not been tuned, so this is from the nearest that has: {format_config(won.problem)}"


def _by_time(store: Store, won: Won) -> Iterator[Config]:
    """The trials are read only if neither the winner nor its ties will do."""
    yield json.loads(won.row["config"])
    yield from json.loads(won.row["ties"])
    study = {name: won.row[name] for name in ("fingerprint", "device_class")}
    trials = store.read("trials", ["config", "status", "time_ms"], **study)
    failed = trials.filter(pc.not_equal(trials["status"], "ok"))["config"].combine_chunks()
    for batch in trials.filter(pc.invert(pc.is_in(trials["config"], failed))).sort_by("time_ms").to_batches(1000):
        yield from map(json.loads, batch["config"].to_pylist())


def _faulty(store: Store, instance: Instance, device_class: str) -> set[str]:
    wanted = {"workload": instance.workload.name, "problem": to_json(instance.problem), "device_class": device_class}
    return set(store.read("trials", ["config"], status=_FAULTS, **wanted)["config"].to_pylist())


def fallback_choices(instance: Instance, device_class: str | None, cause: str) -> Iterator[Choice]:
    space = build_space(instance)
    default, _ = default_config(instance, space)
    ranked = (each for each in Ranked(space, 0).order() if not instance.lacks(each)) if space.score else iter(())
    for config in islice(ranked, _FROM_ONE_SIZE):
        yield choice_of(instance, device_class, config, "ranked", note=f"{cause}, so this is the highest-ranked config")
    yield choice_of(instance, device_class, default, "default", note=f"{cause}, so this is the default config")


def portable_configs(store: Store, winners: Sequence[Won]) -> Iterator[tuple[Config, list[dict[str, Any]], int]]:
    """Yield the configs that were correct in all these studies, by their worst slowdown.

    Each comes with what it costs in each study, and with how many such configs there are.
    """
    tables = []
    trials = store.read(
        "trials",
        ["fingerprint", "device_class", "config", "status", "time_ms"],
        fingerprint=[each.row["fingerprint"] for each in winners],
    )
    for won in winners:
        rows = trials.filter(pc.and_(*(pc.equal(trials[key], won.row[key]) for key in ("fingerprint", "device_class"))))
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
                "device_class": won.row["device_class"],
                "time_ms": times[config],
                "slowdown": slowdown,
            }
            for won, times, slowdown in zip(winners, tables, slowdowns(config), strict=True)
        ]
        yield json.loads(config), costs, len(common)
