"""The stored trials that a new study may take as its own."""

import json
import math
import re
from collections.abc import Iterable, Mapping

from tunefleet.core.results import Phase, Status, pruning_cutoff_s
from tunefleet.core.values import Key
from tunefleet.search.objectives import TIME
from tunefleet.search.space.space import Space
from tunefleet.storage.faults import is_the_machines
from tunefleet.storage.rows import measured_of, stored_metrics
from tunefleet.storage.store import Row
from tunefleet.workloads.aims import measured_names
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.templates import c_text

_SAME_CUTOFF = 1.5
"""A pruning cutoff that is at most this many times an earlier one counts as the same."""


def key_in(space: Space, text: str) -> Key | None:
    """Return a stored config's key if the space has it as it is spelt: in source code, 2.0 is not 2."""
    config = json.loads(text)
    if config not in space:
        return None
    listed = space.listed(config)
    if any(c_text(config[name]) != c_text(listed[name]) for name in config):
        return None
    return space.key(listed)


def still_good(
    rows: Iterable[Row], instance: Instance, space: Space, barred: set[Key], limits: Mapping[str, float]
) -> dict[Key, Row]:
    """Of other jobs' current rows, oldest first, return each config's last search trial unless it is worth another.

    `limits` has the new job's `timeout_s` and `build_timeout_s`.
    """
    searched = [row for row in rows if row["phase"] == Phase.SEARCH]
    studies_with_a_pass = {row["study"] for row in searched if row["status"] == Status.OK}
    latest = {}
    for row in searched:
        key = key_in(space, row["config"])
        if key is None:
            continue
        is_unsupported = bool(instance.lacks(space.config(key)))
        others_passed = row["study"] in studies_with_a_pass
        if _holds(row, is_unsupported, others_passed, limits) and _has_what_is_needed(row, instance.workload):
            latest[key] = row
    contenders = {key: row for key, row in latest.items() if key not in barred}
    cutoff_s = pruning_cutoff_s(_time_to_beat_ms(contenders, instance, space))
    return {key: row for key, row in latest.items() if not _was_pruned_too_soon(row, cutoff_s)}


def _has_what_is_needed(row: Row, workload: Workload) -> bool:
    """A correct config is tried again for a metric that only some trials get. Any other would be missing again."""
    if row["status"] != Status.OK or workload.objective.is_plain:
        return True
    if '"twin_of"' in row["extra"]:
        return False
    wanted = workload.needed_metrics & (measured_names(workload) - {TIME})
    return wanted <= stored_metrics(row).keys()


def _time_to_beat_ms(rows: Mapping[Key, Row], instance: Instance, space: Space) -> float:
    """Return the time against which the new study prunes. It is infinite if that prunes nothing."""
    objective = instance.workload.objective
    if not objective.is_time_alone:
        return math.inf
    timed = {key: row for key, row in rows.items() if row["time_ms"]}
    if objective.requirements:
        judge = instance.judge()
        timed = {key: row for key, row in timed.items() if not judge.outcome(space.config(key), measured_of(row)).unmet}
    return min((row["time_ms"] for row in timed.values()), default=math.inf)


def _was_pruned_too_soon(row: Row, cutoff_s: float) -> bool:
    """A config was pruned against a leader, and deserves another trial if that has fallen."""
    return row["status"] == Status.PRUNED and cutoff_s > _SAME_CUTOFF * stopped_after_s(row)


def stopped_after_s(row: Row) -> float:
    found = re.search(r"stopped after ([\d.e+]+) s", row["message"])
    return float(found[1]) if found else 1.0


def _holds(row: Row, is_unsupported: bool, others_passed: bool, limits: Mapping[str, float]) -> bool:
    """Whether another trial of the config would end as this one did."""
    was_unsupported: bool = row["status"] == Status.UNSUPPORTED
    if is_unsupported or was_unsupported:
        return is_unsupported and was_unsupported
    if row["status"] == Status.TIMEOUT:
        exceeded = json.loads(row["extra"])  # It names the limit that ended the trial.
        return all(limit <= exceeded.get(name, math.inf) for name, limit in limits.items())
    if is_the_machines(row):
        return False
    if row["status"] == Status.COMPILE_ERROR and not others_passed:
        # With nothing to show that the compiler worked, only an error that points into the source is the config's.
        return bool(re.search(r":\d+:\d+:", row["message"]))
    return True
