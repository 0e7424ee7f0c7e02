"""Runs one job from its settings to its last row."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from tunefleet.cluster.dependencies import Dependencies, OutdatedError
from tunefleet.cluster.job.admission import Admission
from tunefleet.cluster.job.journal import StoreJournal
from tunefleet.cluster.job.mistakes import refuse_misspelt_metrics, try_edges
from tunefleet.cluster.job.moving import Mover
from tunefleet.cluster.job.own_strategies import Strategies
from tunefleet.cluster.job.reuse import StoredTrials
from tunefleet.cluster.job.status import JobStatus
from tunefleet.cluster.job.stored_classes import StoredClasses
from tunefleet.cluster.job.warm_start import WarmStart
from tunefleet.cluster.pool.local import LocalTransport
from tunefleet.cluster.pool.pool import WorkerPool
from tunefleet.cluster.pool.transport import Transport, Unusable, survey
from tunefleet.cluster.progress import Progress
from tunefleet.cluster.ray.late import LateRay
from tunefleet.cluster.ray.transport import RayTransport
from tunefleet.cluster.ray.waits import read_waits
from tunefleet.cluster.settings import Settings
from tunefleet.cluster.study_setup import StudySetup, final_seed
from tunefleet.core.errors import Cancelled, InputError, StoreError, TuneError
from tunefleet.core.values import format_config
from tunefleet.devices.device import Node
from tunefleet.devices.host.cpu import host_id
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.devices.worker.study_state import SEARCH_SEED
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.study import Stage, Study
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.extras import StudyRecord
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.late_rows import catch_up
from tunefleet.storage.origins import DATA
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter, Tap
from tunefleet.workloads.dataset import Draw, require_room
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload

_PROGRESS_S = 0.25
_MOST_STUDIES_NAMED = 8
_MANY_STUDIES = 20
_TENDING_SHARE = 0.02
"""With many studies, reporting and tidying up may take only this share of the coordinator's time."""
_IDLE_S = 10.0
"""A worker that has had nothing to do for this long is given back."""


