"""Runs one job from its settings to its last row."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from tunefleet.cluster.dependencies import Dependencies, OutdatedError
from tunefleet.cluster.job.journal import StoreJournal
from tunefleet.cluster.job.own_strategies import Strategies
from tunefleet.cluster.job.reuse import StoredTrials
from tunefleet.cluster.job.status import JobStatus
from tunefleet.cluster.job.warm_start import WarmStart
from tunefleet.cluster.pool.local import LocalTransport
from tunefleet.cluster.pool.placement import plan_workers, require_devices
from tunefleet.cluster.pool.pool import NODE_WAIT_S, WorkerPool
from tunefleet.cluster.pool.transport import Transport, survey
from tunefleet.cluster.progress import Progress
from tunefleet.cluster.ray.transport import RayTransport
from tunefleet.cluster.settings import Settings
from tunefleet.cluster.study_setup import StudySetup, final_seed
from tunefleet.core.errors import Cancelled, InputError, StoreError, TuneError
from tunefleet.core.values import format_config
from tunefleet.devices.host.cpu import host_id
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.devices.worker.study_state import SEARCH_SEED
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.study import Stage, Study
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.origins import DATA
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter, Tap
from tunefleet.workloads.dataset import Draw, require_room
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload

_PROGRESS_S = 0.25
_MANY_STUDIES, _TENDING_SHARE = 20, 0.02
_IDLE_S = 10.0


class Job:
    _pool: WorkerPool
    _warm_start: WarmStart
    _strategies: Strategies
    _coordinator: Coordinator

    def __init__(
        self,
        workload: Workload,
        settings: Settings,
        store: Store,
        record: JobRecord,
        on_progress: Callable[[Progress], None] | None = None,
        tap: Tap = lambda table, rows: None,
    ) -> None:
        self._workload, self._settings, self._store, self._record = workload, settings, store, record
        self._on_progress, self._tap = on_progress, tap
        self._status = JobStatus(record, settings.time_s)
        self._dependencies = Dependencies(record, lambda: self._writer.describe_first() if self._writer else None)
        self._classes_here: set[str] = set()
        self._setups: dict[str, StudySetup] = {}
        self._studies: list[Study] = []
        self._classes: set[str] = set()
        self._running: list[Study] = []
        self._writer: JobWriter | None = None

    def run(self) -> None:
        """Leave the outcome in the store. An interrupt ends the job in good order, once it has a row there."""
        try:
            self._run()
        except OutdatedError:
            # The job's row now says how the workers' files are, so a second start leaves the outdated trials out.
            Job(self._workload, self._settings, self._store, self._record, self._on_progress, self._tap).run()

    def _run(self) -> None:
        state, message = "failed", "a bug in tunefleet"
        try:
            with ExitStack() as stack:
                self._start(stack)
                self._search()
            message = self._failure()
            state = "failed" if message else "finished"
        except KeyboardInterrupt as interrupt:
            state, message = "cancelled" if isinstance(interrupt, Cancelled) else "interrupted", ""
            if not self._writer:
                raise
        except OutdatedError:
            state, message = "running", ""
            raise
        except TuneError as error:
            message = str(error)
            raise
        finally:
            if self._writer:
                self._progress()
                self._writer.close(state, message)

    def _failure(self) -> str:
        for study in self._record.extra["studies"]:
            if study["failure"] and study["study"] in self._setups:
                return str(study["failure"])
            if study["study"] not in self._setups and (study["failure"] or study.get("stage") != Stage.DONE):
                return f"a study is unfinished, since there is now no {study['device_class']}"
        return ""

    def _connect(self) -> Transport:
        languages = [self._workload.kernel.language]
        return RayTransport(languages, self._settings.address) if self._settings.ray else LocalTransport(languages)

    def _start(self, stack: ExitStack) -> None:
        workload, settings, status = self._workload, self._settings, self._status
        for problem in settings.problems:
            require_room(Instance(workload, problem))
        self._strategies = stack.enter_context(closing(Strategies(settings)))
        self._strategies.load()
        self._store.create()
        # Ray starts, the devices are probed and the reference runs, all at once.
        transport = self._connect()
        stack.enter_context(closing(transport))
        maker = stack.enter_context(closing(DataMaker(workload, settings.build_timeout_s)))
        first_data = maker.make(Draw(settings.problems[0], SEARCH_SEED), keep=True)
        self._warm_start = WarmStart(self._standing(), settings.fresh)
        first_data.result()
        self._try_edges(maker)
        status.reached("inputs")
        nodes, unusable = survey(transport)
        status.reached("devices")
        faults = [f"node {each.node} is left out: {each.reason}" for each in unusable]
        if faults and not nodes:
            raise TuneError("\n".join(["no node of the cluster can be used.", *faults[:5]]))
        if nodes:
            require_devices(nodes, workload.kernel.language, settings.devices)
        specs = partial(plan_workers, language=workload.kernel.language, settings=settings, job=self._record.job)
        self._pool = WorkerPool(transport, settings, specs, self._setups, status.notice, maker, self._dependencies)
        own_specs = (spec for node in nodes if node.host == host_id() for spec in specs(node))
        self._classes_here = {spec.devices[0].device_class for spec in own_specs}
        self._dependencies.require_unchanged(self._classes_here.__contains__)
        self._dependencies.note(DATA, maker.outside)
        self._pool.add_first(nodes)
        if nodes and not self._pool.devices:
            most = max(node.cores for node in nodes)
            raise InputError(
                f"--cores-per-worker {settings.cores_per_worker}: no node has more than {most} core(s) to use"
            )
        time_s = None if settings.time_s is None else max(0.0, settings.time_s - status.searched_before_s)
        self._coordinator = Coordinator(self._pool, [], time_s)
        setups = [setup for device_class in list(self._pool.devices) for setup in self._set_up(device_class)]
        self._writer = JobWriter(self._store, self._record, self._tap)
        self._open_studies(setups, self._writer)
        for fault in faults:
            status.notice(f"warning: {fault}")
        if not nodes:
            status.notice("no node of the cluster has CPUs or GPUs; waiting for one to join")
        if names := workload.unreferenced:
            which = f" for {', '.join(names)}" if workload.check.reference else ""
            status.notice(f"there is no reference{which}, so outputs are compared with the default config's")

    def _standing(self) -> Standing:
        return Standing(self._store, self._workload, lambda each: each in self._classes_here, self._settings.cache)

    def _try_edges(self, maker: DataMaker) -> None:
        """A reference that fails on an edge size would otherwise be found out only after the search."""
        tried: set[str] = set()
        for problem in self._settings.problems if self._workload.edge_sizes else ():
            for edge in Instance(self._workload, problem).edges():
                if to_json(edge.problem) not in tried:
                    tried.add(to_json(edge.problem))
                    try:
                        maker.make(Draw(edge.problem, final_seed(self._record.job))).result()
                    except InputError as error:
                        raise InputError(f"{error} (at {format_config(edge.problem)}, of check.sizes)") from None

    def _set_up(self, device_class: str) -> list[StudySetup]:
        self._classes.add(device_class)
        job, settings, device = self._record.job, self._settings, self._pool.devices[device_class]
        described = self._record.extra.get("studies", [])
        begun = {each["problem"]: each for each in described if plain_class(each["device_class"]) == device_class}
        return [
            StudySetup(job, self._workload, settings, each, device, begun.get(to_json(each)))
            for each in settings.problems
        ]

    def _open_studies(self, setups: list[StudySetup], writer: JobWriter) -> None:
        settings = self._settings
        stored = StoredTrials(self._standing(), self._record.job, settings, setups)
        for setup in setups:
            self._setups[setup.id] = setup
            strategy = self._strategies.make(setup)
            journal = StoreJournal(setup, writer, self._status.notice, settings.fresh)
            study = Study(
                setup.id,
                setup.device_class,
                strategy,
                setup.default,
                settings.budget,
                journal,
                setup.instance.lacks,
                settings.patience,
                controls=True,
            )
            if not settings.fresh:
                strategy.hints = self._warm_start.enrol(setup, study.results)
            for text in filter(None, [setup.default_notice, *stored.restore(study, setup)]):
                self._status.notice(self._label(study) + text)
            self._status.spent_before += study.spent
            self._studies.append(study)
            self._running.append(study)
            if study.stage is not Stage.DONE:
                self._coordinator.add(study)
        self._dependencies.relied_on |= stored.relied_on
        for warning in self._store.warnings():
            self._status.notice(warning)

    def _label(self, study: Study) -> str:
        instance = self._setups[study.id].instance
        device = f"{instance.facts.name}: " if len(self._classes) > 1 else ""
        problem = f"{format_config(instance.problem)}: " if len(self._settings.problems) > 1 else ""
        return device + problem

    def _search(self) -> None:
        assert self._writer
        due, waiting_until = 0.0, time.monotonic() + NODE_WAIT_S
        while not (self._coordinator.finished and self._studies and self._pool.devices.keys() <= self._classes):
            if time.monotonic() > due:
                self._open_new_classes(self._writer)
                began = time.monotonic()
                self._tend()
                due = began + _PROGRESS_S
                if len(self._studies) > _MANY_STUDIES:
                    due = max(due, began + (time.monotonic() - began) / _TENDING_SHARE)
                if not self._studies and began > waiting_until:
                    raise TuneError(f"no node with a usable device has joined the cluster in {NODE_WAIT_S:g} s")
            self._coordinator.step()
            self._writer.check()
        self._tend()

    def _open_new_classes(self, writer: JobWriter) -> None:
        for device_class in self._pool.devices.keys() - self._classes:
            try:
                self._open_studies(self._set_up(device_class), writer)
            except InputError as error:
                self._status.notice(f"warning: {device_class} is left out: {error}")
            except StoreError:  # The writer ends the job if the outage lasts.
                self._classes.remove(device_class)

    def _tend(self) -> None:
        """Let go of what is no longer needed, and report."""
        for study in self._running:
            for hint in study.strategy.learned_from:
                self._status.notice(f"{self._label(study)}learning from the trials of {hint.label}")
            if study.stage is Stage.DONE:
                self._pool.release(study.id)
        self._running = [study for study in self._running if study.stage is not Stage.DONE]
        progress = self._progress()
        for device_class in self._classes - {study.device_class for study in self._running}:
            self._pool.dismiss(device_class)
        for worker in self._coordinator.surplus(_IDLE_S):
            self._pool.give_back(worker)
        if self._on_progress:
            self._on_progress(progress)

    def _progress(self) -> Progress:
        if (started_at := self._coordinator.started_at) is not None:
            self._status.reached("worker", started_at)
        studies = ((study, self._setups[study.id]) for study in self._studies)
        searched_s = 0.0 if started_at is None else time.monotonic() - started_at
        return self._status.progress(studies, self._pool.started_workers, self._coordinator.loads, searched_s)
