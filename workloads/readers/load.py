"""Finds a workload by its name or path, and reads it."""

import os
from collections.abc import Mapping
from pathlib import Path

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.files import Location, require_text
from tunefleet.workloads.builtin_files import builtin_files
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.languages import BUILT_IN
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.toml import read_toml


def load_workload(name: Location) -> Workload:
    """Read a built-in workload, a workload file in TOML or T1, or the only workload file in a folder."""
    origin = os.fspath(name)
    path = _locate(origin)
    bundle = Bundle(folder=path.parent)
    entry = bundle.require(path.name, origin, limits.WORKLOAD_FILE_BYTES)
    return read_workload(bundle, entry, origin)


def as_workload(workload: Workload | Location) -> Workload:
    if isinstance(workload, Workload):
        return workload
    return load_workload(workload)


def restore_workload(files: Mapping[str, bytes], entry: str, origin: str) -> Workload:
    """Read a workload from the files that a job kept."""
    bundle = Bundle(files)
    return read_workload(bundle, bundle.find(entry) or entry, origin)


def read_workload(bundle: Bundle, entry: str, origin: str) -> Workload:
    require_text(bundle.files[entry], origin)
    is_json = entry.lower().endswith(".json") or bundle.text(entry).lstrip().startswith("{")
    if is_json:
        from tunefleet.workloads.readers.t1 import read_t1

        return read_t1(bundle, entry, origin)
    return read_toml(bundle, entry, origin)


def _locate(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    builtins = builtin_files()
    try:
        if path.is_file():
            _refuse_kernel(path, name)
            return path
        if name.lower() in builtins:
            return builtins[name.lower()]
        if path.is_dir():
            inside = list(path.glob("*.toml"))
            if len(inside) == 1:
                return inside[0]
        beside = [str(neighbour) for neighbour in path.parent.glob("*.toml")]
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}") from None
    raise InputError(
        f"{name!r} is neither a workload file nor a built-in workload. {suggest(name, [*builtins, *beside])}"
    )


def _refuse_kernel(path: Path, name: str) -> None:
    """Only the built-in languages are asked, since a search for plug-ins would slow every load down."""
    if any(path.suffix.lower() in language.suffixes for language in BUILT_IN.values()):
        raise InputError(f"{name} is a kernel. Name the workload file that describes it; `tune init` writes one.")
