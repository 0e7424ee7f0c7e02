"""Hands a job to a process that outlives this one: on this machine, or through a cluster's Jobs API."""

import contextlib
import io
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import pyarrow.compute as pc
from pydantic import TypeAdapter

from tunefleet.cluster.addresses import without_token
from tunefleet.cluster.detached.jobs_api import PACKAGE_BYTES, JobsApi
from tunefleet.cluster.detached.log_feed import encode, read_feed
from tunefleet.cluster.pool.transport import Unusable
from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.device import Node
from tunefleet.storage.faults import FAULTS
from tunefleet.storage.jobs import JobRecord, job_table
from tunefleet.storage.kept_workloads import kept_content
from tunefleet.storage.store import Store

_POLL_S = 0.3


def _await(wanted_kind: str, ending: Callable[[], str | None], log: Callable[[], str]) -> bytes:
    """Return a detached process's message of this kind, or raise what it says instead.

    `ending` says how the process has ended, if it has, and `log` returns all its output so far.
    """
    while True:
        ended = ending()
        messages, printed = read_feed(log())
        for kind, content in messages:
            if kind == wanted_kind:
                return content
            if kind == "refused":
                raise InputError(content.decode())
            if kind == "failed":
                raise TuneError(content.decode())
        if ended:
            last_words = printed[-10:] or [ended]
            lines = ["the job could not start:", *last_words]
            if "No module named" in "".join(printed):
                lines.append("The `python` on the head's PATH needs the same tunefleet as this machine.")
            raise TuneError(without_token("\n".join(lines)))
        time.sleep(_POLL_S)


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
            _await("started", ending, read_log)
        except KeyboardInterrupt:
            process.terminate()
            raise


def start_on_cluster(api: JobsApi, store: Store, record: JobRecord) -> None:
    """Return once the job runs. A store that the head cannot reach is filled from the job's log."""
    api.check()
    store.create()
    record.extra.cluster = api.url
    record.extra.mirrored = not store.volume.remote
    # `store` and `job` among the arguments are names in the package.
    if record.extra.mirrored:
        arguments = ["mirrored", "store", "job"]
        shared_store = ""
    else:
        arguments = ["shared", store.volume.url, "job"]
        shared_store = store.volume.url
    metadata = {"tunefleet_job": record.job, "workload": record.workload, "store": shared_store}
    api.submit(record.run, arguments, _package(store, record), metadata)
    try:
        _await("started", lambda: api.ending(record.run), lambda: api.log(record.run))
    except KeyboardInterrupt:
        api.stop(record.run)
        raise


def _package(store: Store, record: JobRecord) -> bytes:
    """Return a zip file with the job's row and, for a store of its own on the head, what the job will read there."""
    package = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(encode(job_table(record)))
        if record.extra.mirrored:
            head_store = Store(Path(folder, "store"))
            _copy_earlier_rows(store, head_store, record)
            _copy_kept_files(store, head_store, record)
        with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in Path(folder).rglob("*"):
                if path.is_file():
                    archive.write(path, path.relative_to(folder))
    if package.tell() > PACKAGE_BYTES:
        raise InputError(
            f"the workload's files and its stored trials take {package.tell() >> 20:,} MiB, and Ray carries at most "
            f"{PACKAGE_BYTES >> 20}. Use a store on S3, or leave the trials behind with --fresh."
        )
    return package.getvalue()


def _copy_earlier_rows(store: Store, head_store: Store, record: JobRecord) -> None:
    """Copy the rows that a job builds on. Even a fresh one must know which configs have been found wrong."""
    trials = store.read("trials", workload=record.workload)
    if record.settings["fresh"]:
        is_own = pc.field("job") == record.job
        has_failed = pc.field("status").isin(FAULTS)
        trials = trials.filter(is_own | has_failed)
    head_store.write("trials", "earlier", trials.combine_chunks())
    head_store.write("winners", "earlier", store.read("winners", job=record.job))
    other_jobs = [row for row in store.rows("jobs", workload=record.workload) if row["job"] != record.job]
    for row in other_jobs:  # Their hashes say what they ran, and their files stay here.
        row["files"] = [file | {"content": None} for file in row["files"]]
    head_store.write_rows("jobs", "earlier", other_jobs)


def _copy_kept_files(store: Store, head_store: Store, record: JobRecord) -> None:
    """Copy those of the job's files that lie beside its row."""
    for file in record.files:
        if file["content"] is None:
            head_store.volume.write(f"files/{file['sha256']}", kept_content(store, record.job, file))


def survey_cluster(api: JobsApi) -> tuple[list[Node], list[Unusable]]:
    api.check()
    name = f"tunefleet-devices-{secrets.token_hex(4)}"
    api.submit(name, ["devices"], package=None, metadata={})
    answer = _await("nodes", lambda: api.ending(name), lambda: api.log(name))
    with contextlib.suppress(TuneError):
        api.delete(name)
    return TypeAdapter(tuple[list[Node], list[Unusable]]).validate_python(json.loads(answer))
