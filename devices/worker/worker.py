"""A worker: it owns one GPU or one set of cores, and carries out orders in a thread of its own."""

import contextlib
import os
import shutil
import threading
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial

from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.device import Device
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.host.cpu import physical_cores, pin_process
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.borrowed_cores import borrow_cores
from tunefleet.devices.worker.cases import UnanswerableError
from tunefleet.devices.worker.child_process import ClosedError
from tunefleet.devices.worker.messages import (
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


class Worker:
    """With `owns_process`, all the threads of this process are pinned to the worker's cores."""

    _supervisor: Supervisor
    _prebuilder: Prebuilder

    def __init__(self, spec: WorkerSpec, emit: Callable[[Report], None], owns_process: bool = False) -> None:
        self._spec, self._emit, self._owns_process = spec, emit, owns_process
        self._inbox = deque[tuple[Lease, Task] | FinalOrder | Assignment | Release]()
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
                recalled = [item for item in self._inbox if isinstance(item, tuple) and item[0].study == message.study]
                for item in recalled:
                    self._inbox.remove(item)
                self._emit(Returned(self._spec.name, tuple(task.id for _, task in recalled)))
            elif isinstance(message, Lease):
                self._inbox.extend((message, task) for task in message.tasks)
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

    def _serve(self, stack: contextlib.ExitStack) -> None:
        claim, cores = Claim(self._spec.job), physical_cores()
        stack.callback(claim.release)
        device, cpus = self._wait_for(claim)
        cpus, spare_cpus = (cpus, ()) if device.on_cores else self._host_cpus(claim)
        if self._owns_process:
            pin_process(os.getpid(), cpus)
        else:
            os.sched_setaffinity(0, cpus)
        scratch = ScratchFolder("tunefleet-worker-")
        stack.callback(scratch.remove)
        supervisor_for = partial(Supervisor, cache=cache_folder(), scratch=scratch.path, cancelled=self._cancelled)
        supervisor = self._supervisor = stack.enter_context(
            contextlib.closing(supervisor_for(device, spare_cpus=spare_cpus))
        )
        prebuilder = Prebuilder(supervisor, partial(supervisor_for, device), spare_cpus)
        self._prebuilder = stack.enter_context(contextlib.closing(prebuilder))
        borrow = partial(borrow_cores, self._spec.job, device, cores, supervisor_for)
        supervisor.start()
        self._emit(Ready(self._spec.name, cpus))
        while True:
            match message := self._next():
                case Assignment():
                    fetch = partial(self._fetch, message.study)
                    self._study_states[message.study] = StudyState(supervisor, borrow, fetch, message, scratch.path)
                case Release():
                    self._prebuilder.forget()
                    shutil.rmtree(self._study_states.pop(message.study).folder, ignore_errors=True)
                case FinalOrder():
                    self._final(message)
                case (lease, task):
                    self._evaluate(lease, task)

    def _wait_for(self, claim: Claim) -> tuple[Device, tuple[int, ...]]:
        if (claimed := self._claim(claim)) is None and not self._spec.guest:
            self._emit(Waiting(self._spec.name))
        while claimed is None:
            if self._cancelled.wait(_RETRY_S):
                raise ClosedError
            claimed = self._claim(claim)
        return claimed

    def _claim(self, claim: Claim) -> tuple[Device, tuple[int, ...]] | None:
        """Return the device and the logical CPUs to run on, once they are this worker's."""
        first, guest = self._spec.devices[0], self._spec.guest
        cores, gpus = physical_cores(), {f"gpu-{device.uid}": device for device in self._spec.devices}
        names, count = (list(cores), first.facts.compute_units) if first.on_cores else (list(gpus), 1)
        if guest:
            held = claim.held_by_job(names)
            taken = [held[((guest - 1) * count + each) % len(held)] for each in range(count)] if held else []
        else:
            taken = claim.take(names, count)
        if not taken:
            return None
        if first.on_cores:
            # One thread a core: its hyper-threads stay idle, so that they disturb nothing.
            return first, tuple(cores[name][0] for name in taken)
        return gpus[taken[0]], ()

    def _host_cpus(self, claim: Claim) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the CPUs on which to drive a GPU, and those on which to compile for it."""
        cores = physical_cores()
        cpus = tuple(cores[name][0] for _ in range(self._spec.host_cores) for name in claim.take(cores, 1))
        return cpus[:1] or tuple(os.sched_getaffinity(0)), cpus[1:]

    def _next(self) -> tuple[Lease, Task] | FinalOrder | Assignment | Release:
        with self._changed:
            self._changed.wait_for(lambda: self._inbox or self._cancelled.is_set())
            if self._cancelled.is_set():
                raise ClosedError
            return self._inbox.popleft()

    def _fetch(self, study: str, draw: Draw) -> Dataset:
        self._emit(Wants(self._spec.name, study, draw))
        with self._changed:
            self._changed.wait_for(lambda: self._supplies or self._cancelled.is_set())
            if self._cancelled.is_set():
                raise ClosedError
            dataset = self._supplies.popleft().dataset
        if isinstance(dataset, str):
            raise InputError(dataset)
        return dataset

    def _evaluate(self, lease: Lease, task: Task) -> None:
        study_state, name = self._study_states[lease.study], self._spec.name
        with self._changed:
            waiting = [item[1] for item in self._inbox if isinstance(item, tuple) and item[0].study == lease.study]
        try:
            result = self._prebuilder.evaluate(study_state, lease, task, waiting)
            self._report(Evaluated(name, task.id, result, self._prebuilder.appetite, self._prebuilder.reserve))
        except UnanswerableError as failure:
            if failure.result and task.config == study_state.default:
                self._report(Evaluated(name, task.id, failure.result))
            self._report(Abandoned(name, lease.study, str(failure)))

    def _final(self, final: FinalOrder) -> None:
        try:
            self._report(FinalResults(self._spec.name, tuple(self._study_states[final.study].final(final))))
        except UnanswerableError as failure:
            self._report(Abandoned(self._spec.name, final.study, str(failure)))

    def _report(self, outcome: Report) -> None:
        if new := {path: seen for path, seen in self._supervisor.built_from.items() if path not in self._reported}:
            self._reported |= new.keys()
            self._emit(Read(self._spec.name, new))
        self._emit(outcome)
