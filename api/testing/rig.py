"""Runs trials as a worker does, in a real child process, but without the cost of a job."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from tunefleet.core.results import Result
from tunefleet.core.values import Value
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.devices.worker.study_state import Assignment, StudyState
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.search.messages import Effort, Lease, Task
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload
from tunefleet.workloads.spaces import build_space, default_config

_LEASE = Lease("study", (), None, None)


class Rig:
    """Its workloads have one parameter, `V`."""

    study_state: StudyState

    def __init__(self, device: Device, scratch: Path) -> None:
        self.supervisor = Supervisor(device, cache_folder(), scratch, threading.Event())
        self._device = device
        self._scratch = scratch
        self._stack = ExitStack()

    def open(self, path: Path, must_tell: bool = False, **limits: float) -> Callable[[Value], Result]:
        """Return a function from a value of `V` to its result."""
        workload = load_workload(path)
        instance = Instance(workload, dict(workload.problem), self._device.facts)
        default, _ = default_config(instance, build_space(instance))
        assignment = Assignment("study", instance, default, TimeLimits(**limits), must_tell=must_tell)
        self._stack.close()
        maker = self._stack.enter_context(closing(DataMaker(workload, 60)))
        study_state = StudyState(
            self.supervisor, nullcontext, lambda draw: maker.make(draw).result(), assignment, self._scratch
        )
        self.study_state = study_state
        return lambda value: study_state.evaluate(_LEASE, Task(0, {"V": value}))

    def thorough(self, value: Value) -> Result:
        return self.study_state.evaluate(_LEASE, Task(0, {"V": value}, Effort.THOROUGH))

    def close(self) -> None:
        self._stack.close()
        self.supervisor.close()
