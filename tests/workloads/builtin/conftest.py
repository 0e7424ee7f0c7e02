import os
from contextlib import closing
from functools import cache

import pytest

from tunefleet import load_workload
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.inspection import local_device
from tunefleet.workloads.dataset import Draw


@pytest.fixture(scope="module")
def unpinned():
    """Each pytest process has its own locks, so the workers of all would pin themselves to the first core."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_setaffinity", lambda *_: None)
        yield


@pytest.fixture(scope="session")
def opencl_device():
    return local_device(load_workload("gemm"), (), 1)


@pytest.fixture(scope="module")
def dataset_of(request):
    """Yield a function that returns the inputs and answers that a trial of the module's `WORKLOAD` gets."""

    @cache
    def make(problem_items, seed):
        return maker.make(Draw(dict(problem_items), seed)).result()

    with closing(DataMaker(request.module.WORKLOAD, 60)) as maker:
        yield lambda instance, seed: make(tuple(instance.problem.items()), seed)
