"""How a workload's winning times have moved."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.files import Location
from tunefleet.core.labels import checked_labels
from tunefleet.core.values import Wanted
from tunefleet.storage.history import HistoryEntry, in_order_of_time, read_series
from tunefleet.storage.jobs import now
from tunefleet.storage.store import Store
from tunefleet.subjects import warn_of_damage
from tunefleet.workloads.builtin_files import builtin_files
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import matches_problem
from tunefleet.workloads.readers.load import load_workload


def history(
    workload: Workload | Location,
    *,
    since: datetime | timedelta | None = None,
    problem: Wanted | None = None,
    labels: Mapping[str, str] | None = None,
    store: Location | None = None,
) -> list[HistoryEntry]:
    """Return a workload's finished studies over all its versions, oldest first, as `tune history` does.

    Changes are judged among the jobs that have the `labels`, those before `since` included.
    """
    start = _start(since)
    opened = Store(store)
    entries = in_order_of_time(read_series(opened, _find(workload, opened), checked_labels(labels)))
    warn_of_damage(opened)
    entries = [entry for entry in entries if matches_problem(entry.problem, problem or {})]
    return [entry for entry in entries if datetime.fromisoformat(entry.finished_at) >= start]


def _start(since: datetime | timedelta | None) -> datetime:
    """A moment with no time zone is in UTC, as all stored ones are."""
    earliest = datetime.min.replace(tzinfo=UTC)
    if since is None:
        return earliest
    if isinstance(since, timedelta):
        return now() - min(abs(since), now() - earliest - timedelta(days=1))
    if not isinstance(since, datetime):
        raise InputError(f"since is a datetime or a timedelta, not a {type(since).__name__}")
    return since.replace(tzinfo=since.tzinfo or UTC)


def _find(workload: Workload | Location, store: Store) -> Workload | str:
    """A stored name comes first, as it does for an export."""
    if isinstance(workload, Workload):
        return workload
    typed = os.fspath(workload)
    if store.read("jobs", ["job"], workload=typed).num_rows:
        return typed
    if os.path.exists(os.path.expanduser(typed)) or typed.lower() in builtin_files():
        return load_workload(typed)
    names = {row["workload"] for row in store.rows("jobs", ["workload"])}
    raise InputError(f"{typed!r} is no workload file, nor a workload in {store.location}. {suggest(typed, names)}")
