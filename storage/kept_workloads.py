"""The workload files that a job keeps in the store, so that it does not depend on the originals."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunefleet.core.errors import StoreError
from tunefleet.search.objectives import Objective
from tunefleet.storage.access import EVERYONE, OWNER, Readers, readers_of
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import restore_workload

_INLINE_BYTES = 256 << 10
_STRATEGY = "/strategy"
"""No workload's file has a name that starts so."""


def keep_files(store: Store, bundle: Bundle) -> list[Row]:
    """Return a row's `files`. Anyone may read the row, so private files are stored beside it, as are large ones."""
    with store.writing():
        return [_keep_file(store, bundle, name) for name in bundle.files]


def _keep_file(store: Store, bundle: Bundle, name: str) -> Row:
    content = bundle.files[name]
    sha256 = bundle.sha256(name)
    readers = _readers(store, bundle.on_disk(name))
    if readers == EVERYONE and len(content) <= _INLINE_BYTES:
        return {"name": name, "sha256": sha256, "content": content}
    put_file(store, sha256, content, readers)
    return {"name": name, "sha256": sha256, "content": None}


def put_file(store: Store, sha256: str, content: bytes, readers: Readers) -> bool:
    """Return whether the store lacked it."""
    place = _place(sha256, readers)
    if _intact_file(store, place, sha256) is not None:
        return False
    store.volume.write(place, content, readers)
    return True


def keep_beside_row(store: Store, record: JobRecord, readers: Readers = EVERYONE) -> dict[str, Any]:
    """Store the files that lie in a job's row beside it too. Return the fields of a row that leaves them out."""
    files = list(record.files)
    settings = dict(record.settings)
    if source := settings.get("strategy_source", "").encode():
        files.append({"name": _STRATEGY, "sha256": hashlib.sha256(source).hexdigest(), "content": source})
        settings["strategy_source"] = ""
    inlined = {file["sha256"]: file["content"] for file in files if file["content"] is not None}
    with store.writing():
        store.each(lambda sha256: put_file(store, sha256, inlined[sha256], readers), list(inlined))
    return {"files": [file | {"content": None} for file in files], "settings": settings}


def take_files(record: JobRecord, other: JobRecord) -> None:
    """Give a job's row the files of another row of that job. Each has the strategy's source in one of two places."""
    record.files = other.files
    record.settings["strategy_source"] = other.settings.get("strategy_source", "")


def keep_strategy(store: Store, file: Path | None, source: str) -> list[Row]:
    """Return the entry of `files` for a strategy's source, if that may not stand in the job's `settings`."""
    if file and not file.is_file():
        file = None
    if not source or _readers(store, file) == EVERYONE:
        return []
    return keep_files(store, Bundle({_STRATEGY: source.encode()}))


def _readers(store: Store, original: Path | None) -> Readers:
    """A bucket has no modes: its policy says who may read it. Values from Python belong to their process's owner."""
    if store.volume.remote:
        return EVERYONE
    if original is None:
        return OWNER
    return readers_of(original, Path(store.volume.url))


def _place(sha256: str, readers: Readers) -> str:
    """Users who have the same private file cannot read each other's copy, so each gets a name of its own."""
    if readers == EVERYONE:
        return f"files/{sha256}"
    if readers.group is None:
        return f"files/{sha256}.user-{os.getuid()}"
    return f"files/{sha256}.group-{readers.group}"


def settings_of(store: Store, record: JobRecord) -> Row:
    """Return a job's settings, with a strategy's source put back if it lies beside the row."""
    settings = dict(record.settings)
    for file in record.files:
        if file["name"] == _STRATEGY:
            settings["strategy_source"] = kept_content(store, record.job, file).decode()
    return settings


def workload_of(store: Store, record: JobRecord) -> Workload:
    own = [file for file in record.files if file["name"] != _STRATEGY]
    contents = {file["name"]: kept_content(store, record.job, file) for file in own}
    workload = restore_workload(contents, record.extra.entry, record.extra.origin)
    workload = replace(workload, objective=Objective.from_json(record.settings.get("objective")))
    return workload.unchecked() if record.settings.get("no_check") else workload


def kept_content(store: Store, job: str, file: Row) -> bytes:
    """Return the content of one of a job's `files`, from its row or from beside it."""
    if file["content"] is not None:
        return bytes(file["content"])
    sha256 = file["sha256"]
    with store.reading():
        if (content := _intact_file(store, f"files/{sha256}", sha256)) is not None:
            return content
        for place in store.volume.starting_with(f"files/{sha256}"):
            content = _intact_file(store, place, sha256)
            if content is not None:
                return content
    cause = f"{store.location}/files/{sha256} is missing or damaged, or is private to another user"
    raise StoreError(f"{file['name']} of job {job} is lost: {cause}. A job with the same file stores it again.")


def _intact_file(store: Store, place: str, sha256: str) -> bytes | None:
    if not store.volume.exists(place):
        return None
    try:
        with store.volume.open(place) as file:
            content: bytes = file.read()
    except PermissionError:
        return None
    if hashlib.sha256(content).hexdigest() != sha256:
        return None
    return content
