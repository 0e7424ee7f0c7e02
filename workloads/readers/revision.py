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


class _RevisionBundle(Bundle):
    """A file that git does not track, such as generated data, is taken from the working tree."""

    def __init__(self, folder: Path, top: Path, commit: str) -> None:
        super().__init__(folder=folder)
        self._folder = folder
        self._top = top
        self._commit = commit
        self.then = _listed(top, "ls-tree", "-r", "-z", "--name-only", commit)
        self._now = _listed(top, "ls-files", "-z")

    def find(self, path: str, most_bytes: int = limits.BUNDLE_BYTES) -> str | None:
        place = Path(os.path.realpath(self._folder / path.replace("\\", "/")))
        if self.name(path) not in self.files and place in self.then:
            blob = f"{self._commit}:{place.relative_to(self._top)}"
            self.files[self.name(path)] = git(self._top, "cat-file", "blob", blob)
        elif place in self._now and place not in self.then:
            return None
        return super().find(path, most_bytes)

    def matching(self, template: str) -> list[str]:
        pattern = os.path.normpath("*".join(map(glob.escape, PLACEHOLDER.split(template)[::2])))
        tracked = fnmatch.filter([os.path.relpath(place, self._folder) for place in self.then], pattern)
        untracked = [path for path in super().matching(template) if (self._folder / path).resolve() not in self._now]
        return sorted({*tracked, *untracked})

    def glob(self, pattern: str) -> list[str]:
        """fnmatch lets `*` match a slash, so this may give more of the tracked files than the folder would."""
        tracked = [os.path.relpath(place, self._folder) for place in self.then]
        usual = os.path.normpath(pattern).replace("**/", "*")
        alike = [path for path in fnmatch.filter(tracked, usual) if path.count("../") == usual.count("../")]
        return sorted({*alike, *super().glob(pattern)})


def _listed(top: Path, *words: str) -> set[Path]:
    return {top / os.fsdecode(name) for name in git(top, *words).split(b"\0") if name}


def workload_at(workload: Workload, revision: str, where: str) -> Workload:
    """`where` starts the messages."""
    folder = workload.bundle.folder.resolve() if workload.bundle.folder else None
    top = repository_of(folder) if folder else None
    if not folder or not top:
        raise InputError(f"{where}: there is no such file, and {workload.origin} lies in no git repository")
    try:
        commit = (
            git(top, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
        )
        if not commit:
            raise InputError(
                f"{where}: this is neither a file nor a revision. A shallow clone may have to fetch it first."
            )
        bundle = _RevisionBundle(folder, top, commit)
        if (folder / workload.entry).resolve() not in bundle.then:
            raise InputError(f"{where}: that revision has no {workload.entry}")
        return read_workload(bundle, bundle.require(workload.entry, where), f"{workload.origin} at {revision}")
    except (GitError, OSError) as error:
        raise InputError(f"{where}: {error}") from None
