"""The device classes that a store has for a workload. A device that is stored under its alias keeps that class."""

from functools import cached_property

from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.store import Store


class StoredClasses:
    """The store is read at the first question, which only a device with an alias brings."""

    def __init__(self, store: Store, workload: str, job: JobRecord) -> None:
        self._store = store
        self._workload = workload
        self._job = job

    def has(self, device_class: str) -> bool:
        return device_class in self._classes

    @cached_property
    def _classes(self) -> set[str]:
        if begun := {study.device_class for study in self._job.extra.studies}:
            return begun
        trials = self._store.read("trials", ["device_class"], workload=self._workload)
        return set(trials["device_class"].unique().to_pylist())
