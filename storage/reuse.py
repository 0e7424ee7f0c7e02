"""The stored trials that a new study may take as its own."""

import json
import math
import re
from collections.abc import Iterable, Mapping

from tunefleet.core.results import Phase, Status, pruning_cutoff_s
from tunefleet.core.values import Key
from tunefleet.search.space.space import Space
from tunefleet.storage.faults import is_the_machines
from tunefleet.storage.store import Row
from tunefleet.workloads.instance import Instance, c_text

_SAME_CUTOFF = 1.5


def key_in(space: Space, text: str) -> Key | None:
    """Return a stored config's key if the space has it as it is spelt: in source code, 2.0 is not 2."""
    config = json.loads(text)
    if config not in space:
        return None
    listed = space.listed(config)
    return space.key(listed) if all(c_text(config[name]) == c_text(listed[name]) for name in config) else None


def still_good(
    rows: Iterable[Row], instance: Instance, space: Space, barred: set[Key], limits: Mapping[str, float]
) -> dict[Key, Row]:
    """Of other jobs' current rows, oldest first, return each config's last search trial unless it is worth another.

    `limits` has the new job's `timeout_s` and `build_timeout_s`.
    """
    searched = [row for row in rows if row["phase"] == Phase.SEARCH]
    worked = {row["study"] for row in searched if row["status"] == Status.OK}
    latest = {}
    for row in searched:
        key = key_in(space, row["config"])
        if key is not None and _holds(row, bool(instance.lacks(space.config(key))), row["study"] in worked, limits):
            latest[key] = row
    best_ms = min((row["time_ms"] for key, row in latest.items() if row["time_ms"] and key not in barred), default=None)
    cutoff_s = math.inf if best_ms is None else pruning_cutoff_s(best_ms)
    # A config was pruned against a leader, and deserves another trial if that has fallen.
    return {
        key: row
        for key, row in latest.items()
        if row["status"] != Status.PRUNED or cutoff_s <= _SAME_CUTOFF * stopped_after_s(row)
    }


def stopped_after_s(row: Row) -> float:
    found = re.search(r"stopped after ([\d.e+]+) s", row["message"])
    return float(found[1]) if found else 1.0


def _holds(row: Row, is_unsupported: bool, others_worked: bool, limits: Mapping[str, float]) -> bool:
    if is_unsupported or row["status"] == Status.UNSUPPORTED:
        return bool(is_unsupported and row["status"] == Status.UNSUPPORTED)
    if row["status"] == Status.TIMEOUT:
        then = json.loads(row["extra"])
        return not any(limit > then.get(name, math.inf) for name, limit in limits.items())
    if row["status"] == Status.COMPILE_ERROR and not others_worked:
        # With nothing to show that the compiler worked, only an error that points into the source is the config's.
        return bool(re.search(r":\d+:\d+:", row["message"])) and not is_the_machines(row)
    return not is_the_machines(row)
