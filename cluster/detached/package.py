"""The zip file in which a job travels to a cluster's head."""

import io
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pyarrow.compute as pc

from tunefleet.cluster.detached.log_feed import encode
from tunefleet.core.errors import InputError, StoreError
from tunefleet.storage.faults import FAULTS
from tunefleet.storage.jobs import JobRecord, job_table
from tunefleet.storage.kept_workloads import kept_content
from tunefleet.storage.store import Store

_MOST_BYTES = 100 << 20


def pack(store: Store, record: JobRecord) -> bytes:
    """The job's row is in `job`. If the head cannot reach the store, what the job will read is in `store`."""
    package = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(encode(job_table(record)))
        if record.extra.mirrored:
            uploaded = Store(Path(folder, "store"))
            _copy_rows(store, uploaded, record)
            _copy_kept_files(store, uploaded, record)
        with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in Path(folder).rglob("*"):
                if path.is_file():
                    archive.write(path, path.relative_to(folder))
    if package.tell() > _MOST_BYTES:
        raise InputError(
            f"the workload's files and its stored trials take {package.tell() >> 20:,} MiB, and Ray carries at most "
            f"{_MOST_BYTES >> 20}. Use a store on S3, or leave the trials behind with --fresh."
        )
    return package.getvalue()


def _copy_rows(store: Store, uploaded: Store, record: JobRecord) -> None:
    """Copy the rows that a job builds on. Even a fresh one must know which configs have been found wrong."""
    trials = store.read("trials", workload=record.workload)
    is_own = pc.field("job") == record.job
    uploaded.write_alone("trials", record.job, trials.filter(is_own).combine_chunks())
    uploaded.write("winners", record.job, store.read("winners", job=record.job))
    of_other_jobs = trials.filter(~is_own)
    if record.settings["fresh"]:
        of_other_jobs = of_other_jobs.filter(pc.field("status").isin(FAULTS))
    uploaded.write_alone("trials", "earlier", of_other_jobs.combine_chunks())
    other_jobs = [row for row in store.rows("jobs", workload=record.workload) if row["job"] != record.job]
    for row in other_jobs:  # Their hashes say what they ran, and their files stay here.
        row["files"] = [file | {"content": None} for file in row["files"]]
    uploaded.write_rows("jobs", "earlier", other_jobs)


def _copy_kept_files(store: Store, uploaded: Store, record: JobRecord) -> None:
    """Copy those of the job's files that lie beside its row."""
    for file in record.files:
        if file["content"] is not None:
            continue
        name = f"files/{file['sha256']}"
        if not store.volume.exists(name):
            name += ".private"
        with suppress(StoreError):  # A head on which the job has run has the file, and any other says that it is lost.
            uploaded.volume.write(name, kept_content(store, record.job, file))
