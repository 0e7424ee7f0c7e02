"""Runs one job from its settings to its last row."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from typing import Any

from tunefleet.cluster.fleet import Fleet
from tunefleet.cluster.history import History
from tunefleet.cluster.journal import StoreJournal
from tunefleet.cluster.placement import place, require_devices
from tunefleet.cluster.progress import Progress, StudyProgress, WorkerProgress
from tunefleet.cluster.ray_transport import RayTransport
from tunefleet.cluster.settings import Settings
from tunefleet.cluster.studies import SEARCH_SEED, StudySetup, shared_datasets
from tunefleet.cluster.transport import LocalTransport, Transport
from tunefleet.cluster.warm_start import WarmStart
from tunefleet.devices.device import Node
from tunefleet.devices.probing import probe
from tunefleet.search.axes import format_config
from tunefleet.search.controls import Controls
from tunefleet.search.coordinator import Coordinator
from tunefleet.search.errors import TuneError
from tunefleet.search.strategies import find_strategy
from tunefleet.search.study import Stage, Study
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Language, Workload

_PROGRESS_S = 0.25


def _probe_in_background(language: Language) -> Future[Node]:
    """Python waits for an executor's threads when it exits, which would make Ctrl-C wait for the probe's builds."""
    probed = Future[Node]()

    def run() -> None:
        try:
            probed.set_result(probe([language]))
        except Exception as error:
            probed.set_exception(error)

    threading.Thread(target=run, name="prober", daemon=True).start()
    return probed


class Job:
    _fleet: Fleet
    _coordinator: Coordinator

    def __init__(
        self,
        workload: Workload,
        settings: Settings,
        store: Store,
        record: JobRecord,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self._workload, self._settings, self._store, self._record = workload, settings, store, record
        self._on_progress = on_progress
        self._began = time.monotonic()
        self._searched_before_s: float = record.extra.get("searched_s", 0.0)
        self._spent_before = 0
        self._start_up_s: dict[str, float] = {}
        self._setups: dict[str, StudySetup] = {}
        self._studies: list[Study] = []
        self._released: set[str] = set()
        self._notices: dict[str, None] = {}
        self._writer: JobWriter | None = None

    def run(self) -> None:
        """Leave the outcome in the store. An interrupt ends the job in good order, once it has a row there."""
        state, message = "failed", "a bug in tunefleet"
        try:
            with ExitStack() as stack:
                self._start(stack)
                self._search()
            state, message = "finished", ""
            if failures := [study.failure for study in self._studies if study.failure]:
                state, message = "failed", failures[0]
        except KeyboardInterrupt:
            state, message = "interrupted", ""
            if not self._writer:
                raise
        except TuneError as error:
            message = str(error)
            raise
        finally:
            if self._writer:
                self._describe()
                self._writer.close(state, message)

    def _notice(self, text: str) -> None:
        self._notices[text] = None

    def _start(self, stack: ExitStack) -> None:
        workload, settings, job = self._workload, self._settings, self._record.job
        for problem in settings.problems:
            Instance(workload, problem)
        self._store.create()
        # Ray starts, the devices are probed and the reference runs, all at once.
        transport: Transport = stack.enter_context(closing(RayTransport() if settings.ray else LocalTransport()))
        probed = _probe_in_background(workload.kernel.language)
        datasets = shared_datasets(workload, settings)
        datasets(0, SEARCH_SEED)
        self._start_up_s["inputs"] = time.monotonic() - self._began
        node = probed.result()
        self._start_up_s["devices"] = time.monotonic() - self._began
        slots = place(node, require_devices(node, workload.kernel.language, settings.devices), settings, job)
        self._fleet = Fleet(transport, self._setups, self._notice)
        for slot in slots:
            self._fleet.start(slot, node)
        if any(slot.guest for slot in slots):
            self._notice(f"warning: {len(slots)} workers share fewer cores or GPUs, so their times disturb each other")
        for device in {slot.devices[0].device_class: slot.devices[0] for slot in slots}.values():
            for number in range(len(settings.problems)):
                setup = StudySetup(job, workload, settings, number, device, datasets)
                self._setups[setup.id] = setup
        self._writer = JobWriter(self._store, self._record)
        self._open_studies(self._writer)

    def _open_studies(self, writer: JobWriter) -> None:
        settings = self._settings
        history = History(self._store, self._record.job, settings, list(self._setups.values()))
        make_strategy = find_strategy(settings.strategy, settings.strategy_source)
        warm_start = WarmStart(self._store, self._workload.name)
        for setup in self._setups.values():
            strategy = make_strategy(setup.space, settings.seed)
            journal = StoreJournal(setup, writer, self._notice)
            study = Study(
                setup.id,
                setup.device_class,
                strategy,
                setup.default,
                settings.budget,
                journal,
                setup.instance.lacks,
                settings.patience,
                Controls(),
            )
            if not settings.fresh:
                strategy.hints = warm_start.enrol(setup, study.results)
            self._studies.append(study)
            for text in filter(None, [setup.default_notice, *history.restore(study, setup)]):
                self._notice(self._label(study) + text)
        if not self._workload.check.reference:
            self._notice("there is no reference, so outputs are compared with the default config's")
        for warning in self._store.warnings():
            self._notice(warning)
        self._spent_before = sum(study.spent for study in self._studies)
        time_s = None if settings.time_s is None else max(0.0, settings.time_s - self._searched_before_s)
        self._coordinator = Coordinator(
            self._fleet, [each for each in self._studies if each.stage is not Stage.DONE], time_s
        )

    def _label(self, study: Study) -> str:
        return f"{format_config(self._setups[study.id].instance.problem)}: " * (len(self._settings.problems) > 1)

    def _search(self) -> None:
        assert self._writer
        reported = 0.0
        while not self._coordinator.finished:
            if time.monotonic() - reported > _PROGRESS_S:
                self._report()
                reported = time.monotonic()
            self._coordinator.step()
            self._writer.check()
        self._report()

    def _report(self) -> None:
        for study in self._studies:
            if study.id in self._released:
                continue
            for source in study.strategy.learned_from:
                self._notice(f"{self._label(study)}learning from the trials of {source.label}")
            if study.stage is Stage.DONE:
                self._released.add(study.id)
                self._fleet.release(study.id)
        self._describe()
        if self._on_progress:
            self._on_progress(self._progress())

    @property
    def _searched_s(self) -> float:
        started_at = self._coordinator.started_at if hasattr(self, "_coordinator") else None
        return 0.0 if started_at is None else time.monotonic() - started_at

    def _describe(self) -> None:
        """Put into the job's row what a summary needs and the trials do not say."""
        studies: dict[str, Any] = {each["study"]: each for each in self._record.extra.get("studies", [])}
        for study in self._studies:
            studies[study.id] = self._setups[study.id].identity | {
                "default": study.default,
                "order": [*self._workload.problem, *study.space.names],
                "planned": study.planned,
                "reused": study.reused,
                "learned_from": [{"source": s.label, "trials": len(s.results)} for s in study.strategy.learned_from],
                "failure": study.failure,
                "space": study.space.size,
                "leaders": [{"config": each.config, "time_ms": each.time_ms} for each in study.leaders[:10]],
                "default_time_ms": study.default_ms,
            }
        if self._searched_s:
            self._start_up_s["worker"] = time.monotonic() - self._began - self._searched_s
        self._record.extra = self._record.extra | {
            "start_up_s": dict(self._start_up_s),
            "studies": list(studies.values()),
            "searched_s": self._searched_before_s + self._searched_s,
            "notices": list(self._notices)[-200:],
        }

    def _progress(self) -> Progress:
        studies = tuple(map(self._study_progress, self._studies))
        done, left = sum(each.done for each in studies), sum(each.planned - each.done for each in studies)
        estimates = []
        if done > self._spent_before:
            estimates.append(self._searched_s / (done - self._spent_before) * min(left, 1e15))
        if self._settings.time_s:
            estimates.append(max(0.0, self._settings.time_s - self._searched_before_s - self._searched_s))
        return Progress(
            job=self._record.job,
            workload=self._workload.name,
            elapsed_s=time.monotonic() - self._began,
            remaining_s=min(estimates, default=None),
            studies=studies,
            workers=tuple(map(self._worker_progress, self._fleet.seats)),
            notices=tuple(self._notices),
        )

    def _study_progress(self, study: Study) -> StudyProgress:
        setup, leader = self._setups[study.id], min(study.leaders, key=lambda each: each.time_ms, default=None)
        return StudyProgress(
            problem=setup.instance.problem,
            device=setup.instance.facts.name,
            stage=str(study.stage),
            done=study.spent,
            planned=study.planned,
            statuses={str(status): count for status, count in study.statuses.items()},
            best_config=leader.config if leader else None,
            best_ms=leader.time_ms if leader else None,
            default_ms=study.default_ms,
        )

    def _worker_progress(self, name: str) -> WorkerProgress:
        seat, member = self._fleet.seats[name], self._coordinator.members.get(name)
        if member is None:
            return WorkerProgress(name, seat.state, seat.cpus, 0, None)
        state = "final" if member.final else "search" if member.tasks else "idle"
        return WorkerProgress(name, state, seat.cpus, member.done, next(iter(member.tasks.values()), None))
