"""The workload files that a job keeps in the store, so that it does not depend on the originals."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from tunefleet.search.errors import StoreError
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.loading import load_workload, restore_workload
from tunefleet.workloads.model import Workload

_INLINE_BYTES = 256 << 10


def keep_files(store: Store, files: Mapping[str, bytes]) -> list[Row]:
    """Return a row's `files`. The row is rewritten at every heartbeat, so large files are stored beside it."""
    entries = []
    for name, content in files.items():
        sha256, inline = hashlib.sha256(content).hexdigest(), len(content) <= _INLINE_BYTES
        with store.writing():
            if not inline and _intact_file(store, sha256) is None:
                store.volume.write(f"files/{sha256}", content)
        entries.append({"name": name, "sha256": sha256, "content": content if inline else None})
    return entries


def kept_files(store: Store, record: JobRecord) -> dict[str, bytes]:
    def beside(sha256: str) -> bytes:
        if (content := _intact_file(store, sha256)) is None:
            cause = f"{store.location}/files/{sha256} is missing or damaged"
            raise StoreError(f"a file of job {record.job} is lost: {cause}. A job with the same file stores it again.")
        return content

    with store.reading():
        return {
            each["name"]: beside(each["sha256"]) if each["content"] is None else each["content"]
            for each in record.files
        }


def _intact_file(store: Store, sha256: str) -> bytes | None:
    if not store.volume.exists(name := f"files/{sha256}"):
        return None
    with store.volume.open(name) as file:
        content: bytes = file.read()
    return content if hashlib.sha256(content).hexdigest() == sha256 else None


def workload_of(store: Store, record: JobRecord) -> Workload:
    return restore_workload(kept_files(store, record), record.extra["entry"], record.extra["origin"])


def stored_workload(name: str, store: Store, job: str | None = None) -> Workload | None:
    """Return a job's workload, by default the latest job's of this name, as its file is now if that is still there."""
    jobs = [each for each in read_jobs(store, workload=name) if each.files and job in (None, each.job)]
    if not jobs:
        return None
    path = jobs[-1].extra.get("path")
    return load_workload(path) if path and Path(path).is_file() else workload_of(store, jobs[-1])
