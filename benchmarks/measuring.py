"""Runs a workload's configs on this machine without a job, to learn their true times."""

import random
import tempfile
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from threading import Event

from common import on_one_core

from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.devices.worker.study_state import Assignment, StudyState
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.inspection import local_device
from tunefleet.search.messages import Effort, Lease, Task
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.workloads.dataset import Draw
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload


def instance_here(workload):
    """Return a workload bound to one core of this machine, and that device."""
    loaded = load_workload(workload)
    device = local_device(loaded, ["cpu"], 1)
    return Instance(loaded, dict(loaded.problem), device.facts), device


def dataset_of(instance):
    with closing(DataMaker(instance.workload, 600)) as maker:
        dataset = maker.make(Draw(instance.problem, 0)).result()
    return replace(dataset, folder=None)  # Its files go with the maker.


def long_measurement(instance, device, configs, rounds=9):
    """Return each config's milliseconds: the 5th percentile of many samples, taken in shuffled rounds.

    On a shared machine, that repeats to a few percent, where the median can move by half.
    """
    samples = [[] for _ in configs]
    assignment = Assignment("", instance, configs[0], TimeLimits())
    lease = Lease("", (), None, None)
    with (
        on_one_core(),
        tempfile.TemporaryDirectory() as folder,
        closing(Supervisor(device, cache_folder(), Path(folder), Event())) as supervisor,
    ):
        study = StudyState(supervisor, nullcontext, lambda draw: dataset_of(instance), assignment, Path(folder))
        for _ in range(rounds):
            for number in random.sample(range(len(configs)), len(configs)):
                result = study.evaluate(lease, Task(0, configs[number], Effort.CONTROL))
                samples[number] += result.samples_ms
    return [sorted(times)[len(times) // 20] for times in samples]


def true_times(instance, device, space, keys, rounds=9):
    """Return the long measurement of the configs that have these keys, by key."""
    configs = [space.config(key) for key in keys]
    return dict(zip(keys, long_measurement(instance, device, configs, rounds), strict=True))