class Job:
    """One run of a job. `record` is its row, which is kept up to date in the store."""

    # `_start` sets these.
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
        head_start: LocalTransport | None = None,
    ) -> None:
        self._head_start = head_start
        self._mover: Mover | None = None
        self._workload = workload
        self._settings = settings
        self._store = store
        self._record = record
        self._on_progress = on_progress
        self._tap = tap
        self._status = JobStatus(record, settings.time_s)
        is_stored = StoredClasses(store, workload.name, record).has
        self._admission = Admission(workload.device_language, settings, record.job, is_stored, self._status.notice)
        self._dependencies = Dependencies(record, self._store_row_first)
        self._classes_here: set[str] = set()
        """The device classes of this machine's workers."""
        self._setups: dict[str, StudySetup] = {}
        self._studies: list[Study] = []
        self._classes: set[str] = set()
        """The device classes for which studies have been set up."""
        self._running: list[Study] = []
        self._writer: JobWriter | None = None
        self._has_seen_metrics = False

    def run(self) -> None:
        """Leave the outcome in the store. An interrupt ends the job in good order, once it has a row there."""
        try:
            self._run()
        except OutdatedError:
            # The job's row now says how the workers' files are, so a second start leaves the outdated trials out.
            Job(self._workload, self._settings, self._store, self._record, self._on_progress, self._tap).run()

    def _run(self) -> None:
        state = "failed"
        message = "a bug in tunefleet"
        try:
            with ExitStack() as stack:
                try:
                    self._start(stack)
                    self._search()
                except KeyboardInterrupt:
                    self._store.volume.hurry()  # The model's thread, which is awaited, may be reading the store.
                    raise
            message = self._failure()
            if not message:
                state = "finished"
        except KeyboardInterrupt as interrupt:
            state = "cancelled" if isinstance(interrupt, Cancelled) else "interrupted"
            message = ""
            if not self._writer:
                raise
        except OutdatedError:
            state = "running"
            message = ""
            raise
        except TuneError as error:
            message = str(error)
            raise
        finally:
            if self._writer:
                self._progress()
                self._writer.close(state, message)

    def _notice_at_once(self, text: str) -> None:
        self._status.notice(text)
        if self._on_progress:
            self._on_progress(self._progress())

    def _store_row_first(self) -> None:
        if self._writer:
            self._writer.describe_first()

    def _failure(self) -> str:
        """Say why the job has failed, if so. Its row also has the studies that only an earlier run has set up."""
        for study in self._record.extra.studies:
            if study.study in self._setups:
                if study.failure:
                    return study.failure
            elif study.failure or study.stage != Stage.DONE:
                return f"a study is unfinished, since there is now no {study.device_class}"
        return ""

    def _connect(self) -> Transport:
        language = self._workload.device_language
        for_energy = bool(self._workload.metered)
        if self._settings.address:
            return RayTransport([language], self._settings.address, for_energy=for_energy)
        local = self._head_start or LocalTransport(language, for_energy)
        if self._settings.ray:
            return LateRay(local)
        return local

    def _start(self, stack: ExitStack) -> None:
        """Do all that can refuse the job before it gets a row in the store, and then open its studies."""
        workload = self._workload
        settings = self._settings
        for problem in settings.problems:
            require_room(Instance(workload, problem))
        self._strategies = stack.enter_context(closing(Strategies(settings)))
        self._strategies.load()
        self._store.create()
        catch_up(self._store, self._record)

        # The devices are probed while the reference runs.
        transport = self._connect()
        stack.enter_context(closing(transport))
        maker = stack.enter_context(closing(DataMaker(workload, settings.build_timeout_s)))
        first_data = None
        if not workload.data_parameters:  # Otherwise there is no data before there is a config.
            first_data = maker.make(Draw(settings.problems[0], SEARCH_SEED), keep=True)
        self._warm_start = WarmStart(self._standing(), settings.fresh)
        if first_data:
            first_data.result()
            try_edges(workload, settings.problems, maker, final_seed(self._record.job))
        self._status.reached("inputs")
        nodes, unusable = survey(transport)
        self._status.reached("devices")

        self._admission.admit_first(nodes, unusable)
        self._start_pool(transport, maker, nodes, unusable)
        self._coordinator = Coordinator(self._pool, [], self._status.time_left_s())
        if isinstance(transport, LateRay):
            self._mover = Mover(transport, self._pool, self._coordinator, self._status.notice)
        setups = []
        for device_class in list(self._pool.devices):
            setups += self._set_up(device_class)
        self._writer = JobWriter(self._store, self._record, self._tap, self._notice_at_once)
        self._open_studies(setups, self._writer)
        self._tell_of_missing_reference()

    def _start_pool(self, transport: Transport, maker: DataMaker, nodes: list[Node], unusable: list[Unusable]) -> None:
        settings = self._settings
        plan = self._admission.workers_for
        self._pool = WorkerPool(transport, settings, plan, self._setups, self._status.notice, maker, self._dependencies)
        for node in nodes:
            if node.host == host_id():
                self._classes_here |= {worker.devices[0].device_class for worker in plan(node)}
        self._dependencies.require_unchanged(self._is_here)
        self._dependencies.note(DATA, maker.outside)
        self._pool.add_first(nodes, unusable)

    def _tell_of_missing_reference(self) -> None:
        if outputs := self._workload.unreferenced:
            lack = "there is no reference"
            if self._workload.check.reference:
                lack += f" for {', '.join(outputs)}"
            self._status.notice(f"{lack}, so outputs are compared with the default config's")

    def _is_here(self, device_class: str) -> bool:
        return device_class in self._classes_here

    def _standing(self) -> Standing:
        return Standing(self._store, self._workload, self._is_here, self._settings.cache)

    def _set_up(self, device_class: str) -> list[StudySetup]:
        """Return a study for each of the job's problems."""
        self._classes.add(device_class)
        device = self._pool.devices[device_class]
        begun_by_problem = self._begun_on(device_class)
        setups = []
        for problem in self._settings.problems:
            begun = begun_by_problem.get(to_json(problem))
            setups.append(StudySetup(self._record.job, self._workload, self._settings, problem, device, begun))
        return setups

    def _begun_on(self, device_class: str) -> dict[str, StudyRecord]:
        """Return the studies that the job's row has for it, by their problems."""
        studies = self._record.extra.studies
        return {study.problem: study for study in studies if plain_class(study.device_class) == device_class}

    def _open_studies(self, setups: list[StudySetup], writer: JobWriter) -> None:
        stored_trials = StoredTrials(self._standing(), self._record.job, self._settings, setups)
        studies = [self._new_study(setup, writer) for setup in setups]
        # Restoring reads the store. If that fails, no study may have been opened, since all are tried again.
        restored = [stored_trials.restore(study, setup) for study, setup in zip(studies, setups, strict=True)]
        for setup, study, notices in zip(setups, studies, restored, strict=True):
            self._setups[setup.id] = setup
            if setup.default_notice:
                notices.insert(0, setup.default_notice)
            for text in notices:
                self._status.notice(self._label(study) + text)
            self._status.spent_before += study.spent
            self._studies.append(study)
            self._running.append(study)
            if study.stage is not Stage.DONE:
                self._coordinator.add(study)
        self._dependencies.relied_on |= stored_trials.relied_on
        for warning in self._store.warnings():
            self._status.notice(warning)

    def _new_study(self, setup: StudySetup, writer: JobWriter) -> Study:
        settings = self._settings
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
            thread=self._strategies.thread,
            judge=setup.instance.judge(),
        )
        if not settings.fresh:
            strategy.hints = self._warm_start.enrol(setup, study.findings.hint)
        if study.is_auto and not settings.fresh:
            strategy.has_neighbours = partial(self._warm_start.has_neighbours, setup)
        return study

    def _label(self, study: Study) -> str:
        """Return what tells a study from the job's others, to start a notice with."""
        instance = self._setups[study.id].instance
        label = ""
        if len(self._classes) > 1:
            label += f"{instance.facts.name}: "
        if len(self._settings.problems) > 1:
            label += f"{format_config(instance.problem)}: "
        return label

    def _search(self) -> None:
        assert self._writer
        tend_at = 0.0
        node_wait_s = read_waits().first_node_s
        node_deadline = time.monotonic() + node_wait_s
        while not self._is_done():
            if time.monotonic() > tend_at:
                self._open_new_classes(self._writer)
                began = time.monotonic()
                self._tend()
                tend_at = began + self._tending_interval_s(took_s=time.monotonic() - began)
                if not self._studies and began > node_deadline:
                    raise TuneError(f"no node with a usable device has joined the cluster in {node_wait_s:g} s")
            self._coordinator.step()
            self._writer.check()
        self._tend()

    def _is_done(self) -> bool:
        if not self._coordinator.finished or not self._studies:
            return False
        # A node that has just joined may bring a device class that has no studies yet.
        return self._pool.devices.keys() <= self._classes

    def _tending_interval_s(self, took_s: float) -> float:
        if len(self._studies) > _MANY_STUDIES:
            return max(_PROGRESS_S, took_s / _TENDING_SHARE)
        return _PROGRESS_S

    def _open_new_classes(self, writer: JobWriter) -> None:
        for device_class in self._pool.devices.keys() - self._classes:
            if not writer.may_read(is_idle=self._coordinator.finished):
                return
            if self._studies and self._coordinator.is_time_spent and not self._begun_on(device_class):
                self._classes.add(device_class)
                self._status.notice(f"warning: {device_class} is left out: it joined after --time was spent")
                continue
            try:
                self._open_studies(self._set_up(device_class), writer)
            except InputError as error:
                self._status.notice(f"warning: {device_class} is left out: {error}")
            except StoreError:  # It is tried again once the store answers.
                self._classes.remove(device_class)

    def _tend(self) -> None:
        """Let go of what is no longer needed, and report."""
        for study in self._running:
            self._check_first_metrics(study)
            self._tell_of_hints(study)
            if study.stage is Stage.DONE:
                self._pool.release(study.id)
        self._running = [study for study in self._running if study.stage is not Stage.DONE]
        progress = self._progress()
        needed_classes = {study.device_class for study in self._running}
        for device_class in self._classes - needed_classes:
            self._pool.dismiss(device_class)
        for worker in self._coordinator.surplus(_IDLE_S):
            self._pool.give_back(worker)
        if self._mover:
            self._mover.tend(self._running, self._status.time_left_s(self._coordinator.searched_s))
        self._pool.ask_for(self._admission.wanted(self._pool, self._running))
        if self._on_progress:
            self._on_progress(progress)

    def _check_first_metrics(self, study: Study) -> None:
        if not self._has_seen_metrics and (seen := study.findings.shortfall.metrics):
            self._has_seen_metrics = True
            refuse_misspelt_metrics(self._workload, seen)

    def _tell_of_hints(self, study: Study) -> None:
        for hint in study.strategy.learned_from:
            if len(self._studies) > _MOST_STUDIES_NAMED:
                self._status.notice("the studies learn from the trials of others; --json says from which")
            else:
                self._status.notice(f"{self._label(study)}learning from the trials of {hint.label}")

    def _progress(self) -> Progress:
        searched_s = self._coordinator.searched_s
        started_at = self._coordinator.started_at
        if started_at is not None:
            self._status.reached("worker", started_at)
        studies = [(study, self._setups[study.id]) for study in self._studies]
        return self._status.progress(studies, self._pool.started_workers, self._coordinator.loads, searched_s)
