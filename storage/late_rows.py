"""Sends the rows that ended runs have left in this machine's outboxes. It is safe to kill and to repeat."""

from datetime import timedelta
from typing import Any

import pyarrow as pa

from tunefleet.storage.file_names import stem_of
from tunefleet.storage.job_locks import lock_job, renew
from tunefleet.storage.jobs import JobRecord, job_record
from tunefleet.storage.metric_files import complete_metrics
from tunefleet.storage.outbox import Outbox, outboxes_for
from tunefleet.storage.repeats import KEYS, rows_not_in
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.store import Row, Store, rows_of
from tunefleet.storage.volume import Lock
from tunefleet.workloads.digests import digest


def send_late_rows(store: Store, job: str) -> None:
    """Send those of all jobs, but wait only for this one's lock. What stays is named by `Store.warnings`."""
    for outbox in outboxes_for(store.volume):
        with store.writing():
            try:
                if not outbox.hold():
                    continue
                is_sent_meanwhile = not outbox.exists
                if is_sent_meanwhile or _Delivery(store, outbox, may_wait=outbox.job == job).send():
                    outbox.remove()
            finally:
                outbox.release()


def catch_up(store: Store, record: JobRecord) -> None:
    """Send all late rows before a run starts. Its record learns the outside files that its own depend on."""
    if not outboxes_for(store.volume):
        return
    send_late_rows(store, record.job)
    for row in store.rows("jobs", job=record.job):
        for key, files in job_record(row).extra.depends.items():
            known = record.extra.depends
            record.extra.depends = known | {key: files | known.get(key, {})}


class _Delivery:
    def __init__(self, store: Store, outbox: Outbox, may_wait: bool) -> None:
        self._may_wait = may_wait
        self._store = store
        self._outbox = outbox
        self._kept = Store(outbox.folder)

    def send(self) -> bool:
        """Return whether the store now has all that the outbox has."""
        own_rows = self._kept.rows("jobs")
        stored_rows = self._store.rows("jobs", job=self._outbox.job)
        if not own_rows or not stored_rows:  # A store that lacks the job is another one at the same place.
            return False
        if not _is_same_run(own_rows[0], stored_rows[0]):
            self._send_as_new_job(own_rows[0])
            return not self._kept.damaged
        lock = lock_job(self._store, self._outbox.job, self._may_wait)
        if lock is None:
            return False
        try:
            self._send_under(lock, own_rows[0])
        finally:
            lock.release()
        return not self._kept.damaged

    def _send_under(self, lock: Lock, row: Row) -> None:
        job = self._outbox.job
        stored = self._store.rows("jobs", job=job)[0]
        if not _is_same_run(row, stored):  # It was resumed while this waited for the lock.
            self._send_as_new_job(row)
            return
        if stored["finished_at"] and not row["finished_at"]:
            row = stored
        parts = self._unsent_parts()
        # Rows cannot be judged without their job's row, but that may not say that it has ended before they are in.
        if parts:
            self._store.write_rows("jobs", job, [row | {"state": "running", "finished_at": None}])
        for table, name, rows in parts:
            renew(self._store, job, lock)
            self._store.write(table, name, rows)
        complete_metrics(self._store, f"{job}-")
        if self._kept.damaged and stored["state"] != "finished":  # A resume has to measure those rows again.
            row = row | {"state": "interrupted"}
        self._store.write_rows("jobs", job, [row])

    def _send_as_new_job(self, row: Row) -> None:
        """A later run has used the same trial numbers, and may have tried the same configs and named a winner."""
        job = self._outbox.job
        new_job = f"{job.rpartition('-')[0]}-{digest(self._outbox.folder.name)[:6]}"
        parts = []
        studies = set()
        for table, name, rows in self._unsent_parts():
            moved = [_moved(each, job, new_job) for each in rows_of(rows)]
            parts.append((table, name.replace(job, new_job), pa.Table.from_pylist(moved, SCHEMAS[table])))
            studies |= {each["study"] for each in moved}
        if parts:
            self._store.write_rows("jobs", new_job, [_new_jobs_row(row, new_job, studies)])
        for table, name, rows in parts:
            self._store.write(table, name, rows)

    def _unsent_parts(self) -> list[tuple[str, str, Any]]:
        """Return the table, the stem and the rows that the store lacks, for each file."""
        parts = []
        for table in ("trials", "winners"):
            stored = self._store.read(table, KEYS[table], job=self._outbox.job)
            files = self._kept.read_files(table, self._kept.names(table), SCHEMAS[table].names, {})
            for file, tables in files.items():
                rows = rows_not_in(table, pa.concat_tables(tables), stored)
                stem = stem_of(file)
                if rows.num_rows < sum(part.num_rows for part in tables):  # The store has a file of this name.
                    stem += f"-{rows.num_rows}"
                if rows.num_rows:
                    parts.append((table, stem, rows))
        return parts


def _is_same_run(row: Row, other: Row) -> bool:
    return job_record(row).run == job_record(other).run


def _moved(row: Row, job: str, new_job: str) -> Row:
    """A study's id starts with its job's."""
    return row | {"job": new_job, "study": row["study"].replace(job, new_job, 1)}


def _new_jobs_row(row: Row, new_job: str, studies: set[str]) -> Row:
    record = job_record(row)
    extra = record.extra
    moved = [study.model_copy(update=_moved(study.identity, record.job, new_job)) for study in extra.studies]
    extra.studies = [study for study in moved if study.study in studies]
    extra.notices = [f"these rows of job {record.job} reached the store after that had been resumed without them"]
    return row | {
        "job": new_job,
        "state": "finished" if record.state == "finished" else "interrupted",
        "message": "",
        "started_at": record.started_at - timedelta(microseconds=1),  # So that it is never the latest job.
        "finished_at": record.finished_at or record.heartbeat_at,
        "extra": to_json(extra.as_json()),
    }
