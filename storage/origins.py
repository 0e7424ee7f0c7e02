"""What stored rows were made from, and whether that is what a workload is now."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.values import Config
from tunefleet.storage.device_classes import driver_of, plain_class
from tunefleet.storage.extras import LookupSources, Sources
from tunefleet.storage.jobs import JobRecord, job_record
from tunefleet.storage.kept_workloads import kept_content
from tunefleet.storage.remembered import remembered_rows
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance, fingerprint_of
from tunefleet.workloads.model import Workload
from tunefleet.workloads.outside_files import OutsideFiles, changed_files, conflicts
from tunefleet.workloads.readers.load import restore_workload
from tunefleet.workloads.spaces import build_space, default_config

IsHere = Callable[[str], bool]
"""Says whether a device class is one of this machine's."""

DATA = "data"
"""In `depends`, the key of the files that made the inputs and answers. The other keys are device classes."""
LOOKUP = "verify-"
"""How the `job` of a lookup's rows starts. They have no job's row, so each carries its own origin."""

SINGLE_READS = 8
"""After this many jobs, problems or configs have been read one by one, it is quicker to read all of the workload's."""
_JOB_COLUMNS = ["job", "workload", "settings", "versions", "extra", "started_at", "heartbeat_at"]


@dataclass(frozen=True)
class Origin:
    """`defaults` has each study's default config. One that is not `sure` may depend on files that were not noted.

    The fields before `defaults` are as in `Sources`.
    """

    source_hash: str
    entry_hash: str
    edge_sizes: list[Any]
    path: str | None
    depends: dict[str, OutsideFiles]
    defaults: dict[str, Config]
    cache: str
    sure: bool = True
    is_unchecked: bool = False

    @classmethod
    def of(cls, sources: Sources, defaults: dict[str, Config], cache: str) -> "Origin":
        return cls(
            sources.source_hash, sources.entry_hash, sources.edge_sizes, sources.path, sources.depends, defaults, cache
        )


