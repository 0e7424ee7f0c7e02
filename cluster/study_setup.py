"""Sets a study up for a device class: its space, its identity, and what workers are told of it."""

import zlib

from tunefleet.cluster.settings import Settings
from tunefleet.core.spelling import is_cold
from tunefleet.core.values import Problem
from tunefleet.devices.device import Device
from tunefleet.devices.worker.study_state import SEARCH_SEED, Assignment
from tunefleet.storage.extras import StudyRecord
from tunefleet.storage.rows import identity_of
from tunefleet.workloads.digests import digest
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.spaces import build_space, default_config


def final_seed(job: str) -> int:
    """Return the seed of the inputs on which a job's finalists are checked. It is never that of the search."""
    return 1 + zlib.crc32(job.encode())


class StudySetup:
    """A study that an earlier run of the job has `begun` keeps the identity and the default that it had then."""

    def __init__(
        self,
        job: str,
        workload: Workload,
        settings: Settings,
        problem: Problem,
        device: Device,
        begun: StudyRecord | None = None,
    ) -> None:
        self.instance = Instance(workload, problem, device.facts, is_cold(settings.cache))
        self.space = build_space(self.instance)
        self.default, self.default_notice = default_config(self.instance, self.space)
        if begun and begun.default in self.space:
            self.default = self.space.listed(begun.default)
        # A mistake in the launches or in `work` is raised here, before any trial.
        self.instance.plan(self.default)
        self.instance.rates(self.default, 1.0)
        self.device_class = device.device_class
        if begun:
            self.fingerprint = begun.fingerprint
            self.id = begun.study
        else:
            self.fingerprint = self.instance.fingerprint(device.driver, self.default)
            self.id = f"{job}-{digest([self.fingerprint, self.device_class])[:10]}"
        self.identity = identity_of(
            job=job,
            study=self.id,
            workload=workload.name,
            fingerprint=self.fingerprint,
            device=device.facts.name,
            device_class=self.device_class,
            problem=self.instance.problem,
        )
        self._limits = settings.limits

    def assignment(self) -> Assignment:
        instance = self.instance.for_workers()
        return Assignment(self.id, instance, self.default, self._limits, SEARCH_SEED, final_seed(self.identity["job"]))
