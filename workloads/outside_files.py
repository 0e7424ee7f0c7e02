"""Files that a result depends on although they are not the workload's own: headers, libraries, modules and data."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from typing import NotRequired, TypedDict

from tunefleet.core.files import stamp_of

_SEARCH_PATHS = (
    "PYTHONPATH",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "PATH",
)


class Seen(TypedDict):
    """A file as it was read. `via` is the variable whose folders were searched for it, and the name that was sought."""

    sha256: str
    stamp: str
    via: NotRequired[list[str]]


OutsideFiles = dict[str, Seen]
"""By absolute path. `$NAME` stands for an environment variable, and `package NAME` for a Python package."""

_PACKAGE = "package "


@lru_cache(4096)
def _sha256(path: str, stamp: str) -> str:
    """It is empty if the file cannot be read. `stamp` keeps the cache from answering for a file that has changed."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _folders(variable: str) -> list[str]:
    folders = os.environ.get(variable, "").split(os.pathsep)
    return [os.path.abspath(folder) for folder in folders if folder]


def as_seen_now(paths: list[str]) -> OutsideFiles:
    """Paths that are no files are left out."""
    searched = {variable: _folders(variable) for variable in _SEARCH_PATHS}
    files: OutsideFiles = {}
    for path in filter(os.path.isfile, paths):
        stamp = stamp_of(path)
        files[path] = {"sha256": _sha256(path, stamp), "stamp": stamp}
        if via := _found_via(path, searched):
            files[path]["via"] = via
    return files


def variables_as_seen_now(names: Iterable[str]) -> OutsideFiles:
    """Only a hash of each value is kept, since it may be a secret."""
    return {f"${name}": {"sha256": _hash_of_variable(name), "stamp": ""} for name in names}


def _hash_of_variable(name: str) -> str:
    return hashlib.sha256(ascii(os.environ.get(name)).encode()).hexdigest()


def packages_as_seen_now(names: Iterable[str]) -> OutsideFiles:
    """A package is known by its version, wherever it is installed."""
    return {_PACKAGE + name: {"sha256": _version_of(name), "stamp": ""} for name in names}


def _version_of(package: str) -> str:
    """It is empty if the package is not installed."""
    from importlib.metadata import PackageNotFoundError, version  # It is slow to import.

    try:
        return version(package)
    except PackageNotFoundError:
        return ""


def _found_via(path: str, searched: dict[str, list[str]]) -> list[str] | None:
    for variable, folders in searched.items():
        for folder in folders:
            if path.startswith(folder + os.sep):
                return [variable, os.path.relpath(path, folder)]
    return None


def changed_files(files: OutsideFiles, absent_too: bool) -> list[str]:
    """Return those that now have other content on this machine."""
    changed = []
    for path, seen in files.items():
        if path.startswith("$"):
            if _hash_of_variable(path[1:]) != seen["sha256"]:
                changed.append(path)
            continue
        sha256 = _content_now(path, seen)
        if sha256 != seen["sha256"] and (sha256 or absent_too):
            changed.append(path)
    return changed


def _content_now(path: str, seen: Seen) -> str:
    if path.startswith(_PACKAGE):
        return _version_of(path.removeprefix(_PACKAGE))
    place = _place_now(path, seen)
    stamp = stamp_of(place)
    if stamp == seen["stamp"]:
        return seen["sha256"]
    return _sha256(place, stamp)


def _place_now(path: str, seen: Seen) -> str:
    """A file that was found through a variable is sought through it again, since that may have another value."""
    if "via" in seen:
        variable, name = seen["via"]
        for folder in _folders(variable):
            place = os.path.join(folder, name)
            if os.path.isfile(place):
                return place
    return path


def conflicts(these: OutsideFiles, those: OutsideFiles) -> list[str]:
    """Return the files that both have seen, with different content."""
    return [path for path in these.keys() & those.keys() if these[path]["sha256"] != those[path]["sha256"]]
