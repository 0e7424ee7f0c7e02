"""Writes exports and reports, and never over a file that must stay."""

import os
from collections.abc import Iterator
from pathlib import Path

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location, decode
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.named_workloads import latest_of_each_file
from tunefleet.storage.replacing import replace_file
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Store
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import load_workload


def write_output(output: Location, content: bytes, store: Store, workload: Workload | None) -> Path:
    """A failed write leaves what was there."""
    path = Path(os.path.expanduser(output))
    try:
        if any(path.resolve().is_relative_to(Path(store.volume.url, each).resolve()) for each in (*SCHEMAS, "files")):
            raise InputError(f"--output: {path} lies among the store's own files. Choose another folder.")
        if path.is_file():
            _spare_workloads(path, store, workload)
        if path.exists() and not path.is_file():
            path.write_bytes(content)
        else:
            replace_file(path.resolve(), content)
    except OSError as error:
        raise InputError(f"--output: {path} cannot be written: {error.strerror}") from None
    return path


def _spare_workloads(path: Path, store: Store, named: Workload | None) -> None:
    """Refuse a file of this workload, or of any that the store knows, even one that cannot be read now."""
    jobs = read_jobs(store)
    own = [each for record in jobs for each in _files_of(record)]
    workloads = [named] if named else []
    for record in latest_of_each_file(jobs):
        if os.path.isfile(entry := record.extra.get("path") or ""):
            try:
                workloads.append(load_workload(entry))
            except InputError:
                _spare_mentioned(path, record)
    own += [each.bundle.on_disk(name) for each in workloads for name in each.bundle.files]
    if any(each and each.exists() and each.samefile(path) for each in own):
        raise InputError(f"--output: {path} is one of the workload's own files. Choose another name.")


def _files_of(record: JobRecord) -> Iterator[Path | None]:
    if entry := record.extra.get("path"):
        bundle = Bundle(folder=Path(entry).parent)
        yield from (bundle.on_disk(each["name"]) for each in record.files)
    for files in record.extra.get("depends", {}).values():
        yield from map(Path, files)


def _spare_mentioned(path: Path, record: JobRecord) -> None:
    """A workload that cannot be read may have gained files since its last job. They are named in those that it had."""
    word = path.stem if path.suffix == ".py" else path.name
    for file in filter(None, _files_of(record)):
        is_text = file.is_file() and file.stat().st_size <= limits.SOURCE_FILE_BYTES
        if is_text and word in decode(file.read_bytes()):
            cause = f"{file} names it, and {record.extra['path']} cannot be read"
            raise InputError(f"--output: {path} may be one of the workload's own files: {cause}. Choose another name.")
