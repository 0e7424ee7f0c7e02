"""What the name of a workload means beside a winners file. It imports nothing that is slow to load."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.reports.winners.entries import Winners
from tunefleet.workloads.builtin_files import builtin_files

if TYPE_CHECKING:
    from tunefleet.workloads.model import Workload


def names_files(workload: object, winners: Winners) -> bool:
    """A user's workload may have the name of one that is built in."""
    if not isinstance(workload, str | os.PathLike):
        return workload is not None
    path = Path(workload).expanduser()
    is_builtin = winners.builtin and os.fspath(workload).lower() in builtin_files()
    return is_builtin or path.is_file() or any(path.glob("*.toml"))


def require_own_name(workload: "Workload | Location | None", winners: Winners, file: Location) -> None:
    """The name of a workload file that is not there serves too."""
    if workload is None:
        return
    if not isinstance(workload, str | os.PathLike):
        if workload.name != winners.workload:
            raise InputError(f"{file} has the winners of {winners.workload}, not of {workload.name}")
        return
    given = Path(workload)
    if winners.workload not in (os.fspath(workload), given.stem, Path(given.stem).stem):
        raise InputError(f"{file} has the winners of {winners.workload}, and there is no workload {given}")
