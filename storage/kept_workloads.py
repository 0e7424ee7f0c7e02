"""The workload files that a job keeps in the store, so that it does not depend on the originals."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from tunefleet.core.errors import StoreError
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
    """Return a row's `files`. Anyone may read the row, and it is rewritten at every heartbeat.

    So files that are private or large are stored beside it.
    """
    entries = []
    for name, content in bundle.files.items():
        with store.writing():
            sha256, readers = hashlib.sha256(content).hexdigest(), _readers(store, bundle, name)
            inline = readers == EVERYONE and len(content) <= _INLINE_BYTES
            if not inline and _intact_file(store, place := _place(sha256, readers), sha256) is None:
                store.volume.write(place, content, readers)
        entries.append({"name": name, "sha256": sha256, "content": content if inline else None})
    return entries


def keep_strategy(store: Store, file: Path | None, source: str) -> list[Row]:
    """Return the entry of `files` for a strategy's source, if that may not stand in the job's `settings`."""
    readers = readers_of(file, Path(store.volume.url)) if file and file.is_file() else OWNER
    if not source or store.volume.remote or readers == EVERYONE:
        return []
    return keep_files(store, Bundle({_STRATEGY: source.encode()}))


def settings_of(store: Store, record: JobRecord) -> Row:
    private = replace(record, files=[each for each in record.files if each["name"] == _STRATEGY])
    source = kept_files(store, private).get(_STRATEGY)
    return record.settings | ({"strategy_source": source.decode()} if source else {})


def _readers(store: Store, bundle: Bundle, name: str) -> Readers:
    """A bucket has no modes: its policy says who may read it. Values from Python belong to their process's owner."""
    if store.volume.remote:
        return EVERYONE
    source = bundle.on_disk(name)
    return readers_of(source, Path(store.volume.url)) if source else OWNER


def _place(sha256: str, readers: Readers) -> str:
    """Users who have the same private file cannot read each other's copy, so each gets a name of its own."""
    if readers == EVERYONE:
        return f"files/{sha256}"
    return f"files/{sha256}.user-{os.getuid()}" if readers.group is None else f"files/{sha256}.group-{readers.group}"


def kept_files(store: Store, record: JobRecord) -> dict[str, bytes]:
    def beside(name: str, sha256: str) -> bytes:
        for place in store.volume.starting_with(f"files/{sha256}"):
            if (content := _intact_file(store, place, sha256)) is not None:
                return content
        cause = f"{store.location}/files/{sha256} is missing or damaged, or is private to another user"
        raise StoreError(f"{name} of job {record.job} is lost: {cause}. A job with the same file stores it again.")

    with store.reading():
        return {
            each["name"]: beside(each["name"], each["sha256"]) if each["content"] is None else each["content"]
            for each in record.files
        }


def _intact_file(store: Store, place: str, sha256: str) -> bytes | None:
    if not store.volume.exists(place):
        return None
    try:
        with store.volume.open(place) as file:
            content: bytes = file.read()
    except PermissionError:
        return None
    return content if hashlib.sha256(content).hexdigest() == sha256 else None


def workload_of(store: Store, record: JobRecord) -> Workload:
    own = replace(record, files=[each for each in record.files if each["name"] != _STRATEGY])
    return restore_workload(kept_files(store, own), record.extra["entry"], record.extra["origin"])
