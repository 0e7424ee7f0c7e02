"""Hands a job to a process that outlives this one: on this machine, or through a cluster's Jobs API."""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from typing import Any

from tunefleet.cluster.detached.errands import await_message
from tunefleet.cluster.detached.jobs_api import JobsApi, UnreachableError
from tunefleet.cluster.detached.log_feed import encode
from tunefleet.cluster.detached.package import pack
from tunefleet.core.errors import TuneError
from tunefleet.storage.jobs import JobRecord, job_table, user_name
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Store


def start_detached(store: Store, record: JobRecord) -> None:
    """Return once the job has its row in the store."""
    program = [sys.executable, "-P", "-m", "tunefleet.cluster.detached.main", version("tunefleet")]
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as row:
        row.write(encode(job_table(record)))
        row.flush()
        process = subprocess.Popen(
            [*program, "local", store.volume.url, "/dev/stdin"],
            stdin=row,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

        def ending() -> str | None:
            if process.poll() is None:
                return None
            return f"its process ended with {process.returncode}"

        def read_log() -> str:
            # The process shares the file's position, so this must not move it.
            size = os.fstat(log.fileno()).st_size
            return os.pread(log.fileno(), size, 0).decode(errors="replace")

        try:
            await_message("started", ending, read_log)
        except KeyboardInterrupt:
            process.terminate()
            raise


def start_on_cluster(api: JobsApi, store: Store, record: JobRecord, detach: bool) -> None:
    """Return once the job runs. A store that the head cannot reach is filled from the head's own."""
    api.check()
    store.create()
    record.extra.cluster = api.url
    record.extra.mirrored = not store.volume.remote
    record.extra.owner = record.extra.owner or user_name()
    package = api.upload(pack(store, record))
    if store.volume.remote:
        _submit(api, record, ["shared", store.volume.url], package, store.volume.url)
        return
    # The row comes first, so that the store knows of the run even if the cluster's answer never arrives.
    earlier = store.read("jobs", job=record.job)
    store.write("jobs", record.job, job_table(record))
    try:
        _submit(api, record, ["detached" if detach else "followed", "store"], package)
    except UnreachableError as error:
        raise TuneError(f"{error}\nThe job may have started all the same: ask `tune status {record.job}`.") from None
    except TuneError:
        _put_back(store, record, earlier)
        raise


def _put_back(store: Store, record: JobRecord, earlier_row: Any) -> None:
    if earlier_row.num_rows:
        store.write("jobs", record.job, earlier_row)
        return
    with store.writing():
        store.volume.delete(store.name_for("jobs", record.job, job_table(record)))


def _submit(api: JobsApi, record: JobRecord, arguments: list[str], package: str, shared_store: str = "") -> None:
    metadata = {
        "tunefleet_job": record.job,
        "workload": record.workload,
        "owner": record.extra.owner,
        "store": shared_store,
        "tags": to_json(record.extra.tags()),
    }
    try:
        api.submit(record.run, [*arguments, "job"], package, metadata)
        await_message("started", lambda: api.ending(record.run), lambda: api.log(record.run))
    except KeyboardInterrupt:
        api.stop(record.run)
        raise
