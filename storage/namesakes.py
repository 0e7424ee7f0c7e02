"""Tells the jobs of two workloads with one name apart, where their files have changed over time."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from tunefleet.storage.provenance import Provenance
from tunefleet.workloads.checkout import repository_of
from tunefleet.workloads.model import Workload


def _place_of(path: str | None) -> str | None:
    """Return what is the same for a workload file in all checkouts of its repository, or None if it is gone."""
    if not path or not os.path.isfile(path):
        return None
    file = Path(path).resolve()
    if top := repository_of(file.parent):
        return str(file.relative_to(top))
    return str(file)


class Namesakes:
    """Jobs of one name count as of one workload, unless their files are still there and lie in different places.

    So a history goes on through a move, and through a new checkout for each night.
    """

    def __init__(self, jobs: Iterable[Provenance]) -> None:
        self._places = {path: _place_of(path) for path in {job.path for job in jobs}}
        self._are_several = len(set(self._places.values()) - {None}) > 1

    def workload_of(self, job: Provenance) -> str | None:
        """Return a value that the jobs of one workload share."""
        if not self._are_several:
            return None
        return self._places.get(job.path)


def paths_of_namesakes(jobs: Collection[Provenance], workload: Workload) -> set[str | None]:
    """Return the paths of those of the jobs' workload files that are known to be another workload's."""
    own = _place_of(workload.path)
    if own is None:
        return set()
    # A copy of the workload's folder has the history of the original.
    originals = {job.path for job in jobs if job.source_hash == workload.source_hash}
    return {path for path in {job.path for job in jobs} - originals if _place_of(path) not in (None, own)}
