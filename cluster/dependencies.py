"""Keeps, in a job's row, the outside files that its results depend on."""

from collections.abc import Callable

from tunefleet.core.errors import InputError
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.origins import DATA, IsHere
from tunefleet.workloads.outside_files import OutsideFiles, changed_files, conflicts


class OutdatedError(Exception):
    """Trials that a job has reused were built from files that have changed on the workers since."""


class Dependencies:
    """`on_change` is called when the row has something new."""

    def __init__(self, record: JobRecord, on_change: Callable[[], None]) -> None:
        self.relied_on: dict[str, OutsideFiles] = {}
        """By device class, the files from which the trials that the job reuses were built."""
        self._record = record
        self._on_change = on_change

    def require_unchanged(self, is_here: IsHere) -> None:
        """A job keeps its own files, but not these, so it cannot be resumed once they have changed."""
        for key, files in self._record.extra.depends.items():
            if key != DATA and not is_here(key):
                continue
            if changed := changed_files(files, absent_too=False):
                raise InputError(
                    f"job {self._record.job} depends on {changed[0]}, which has changed. Submit a new job."
                )

    def note(self, key: str, files: OutsideFiles) -> None:
        """`key` is a device class, or DATA. A file counts as it was first seen."""
        extra = self._record.extra
        known = extra.depends.get(key, {})
        new = {path: seen for path, seen in files.items() if path not in known}
        if not new:
            return
        extra.depends = extra.depends | {key: known | new}
        self._on_change()
        if conflicts(new, self.relied_on.get(key, {})):
            raise OutdatedError
