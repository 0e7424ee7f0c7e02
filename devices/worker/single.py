"""Tries configs one at a time on a worker of this machine, with no Ray and no store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import SaveOutputs, TimeInTurns, TimeLimits
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.devices.worker.messages import (
    Errand,
    ErrandDone,
    Read,
    Release,
    Report,
    Retired,
    Supply,
    Waiting,
    Wants,
    WorkerSpec,
)
from tunefleet.devices.worker.study_state import Assignment
from tunefleet.devices.worker.worker import Worker
from tunefleet.search.messages import Abandoned, Effort, Evaluated, Lease, Task
from tunefleet.workloads.dataset import Draw
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.outside_files import OutsideFiles


class SingleWorker:
    """`built_from` has the outside files that its builds have read."""

    def __init__(
        self,
        device: Device,
        limits: TimeLimits,
        notice: Callable[[str], None] = lambda text: None,
        is_metered: bool = False,
    ) -> None:
        self.built_from: OutsideFiles = {}
        self._limits = limits
        self._notice = notice
        self._reports = SimpleQueue[Report]()
        spec = WorkerSpec("check", "check", "local", (device,), is_metered=is_metered)
        self._worker = Worker(spec, self._reports.put)
        self._makers: dict[Workload, DataMaker] = {}
        self._instances: dict[str, Instance] = {}
        """By the studies that the worker has."""
        self._count = 0

    def data_from(self, workload: Workload) -> OutsideFiles:
        """Return the outside files that the workload's code has read."""
        return self._maker(workload).outside

    def _maker(self, workload: Workload) -> DataMaker:
        """Those of the last two workloads are kept."""
        if workload not in self._makers:
            if len(self._makers) > 1:
                self._makers.pop(next(iter(self._makers))).close()
            self._makers[workload] = DataMaker(workload, self._limits.build_s)
        return self._makers[workload]

    def evaluate(self, instance: Instance, config: Config, default: Config, seed: int, effort: Effort) -> Result:
        """Raises TuneError if no config can be judged."""
        if reason := instance.lacks(config):
            return Result(Status.UNSUPPORTED, reason)
        with self.study(instance, config, default, seed, effort) as study:
            self._worker.post(Lease(study, (Task(self._count, config, effort),), None, None))
            report = self._await_outcome()
        assert isinstance(report, Evaluated)
        if report.result.bad_workload:
            raise InputError(report.result.message)
        return report.result

    def errand(self, studies: Sequence[str], request: TimeInTurns | SaveOutputs) -> Any:
        """Return the child's reply. Raises TuneError if one of the studies has no data."""
        self._worker.post(Errand(tuple(studies), request))
        report = self._await_outcome()
        assert isinstance(report, ErrandDone)
        return report.reply

    @contextmanager
    def study(self, instance: Instance, config: Config, default: Config, seed: int, effort: Effort) -> Iterator[str]:
        """Give the worker a study for as long as the block lasts. The data for `config` is made first."""
        draw = Draw(instance.problem, seed, variant=instance.for_config(config).variant)
        self._maker(instance.workload).make(draw, keep=True).result()
        self._count += 1
        study = f"check-{self._count}"
        # A job's final has the inputs of seed 0 and of its own, so its failures come again under that seed.
        new_seed = 0 if seed else 1
        assignment = Assignment(
            study,
            instance.for_workers(),
            default,
            self._limits,
            seed,
            new_seed,
            explain=effort is not Effort.AUDIT,
            must_tell=effort is not Effort.VERIFY,
        )
        self._instances[study] = instance
        self._worker.post(assignment)
        try:
            yield study
        finally:
            self._worker.post(Release(study))
            del self._instances[study]

    def _await_outcome(self) -> Evaluated | ErrandDone:
        while True:
            match report := self._reports.get():
                case Waiting():
                    self._notice("the device is in use by another job; waiting for it")
                case Wants():
                    instance = self._instances[report.study]
                    is_own_problem = report.draw.problem == instance.problem
                    made = self._maker(instance.workload).make(report.draw, keep=is_own_problem)
                    self._worker.post(Supply.of(report, made))
                case Read():
                    self.built_from = report.files | self.built_from
                case Evaluated() | ErrandDone():
                    return report
                case Abandoned() if report.study in self._instances:
                    raise TuneError(report.reason)
                case Retired():
                    raise TuneError(report.reason)

    def close(self) -> None:
        self._worker.cancel()
        for maker in self._makers.values():
            maker.close()
        self._worker.join(2)
