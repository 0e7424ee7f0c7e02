"""Finds the headers from outside a workload that a build may read. NVRTC and hipRTC cannot be asked."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from tunefleet.core.files import stamp_of
from tunefleet.workloads.includes import directives, plain_header

_KNOWN_BY_VERSION = ("cub/", "cuda/", "thrust/", "nv/", "hip/")
"""These come with the compiler, and are many."""


def headers_reached(text: str, folders: Sequence[str]) -> list[str]:
    """Return the files in these folders that the text includes, however indirectly and under whatever condition."""
    found: dict[str, None] = {}
    pending = [(name, folders) for name in _included_by(text)]
    while pending:
        name, searched = pending.pop()
        places = (os.path.normpath(os.path.join(folder, name)) for folder in searched)
        path = next(filter(os.path.isfile, places), None)
        if path and path not in found:
            found[path] = None
            nearby = [os.path.dirname(path), *folders]
            pending += [(other, nearby) for other in _included_by_file(path, stamp_of(path))]
    return list(found)


def _included_by(text: str) -> list[str]:
    headers = [plain_header(rest) for kind, rest in directives(text) if kind == "include"]
    return [header[1:-1] for header in headers if header and not header[1:].startswith(_KNOWN_BY_VERSION)]


@lru_cache(4096)
def _included_by_file(path: str, stamp: str) -> list[str]:
    return _included_by(Path(path).read_text(errors="replace"))
