"""Reads a workload as a git revision has it. Nothing is checked out."""

import fnmatch
import glob
import os
from pathlib import Path

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.checkout import GitError, git, repository_of
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import read_workload
from tunefleet.workloads.templates import PLACEHOLDER


class NotThenError(InputError):
    """The revision is there, but has no such workload that can be read."""


class _RevisionBundle(Bundle):
    """A file that git does not track, such as generated data, is taken from the working tree.

    The workload file lay in `folder` then, and lies in `folder_now`.
    """

    def __init__(self, folder: Path, folder_now: Path, top: Path, commit: str) -> None:
        super().__init__(folder=folder_now)
        self._folder_now = folder_now
        self._folder = folder
        self._top = top
        self._commit = commit
        self.then = _listed(top, "ls-tree", "-r", "-z", "--name-only", commit)
        self._now = _listed(top, "ls-files", "-z")

    def find(self, path: str, most_bytes: int = limits.BUNDLE_BYTES) -> str | None:
        name = self.name(path)
        if name not in self.files:
            place = Path(os.path.realpath(self._folder / path.replace("\\", "/")))
            if place in self.then:
                blob = f"{self._commit}:{place.relative_to(self._top)}"
                self.files[name] = git(self._top, "cat-file", "blob", blob)
            elif self._is_tracked_now(path):
                return None
        return super().find(path, most_bytes)

    def matching(self, template: str) -> list[str]:
        pattern = os.path.normpath("*".join(map(glob.escape, PLACEHOLDER.split(template)[::2])))
        tracked = fnmatch.filter(self._paths_then(), pattern)
        untracked = [path for path in super().matching(template) if not self._is_tracked_now(path)]
        return sorted({*tracked, *untracked})

    def glob(self, pattern: str) -> list[str]:
        """fnmatch lets `*` match a slash, so this may give more of the tracked files than the folder would."""
        usual = os.path.normpath(pattern).replace("**/", "*")
        alike = [path for path in fnmatch.filter(self._paths_then(), usual) if path.count("../") == usual.count("../")]
        return sorted({*alike, *super().glob(pattern)})

    def _paths_then(self) -> list[str]:
        return [os.path.relpath(place, self._folder) for place in self.then]

    def _is_tracked_now(self, path: str) -> bool:
        return (self._folder_now / path).resolve() in self._now


def _listed(top: Path, *words: str) -> set[Path]:
    return {top / os.fsdecode(name) for name in git(top, *words).split(b"\0") if name}


def _former_path(file: Path, top: Path, commit: str) -> Path:
    """Follow a move that has been committed or staged."""
    listed = git(top, "diff-index", "--cached", "--find-renames", "--diff-filter=R", "--name-status", "-z", commit)
    words = list(map(os.fsdecode, listed.split(b"\0")))
    former = {top / now: top / then for then, now in zip(words[1::3], words[2::3], strict=False)}
    return former.get(file, file)


def _commit_of(revision: str, top: Path, where: str) -> str:
    printed = git(top, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not printed:
        raise InputError(f"{where}: this is neither a file nor a revision. A shallow clone may have to fetch it first.")
    return printed.decode().strip()


def workload_at(workload: Workload, revision: str, where: str) -> Workload:
    """`where` starts the messages."""
    folder = workload.bundle.folder.resolve() if workload.bundle.folder else None
    top = repository_of(folder) if folder else None
    if not folder or not top:
        raise InputError(f"{where}: there is no such file, and {workload.origin} lies in no git repository")
    try:
        commit = _commit_of(revision, top, where)
        file = _former_path(folder / workload.entry, top, commit)
        bundle = _RevisionBundle(file.parent, folder, top, commit)
        if file.resolve() not in bundle.then:
            raise NotThenError(f"{revision} has no {workload.entry}")
        try:
            return read_workload(bundle, bundle.require(file.name, where), f"{workload.origin} at {revision}")
        except InputError as error:
            raise NotThenError(str(error)) from None
    except (GitError, OSError) as error:
        raise InputError(f"{where}: {error}") from None
