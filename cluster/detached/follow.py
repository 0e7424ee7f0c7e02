"""Keeps up with a job that runs elsewhere, and cancels it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from pydantic import TypeAdapter

from tunefleet.cluster.addresses import is_jobs_url
from tunefleet.cluster.detached.log_feed import Mirror, read_feed
from tunefleet.cluster.progress import Progress
from tunefleet.core.errors import InputError, StoreError, TuneError
from tunefleet.storage.jobs import (
    DEAD_AFTER,
    JobRecord,
    cancel_marker,
    find_job,
    has_lock,
    job_table,
    match_job,
    read_job,
    read_jobs,
)
from tunefleet.storage.store import Store

_SHORTEST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 10.0
_CUT_OFF_S = 120.0
_CANCEL_S = 60.0


class Follower:
    """With a `url`, the run's rows lie in a Jobs server's log, and each look copies them to the store."""

    def __init__(self, store: Store, job: str, run: str, url: str | None) -> None:
        self.store = store
        self.job = job
        self.trouble = ""
        """Why the last look did not reach the cluster or the store, if so."""
        self._run = run
        self._url = url
        self._last: JobRecord | None = None
        self._mirror = Mirror(store, run)
        self._copied_length = 0
        """How much of the log has been copied."""
        if url:
            from tunefleet.cluster.detached.jobs_api import JobsApi

            self._api = JobsApi(url)

    @classmethod
    def of(cls, store: Store, record: JobRecord) -> "Follower":
        has_more_to_copy = record.extra.mirrored and record.finished_at is None
        url = record.extra.cluster if has_more_to_copy else None
        return cls(store, record.job, record.run, url)

    @classmethod
    def find(cls, store: Store, job: str | None, address: str | None) -> "Follower":
        """With a Jobs URL, the job need not be in the store yet, and a job with a shared store is followed there."""
        if address is None or not is_jobs_url(address):
            return cls.of(store, find_job(store, job))
        from tunefleet.cluster.detached.jobs_api import JobsApi

        api = JobsApi(address)
        api.check()
        latest_by_job = {submission.job: submission for submission in api.submissions()}
        try:
            meant = match_job(list(latest_by_job), job, f"the cluster at {address}")
        except InputError:
            if job and store.rows("jobs", ["job"]):
                return cls.of(store, find_job(store, job))
            raise
        submission = latest_by_job[meant]
        if submission.shared_store:
            if not store.volume.remote:
                store = Store(submission.shared_store)
            return cls(store, meant, submission.run, None)
        for known in read_jobs(store, job=meant):
            was_resumed_since = known.run != submission.run
            if was_resumed_since or known.finished_at:
                return cls.of(store, known)
        return cls(store, meant, submission.run, address)

    def look(self) -> JobRecord:
        """Return the job's row as it is now or, if there is `trouble`, as it was last seen."""
        self.trouble = ""
        from_cluster = None
        if self._url:
            try:
                from_cluster = self._copy()
            except InputError as error:
                self.trouble = str(error)
        try:
            self._last = from_cluster or read_job(self.store, self.job)
        except StoreError as error:
            self.trouble = str(error)
        if self._last:
            return self._last
        raise TuneError(self.trouble or f"job {self.job} has not started, or failed before its first trial")

    def _copy(self) -> JobRecord | None:
        """Copy what is new in the log. Return the job's row, unless there is none of this run."""
        self.store.create()
        with self.store.writing(), self._turn_to_copy():
            # In this order, the log of a run that has ended is complete.
            ending = self._api.ending(self._run)
            log = self._api.log(self._run)
            messages, _ = read_feed(log[self._copied_length :])
            self._mirror.take(messages)
            self._copied_length = max(self._copied_length, log.rfind("\n") + 1)
            record = self._mirror.record or read_job(self.store, self.job)
            if record is None or record.run != self._run:
                return None
            if ending and record.state == "running":
                record.state = "dead"
                record.message = ending.partition("\n")[0]
                record.finished_at = record.heartbeat_at
            record.extra.cluster = self._url
            self.store.write("jobs", self.job, job_table(record))
            return record

    @contextmanager
    def _turn_to_copy(self) -> Iterator[None]:
        """One process at a time copies, so that an older log never overwrites a newer one."""
        while not (lock := self.store.volume.lock(f"{self.job}.mirror")):
            time.sleep(0.1)
        try:
            yield
        finally:
            lock.release()

    def follow(self, on_look: Callable[[JobRecord], None]) -> JobRecord:
        """Return the job's row once it has ended."""
        reached_at = time.monotonic()
        silent_since = reached_at
        last_heartbeat = None
        while True:
            began = time.monotonic()
            record = self.look()
            if self.trouble:
                self._give_up_if_cut_off(reached_at)
                silent_since = time.monotonic()  # The job's silence is not its own while it cannot be reached.
            else:
                on_look(record)
                reached_at = time.monotonic()
                if record.heartbeat_at != last_heartbeat:
                    last_heartbeat = record.heartbeat_at
                    silent_since = reached_at
                if self._has_surely_ended(record, silent_s=reached_at - silent_since):
                    return record
            # Looks that are slow come less often.
            pause_s = min(_LONGEST_PAUSE_S, 5 * (time.monotonic() - began))
            time.sleep(max(_SHORTEST_PAUSE_S, pause_s))

    def _give_up_if_cut_off(self, reached_at: float) -> None:
        if time.monotonic() > reached_at + _CUT_OFF_S:
            raise TuneError(
                f"{self.trouble}\nThe job may still be running: `tune status {self.job}` fetches its results. "
                f"If the head is lost, `tune resume {self.job}` goes on from what has arrived."
            )

    def _has_surely_ended(self, record: JobRecord, silent_s: float) -> bool:
        if record.state == "running":
            return False
        if record.finished_at or has_lock(self.store, record):
            return True
        # A live job's heartbeat looks old too if the clocks differ, or after an outage.
        return silent_s > DEAD_AFTER.total_seconds()

    def cancel(self) -> JobRecord:
        """Ask the job to end in good order, and wait until it has."""
        record = self.look()
        if record.finished_at:
            return record
        if self._url:
            self._api.stop(self._run)
        else:
            with self.store.writing():
                self.store.volume.write(cancel_marker(record), b"")
        deadline = time.monotonic() + _CANCEL_S

        def check(record: JobRecord) -> None:
            if record.state == "running" and time.monotonic() > deadline:
                raise TuneError(f"job {self.job} was asked to end, but still runs after {_CANCEL_S:g} s")

        return self.follow(check)


@cache
def _progress_reader() -> TypeAdapter[Progress]:
    return TypeAdapter(Progress)


def showing(on_progress: Callable[[Progress], None] | None) -> Callable[[JobRecord], None]:
    """Return an `on_look` that passes on the snapshot that a job has left in its row."""

    def show(record: JobRecord) -> None:
        if on_progress and record.extra.progress:
            snapshot = record.extra.progress | {"notices": record.extra.notices}
            on_progress(_progress_reader().validate_python(snapshot))

    return show
