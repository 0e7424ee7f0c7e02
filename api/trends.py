"""How a workload's winning times have moved."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.core.labels import checked_labels
from tunefleet.core.values import Wanted
from tunefleet.storage.history import HistoryEntry, in_order_of_time, read_series
from tunefleet.storage.jobs import now
from tunefleet.storage.store import Store
from tunefleet.subjects import find_workload, warn_of_damage
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import matches_problem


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
    entries = in_order_of_time(read_series(opened, find_workload(workload, opened), checked_labels(labels)))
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
