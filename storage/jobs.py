"""A job's row: enough to resume it, and to tell whether it is alive."""

import json
import platform
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from tunefleet.core.errors import InputError, suggest
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.store import Row, Store

DEAD_AFTER = timedelta(seconds=15)
_JSON_COLUMNS = ("settings", "versions", "extra")


def now() -> datetime:
    return datetime.now(UTC)


def new_job_id() -> str:
    return f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass
class JobRecord:
    job: str
    workload: str
    settings: dict[str, Any]
    files: list[Row]
    versions: dict[str, str]
    state: str = "running"
    message: str = ""
    started_at: datetime = field(default_factory=now)
    heartbeat_at: datetime = field(default_factory=now)
    finished_at: datetime | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def run(self) -> str:
        """The name of this attempt at the job."""
        return f"{self.job}-{self.extra.get('run', 0)}"

    def new_run(self) -> None:
        kept = {
            name: value for name, value in self.extra.items() if name not in ("host", "cluster", "mirrored", "progress")
        }
        self.extra = kept | {"run": secrets.token_hex(3)}

    @property
    def elapsed_s(self) -> float:
        return ((self.finished_at or self.heartbeat_at) - self.started_at).total_seconds()


def job_table(record: JobRecord) -> Any:
    """Return the job's row, with a heartbeat of now."""
    record.heartbeat_at = now()
    row = vars(record) | {"extra": {"host": platform.node()} | record.extra}
    return pa.Table.from_pylist([row | {name: to_json(row[name]) for name in _JSON_COLUMNS}], SCHEMAS["jobs"])


def job_records(rows: Iterable[Row]) -> list[JobRecord]:
    return [JobRecord(**row | {name: json.loads(row[name]) for name in _JSON_COLUMNS}) for row in rows]


def cancel_marker(record: JobRecord) -> str:
    """A job ends when a file of this name appears. A resume is a new run, which an old marker does not touch."""
    return f".cancel/{record.run}"


def read_jobs(store: Store, **wanted: str) -> list[JobRecord]:
    """Return jobs, oldest first. One that says it is running, but is not, has the state `dead`."""
    records = job_records(store.rows("jobs", None, **wanted))
    for record in records:
        if record.state == "running" and not _is_alive(store, record):
            # It may have ended in good order just now.
            (latest,) = job_records(store.rows("jobs", job=record.job)[-1:]) or [record]
            vars(record).update(vars(latest), state="dead" if latest.state == "running" else latest.state)
    return sorted(records, key=lambda record: record.started_at)


def has_lock(store: Store, record: JobRecord) -> bool:
    """Whether the job, if it is alive, holds a lock that this machine can see die."""
    return record.extra.get("host") == platform.node() and not (store.volume.remote or record.extra.get("mirrored"))


def _is_alive(store: Store, record: JobRecord) -> bool:
    if has_lock(store, record):
        return store.volume.is_locked(record.job)
    return now() - record.heartbeat_at < DEAD_AFTER


def find_job(store: Store, job: str | None) -> JobRecord:
    known = [row["job"] for row in sorted(store.rows("jobs", ["job", "started_at"]), key=lambda row: row["started_at"])]
    return read_jobs(store, job=match_job(known, job, f"the store {store.location}"))[0]


def match_job(known: list[str], job: str | None, place: str) -> str:
    """Return the id that is, starts with or ends in `job`. With none, return the last."""
    if not known:
        raise InputError(f"{place} has no jobs. Name another place with --store or --address.")
    typed = known[-1] if job is None else job.strip().lower()
    matches = [typed] if typed in known else [each for each in known if each.startswith(typed) or each.endswith(typed)]
    if len(matches) != 1:
        cause = "several jobs" if matches else "no job"
        raise InputError(f"{place} has {cause} like {job!r}. {suggest(typed, matches or known)}")
    return matches[0]
