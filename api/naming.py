"""What the names that a caller gives stand for. It imports nothing that is slow to load."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.reports.winners.entries import Winners, require_workload
from tunefleet.reports.winners.file import is_winners_file
from tunefleet.workloads.builtin_files import builtin_files

if TYPE_CHECKING:
    from tunefleet.workloads.model import Workload


def winners_file_named(store: Location | None) -> Location | None:
    """Return the winners file that `store` or else TUNE_STORE names, or None if that is a store."""
    location = store or os.environ.get("TUNE_STORE")
    return location if is_winners_file(location) else None


def is_workload_path(name: Location) -> bool:
    """A folder counts only if it has a workload file. Any other may share its name with a branch or a workload."""
    path = os.path.expanduser(name)
    return os.path.isfile(path) or (os.path.isdir(path) and any(Path(path).glob("*.toml")))


def names_files(workload: object, winners: Winners) -> bool:
    """A user's workload may have the name of one that is built in."""
    if not isinstance(workload, str | os.PathLike):
        return workload is not None
    is_builtin = winners.builtin and os.fspath(workload).lower() in builtin_files()
    return is_builtin or is_workload_path(workload)


def require_own_name(workload: "Workload | Location | None", winners: Winners, file: Location) -> None:
    """The name of a workload file that is not there serves too."""
    if workload is None:
        return
    if not isinstance(workload, str | os.PathLike):
        require_workload(winners, workload.name, file)
        return
    given = Path(workload)
    if winners.workload not in (os.fspath(workload), given.stem, Path(given.stem).stem):
        raise InputError(f"{file} has the winners of {winners.workload}, and there is no workload {given}")
