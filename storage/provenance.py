"""Where jobs came from: their labels, commits and files. This reads only what it needs, so it suits thousands."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from tunefleet.core.labels import Labels
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.origins import DATA, LOOKUP
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.outside_files import OutsideFiles, conflicts


@dataclass(frozen=True)
class Provenance:
    """The fields are as in `JobExtra`. The defaults stand for a job whose row is missing."""

    labels: Labels = field(default_factory=dict)
    commit: str | None = None
    branch: str | None = None
    dirty: bool | None = None
    cache: str | None = None
    path: str | None = None
    source_hash: str = ""
    entry_hash: str = ""
    depends: dict[str, OutsideFiles] = field(default_factory=dict)


class Provenances(dict[str, Provenance]):
    """By job."""

    def __missing__(self, job: str) -> Provenance:
        return Provenance()

    def source_hash_of(self, trial: Row) -> str:
        """Return it for a row with `job` and `extra`. It is empty where none was stored."""
        if trial["job"].startswith(LOOKUP):
            return str(json.loads(trial["extra"]).get("origin", {}).get("source_hash", ""))
        return self[trial["job"]].source_hash


def read_provenances(store: Store, winners: list[Row], **wanted: str) -> Provenances:
    """`winners` have `job` and `source_hash`. They give the hash of a job that has stored none."""
    hash_by_job = {row["job"]: row["source_hash"] for row in winners}
    distinct_depends: dict[str, Any] = {}
    provenances = Provenances()
    for row in store.rows("jobs", ["job", "settings", "extra"], **wanted):
        extra = json.loads(row["extra"])
        depends = extra.get("depends", {})
        provenances[row["job"]] = Provenance(
            labels=extra.get("labels", {}),
            commit=extra.get("commit"),
            branch=extra.get("branch"),
            dirty=extra.get("dirty"),
            cache=json.loads(row["settings"]).get("cache", "warm").lower(),
            path=extra.get("path"),
            source_hash=extra.get("source_hash") or hash_by_job.get(row["job"], ""),
            entry_hash=extra.get("entry_hash", ""),
            # Most jobs have read the same hundreds of headers, so they share one list.
            depends=distinct_depends.setdefault(to_json(depends), depends),
        )
    return provenances


def changed_outside_files(
    before: dict[str, OutsideFiles], after: dict[str, OutsideFiles], device_class: str | None = None
) -> list[str]:
    """Return those that two jobs have read with other content: for the data, and for this class or for any."""
    if before is after:
        return []
    changed = set()
    for key in before.keys() & after.keys():
        if key == DATA or device_class in (None, plain_class(key)):
            changed.update(conflicts(before[key], after[key]))
    return sorted(changed)


def read_file_hashes(store: Store, jobs: Collection[str], **wanted: str) -> dict[str, dict[str, str]]:
    """Return, by job, the hashes of the files that it kept."""
    if not jobs:
        return {}
    rows = store.rows("jobs", ["job", "files"], job=sorted(jobs), **wanted)
    return {row["job"]: file_hashes(row["files"]) for row in rows}


def file_hashes(files: list[Row]) -> dict[str, str]:
    """Return them by name, for a job's `files`. One that starts with a slash is a strategy, and not the workload's."""
    return {file["name"]: file["sha256"] for file in files if not file["name"].startswith("/")}


def changed_own_files(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """Return those that were edited, added or removed. Nothing is known of a job that has kept none."""
    if not before or not after:
        return []
    return sorted({name for name, _ in before.items() ^ after.items()})