class Origins:
    """With `as_of`, outside files are taken to be as that job found them, and not as they are now.

    A row here has at least `job`, `study`, `fingerprint`, `problem` and `device_class`; a lookup's has `extra` too.
    """

    def __init__(self, store: Store, workload: Workload, is_here: IsHere, as_of: str | None = None) -> None:
        self.facts: dict[str, DeviceFacts] = {}
        """By device class, as far as they are known. A default config may follow from them."""
        self.missing: set[str] = set()
        """The jobs whose rows were needed and not found."""
        self._store = store
        self._workload = workload
        self._is_here = is_here
        self._as_of = as_of
        self._records: dict[str, JobRecord] = {}
        self._has_all_records = False
        self._single_reads = 0
        self._by_job: dict[str, Origin | None] = {}
        self._earlier_versions: dict[str, Workload | None] = {}
        """By the hash of their workload file."""
        self._current: dict[tuple[str, str, str], bool] = {}
        self._changed: dict[tuple[str, str], list[str]] = {}

    def of_job(self, job: str) -> Origin | None:
        if job not in self._by_job:
            self._by_job[job] = self._read_origin(job)
        return self._by_job[job]

    def of(self, row: Row) -> Origin | None:
        if not row["job"].startswith(LOOKUP):
            return self.of_job(row["job"])
        stored = json.loads(row["extra"]).get("origin")
        if not stored:
            return None
        sources = LookupSources.model_validate(stored)
        return Origin.of(sources, {row["study"]: sources.default}, "warm")

    def is_current(self, row: Row) -> bool:
        """Whether the row was made from the files as they are, in either cache mode."""
        key = (row["job"], row["study"], row["problem"])
        if key not in self._current:
            self._current[key] = self._is_current(row)
        return self._current[key]

    def _is_current(self, row: Row) -> bool:
        origin = self.of(row)
        if origin is None:
            return self._has_the_fingerprint(row)
        if origin.source_hash != self._workload.source_hash or self.changed(row):
            return False
        if self._workload.common_files and not self._has_the_fingerprint(row):  # It covers the problem's own files.
            return False
        return self._has_the_same_answers(origin, row)

    def is_sure(self, row: Row) -> bool:
        """Whether all the files that the row depends on are known."""
        origin = self.of(row)
        return origin.sure if origin else self._is_self_contained

    def is_kin(self, row: Row) -> bool:
        """Whether the row is known to be of some version of this workload. Imported rows count as such."""
        origin = self.of(row)
        if origin is None or origin.source_hash == self._workload.source_hash:
            return True
        own_path = self._workload.path
        if not own_path or not origin.path:
            return False
        return os.path.realpath(own_path) == os.path.realpath(origin.path)

    def is_of_a_namesake(self, row: Row) -> bool:
        """Whether it is known to be of another workload. Of one built in Python, or since moved, neither is known."""
        origin = self.of(row)
        if origin is None or not origin.path:
            return False
        return os.path.isfile(origin.path) and not self.is_kin(row)

    def is_unchecked(self, row: Row) -> bool:
        """Whether its outputs were not compared although the workload's are, so that it serves for nothing."""
        origin = self.of(row)
        return bool(origin and origin.is_unchecked) and not self._workload.check.is_off

    def changed(self, row: Row) -> list[str]:
        """Return the outside files that are no longer as they were for this row."""
        device_class = plain_class(row["device_class"])
        key = (row["job"], device_class)
        if key not in self._changed:
            origin = self.of(row)
            self._changed[key] = self._differing(origin, DATA) + self._differing(origin, device_class)
        return self._changed[key]

    def _differing(self, origin: Origin | None, key: str) -> list[str]:
        """`key` is a device class, or DATA."""
        if origin is None or not origin.depends.get(key):
            return []
        files = origin.depends[key]
        if self._as_of:
            then = self.of_job(self._as_of)
            if then is None:
                return []
            return conflicts(files, then.depends.get(key, {}))
        if key == DATA:
            # A machine that only uses winners need not have what the reference needs.
            return changed_files(files, absent_too=False)
        if self._is_here(key):
            return changed_files(files, absent_too=True)
        return conflicts(files, self._last_seen.get(key, {}))

    @cached_property
    def _last_seen(self) -> dict[str, OutsideFiles]:
        """Another machine's files are known only from the latest job that has read them."""
        self._read_all_records()
        seen: dict[str, OutsideFiles] = {}
        for record in sorted(self._records.values(), key=lambda record: record.started_at):
            for key, files in record.extra.depends.items():
                seen[key] = seen.get(key, {}) | files
        return seen

    def _has_the_same_answers(self, origin: Origin, row: Row) -> bool:
        """With no reference they are the default config's, and a change of the lists can change that."""
        workload = self._workload
        if workload.call_of or not workload.needs_default or origin.entry_hash == workload.file_hashes[workload.entry]:
            return True
        facts = self.facts.get(plain_class(row["device_class"]))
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
        problem = json.loads(row["problem"])
        driver = driver_of(row["device_class"])
        for default in self._possible_defaults():
            for cold in (False, True):
                with suppress(InputError):  # A file that the problem names may be gone.
                    if row["fingerprint"] == fingerprint_of(self._workload, problem, driver, default, cold):
                        return True
        return False

    def _possible_defaults(self) -> list[Config | None]:
        """A fingerprint covers the default config where that gives the answers. It may be that of any stored study."""
        if not self._workload.needs_default:
            return [None]
        self._read_all_records()
        distinct: dict[str, Config | None] = {}
        for record in self._records.values():
            for study in record.extra.studies:
                distinct[to_json(study.default)] = study.default
        return list(distinct.values())

    def _record(self, job: str) -> JobRecord | None:
        if job not in self._records and not self._has_all_records:
            self._single_reads += 1
            if self._single_reads > SINGLE_READS:
                self._read_all_records()
            else:
                self._read_records(job=job, workload=self._workload.name)
        if job not in self._records:
            self.missing.add(job)
        return self._records.get(job)

    def _read_all_records(self) -> None:
        if not self._has_all_records:
            self._read_records(workload=self._workload.name)
            self._has_all_records = True

    def _read_records(self, **wanted: str) -> None:
        """Read jobs without their files."""
        rows = remembered_rows(self._store, "jobs", _JOB_COLUMNS, **wanted)
        for row in sorted(rows, key=lambda row: row["heartbeat_at"]):
            self._records[row["job"]] = job_record(row | {"files": []})

    def _read_origin(self, job: str) -> Origin | None:
        record = self._record(job)
        if record is None:
            return None
        defaults = {study.study: study.default for study in record.extra.studies}
        origin = Origin.of(record.extra, defaults, record.settings["cache"].lower())
        if origin.source_hash:
            return replace(origin, is_unchecked=bool(record.settings.get("no_check")))
        rows = self._store.rows("jobs", ["files"], job=job)
        if not rows or not rows[0]["files"]:
            return None
        return self._from_kept_files(origin, replace(record, files=rows[0]["files"]))

    def _from_kept_files(self, origin: Origin, record: JobRecord) -> Origin | None:
        """A job that has stored no hash is compared by the files that it kept. If they differ, it gets none."""
        workload = self._workload
        kept_hashes = {file["name"]: file["sha256"] for file in record.files}
        entry_hash = kept_hashes.pop(record.extra.entry)
        needed_hashes = dict(workload.file_hashes)
        del needed_hashes[workload.entry]
        if not needed_hashes.items() <= kept_hashes.items():
            return origin
        try:
            then = self._version_with_entry(record, entry_hash)
        except TuneError:  # The job's workload file is lost.
            return None
        if then is None:
            return origin
        sure = self._is_self_contained and kept_hashes.keys() == needed_hashes.keys()
        return replace(
            origin, source_hash=then.source_hash, entry_hash=entry_hash, edge_sizes=list(then.edge_sizes), sure=sure
        )

    def _version_with_entry(self, record: JobRecord, entry_hash: str) -> Workload | None:
        """Return the workload that a job's workload file makes with today's other files, or None if it is invalid."""
        workload = self._workload
        if entry_hash == workload.file_hashes[workload.entry]:
            return workload
        if entry_hash not in self._earlier_versions:
            entry = record.extra.entry
            kept = {file["name"]: file for file in record.files}
            files = dict(workload.bundle.files)
            del files[workload.entry]
            files[entry] = kept_content(self._store, record.job, kept[entry])
            try:
                self._earlier_versions[entry_hash] = restore_workload(files, entry, workload.origin)
            except InputError:
                self._earlier_versions[entry_hash] = None
        return self._earlier_versions[entry_hash]

    @cached_property
    def _is_self_contained(self) -> bool:
        from tunefleet.workloads.self_contained import is_self_contained

        return is_self_contained(self._workload)
