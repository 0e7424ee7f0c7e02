"""Sets a study up for a device class: its space, its identity, and the data that workers need."""

import zlib
from collections.abc import Callable
from functools import lru_cache

from tunefleet.cluster.settings import Settings, is_cold
from tunefleet.devices.device import Device
from tunefleet.devices.station import Assignment, FinalData
from tunefleet.storage.rows import identity_of
from tunefleet.workloads.dataset import Dataset, make_dataset
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload, digest
from tunefleet.workloads.problems import expand_problems
from tunefleet.workloads.spaces import build_space, default_config

SEARCH_SEED = 0
"""Every job searches on the same inputs, so that its trials can be compared with stored ones."""

Datasets = Callable[[int, int], Dataset]
"""Gives the data for a job's problem, by the problem's position and a seed."""


def shared_datasets(workload: Workload, settings: Settings) -> Datasets:
    """Data depends on no device, so it is made once for all workers and device classes."""
    return lru_cache(4)(lambda problem, seed: make_dataset(Instance(workload, settings.problems[problem]), seed))


class StudySetup:
    def __init__(
        self, job: str, workload: Workload, settings: Settings, problem: int, device: Device, datasets: Datasets
    ) -> None:
        self.instance = Instance(workload, settings.problems[problem], device.facts, is_cold(settings.cache))
        self.space = build_space(self.instance)
        self.default, self.default_notice = default_config(self.instance, self.space)
        self.instance.plan(self.default)
        self.instance.rates(self.default, 1.0)
        self.device_class = device.device_class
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
        self._problem, self._limits, self._datasets = problem, settings.limits, datasets

    def assignment(self) -> Assignment:
        dataset = self._datasets(self._problem, SEARCH_SEED)
        return Assignment(self.id, self.instance.for_workers(), dataset, self.default, self._limits)

    def final_data(self) -> FinalData:
        seed, workload = 1 + zlib.crc32(self.identity["job"].encode()), self.instance.workload
        problems = [
            each for sizes in workload.edge_sizes for each in expand_problems(workload, sizes, self.instance.problem)
        ]
        edges = tuple(
            (each.problem, make_dataset(each, seed)) for each in filter(None, map(self.instance.resized, problems))
        )
        return FinalData(self.id, self._datasets(self._problem, seed), seed, edges)
