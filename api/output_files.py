"""Writes exports and reports, and never over a file that must stay."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location, decode
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.named_workloads import latest_of_each_file, workload_file_of
from tunefleet.storage.replacing import replace_file
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Store
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import load_workload

_BEGINNINGS = {
    "winners": rb'\{\s*"(builtin|devices)":',
    "python": rb'"""Tuned configs, written by `tune export`',
    "header": rb"/\* Tuned configs, written by `tune export`",
    "json": rb'\{\s*"winners":',
    "t4": rb'\{\s*"schema_version":',
    "other JSON": rb"[\[{]",
}


def format_of_file(output: Location) -> str | None:
    """Return what an existing file is, as far as its beginning tells, or else "other". An empty one is None."""
    path = Path(os.path.expanduser(output))
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            beginning = file.read(200).removeprefix(codecs.BOM_UTF8).lstrip()
    except OSError as error:
        raise InputError(f"--output: {path} cannot be read: {error.strerror}") from None
    known = (form for form, pattern in _BEGINNINGS.items() if re.match(pattern, beginning))
    return next(known, "other" if beginning else None)


def _spare_other_kinds(output: Location, form: str) -> None:
    """A slip of the name must not cost source code, settings or winners. A winners file is merged, and so read."""
    found = format_of_file(output)
    if found in (None, form) or form == "winners":
        return
    if form in ("python", "header") or found in ("winners", "other JSON"):
        raise InputError(
            f"--output: {output} is there, and is another kind of file. Choose another name, or delete it."
        )


def write_output(
    output: Location, content: bytes, store: Store | None, workload: Workload | None, form: str = ""
) -> Path:
    """A failed write leaves what was there. `form` is the format of an export."""
    path = Path(os.path.expanduser(output))
    try:
        if store:
            _spare_store(path, store)
        if path.is_file():
            _spare_workloads(path, store, workload)
            _spare_other_kinds(path, form)
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            path.write_bytes(content)
        else:
            replace_file(path.resolve(), content)
    except OSError as error:
        raise InputError(f"--output: {path} cannot be written: {error.strerror}") from None
    return path


def _spare_store(path: Path, store: Store) -> None:
    for name in (*SCHEMAS, "metrics", "files"):
        folder = Path(store.volume.url, name).resolve()
        if path.resolve().is_relative_to(folder):
            raise InputError(f"--output: {path} lies among the store's own files. Choose another folder.")


def _spare_workloads(path: Path, store: Store | None, named: Workload | None) -> None:
    """Refuse a file of this workload, or of any that the store knows, even one that cannot be read now."""
    jobs = read_jobs(store) if store else []
    files = [file for record in jobs for file in _files_of(record)]
    if named:
        files += _on_disk(named.bundle, named.bundle.files)
    for record in latest_of_each_file(jobs):
        workload_file = workload_file_of(record)
        if workload_file is None:
            continue
        try:
            bundle = load_workload(workload_file).bundle
        except InputError:
            _spare_mentioned(path, record)
        else:
            files += _on_disk(bundle, bundle.files)
    if any(file.exists() and file.samefile(path) for file in files):
        raise InputError(f"--output: {path} is one of the workload's own files. Choose another name.")


def _on_disk(bundle: Bundle, names: Iterable[str]) -> list[Path]:
    paths = [bundle.on_disk(name) for name in names]
    return [path for path in paths if path]


def _files_of(record: JobRecord) -> Iterator[Path]:
    """Yield the originals of the files that a job has kept, and the outside files that it has read."""
    if record.extra.path:
        bundle = Bundle(folder=Path(record.extra.path).parent)
        yield from _on_disk(bundle, [file["name"] for file in record.files])
    for files in record.extra.depends.values():
        yield from map(Path, files)


def _spare_mentioned(path: Path, record: JobRecord) -> None:
    """A workload that cannot be read may have gained files since its last job. They are named in those that it had."""
    word = path.name
    if path.suffix == ".py":  # An import has no suffix.
        word = path.stem
    for file in _files_of(record):
        is_text = file.is_file() and file.stat().st_size <= limits.SOURCE_FILE_BYTES
        if is_text and word in decode(file.read_bytes()):
            cause = f"{file} names it, and {record.extra.path} cannot be read"
            raise InputError(f"--output: {path} may be one of the workload's own files: {cause}. Choose another name.")
