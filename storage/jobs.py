"""A job's row: enough to resume it, and to tell whether it is alive."""

import hashlib
import json
import platform
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from tunefleet.search.errors import InputError, StoreError, suggest
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.store import Row, Store

DEAD_AFTER = timedelta(seconds=15)
_INLINE_BYTES = 256 << 10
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
    def elapsed_s(self) -> float:
        return ((self.finished_at or self.heartbeat_at) - self.started_at).total_seconds()


def keep_files(store: Store, files: Mapping[str, bytes]) -> list[Row]:
    """Return a row's `files`. The row is rewritten at every heartbeat, so large files are stored beside it."""
    entries = []
    for name, content in files.items():
        sha256, inline = hashlib.sha256(content).hexdigest(), len(content) <= _INLINE_BYTES
        with store.writing():
            if not inline and not store.volume.exists(f"files/{sha256}"):
                store.volume.write(f"files/{sha256}", content)
        entries.append({"name": name, "sha256": sha256, "content": content if inline else None})
    return entries


def kept_files(store: Store, record: JobRecord) -> dict[str, bytes]:
    try:
        return {
            each["name"]: store.volume.read(f"files/{each['sha256']}") if each["content"] is None else each["content"]
            for each in record.files
        }
    except OSError as error:
        raise StoreError(f"a file of job {record.job} is missing from the store: {error}") from None


def write_job(store: Store, record: JobRecord) -> None:
    record.heartbeat_at = now()
    row = vars(record) | {"extra": record.extra | {"host": platform.node()}}
    row |= {name: to_json(row[name]) for name in _JSON_COLUMNS}
    store.write("jobs", record.job, pa.Table.from_pylist([row], SCHEMAS["jobs"]))


def read_jobs(store: Store, **wanted: str) -> list[JobRecord]:
    """Return jobs, oldest first. One that says it is running, but is not, has the state `dead`."""
    rows = store.rows("jobs", None, **wanted)
    records = [JobRecord(**row | {name: json.loads(row[name]) for name in _JSON_COLUMNS}) for row in rows]
    for record in records:
        if record.state == "running" and not _is_alive(store, record):
            record.state = "dead"
    return sorted(records, key=lambda record: record.started_at)


def _is_alive(store: Store, record: JobRecord) -> bool:
    if record.extra.get("host") == platform.node():
        return store.volume.is_locked(record.job)
    return now() - record.heartbeat_at < DEAD_AFTER


def find_job(store: Store, job: str | None) -> JobRecord:
    """Return the job with this id, or with an id that starts or ends so. With no id, return the latest job."""
    known = [row["job"] for row in sorted(store.rows("jobs", ["job", "started_at"]), key=lambda row: row["started_at"])]
    if not known:
        raise InputError(f"the store {store.location} has no jobs. Name another with --store or TUNE_STORE.")
    typed = known[-1] if job is None else job.strip().lower()
    matches = [typed] if typed in known else [each for each in known if each.startswith(typed) or each.endswith(typed)]
    if len(matches) != 1:
        cause = "several jobs" if matches else "no job"
        raise InputError(f"the store {store.location} has {cause} like {job!r}. {suggest(typed, matches or known)}")
    return read_jobs(store, job=matches[0])[0]
