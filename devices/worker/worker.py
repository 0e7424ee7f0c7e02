"""A worker: it owns one GPU or one set of cores, and carries out orders in a thread of its own."""

import contextlib
import os
import shutil
import threading
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.host.array_files import folder_on_disk
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.host.cpu import physical_cores, pin_process
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.borrowed_cores import borrow_cores
from tunefleet.devices.worker.cases import UnanswerableError
from tunefleet.devices.worker.child_process import ChildProcess, ClosedError
from tunefleet.devices.worker.holding import Holding, take_device
from tunefleet.devices.worker.messages import (
    Errand,
    ErrandDone,
    Message,
    Read,
    Ready,
    Release,
    Report,
    Retired,
    Supply,
    Waiting,
    Wants,
    WorkerSpec,
)
from tunefleet.devices.worker.prebuild import Prebuilder
from tunefleet.devices.worker.study_state import Assignment, StudyState
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.search.messages import Abandoned, Evaluated, FinalOrder, FinalResults, Lease, Recall, Returned, Task
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.workloads.dataset import Dataset, Draw

_RETRY_S = 0.2


@dataclass(frozen=True)
class _LeasedTask:
    lease: Lease
    task: Task


_Work = _LeasedTask | Errand | FinalOrder | Assignment | Release
_Item = TypeVar("_Item")


class Worker:
    """With `owns_process`, all the threads of this process are pinned to the worker's cores.

    With a `first_child`, it measures in that one, and starts none until that is lost.
    """

    _supervisor: Supervisor
    _prebuilder: Prebuilder

    def __init__(
        self,
        spec: WorkerSpec,
        emit: Callable[[Report], None],
        owns_process: bool = False,
        first_child: ChildProcess | None = None,
    ) -> None:
        self._spec = spec
        self._emit = emit
        self._owns_process = owns_process
        self._first_child = first_child
        self._inbox = deque[_Work]()
        self._supplies = deque[Supply]()
        self._reported: set[str] = set()
        self._changed = threading.Condition()
        self._cancelled = threading.Event()
        self._study_states: dict[str, StudyState] = {}
        self._thread = threading.Thread(target=self._run, name=spec.name, daemon=True)
        self._thread.start()

    def post(self, message: Message) -> None:
        with self._changed:
            if isinstance(message, Recall):
                recalled = self._queued(message.study)
                for leased in recalled:
                    self._inbox.remove(leased)
                self._emit(Returned(self._spec.name, tuple(leased.task.id for leased in recalled)))
            elif isinstance(message, Lease):
                self._inbox.extend(_LeasedTask(message, task) for task in message.tasks)
            elif isinstance(message, Supply):
                self._supplies.append(message)
            else:
                self._inbox.append(message)
            self._changed.notify()

    def cancel(self) -> None:
        with self._changed:
            self._cancelled.set()
            self._changed.notify()

    def join(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def _run(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                self._serve(stack)
        except ClosedError:
            pass
        except (TuneError, OSError) as error:
            self._emit(Retired(self._spec.name, str(error)))
        except Exception:
            self._emit(Retired(self._spec.name, f"a bug in tunefleet:\n{traceback.format_exc()}"))

    def _queued(self, study: str) -> list[_LeasedTask]:
        with self._changed:
            return [work for work in self._inbox if isinstance(work, _LeasedTask) and work.lease.study == study]

    def _serve(self, stack: contextlib.ExitStack) -> None:
        cores = physical_cores()  # Once this thread is pinned, it sees only its own.
        claim = Claim(self._spec.job)
        stack.callback(claim.release)
        holding = self._wait_for(claim)
        if self._owns_process:
            pin_process(os.getpid(), holding.cpus)
        else:
            os.sched_setaffinity(0, holding.cpus)
        scratch = ScratchFolder("tunefleet-worker-", folder_on_disk())
        stack.callback(scratch.remove)
        supervisor_for = partial(Supervisor, cache=cache_folder(), scratch=scratch.path, cancelled=self._cancelled)
        self._supervisor = supervisor_for(holding.device, spare_cpus=holding.spare_cpus)
        stack.callback(self._supervisor.close)
        if self._first_child:
            self._supervisor.adopt(self._first_child)
        self._prebuilder = Prebuilder(self._supervisor, partial(supervisor_for, holding.device), holding.spare_cpus)
        stack.callback(self._prebuilder.close)
        borrow = partial(borrow_cores, self._spec.job, holding.device, cores, supervisor_for)
        self._supervisor.start()
        self._emit(Ready(self._spec.name, holding.cpus, holding.gpu))
        while True:
            match work := self._next(self._inbox):
                case Assignment():
                    fetch = partial(self._fetch, work.study)
                    self._study_states[work.study] = StudyState(self._supervisor, borrow, fetch, work, scratch.path)
                case Release():
                    self._prebuilder.forget()
                    shutil.rmtree(self._study_states.pop(work.study).folder, ignore_errors=True)
                case FinalOrder():
                    self._final(work)
                case Errand():
                    self._run_errand(work)
                case _LeasedTask():
                    self._evaluate(work.lease, work.task)

    def _wait_for(self, claim: Claim) -> Holding:
        holding = take_device(self._spec, claim)
        if holding is None and not self._spec.guest:
            self._emit(Waiting(self._spec.name))
        while holding is None:
            if self._cancelled.wait(_RETRY_S):
                raise ClosedError
            holding = take_device(self._spec, claim)
        return holding

    def _next(self, queue: deque[_Item]) -> _Item:
        with self._changed:
            self._changed.wait_for(lambda: queue or self._cancelled.is_set())
            if self._cancelled.is_set():
                raise ClosedError
            return queue.popleft()

    def _fetch(self, study: str, draw: Draw) -> Dataset:
        self._emit(Wants(self._spec.name, study, draw))
        dataset = self._next(self._supplies).dataset
        if isinstance(dataset, str):
            raise InputError(dataset)
        return dataset

    def _evaluate(self, lease: Lease, task: Task) -> None:
        study_state = self._study_states[lease.study]
        name = self._spec.name
        waiting = [leased.task for leased in self._queued(lease.study)]
        prebuilder = self._prebuilder
        try:
            result = prebuilder.evaluate(study_state, lease, task, waiting)
            self._report(Evaluated(name, task.id, result, prebuilder.appetite, prebuilder.reserve, prebuilder.builders))
        except UnanswerableError as failure:
            if failure.result and task.config == study_state.default:
                self._report(Evaluated(name, task.id, failure.result))
            self._report(Abandoned(name, lease.study, str(failure), failure.lack))

    def _final(self, final: FinalOrder) -> None:
        try:
            finalists = self._prebuilder.final(self._study_states[final.study], final)
            self._report(FinalResults(self._spec.name, tuple(finalists)))
        except UnanswerableError as failure:
            self._report(Abandoned(self._spec.name, final.study, str(failure), failure.lack))

    def _run_errand(self, errand: Errand) -> None:
        cases = []
        for study in errand.studies:
            try:
                cases.append(self._study_states[study].case_of(errand.request.config))
            except UnanswerableError as failure:
                self._report(Abandoned(self._spec.name, study, str(failure)))
                return
        reply = self._supervisor.run_errand(replace(errand.request, cases=tuple(cases)))
        self._report(ErrandDone(self._spec.name, reply))

    def _report(self, outcome: Report) -> None:
        new = {path: seen for path, seen in self._supervisor.built_from.items() if path not in self._reported}
        if new:
            self._reported |= new.keys()
            self._emit(Read(self._spec.name, new))
        self._emit(outcome)
