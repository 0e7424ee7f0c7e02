"""The stores on a cluster's head: one for each job, in the folder that TUNE_HEAD_STORE names."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tunefleet.cluster.detached.job_rows import Held, Merger, rows_beyond
from tunefleet.cluster.detached.log_feed import Feed
from tunefleet.cluster.detached.turns import turn_to_start
from tunefleet.core.errors import InputError, StoreError
from tunefleet.storage.jobs import JobRecord, read_job
from tunefleet.storage.kept_workloads import take_files
from tunefleet.storage.live_rows import TABLES
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Store

_NOTHING_OUTLASTS = """\
--detach: the job's results would be lost with the cluster's head, since {cause}. Do one of these:
- Start the head with TUNE_HEAD_STORE set to a folder that outlasts it, as the files in deploy/ do.
- Give a store that the head can reach, with --store s3://BUCKET/FOLDER.
- Leave out --detach, so that the results are copied to this machine as they come."""


def _root() -> Path | None:
    """A relative path would lie among the job's unpacked files, which Ray deletes."""
    root = Path(os.path.expanduser(os.environ.get("TUNE_HEAD_STORE", "")))
    if root.is_absolute():
        return root
    return None


def require_lasting_folder() -> None:
    if _root():
        return
    cause = "it has no TUNE_HEAD_STORE"
    if os.environ.get("TUNE_HEAD_STORE"):
        cause = "its TUNE_HEAD_STORE is not an absolute path"
    raise InputError(_NOTHING_OUTLASTS.format(cause=cause))


@contextmanager
def store_for_run(uploaded: Store, record: JobRecord) -> Iterator[Store]:
    """Yield the job's store with all that was uploaded in it, and with what the job's earlier runs here have left."""
    root = _root()
    if root is None:
        yield uploaded
        return
    folder = root / record.job
    try:
        root.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise StoreError(f"the head's TUNE_HEAD_STORE, {root}, cannot be written: {error.strerror}") from None
    store = Store(folder)
    with turn_to_start(store, record.job), ExitStack() as stack:
        stack.callback(_remove_if_refused, folder)
        _take_in(uploaded, store, record)
        shutil.rmtree(uploaded.volume.url, ignore_errors=True)
        yield store


def _remove_if_refused(folder: Path) -> None:
    if not any(folder.glob(f"jobs/{folder.name}.*")):
        shutil.rmtree(folder, ignore_errors=True)


def _take_in(uploaded: Store, store: Store, record: JobRecord) -> None:
    store.create()
    merger = Merger(store, record.job)
    merger.add({table: [uploaded.read(table, job=record.job)] for table in TABLES})
    merger.show()
    with store.writing():
        for name in [*uploaded.volume.starting_with("files/"), *_files_of_other_jobs(uploaded)]:
            store.volume.write(name, Path(uploaded.volume.url, name).read_bytes())
    if earlier := read_job(store, record.job):  # The submitter's store may be behind, or may lack the files.
        take_files(record, earlier)
        record.extra.searched_s = max(record.extra.searched_s, earlier.extra.searched_s)
        record.extra.earlier_runs = list(dict.fromkeys([*earlier.runs, *record.extra.earlier_runs]))


def _files_of_other_jobs(uploaded: Store) -> list[str]:
    return [name for table in SCHEMAS for name in uploaded.volume.starting_with(f"{table}/earlier")]


def send_rows(feed: Feed, store: Store, job: str, held: dict[str, Held]) -> None:
    """Send those of the job's own rows that the other store may lack."""
    for table in TABLES:
        feed.rows(table, rows_beyond(held[table], store.read(table, job=job)))


def serve(feed: Feed, job: str, held: dict[str, Held], files_for: str | None) -> None:
    """Send what this head has of a job, if anything. Its files go only to its owner, and private ones to nobody."""
    root = _root()
    if root is None:
        return
    store = Store(root / job)
    record = read_job(store, job)  # It is read first, so that a job that has ended has all its rows.
    if record is None:
        return
    send_rows(feed, store, job, held)
    if files_for == record.extra.owner:
        _send_files(feed, store, record)
    record.extra.notices = [*record.extra.notices, *store.warnings()]
    if record.state == "dead":
        record.finished_at = record.heartbeat_at
        record.message = "it ended with its head, or was killed there"
    feed.job(record)


def _send_files(feed: Feed, store: Store, record: JobRecord) -> None:
    for file in record.files:
        if file["content"] is not None:
            feed.say("file", file["content"])
            continue
        with suppress(FileNotFoundError):  # A private file has a longer name.
            feed.say("file", Path(store.volume.url, "files", file["sha256"]).read_bytes())


def kept_jobs() -> list[dict[str, Any]]:
    """Return the fields of a `Listed` for each job."""
    root = _root()
    if root is None:
        return []
    records = [read_job(Store(folder), folder.name) for folder in root.glob("*/") if folder.is_dir()]
    return [_as_listed(record) for record in records if record]


def _as_listed(record: JobRecord) -> dict[str, Any]:
    return {
        "job": record.job,
        "run": record.run,
        "workload": record.workload,
        "owner": record.extra.owner,
        "state": record.state,
        "started_at": record.started_at.isoformat(),
        "elapsed_s": record.elapsed_s,
    }
