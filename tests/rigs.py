import threading
from contextlib import ExitStack, closing, contextmanager, nullcontext

import gpus
import kernels
import pytest

from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.devices.worker.probe import probe
from tunefleet.devices.worker.study_state import Assignment, StudyState
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.search.messages import Effort, Lease, Task
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload
from tunefleet.workloads.spaces import build_space, default_config


class Rig:
    """Runs trials as a worker does, in a real child process, but without the cost of a job."""

    def __init__(self, device, scratch):
        self._device, self._scratch, self._stack = device, scratch, ExitStack()
        self.supervisor = Supervisor(device, cache_folder(), scratch, threading.Event())

    def thorough(self, value):
        return self.study_state.evaluate(Lease("study", (), None, None), Task(0, {"V": value}, Effort.THOROUGH))

    def close(self):
        self._stack.close()
        self.supervisor.close()

    def open(self, path, must_tell=False, **limits):
        """Return a function from a value of `V` to its result."""
        workload = load_workload(path)
        instance = Instance(workload, dict(workload.problem), self._device.facts)
        default, _ = default_config(instance, build_space(instance))
        assignment = Assignment("study", instance, default, TimeLimits(**limits), must_tell=must_tell)
        self._stack.close()
        maker = self._stack.enter_context(closing(DataMaker(workload, 60)))
        self.study_state = study_state = StudyState(
            self.supervisor, nullcontext, lambda draw: maker.make(draw).result(), assignment, self._scratch
        )
        return lambda value: study_state.evaluate(Lease("study", (), None, None), Task(0, {"V": value}))


@pytest.fixture(scope="session", params=kernels.LANGUAGES)
def language(request):
    return request.param


@pytest.fixture(scope="session")
def new_rig(language, gpu_driver, tmp_path_factory):
    with gpu_driver(language):
        working = [each for each in probe([language]).devices if not each.fault]
    wants_gpu = gpus.needs_a_gpu(language) or gpus.IS_REAL
    devices = [each for each in working if each.on_cores != wants_gpu]
    if gpus.IS_REAL and not devices:
        pytest.skip(f"no GPU here runs {language}")
    device = devices[0]

    @contextmanager
    def make():
        rig = Rig(device.with_cores(1), tmp_path_factory.mktemp("rig"))
        try:
            yield rig
        finally:
            rig.close()

    return make


@pytest.fixture(scope="session")
def rig(new_rig):
    with new_rig() as shared:
        yield shared
