"""Files that a result depends on although they are not the workload's own: headers, libraries, modules and data."""

import hashlib
import os
from functools import lru_cache
from typing import NotRequired, TypedDict

from tunefleet.core.files import stamp_of

_SEARCH_PATHS = ("PYTHONPATH", "CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH")


class Seen(TypedDict):
    """A file as it was read. `via` is the variable whose folders were searched for it, and the name that was sought."""

    sha256: str
    stamp: str
    via: NotRequired[list[str]]


OutsideFiles = dict[str, Seen]
"""By absolute path."""


@lru_cache(4096)
def _sha256(path: str, stamp: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _folders(variable: str) -> list[str]:
    return [os.path.abspath(each) for each in os.environ.get(variable, "").split(os.pathsep) if each]


def as_seen_now(paths: list[str]) -> OutsideFiles:
    files: OutsideFiles = {}
    searched = [(variable, folder) for variable in _SEARCH_PATHS for folder in _folders(variable)]
    for path in filter(os.path.isfile, paths):
        stamp = stamp_of(path)
        files[path] = {"sha256": _sha256(path, stamp), "stamp": stamp}
        for variable, folder in searched:
            if path.startswith(folder + os.sep):
                files[path].setdefault("via", [variable, os.path.relpath(path, folder)])
    return files


def changed_files(files: OutsideFiles, absent_too: bool) -> list[str]:
    """Return those that now have other content on this machine."""
    changed = []
    for path, seen in files.items():
        places = [os.path.join(folder, seen["via"][1]) for folder in _folders(seen["via"][0])] if "via" in seen else []
        place = next(filter(os.path.isfile, places), path)
        if (stamp := stamp_of(place)) != seen["stamp"]:
            sha256 = _sha256(place, stamp)
            if sha256 != seen["sha256"] and (sha256 or absent_too):
                changed.append(path)
    return changed


def conflicts(these: OutsideFiles, those: OutsideFiles) -> list[str]:
    """Return the files that both have seen, with different content."""
    return [path for path in these.keys() & those.keys() if these[path]["sha256"] != those[path]["sha256"]]
