"""The folder in which a user's builds lie, with small notes of what was slow to find out."""

import contextlib
import json
import os
import stat
import tempfile
from pathlib import Path
from typing import Any

from tunefleet.core.errors import TuneError
from tunefleet.storage.flocks import lacks_flock
from tunefleet.storage.replacing import replace_file
from tunefleet.workloads.digests import digest

_OWN = "tunefleet-cache"
_MARK = "CACHEDIR.TAG"
_MARK_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n# tunefleet made this folder, and deletes from it.\n"


def cache_folder() -> Path:
    """Return a private folder that is marked as ours. What lies around it may be the user's, and is never touched."""
    parent = _parent_folder()
    folder = parent / _OWN
    try:
        for path in (parent, folder):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            _require_own(path)
        if not (folder / _MARK).exists():
            _mark(folder)
    except OSError as error:
        raise TuneError(f"the build cache {folder} cannot be made: {error.strerror}. Set TUNE_CACHE_DIR.") from None
    if lacks_flock(folder / _MARK):
        raise TuneError(
            f"the build cache {folder} lies on a file system that has no locks. Set TUNE_CACHE_DIR to a local disk."
        )
    return folder


def _parent_folder() -> Path:
    if chosen := os.environ.get("TUNE_CACHE_DIR"):
        return Path(chosen).absolute()
    if base := os.environ.get("XDG_CACHE_HOME"):
        return Path(base, "tunefleet")
    return Path(tempfile.gettempdir(), f"tunefleet-cache-{os.getuid()}")


def _require_own(folder: Path) -> None:
    """The cache holds code, so nobody else may be able to write to it."""
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & stat.S_IWOTH:
        raise TuneError(f"the build cache {folder} can be written by other users. Set TUNE_CACHE_DIR to your own.")


def _mark(folder: Path) -> None:
    found = os.listdir(folder)
    if found and not (folder / _MARK).exists():  # Another process may have marked it just now.
        raise TuneError(f"{folder} holds files that tunefleet did not write. Set TUNE_CACHE_DIR to another folder.")
    folder.chmod(0o700)
    (folder / _MARK).write_text(_MARK_TEXT)


def note_file(question: Any, ending: str = ".json") -> Path:
    return cache_folder() / "notes" / f"{digest(question)}{ending}"


def recall(question: Any) -> Any:
    """Return the answer that `remember` was last given for this question, or None."""
    try:
        return json.loads(note_file(question).read_bytes())
    except (TuneError, OSError, ValueError):
        return None


def remember(question: Any, answer: Any) -> None:
    """Both are JSON values. A note only saves time, so one that cannot be written is dropped."""
    with contextlib.suppress(TuneError, OSError):
        replace_file(note_file(question), json.dumps(answer).encode())
