"""Tries configs one at a time on a worker of this machine, with no Ray and no store."""

from collections.abc import Callable
from queue import SimpleQueue

from tunefleet.devices.device import Device
from tunefleet.devices.requests import TimeLimits
from tunefleet.devices.station import Assignment
from tunefleet.devices.worker import Worker
from tunefleet.devices.worker_messages import Release, Report, Retired, Slot, Waiting
from tunefleet.search.axes import Config
from tunefleet.search.errors import InputError, TuneError
from tunefleet.search.messages import Abandoned, Effort, Evaluated, Lease, Task
from tunefleet.search.trials import Result, Status
from tunefleet.workloads.dataset import make_dataset
from tunefleet.workloads.instance import Instance


class SingleWorker:
    def __init__(self, device: Device, limits: TimeLimits, notice: Callable[[str], None]) -> None:
        self._limits, self._notice = limits, notice
        self._reports = SimpleQueue[Report]()
        self._worker = Worker(Slot("check", "check", "local", (device,)), self._reports.put)

    def evaluate(self, instance: Instance, config: Config, default: Config, seed: int, timed: bool = True) -> Result:
        if reason := instance.lacks(config):
            return Result(Status.UNSUPPORTED, reason)
        dataset = make_dataset(instance, seed)
        self._worker.post(Assignment("check", instance.for_workers(), dataset, default, self._limits, explain=True))
        self._worker.post(Lease("check", (Task(0, config, Effort.THOROUGH if timed else Effort.VERIFY),), None, None))
        self._worker.post(Release("check"))
        while True:
            match report := self._reports.get():
                case Waiting():
                    self._notice("the device is in use by another job; waiting for it")
                case Evaluated() if report.result.bad_workload:
                    raise InputError(report.result.message)
                case Evaluated():
                    return report.result
                case Retired() | Abandoned():
                    raise TuneError(report.reason)

    def close(self) -> None:
        self._worker.cancel()
        self._worker.join(2)
