"""Asks git which commit a workload's files are from. It only reads, and runs no program that a repository names."""

import os
import subprocess
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tunefleet.workloads.model import Workload

_PATIENCE_S = 5.0
_SETTINGS = ("core.fsmonitor=", "core.hooksPath=/dev/null")
_ENVIRONMENT = {
    "GIT_OPTIONAL_LOCKS": "0",  # Otherwise `status` rewrites the index.
    "GIT_LITERAL_PATHSPECS": "1",
    # A partial clone would fetch what it lacks, with a command of its own choice.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
}
_INHERITED = ("GIT_CONFIG_", "GIT_CEILING_DIRECTORIES", "GIT_EXEC_PATH")
"""Of git's variables, the others may name another repository, as they do in a hook."""


class GitError(Exception):
    """git has failed, for this reason."""


@dataclass(frozen=True)
class Checkout:
    """What is unknown is None. So is the `branch` of a detached HEAD, and the `commit` before the first."""

    commit: str | None = None
    branch: str | None = None
    has_own_changes: bool | None = None
    """Whether one of the workload's own files is changed or untracked."""
    changed_beside: tuple[Path, ...] = ()
    """The other tracked files in its folder that are changed."""

    def is_dirty(self, store: str) -> bool | None:
        """What lies in the store does not count, since jobs themselves write that."""
        store_folder = os.path.realpath(store)
        if any(not path.is_relative_to(store_folder) for path in self.changed_beside):
            return True
        return self.has_own_changes


def repository_of(folder: Path) -> Path | None:
    """Return the top of the working tree that a folder lies in. `folder` has no links in it."""
    for candidate in (folder, *folder.parents):
        if os.path.exists(candidate / ".git"):
            return candidate
    return None


def read_checkout(workload: Workload) -> Checkout:
    """Warns, and raises nothing, if git is there and cannot tell."""
    if not workload.bundle.folder:
        return Checkout()
    folder = workload.bundle.folder.resolve()
    top = repository_of(folder)
    if top is None:
        return Checkout()
    commit = None
    branch = None
    try:
        commit = _name(git(top, "rev-parse", "--quiet", "--verify", "HEAD"))
        branch = _name(git(top, "symbolic-ref", "--quiet", "HEAD").removeprefix(b"refs/heads/"))
        own = _own_files(workload, top)
        changed = _changed_files(top, folder, own)
        return Checkout(commit, branch, bool(changed & own), tuple(changed - own))
    except FileNotFoundError:  # git is not installed.
        return Checkout()
    except (GitError, OSError) as error:
        unknown = "whether its files are committed" if commit else "its commit"
        warnings.warn(f"the job does not record {unknown}: {error}", stacklevel=1)
        return Checkout(commit, branch)


def _name(printed: bytes) -> str | None:
    return printed.decode(errors="replace").strip() or None


def _own_files(workload: Workload, top: Path) -> set[Path]:
    paths = map(workload.bundle.on_disk, workload.bundle.files)
    return {path for path in paths if path and path.is_relative_to(top)}


def _changed_files(top: Path, folder: Path, own: set[Path]) -> set[Path]:
    """Of untracked files, only the workload's own count: the folder also gets reports, exports and stores."""
    # git would look into a submodule's files with that one's settings, so only its commit is compared.
    options = ["--porcelain", "-z", "--untracked-files=no", "--no-renames", "--ignore-submodules=dirty"]
    status = git(top, "status", *options, "--", folder, *own, settings=_without_filters(top))
    names = [line[len("XY ") :] for line in status.split(b"\0")]
    if own:
        names += git(top, "ls-files", "-z", "--others", "--exclude-standard", "--", *own).split(b"\0")
    return {top / os.fsdecode(name) for name in names if name}


def _without_filters(top: Path) -> list[str]:
    """Return settings that switch off each filter. git has no option for all, and runs them to compare a file."""
    keys = git(top, "config", "-z", "--name-only", "--get-regexp", r"^filter\.").split(b"\0")
    filters = {os.fsdecode(key).rpartition(".")[0] for key in keys if key}
    settings = []
    for name in filters:
        if "=" in name:
            raise GitError(f"git's {name} cannot be switched off")
        settings += [f"{name}.clean=", f"{name}.process=", f"{name}.required=false"]
    return settings


def git(top: Path, *words: str | Path, settings: Sequence[str] = ()) -> bytes:
    """Return what git prints, which is nothing if what was asked for is not there."""
    command: list[str | Path] = ["git", "-C", top]
    for setting in (*_SETTINGS, *settings):
        command += ["-c", setting]
    try:
        done = subprocess.run(
            [*command, *words], stdin=subprocess.DEVNULL, capture_output=True, env=_environment(), timeout=_PATIENCE_S
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git has not answered in {_PATIENCE_S:g} s") from None
    if done.returncode not in (0, 1):
        first_line = done.stderr.decode(errors="replace").partition("\n")[0]
        raise GitError(f"git says: {first_line}")
    return done.stdout


def _environment() -> dict[str, str]:
    kept = {}
    for name, value in os.environ.items():
        if not name.startswith("GIT_") or name.startswith(_INHERITED):
            kept[name] = value
    return kept | _ENVIRONMENT
