"""What stored rows were made from, and whether that is what a workload is now."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.values import Config
from tunefleet.storage.device_classes import driver_of, plain_class
from tunefleet.storage.jobs import JobRecord, job_records
from tunefleet.storage.kept_workloads import kept_files
from tunefleet.storage.remembered import remembered_rows
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.instance import Instance, fingerprint_of
from tunefleet.workloads.model import DeviceFacts, Workload
from tunefleet.workloads.outside_files import OutsideFiles, changed_files, conflicts
from tunefleet.workloads.readers.load import restore_workload
from tunefleet.workloads.spaces import build_space, default_config

IsHere = Callable[[str], bool]
"""Says whether a device class is one of this machine's."""

DATA = "data"
"""In `depends`, the key of the files that made the inputs and answers. The other keys are device classes."""
LOOKUP = "verify-"
"""How the `job` of a lookup's rows starts. They have no job's row, so each carries its own origin."""

_SINGLE_READS = 8
_JOB_COLUMNS = ["job", "workload", "settings", "versions", "extra", "started_at"]


def origin_fields(workload: Workload) -> dict[str, Any]:
    """Return what a job's `extra`, or a lookup's row, says of the files that it ran."""
    return {
        "source_hash": workload.source_hash,
        "entry_hash": workload.file_hashes[workload.entry],
        "edge_sizes": list(workload.edge_sizes),
        "path": workload.path,
    }


@dataclass(frozen=True)
class Origin:
    """`defaults` has each study's default config. One that is not `sure` may depend on files that were not noted."""

    source_hash: str
    entry_hash: str
    edge_sizes: list[Any]
    path: str | None
    depends: dict[str, OutsideFiles]
    defaults: dict[str, Config]
    cache: str
    started_at: datetime
    sure: bool = True


