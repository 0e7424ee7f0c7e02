"""Keeps up with a job that runs elsewhere, and cancels it."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from tunefleet.cluster.addresses import is_jobs_url
from tunefleet.cluster.detached.log_feed import Mirror, read_feed
from tunefleet.cluster.progress import Progress, StudyProgress, WorkerProgress
from tunefleet.core.errors import InputError, StoreError, TuneError
from tunefleet.storage.jobs import (
    DEAD_AFTER,
    JobRecord,
    cancel_marker,
    find_job,
    has_lock,
    job_table,
    match_job,
    read_jobs,
)
from tunefleet.storage.store import Store

_LOOK_EVERY_S = 0.5
_CUT_OFF_S = 120.0
_CANCEL_S = 60.0


class Follower:
    """With a `url`, the run's rows lie in a Jobs server's log, and each look copies them to the store."""

    def __init__(self, store: Store, job: str, run: str, url: str | None) -> None:
        self.store, self.job, self._run, self._url = store, job, run, url
        self.trouble = ""
        """Why the last look did not reach the cluster or the store, if so."""
        self._last: JobRecord | None = None
        self._mirror, self._read = Mirror(store, run), 0
        if url:
            from tunefleet.cluster.detached.jobs_api import JobsApi

            self._api = JobsApi(url)

    @classmethod
    def of(cls, store: Store, record: JobRecord) -> "Follower":
        pending = record.extra.get("mirrored") and record.finished_at is None
        return cls(store, record.job, record.run, record.extra["cluster"] if pending else None)

    @classmethod
    def find(cls, store: Store, job: str | None, address: str | None) -> "Follower":
        """With a Jobs URL, the job need not be in the store yet, and a job with a shared store is followed there."""
        if not (address and is_jobs_url(address)):
            return cls.of(store, find_job(store, job))
        from tunefleet.cluster.detached.jobs_api import JobsApi

        api = JobsApi(address)
        api.check()
        runs = {each["metadata"]["tunefleet_job"]: each for each in api.submissions()}
        try:
            found = runs[match_job(list(runs), job, f"the cluster at {address}")]
        except InputError:
            if job and store.rows("jobs", ["job"]):
                return cls.of(store, find_job(store, job))
            raise
        job, shared = found["metadata"]["tunefleet_job"], found["metadata"]["store"]
        if shared:
            return cls(store if store.volume.remote else Store(shared), job, found["submission_id"], None)
        for known in read_jobs(store, job=job):
            if known.job == job and (known.run != found["submission_id"] or known.finished_at):
                return cls.of(store, known)  # It is complete here, or has been resumed since.
        return cls(store, job, found["submission_id"], address)

    def look(self) -> JobRecord:
        from_cluster, self.trouble = None, ""
        try:
            from_cluster = self._copy() if self._url else None
        except InputError as error:
            self.trouble = str(error)
        try:
            self._last = from_cluster or next(iter(read_jobs(self.store, job=self.job)), None)
        except StoreError as error:
            self.trouble = str(error)
        if self._last:
            return self._last
        raise TuneError(self.trouble or f"job {self.job} has not started, or failed before its first trial")

    def _copy(self) -> JobRecord | None:
        """One process at a time copies, so that an older log never overwrites a newer one."""
        self.store.create()
        with ExitStack() as stack, self.store.writing():
            while not (lock := self.store.volume.lock(f"{self.job}.mirror")):
                time.sleep(0.1)
            stack.callback(lock.release)
            ending, log = self._api.ending(self._run), self._api.log(self._run)
            self._mirror.take(read_feed(log[self._read :])[0])
            self._read = max(self._read, log.rfind("\n") + 1)
            record = self._mirror.record or next(iter(read_jobs(self.store, job=self.job)), None)
            if record is None or record.run != self._run:
                return None
            if ending and record.state == "running":
                record.state, record.message = "dead", ending.partition("\n")[0]
                record.finished_at = record.heartbeat_at
            record.extra = record.extra | {"cluster": self._url}
            self.store.write("jobs", self.job, job_table(record))
            return record

    def follow(self, on_look: Callable[[JobRecord], None]) -> JobRecord:
        """Return the job's row once it has ended."""
        reached = beaten = time.monotonic()
        heartbeat = None
        while True:
            began, record = time.monotonic(), self.look()
            if not self.trouble:
                on_look(record)
                reached = time.monotonic()
                beaten, heartbeat = beaten if record.heartbeat_at == heartbeat else reached, record.heartbeat_at
                # A heartbeat only looks old if the clocks differ, or after an outage.
                sure = (
                    record.finished_at or has_lock(self.store, record) or reached - beaten > DEAD_AFTER.total_seconds()
                )
                if record.state != "running" and sure:
                    return record
            elif (beaten := time.monotonic()) > reached + _CUT_OFF_S:
                raise TuneError(
                    f"{self.trouble}\nThe job may still be running: `tune status {self.job}` fetches its results. "
                    f"If the head is lost, `tune resume {self.job}` goes on from what has arrived."
                )
            time.sleep(max(_LOOK_EVERY_S, min(10, 5 * (time.monotonic() - began))))

    def cancel(self) -> JobRecord:
        """Ask the job to end in good order, and wait until it has."""
        if (record := self.look()).finished_at:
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


def progress_of(record: JobRecord) -> Progress | None:
    """Return the snapshot that a job left in its row."""
    if not (kept := record.extra.get("progress")):
        return None
    return Progress(
        **kept
        | {
            "studies": tuple(StudyProgress(**each) for each in kept["studies"]),
            "workers": tuple(WorkerProgress(**each | {"cpus": tuple(each["cpus"])}) for each in kept["workers"]),
            "notices": tuple(record.extra["notices"]),
        }
    )


def showing(on_progress: Callable[[Progress], None] | None) -> Callable[[JobRecord], None]:
    def show(record: JobRecord) -> None:
        if on_progress and (progress := progress_of(record)):
            on_progress(progress)

    return show
