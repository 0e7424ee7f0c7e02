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
            if not inline and not store.volume.exists(f"files/{sha256}"):
                store.volume.write(f"files/{sha256}", content)
        entries.append({"name": name, "sha256": sha256, "content": content if inline else None})
    return entries


def kept_files(store: Store, record: JobRecord) -> dict[str, bytes]:
    def content(entry: Row) -> bytes:
        inline = entry["content"]
        return bytes(store.volume.open(f"files/{entry['sha256']}").read() if inline is None else inline)

    try:
        return {each["name"]: content(each) for each in record.files}
    except OSError as error:
        raise StoreError(f"a file of job {record.job} is missing from the store: {error}") from None


def workload_of(store: Store, record: JobRecord) -> Workload:
    return restore_workload(kept_files(store, record), record.extra["entry"], record.extra["origin"])


def stored_workload(name: str, store: Store, job: str | None = None) -> Workload | None:
    """Return a job's workload, by default the latest job's of this name, as its file is now if that is still there."""
    jobs = [each for each in read_jobs(store, workload=name) if each.files and job in (None, each.job)]
    if not jobs:
        return None
    path = jobs[-1].extra.get("path")
    return load_workload(path) if path and Path(path).is_file() else workload_of(store, jobs[-1])
