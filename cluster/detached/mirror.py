"""Copies a job from the head on which it runs, or has run, to the caller's store."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

from tunefleet.cluster.addresses import UnknownRunError
from tunefleet.cluster.detached.errands import fetch
from tunefleet.cluster.detached.job_rows import Merger, held_in
from tunefleet.cluster.detached.jobs_api import JobsApi, Submission, UnreachableError
from tunefleet.cluster.detached.log_feed import Log, Message, decode, decode_job, read_after
from tunefleet.cluster.detached.turns import is_starting, turn_to_copy
from tunefleet.core.errors import TuneError
from tunefleet.storage.jobs import JobRecord, job_table, read_job
from tunefleet.storage.kept_workloads import take_files
from tunefleet.storage.live_rows import TABLES
from tunefleet.storage.store import Store


class Mirror:
    """A run's log has its rows as they come. The head's store has them too, and is asked when the log does not do.

    A cluster is known by the runs that it has, and never by its URL, which may be spelt otherwise or lead elsewhere.
    """

    def __init__(self, store: Store, job: str) -> None:
        self._store = store
        self._job = job
        self._merger = Merger(store, job)
        self._is_batching = False
        self._record: JobRecord | None = None
        """The job's row in the store, as it is to be written at the end of this turn."""

    @contextmanager
    def batching(self) -> Iterator[None]:
        """Meanwhile, the rows of several copies share a file."""
        self._is_batching = True
        try:
            yield
        finally:
            self._is_batching = False
            self._merger.show()

    @contextmanager
    def _turn(self) -> Iterator[bool]:
        """Yield whether the job's row is ours to write. It is not while another process starts the job or runs it."""
        self._store.create()
        with turn_to_copy(self._store, self._job):
            was_starting = is_starting(self._store, self._job)
            stored = read_job(self._store, self._job)
            self._record = deepcopy(stored)
            runs_here = stored and stored.state == "running" and not stored.extra.mirrored
            may_write = not was_starting and not runs_here
            yield may_write
            if may_write and self._record and self._record != stored:
                self._store.write("jobs", self._job, job_table(self._record))

    def copy_run(self, run: str, clusters: Sequence[JobsApi]) -> None:
        """Copy what is new of a run from whichever cluster has it. Raise if none can tell how the run is."""
        with self._turn() as may_write:
            if not may_write and self._awaits(run):  # It is being handed over, so no cluster need have it yet.
                return
            has_ended = self._find_and_copy(run, clusters)
            if has_ended and self._record and run in self._record.extra.abandoned:
                others = dict(self._record.extra.abandoned)
                del others[run]
                self._record.extra.abandoned = others

    def copy_store(self, cluster: JobsApi) -> None:
        """Copy what a head keeps of the job, from whatever runs."""
        with self._turn():
            self._copy_store(cluster)

    def _find_and_copy(self, run: str, clusters: Sequence[JobsApi]) -> bool:
        """Return whether the run has ended."""
        troubles = []
        answering = []
        for cluster in clusters:
            try:
                submission = cluster.submission(run)
            except TuneError as error:
                troubles.append(str(error))
                continue
            if submission:
                self._copy_submission(cluster, submission)
                return submission.ending is not None
            answering.append(cluster)
        for cluster in answering:  # Its head may be a new one.
            theirs = self._copy_store(cluster)
            if theirs and run in theirs.runs:
                return theirs.has_ended or theirs.run != run
            troubles.append(f"the cluster at {cluster.url} has no record of it.")
        failure = UnknownRunError if answering else UnreachableError
        raise failure(" Also, ".join(troubles))

    def _copy_submission(self, cluster: JobsApi, submission: Submission) -> None:
        is_new_here = self._record is None
        is_complete = self._copy_log(cluster, submission)
        lacks_ending = submission.ending and self._awaits(submission.run)
        theirs = None
        if is_new_here or lacks_ending or not is_complete:
            theirs = self._copy_store(cluster)
        still_runs = theirs and theirs.run == submission.run and not theirs.has_ended
        if self._record and submission.ending and self._awaits(submission.run) and not still_runs:
            self._record.state = "cancelled" if submission.status == "STOPPED" else "dead"
            self._record.message = submission.ending.partition("\n")[0]
            self._record.finished_at = self._record.heartbeat_at

    def _awaits(self, run: str) -> bool:
        return self._record is not None and self._record.run == run and self._record.is_on_cluster

    def _copy_log(self, cluster: JobsApi, submission: Submission) -> bool:
        """Return whether no message is missing. The submission was read first, so a log that has ended is whole."""
        known = 0
        if self._record and self._record.run == submission.run:
            known = self._record.extra.copied
        log = Log(count=known)
        try:
            if submission.status != "PENDING":
                log = read_after(known, partial(cluster.tail, submission))
        except UnreachableError:
            if not submission.ending:
                raise
            return False  # Ray can remember a submission whose log was lost with a head.
        self._take(cluster, log.messages)
        if self._record and self._record.run == submission.run:
            self._record.extra.copied = log.count
        return len(log.messages) == log.count - known

    def _copy_store(self, cluster: JobsApi) -> JobRecord | None:
        """Return the head's row of the job, if it has one."""
        with_files = self._record is None or self._record.extra.fetched
        held = held_in(self._store, self._job)
        try:
            messages = fetch(cluster, self._job, held, with_files)
        except TuneError as error:
            raise UnreachableError(str(error)) from None
        return self._take(cluster, messages)

    def _take(self, cluster: JobsApi, messages: list[Message]) -> JobRecord | None:
        """Store the rows and files. Return the last of the job's own rows among them."""

        def contents(kind: str) -> list[bytes]:
            return [message.content for message in messages if message.kind == kind]

        self._merger.add({table: list(map(decode, contents(table))) for table in TABLES})
        if not self._is_batching:
            self._merger.show()
        for content in contents("file"):
            self._store.volume.write(f"files/{hashlib.sha256(content).hexdigest()}", content)
        if not contents("jobs"):
            return None
        theirs = decode_job(contents("jobs")[-1])
        if self._record is None or _supersedes(theirs, self._record):
            self._adopt(theirs, cluster.url)
        return theirs

    def _adopt(self, theirs: JobRecord, url: str) -> None:
        """Make the head's row ours, but for what holds only in this store."""
        ours = self._record
        theirs.settings["address"] = url
        theirs.extra.cluster = url
        theirs.extra.mirrored = True
        theirs.extra.fetched = True
        if ours:
            take_files(theirs, ours)
            theirs.extra.fetched = ours.extra.fetched
            theirs.extra.abandoned = ours.extra.abandoned
        if ours and ours.run == theirs.run:
            theirs.extra.copied = ours.extra.copied
        self._record = theirs


def _supersedes(theirs: JobRecord, ours: JobRecord) -> bool:
    if theirs.run == ours.run:
        return ours.extra.mirrored
    return ours.run in theirs.extra.earlier_runs
