"""A job's row: enough to resume it, and to tell whether it is alive."""

import getpass
import json
import os
import platform
import secrets
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.errors import InputError, StoreError, suggest
from tunefleet.storage.extras import JobExtra
from tunefleet.storage.file_names import job_of
from tunefleet.storage.parquet_files import strings
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.store import Row, Store

DEAD_AFTER = timedelta(seconds=15)
_STARTED = "%Y%m%d-%H%M%S"
_SECOND = len("20260101-120000")


def now() -> datetime:
    return datetime.now(UTC)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none.
        return str(os.getuid())


def new_job_id() -> str:
    return f"{now():{_STARTED}}-{secrets.token_hex(3)}"


@dataclass
class JobRecord:
    """The fields are the row's columns."""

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
    extra: JobExtra = field(default_factory=JobExtra)

    @property
    def run(self) -> str:
        """The name of this attempt at the job."""
        return f"{self.job}-{self.extra.run}"

    @property
    def runs(self) -> list[str]:
        """The names of this run and of those that it goes on from."""
        return [*self.extra.earlier_runs, self.run]

    def new_run(self) -> None:
        if "run" in self.extra.model_fields_set:
            self.extra.earlier_runs = self.runs
        self.extra = self.extra.for_run(secrets.token_hex(3))
        self.state = "running"
        self.message = ""
        self.finished_at = None

    def with_notice(self, notice: str) -> "JobRecord":
        extra = self.extra.model_copy(update={"notices": [*self.extra.notices, notice]})
        return replace(self, extra=extra)

    @property
    def has_ended(self) -> bool:
        return self.state not in ("running", "unreachable")

    @property
    def is_on_cluster(self) -> bool:
        """Whether a head may have rows of this run that have yet to be copied."""
        return self.extra.mirrored and self.finished_at is None

    @property
    def elapsed_s(self) -> float:
        last_seen_at = self.finished_at or self.heartbeat_at
        return (last_seen_at - self.started_at).total_seconds()


def job_table(record: JobRecord) -> Any:
    """Return the job's row, with a heartbeat of now. Its host is this machine, unless it names another."""
    record.heartbeat_at = now()
    row = vars(record) | {
        "settings": to_json(record.settings),
        "versions": to_json(record.versions),
        "extra": to_json({"host": platform.node()} | record.extra.as_json()),
    }
    return pa.Table.from_pylist([row], SCHEMAS["jobs"])


def job_record(row: Row) -> JobRecord:
    parsed: Row = {
        "settings": json.loads(row["settings"]),
        "versions": json.loads(row["versions"]),
        "extra": JobExtra.from_json(row["extra"]),
    }
    return JobRecord(**row | parsed)


def cancel_marker(record: JobRecord) -> str:
    """A job ends when a file of this name appears. A resume is a new run, which an old marker does not touch."""
    return f".cancel/{record.run}"


def read_jobs(store: Store, **wanted: str) -> list[JobRecord]:
    """Return jobs, oldest first. One that says it is running, but is not, has the state `dead`."""
    records = [_with_true_state(store, job_record(row)) for row in store.rows("jobs", None, **wanted)]
    return sorted(records, key=lambda record: record.started_at)


def job_states(store: Store) -> dict[str, str]:
    """Return each job's true state."""
    states = {row["job"]: row["state"] for row in store.rows("jobs", ["job", "state"])}
    for record in read_jobs(store, state="running"):
        if states.get(record.job) != "finished":
            states[record.job] = record.state
    return states


def read_job(store: Store, job: str) -> JobRecord | None:
    """Return the job that has exactly this id."""
    return next(iter(read_jobs(store, job=job)), None)


def _with_true_state(store: Store, record: JobRecord) -> JobRecord:
    if record.state != "running" or _is_alive(store, record):
        return record
    # It may have ended in good order just now.
    if rows := store.rows("jobs", job=record.job):
        record = job_record(rows[-1])
    if record.state == "running":
        record.state = "dead"
    return record


def has_lock(store: Store, record: JobRecord) -> bool:
    """Whether the job, if it is alive, holds a lock that this machine can see die."""
    if not store.volume.has_flock or record.extra.mirrored:
        return False
    return record.extra.host == platform.node()


def _is_alive(store: Store, record: JobRecord) -> bool:
    if record.extra.mirrored:  # Only its cluster can tell otherwise.
        return True
    if has_lock(store, record):
        return store.volume.is_locked(record.job)
    return now() - record.heartbeat_at < DEAD_AFTER


def job_ids(store: Store) -> list[str]:
    """Return them oldest first. An id starts with its second, so few rows need to be read."""
    ids = {job_of(name) for name in store.names("jobs")} - {None}
    seconds = {job: job[:_SECOND] for job in ids if job}
    others = store.outline("jobs", lambda name: not job_of(name))
    others = others.filter(pc.invert(pc.is_in(others["job"], strings(list(seconds)))))
    starts = pc.strftime(others["started_at"].cast(pa.timestamp("us")), _STARTED)
    seconds |= dict(zip(others["job"].to_pylist(), starts.to_pylist(), strict=True))
    last_second = max(seconds.values(), default="")[:_SECOND]
    latest = [job for job, second in seconds.items() if second.startswith(last_second)]
    if len(latest) > 1:
        for row in store.rows("jobs", ["job", "started_at"], job=latest):
            seconds[row["job"]] = f"{last_second}|{row['started_at'].isoformat()}"
    return sorted(seconds, key=lambda job: (seconds[job], job))


def find_job(store: Store, job: str | None) -> JobRecord:
    """Return the job that a user means, by the rule of `match_job`."""
    meant = match_job(job_ids(store), job, f"the store {store.location}")
    return require_job(store, meant)


def require_job(store: Store, job: str) -> JobRecord:
    record = read_job(store, job)
    if record is None:
        raise StoreError("\n".join([f"the row of job {job} cannot be read", *store.warnings()]))
    return record


def jobs_like(known: list[str], job: str) -> list[str]:
    """Return the id that is `job`, or else those that start with it or end in it."""
    typed = job.strip().lower()
    if typed in known:
        return [typed]
    return [name for name in known if name.startswith(typed) or name.endswith(typed)]


def match_job(known: list[str], job: str | None, place: str) -> str:
    """Return the id that is, starts with or ends in `job`. With none, return the last."""
    if not known:
        raise InputError(f"{place} has no jobs. Name another store with --store, or a job's id and its --address.")
    if job is None:
        return known[-1]
    if not job.strip():  # As an unset variable leaves it. Every id starts so.
        raise InputError("the job's id is empty")
    typed = job.strip().lower()
    matches = jobs_like(known, job)
    if not matches:
        raise InputError(f"{place} has no job like {job!r}. {suggest(typed, known)}")
    if len(matches) > 1:
        raise InputError(f"{place} has several jobs like {job!r}. {suggest(typed, matches)}")
    return matches[0]
