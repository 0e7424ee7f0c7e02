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

from tunefleet.cluster.addresses import without_token
from tunefleet.cluster.detached.jobs_api import PACKAGE_BYTES, JobsApi
from tunefleet.cluster.detached.log_feed import encode, read_feed
from tunefleet.cluster.pool.transport import Unusable
from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.device import Device, Node
from tunefleet.storage.faults import FAULTS
from tunefleet.storage.jobs import JobRecord, job_table
from tunefleet.storage.kept_workloads import kept_files
from tunefleet.storage.store import Store
from tunefleet.workloads.model import DeviceFacts

_POLL_S = 0.3


def _await(kind: str, ending: Callable[[], str | None], log: Callable[[], str]) -> bytes:
    """Return a runner's message of this kind, or raise what it says instead."""
    while True:
        ended = ending()
        messages, printed = read_feed(log())
        for said, content in messages:
            if said == kind:
                return content
            if said in ("refused", "failed"):
                raise (InputError if said == "refused" else TuneError)(content.decode())
        if ended:
            lines = ["the job could not start:", *(printed[-10:] or [ended])]
            if "No module named" in "".join(printed):
                lines.append("The `python` on the head's PATH needs tunefleet.")
            raise TuneError(without_token("\n".join(lines)))
        time.sleep(_POLL_S)


def start_detached(store: Store, record: JobRecord) -> None:
    """Return once the job has its row in the store."""
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as row:
        row.write(encode(job_table(record)))
        row.flush()
        runner = [sys.executable, "-P", "-m", "tunefleet.cluster.detached.main", version("tunefleet")]
        process = subprocess.Popen(
            [*runner, "local", store.volume.url, "/dev/stdin"],
            stdin=row,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            _await(
                "started",
                lambda: None if process.poll() is None else f"its process ended with {process.returncode}",
                lambda: os.pread(log.fileno(), os.fstat(log.fileno()).st_size, 0).decode(errors="replace"),
            )
        except KeyboardInterrupt:
            process.terminate()
            raise


def start_on_cluster(api: JobsApi, store: Store, record: JobRecord) -> None:
    """Return once the job runs. A store that the head cannot reach is filled from the job's log."""
    api.check()
    store.create()
    mirrored = not store.volume.remote
    record.extra = record.extra | {"cluster": api.url, "mirrored": mirrored}
    metadata = {"tunefleet_job": record.job, "workload": record.workload, "store": "" if mirrored else store.volume.url}
    arguments = ["mirrored", "store", "job"] if mirrored else ["shared", store.volume.url, "job"]
    api.submit(record.run, arguments, _package(store, record, mirrored), metadata)
    try:
        _await("started", lambda: api.ending(record.run), lambda: api.log(record.run))
    except KeyboardInterrupt:
        api.stop(record.run)
        raise


def _package(store: Store, record: JobRecord, mirrored: bool) -> bytes:
    """Return a zip file with the job's row and, for a store of its own on the head, what the job will read there."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(encode(job_table(record)))
        if mirrored:
            seed = Store(Path(folder, "store"))
            _seed(seed, store, record)
            contents = kept_files(store, record)
            for each in (each for each in record.files if each["content"] is None):
                seed.volume.write(f"files/{each['sha256']}", contents[each["name"]])
        with zipfile.ZipFile(package := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                archive.write(path, path.relative_to(folder))
    if package.tell() > PACKAGE_BYTES:
        raise InputError(
            f"the workload's files and its stored trials take {package.tell() >> 20:,} MiB, and Ray carries at most "
            f"{PACKAGE_BYTES >> 20}. Use a store on S3, or leave the trials behind with --fresh."
        )
    return package.getvalue()


def _seed(seed: Store, store: Store, record: JobRecord) -> None:
    """Copy the rows that a job builds on. Even a fresh one must know which configs have been found wrong."""
    trials = store.read("trials", workload=record.workload)
    if record.settings["fresh"]:
        trials = trials.filter((pc.field("job") == record.job) | pc.field("status").isin(FAULTS))
    seed.write("trials", "earlier", trials.combine_chunks())
    seed.write("winners", "earlier", store.read("winners", job=record.job))
    earlier = [row for row in store.rows("jobs", workload=record.workload) if row["job"] != record.job]
    for row in earlier:  # Their hashes say what they ran, and their files stay here.
        row["files"] = [each | {"content": None} for each in row["files"]]
    seed.write_rows("jobs", "earlier", earlier)


def survey_cluster(api: JobsApi) -> tuple[list[Node], list[Unusable]]:
    api.check()
    api.submit(name := f"tunefleet-devices-{secrets.token_hex(4)}", ["devices"], None, {})
    nodes, unusable = json.loads(_await("nodes", lambda: api.ending(name), lambda: api.log(name)))
    with contextlib.suppress(TuneError):
        api.delete(name)
    for node in nodes:
        devices = (each | {"facts": DeviceFacts.from_json(each["facts"])} for each in node["devices"])
        node["devices"] = tuple(Device(**each) for each in devices)
    return [Node(**node) for node in nodes], [Unusable(**each) for each in unusable]
