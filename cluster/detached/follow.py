"""Keeps up with a job that runs elsewhere, and cancels it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from tunefleet.cluster.addresses import UnknownRunError, is_jobs_url
from tunefleet.cluster.progress import Progress
from tunefleet.core.errors import StoreError, TuneError
from tunefleet.storage.jobs import DEAD_AFTER, JobRecord, cancel_marker, has_lock, read_job, user_name
from tunefleet.storage.store import Store

if TYPE_CHECKING:  # Their imports are slow, and most jobs have no cluster.
    from tunefleet.cluster.detached.jobs_api import JobsApi
    from tunefleet.cluster.detached.mirror import Mirror

_SHORTEST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 10.0
_CUT_OFF_S = 120.0
_CANCEL_S = 60.0

OnLook = Callable[[JobRecord], None]


class Follower:
    """The job is looked for at `address`, if that is a Jobs URL, and at those that its row remembers.

    `run` is needed only for a job that is not in the store yet.
    """

    def __init__(self, store: Store, job: str, address: str | None = None, run: str | None = None) -> None:
        self.store = store
        self.job = job
        self.trouble = ""
        """Why the last look did not reach the cluster or the store, if so."""
        self.is_cut_off = False
        """Whether that is since nothing answered, and not since the cluster that did has no record of the job."""
        self.is_head_cut_off = False
        """Whether the job runs on a head that cannot reach the store."""
        self.stopped: list[str] = []
        """The runs that `cancel` has ended, besides that of the job's row."""
        self._address = address
        self._first_run = run
        self._last: JobRecord | None = None
        self._apis: dict[str, JobsApi] = {}

    @cached_property
    def _mirror(self) -> "Mirror":
        from tunefleet.cluster.detached.mirror import Mirror

        return Mirror(self.store, self.job)

    def _clusters(self, *remembered: str | None) -> list["JobsApi"]:
        urls = [url for url in dict.fromkeys([self._address, *remembered]) if url and is_jobs_url(url)]
        for url in urls:
            from tunefleet.cluster.detached.jobs_api import JobsApi

            if url not in self._apis:
                self._apis[url] = JobsApi(url)
        return [self._apis[url] for url in urls]

    def look(self) -> JobRecord:
        """Return the job's row as it is now or, if there is `trouble`, as it was last seen."""
        self.trouble = ""
        self.is_cut_off = False
        self.is_head_cut_off = False
        try:
            self._last = read_job(self.store, self.job)
            if self._copy():
                self._last = read_job(self.store, self.job)
        except TuneError as error:
            self.trouble = str(error)
            self.is_cut_off = not isinstance(error, UnknownRunError)
        if self._last is None:
            raise TuneError(self.trouble or self._why_no_row())
        if self.trouble and not self._last.finished_at:
            return replace(self._last, state="unreachable")
        if is_silent_on_a_cluster(self._last):
            return self._ask_why_silent(self._last)
        return self._last

    def _ask_why_silent(self, record: JobRecord) -> JobRecord:
        """The cluster of another user's job is asked only if it was given, since it would get this user's token."""
        from tunefleet.cluster.detached.shared_runs import as_cluster_tells

        remembered = record.extra.cluster if record.extra.owner == user_name() else None
        for cluster in self._clusters(remembered):
            try:
                if submission := cluster.submission(record.run):
                    self.is_head_cut_off = not submission.ending
                    return as_cluster_tells(record, cluster, submission)
            except TuneError:
                self.is_cut_off = True
        return record

    def look_for_later_runs(self) -> JobRecord:
        """As `look`. But a job that has ended here may have been resumed from another store, on the given cluster."""
        record = self.look()
        if not record.extra.mirrored or not record.has_ended or record.state == "finished":
            return record
        for cluster in self._clusters():
            with suppress(TuneError):
                self._mirror.copy_store(cluster)
        return self.look()

    def _why_no_row(self) -> str:
        """A job that was refused has left the cause only in its cluster's log."""
        from tunefleet.cluster.detached.errands import await_message

        for cluster in self._clusters():
            for run in [each.run for each in cluster.submissions() if each.job == self.job and each.ending]:
                try:
                    await_message("started", partial(cluster.ending, run), partial(cluster.log, run))
                except TuneError as error:
                    return f"job {self.job} has ended before its first trial: {error}"
        return f"job {self.job} has not started, or failed before its first trial"

    def _copy(self) -> bool:
        """Return whether there was a cluster to copy from."""
        if self._last and self._last.is_on_cluster:
            self._mirror.copy_run(self._last.run, self._clusters(self._last.extra.cluster))
            return True
        if self._last is None and self._first_run:
            self._mirror.copy_run(self._first_run, self._clusters())
            return True
        return False

    def other_runs(self, record: JobRecord) -> dict[str, "JobsApi"]:
        """Return the job's other runs that go on, each with its cluster: abandoned ones, or those of a store's copy."""
        runs = {}
        for cluster in self._clusters(record.extra.cluster, *record.extra.abandoned.values()):
            with suppress(TuneError):
                for submission in cluster.submissions():
                    is_winding_up = submission.run == record.run and record.finished_at
                    if submission.job == self.job and not submission.ending and not is_winding_up:
                        runs[submission.run] = cluster
        return runs

    def gather(self, record: JobRecord) -> None:
        """Copy what the job's other runs have left on the clusters that answer."""
        if self.store.volume.remote:
            return
        for run, url in record.extra.abandoned.items():
            with suppress(TuneError):
                self._mirror.copy_run(run, self._clusters(url))
        if record.extra.mirrored:
            for cluster in self._clusters(record.extra.cluster):
                with suppress(TuneError):
                    self._mirror.copy_store(cluster)

    def follow(self, on_look: OnLook, on_trouble: OnLook = lambda record: None) -> JobRecord:
        """Return the job's row once it has ended. `on_trouble` gets the last row, with a notice of the trouble."""
        with self._mirror.batching():
            return self._follow(on_look, on_trouble)

    def _follow(self, on_look: OnLook, on_trouble: OnLook) -> JobRecord:
        reached_at = time.monotonic()
        silent_since = reached_at
        last_heartbeat = None
        while True:
            began = time.monotonic()
            record = self.look()
            if self.trouble:
                self._give_up_if_cut_off(reached_at)
                on_trouble(record.with_notice(f"warning: the job is out of sight for now, since {self.trouble}"))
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
            raise TuneError(f"{self.trouble}\n{ways_on(self.job)}")

    def _has_surely_ended(self, record: JobRecord, silent_s: float) -> bool:
        if record.state == "running":
            return False
        if record.finished_at or has_lock(self.store, record):
            return True
        # A live job's heartbeat looks old too if the clocks differ, or after an outage.
        return silent_s > DEAD_AFTER.total_seconds()

    def cancel(self) -> JobRecord:
        """Ask all of the job's runs to end in good order, and wait until they have."""
        record = self.look()
        if self.trouble and not record.finished_at:
            if not record.extra.mirrored:
                self._stop_without_store(record)
            raise TuneError(f"job {self.job} has not been cancelled, since {self.trouble}\n{ways_on(self.job)}")
        deadline = time.monotonic() + _CANCEL_S

        def ask_to_end(record: JobRecord) -> None:
            if record.state == "running" and time.monotonic() > deadline:
                raise TuneError(f"job {self.job} was asked to end, but still runs after {_CANCEL_S:g} s")
            self._ask_to_end(record)

        if not record.finished_at:
            record = self.follow(ask_to_end)
        ended = self._end_other_runs(record, deadline=time.monotonic() + _CANCEL_S)
        for run, cluster in ended.items():
            if not self.store.volume.remote and run not in record.extra.abandoned:
                self._mirror.copy_run(run, [cluster])
        if record.extra.abandoned:
            self.gather(record)
        return self.look()

    def _stop_without_store(self, record: JobRecord) -> None:
        """Raise what has come of it, if a cluster runs the job."""
        from tunefleet.cluster.detached.shared_runs import stop_without_store

        for cluster in self._clusters(record.extra.cluster):
            if outcome := stop_without_store(self.job, cluster):
                raise StoreError(f"{self.trouble}\n{outcome}")

    def _ask_to_end(self, record: JobRecord) -> None:
        if record.is_on_cluster or self.is_head_cut_off:
            for cluster in self._clusters(record.extra.cluster):
                with suppress(TuneError):  # The look has reached one of them.
                    cluster.stop(record.run)
        elif not record.finished_at:
            with self.store.writing():
                self.store.volume.write(cancel_marker(record), b"")

    def _end_other_runs(self, record: JobRecord, deadline: float) -> dict[str, "JobsApi"]:
        runs = self.other_runs(record)
        for run, cluster in runs.items():
            cluster.stop(run)
            while not cluster.ending(run):
                if time.monotonic() > deadline:
                    raise TuneError(f"the run {run} was asked to end, but still runs after {_CANCEL_S:g} s")
                time.sleep(_SHORTEST_PAUSE_S)
            self.stopped.append(run)
        return runs


def is_silent_on_a_cluster(record: JobRecord) -> bool:
    """Whether a run that was handed to a cluster has stopped writing to its shared store, with no last word."""
    return record.state == "dead" and bool(record.extra.cluster) and not record.extra.mirrored


def ways_on(job: str) -> str:
    """Say what can be done about a job that cannot be reached."""
    return (
        f"The job may still be running. Once it can be reached, `tune status {job}` fetches its results and "
        f"`tune cancel {job}` ends it; give --address if its cluster has a new one. If the cluster is gone for good, "
        f"`tune resume {job} --force --address ADDRESS` goes on from what has arrived, here if ADDRESS is `local`."
    )


@cache
def _progress_reader() -> TypeAdapter[Progress]:
    return TypeAdapter(Progress)


def showing(on_progress: Callable[[Progress], None] | None) -> OnLook:
    """Return an `on_look` that passes on the snapshot that a job has left in its row."""

    def show(record: JobRecord) -> None:
        if on_progress and record.extra.progress:
            snapshot = record.extra.progress | {"notices": record.extra.notices}
            on_progress(_progress_reader().validate_python(snapshot))

    return show