class Origins:
    """With `as_of`, outside files are taken to be as that job found them, and not as they are now.

    A row here has at least `job`, `study`, `fingerprint`, `problem` and `device_class`; a lookup's has `extra` too.
    """

    def __init__(self, store: Store, workload: Workload, is_here: IsHere, as_of: str | None = None) -> None:
        self.facts: dict[str, DeviceFacts] = {}
        """By device class, as far as they are known. A default config may follow from them."""
        self.missing: set[str] = set()
        """The jobs whose rows were needed and not found."""
        self._store, self._workload, self._is_here, self._as_of = store, workload, is_here, as_of
        self._records: dict[str, JobRecord] = {}
        self._has_all, self._reads = False, 0
        self._origins: dict[str, Origin | None] = {}
        self._reread: dict[str, Workload | None] = {}
        self._current: dict[tuple[str, str, str], bool] = {}
        self._changed: dict[tuple[str, str], list[str]] = {}

    def of_job(self, job: str) -> Origin | None:
        if job not in self._origins:
            record = self._record(job)
            self._origins[job] = self._origin(record) if record else None
        return self._origins[job]

    def of(self, row: Row) -> Origin | None:
        if not row["job"].startswith(LOOKUP):
            return self.of_job(row["job"])
        if fields := json.loads(row["extra"]).get("origin"):
            defaults = {row["study"]: fields.pop("default")}
            return Origin(**fields, defaults=defaults, cache="warm", started_at=row["finished_at"])
        return None

    def is_current(self, row: Row) -> bool:
        """Whether the row was made from the files as they are, in either cache mode."""
        key = row["job"], row["study"], row["problem"]
        if key not in self._current:
            origin = self.of(row)
            self._current[key] = (
                origin.source_hash == self._workload.source_hash
                and not self.changed(row)
                and self._has_the_same_answers(origin, row)
                if origin
                else self._has_the_fingerprint(row)
            )
        return self._current[key]

    def is_sure(self, row: Row) -> bool:
        origin = self.of(row)
        return origin.sure if origin else self._is_self_contained

    def is_kin(self, row: Row) -> bool:
        """Whether the row is known to be of some version of this workload. Imported rows count as such."""
        origin, own = self.of(row), self._workload.path
        if not origin or origin.source_hash == self._workload.source_hash:
            return True
        return bool(own and origin.path) and os.path.realpath(own or "") == os.path.realpath(origin.path or "")

    def is_of_a_namesake(self, row: Row) -> bool:
        """Whether it is known to be of another workload. Of one built in Python, or since moved, neither is known."""
        origin = self.of(row)
        return bool(origin and origin.path and os.path.isfile(origin.path) and not self.is_kin(row))

    def changed(self, row: Row) -> list[str]:
        """Return the outside files that are no longer as they were for this row."""
        key = row["job"], plain_class(row["device_class"])
        if key not in self._changed:
            depends = origin.depends if (origin := self.of(row)) else {}
            self._changed[key] = [path for each in (DATA, key[1]) for path in self._differing(depends, each)]
        return self._changed[key]

    def _differing(self, depends: dict[str, OutsideFiles], key: str) -> list[str]:
        if not (files := depends.get(key)):
            return []
        if self._as_of:
            return conflicts(files, then.depends.get(key, {})) if (then := self.of_job(self._as_of)) else []
        if key == DATA:
            # A machine that only uses winners need not have what the reference needs.
            return changed_files(files, absent_too=False)
        if self._is_here(key):
            return changed_files(files, absent_too=True)
        return conflicts(files, self._last_seen.get(key, {}))

    @cached_property
    def _last_seen(self) -> dict[str, OutsideFiles]:
        """Another machine's files are known only from the latest job that has read them."""
        self._read_all()
        seen: dict[str, OutsideFiles] = {}
        for record in sorted(self._records.values(), key=lambda each: each.started_at):
            for key, files in record.extra.get("depends", {}).items():
                seen[key] = seen.get(key, {}) | files
        return seen

    def _has_the_same_answers(self, origin: Origin, row: Row) -> bool:
        """With no reference they are the default config's, and a change of the lists can change that."""
        workload, facts = self._workload, self.facts.get(plain_class(row["device_class"]))
        if not workload.unreferenced or origin.entry_hash == workload.file_hashes[workload.entry]:
            return True
        if facts is None or row["study"] not in origin.defaults:
            return True
        try:
            instance = Instance(workload, json.loads(row["problem"]), facts)
            default, _ = default_config(instance, build_space(instance))
        except InputError:
            return False
        return to_json(default) == to_json(origin.defaults[row["study"]])

    def _has_the_fingerprint(self, row: Row) -> bool:
        """This is all that there is to go by where a job's row is missing."""
        defaults: list[Config | None] = [None]
        if self._workload.unreferenced:
            self._read_all()
            studies = (study for each in self._records.values() for study in each.extra.get("studies", []))
            defaults = list({to_json(study["default"]): study["default"] for study in studies}.values())
        problem, driver = json.loads(row["problem"]), driver_of(row["device_class"])
        return any(
            row["fingerprint"] == fingerprint_of(self._workload, problem, driver, default, cold)
            for default in defaults
            for cold in (False, True)
        )

    def _record(self, job: str) -> JobRecord | None:
        if job not in self._records and not self._has_all:
            self._reads += 1
            if self._reads > _SINGLE_READS:
                self._read_all()
            else:
                self._records |= self._read(job=job)
        if job not in self._records:
            self.missing.add(job)
        return self._records.get(job)

    def _read_all(self) -> None:
        if not self._has_all:
            self._records, self._has_all = self._records | self._read(workload=self._workload.name), True

    def _read(self, **wanted: str) -> dict[str, JobRecord]:
        """Return jobs without their files."""
        rows = remembered_rows(self._store, "jobs", _JOB_COLUMNS, **wanted)
        return {each.job: each for each in job_records(row | {"files": []} for row in rows)}

    def _origin(self, record: JobRecord) -> Origin | None:
        extra = record.extra
        origin = Origin(
            source_hash=extra.get("source_hash", ""),
            entry_hash=extra.get("entry_hash", ""),
            edge_sizes=extra.get("edge_sizes", []),
            path=extra.get("path"),
            depends=extra.get("depends", {}),
            defaults={each["study"]: each["default"] for each in extra.get("studies", [])},
            cache=record.settings["cache"].lower(),
            started_at=record.started_at,
        )
        if origin.source_hash:
            return origin
        files = [each for row in self._store.rows("jobs", ["files"], job=record.job)[:1] for each in row["files"]]
        return self._from_kept_files(origin, replace(record, files=files)) if files else None

    def _from_kept_files(self, origin: Origin, record: JobRecord) -> Origin | None:
        """A job that has stored no hash is compared by the files that it kept."""
        workload, hashes = self._workload, {each["name"]: each["sha256"] for each in record.files}
        entry, entry_hash = record.extra["entry"], hashes.pop(record.extra["entry"])
        needed = {name: each for name, each in workload.file_hashes.items() if name != workload.entry}
        if not needed.items() <= hashes.items():
            return origin
        if entry_hash not in self._reread and entry_hash != workload.file_hashes[workload.entry]:
            try:
                kept = kept_files(self._store, replace(record, files=[e for e in record.files if e["name"] == entry]))
                files = {name: workload.bundle.files[name] for name in needed} | kept
                self._reread[entry_hash] = restore_workload(files, entry, workload.origin)
            except InputError:
                self._reread[entry_hash] = None
            except TuneError:
                return None
        if (then := self._reread.get(entry_hash, workload)) is None:
            return origin
        sure = self._is_self_contained and hashes.keys() == needed.keys()
        return replace(
            origin, source_hash=then.source_hash, entry_hash=entry_hash, edge_sizes=list(then.edge_sizes), sure=sure
        )

    @cached_property
    def _is_self_contained(self) -> bool:
        from tunefleet.workloads.self_contained import is_self_contained

        return is_self_contained(self._workload)
