"""The winners in a store that still stand."""

import json
from dataclasses import dataclass
from typing import Any

from tunefleet.search.axes import Config
from tunefleet.search.errors import InputError
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import DeviceFacts, Problem, Workload
from tunefleet.workloads.spaces import parameter_values

VERIFY_FILES = "verify-"


@dataclass(frozen=True)
class Won:
    """A row of the winners."""

    row: Row
    problem: Problem
    extra: dict[str, Any]
    stale: bool

    @property
    def facts(self) -> DeviceFacts:
        return DeviceFacts.from_json(self.extra["facts"])


def standing_winners(store: Store, workload: Workload, cache: str = "warm") -> list[Won]:
    """Return one winner for each problem and device class, and one more where that is from before an edit.

    A job builds on all before it, so its winner replaces theirs. One with `--fresh` does so only if it gains more.
    """
    standing: dict[tuple[str, str, bool], Won] = {}
    for row in sorted(store.rows("winners", workload=workload.name), key=lambda row: row["finished_at"]):
        won = Won(row, json.loads(row["problem"]), json.loads(row["extra"]), row["source_hash"] != workload.source_hash)
        earlier = standing.get(key := (row["problem"], row["device_class"], won.stale))
        rivals = earlier and won.extra.get("fresh") and earlier.row["fingerprint"] == row["fingerprint"]
        beaten = earlier and rivals and _merit(earlier.row, row) > _merit(row, earlier.row)
        if won.extra["cache"] == cache and not beaten:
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
