"""What a running job tells about itself: its notices, its progress, and the part of its row that a summary needs."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from tunefleet.cluster.pool.pool import StartedWorker
from tunefleet.cluster.progress import Progress, StudyProgress, WorkerProgress
from tunefleet.cluster.study_setup import StudySetup
from tunefleet.search.ranking import base as ranking
from tunefleet.search.scheduling.loads import WorkerLoad
from tunefleet.search.scheduling.study import Stage, Study
from tunefleet.storage.extras import Leader, LearnedFrom, StudyRecord
from tunefleet.storage.jobs import JobRecord, now

# The row is rewritten at every heartbeat, so it holds only this many of each.
_STORED_NOTICES = 500
_STORED_LEADERS = 10
_STORED_STUDIES_AND_WORKERS = 32


class JobStatus:
    """`time_s` limits the search of all the job's runs together."""

    def __init__(self, record: JobRecord, time_s: float | None) -> None:
        self.spent_before = 0
        """How many configs the job's earlier runs have tried."""
        self._record = record
        self._time_s = time_s
        self._searched_before_s = record.extra.searched_s
        self._began = time.monotonic()
        self._notices: dict[str, None] = {}
        self._events = list(record.extra.events)
        self._start_up_s: dict[str, float] = {}

    def notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices[text] = None
            self._events.append((now().isoformat(), text))

    def reached(self, milestone: str, moment: float | None = None) -> None:
        self._start_up_s[milestone] = (moment or time.monotonic()) - self._began

    def time_left_s(self, searched_s: float = 0.0) -> float | None:
        """Return what the limit leaves once this run has searched for so long."""
        if self._time_s is None:
            return None
        return max(0.0, self._time_s - self._searched_before_s - searched_s)

    def progress(
        self,
        studies: Sequence[tuple[Study, StudySetup]],
        workers: Mapping[str, StartedWorker],
        loads: Mapping[str, WorkerLoad],
        searched_s: float,
    ) -> Progress:
        """Return a snapshot, and put it into the job's row."""
        of_studies = tuple(_study_progress(study, setup) for study, setup in studies)
        of_workers = tuple(_worker_progress(name, worker, loads.get(name)) for name, worker in workers.items())
        progress = Progress(
            job=self._record.job,
            workload=self._record.workload,
            elapsed_s=time.monotonic() - self._began,
            remaining_s=self._remaining_s([study for study, _ in studies], searched_s),
            studies=of_studies,
            workers=of_workers,
            notices=tuple(self._notices),
        )
        extra = self._record.extra
        extra.studies = _updated(extra.studies, studies)
        extra.searched_s = self._searched_before_s + searched_s
        extra.start_up_s = dict(self._start_up_s)
        extra.notices = list(self._notices)[-_STORED_NOTICES:]
        extra.events = self._events[-_STORED_NOTICES:]
        extra.progress = asdict(_shortened(progress))
        return progress

    def _remaining_s(self, studies: Sequence[Study], searched_s: float) -> float | None:
        """Estimate it from this run's pace, and from the time limit."""
        estimates = []
        done_in_this_run = sum(study.spent for study in studies) - self.spent_before
        if done_in_this_run > 0:
            left = sum(study.configs_left for study in studies)
            estimates.append(searched_s / done_in_this_run * left)
        time_left_s = self.time_left_s(searched_s)
        if time_left_s is not None:
            estimates.append(time_left_s)
        return min(estimates, default=None)


def _updated(stored: list[StudyRecord], studies: Sequence[tuple[Study, StudySetup]]) -> list[StudyRecord]:
    """Return the records as the studies are now. Those that this run has not opened stay as they were."""
    records = {record.study: record for record in stored}
    for study, setup in studies:
        record = describe(study, setup)
        earlier = records.get(study.id)
        if earlier and study.stage is Stage.DONE:  # An earlier run may have finished it.
            record.stop_reason = record.stop_reason or earlier.stop_reason
        if earlier and earlier.model_extra:  # These keys are of another version of tunefleet.
            record = record.model_copy(update=earlier.model_extra)
        records[study.id] = record
    return list(records.values())


def describe(study: Study, setup: StudySetup) -> StudyRecord:
    hints = study.strategy.learned_from
    leaders = study.findings.ranking.ranked[:_STORED_LEADERS]
    return StudyRecord(
        **setup.identity,
        default=setup.default,
        order=[*setup.instance.problem, *study.space.names],
        space=study.space.size,
        planned=study.planned,
        reused=study.reused,
        learned_from=[LearnedFrom(source=hint.label, trials=len(hint.results)) for hint in hints],
        stage=str(study.stage),
        failure=study.failure,
        stop_reason=study.stop_reason,
        leaders=list(map(_stored_leader, leaders)),
        default_time_ms=study.findings.ranking.default_ms,
    )


def _stored_leader(leader: ranking.Leader) -> Leader:
    stored = Leader(config=leader.config, time_ms=leader.time_ms)
    if leader.metrics:
        stored["metrics"] = leader.metrics
    return stored


def _shortened(progress: Progress) -> Progress:
    """Studies that are under way come first, then those that wait. The row has the notices already."""
    studies = sorted(progress.studies, key=lambda study: (study.stage == "done", study.done == 0))
    most = _STORED_STUDIES_AND_WORKERS
    return replace(progress, studies=tuple(studies[:most]), workers=progress.workers[:most], notices=())


def _study_progress(study: Study, setup: StudySetup) -> StudyProgress:
    best = study.findings.ranking.best_so_far()
    best_metrics = {}
    if best and not study.findings.judge.objective.is_time_alone:
        best_metrics = {goal.metric: best.metrics[goal.metric] for goal in study.findings.judge.objective.goals}
    return StudyProgress(
        problem=setup.instance.problem,
        device=setup.instance.facts.name,
        stage=str(study.stage),
        done=study.spent,
        planned=study.planned,
        statuses={str(status): count for status, count in study.statuses.items()},
        best_config=best.config if best else None,
        best_ms=best.time_ms if best else None,
        best_metrics=best_metrics,
        default_ms=study.findings.ranking.default_ms,
        planned_is_a_guess=study.is_auto and study.stage is Stage.SEARCH,
    )


def _worker_progress(name: str, worker: StartedWorker, load: WorkerLoad | None) -> WorkerProgress:
    """A worker has a load once it is ready for work."""
    if load is None:
        return WorkerProgress(name, worker.state, worker.cpus, done=0, config=None)
    if load.final:
        state = "final"
    elif load.tasks:
        state = "search"
    else:
        state = "idle"
    config = next(iter(load.tasks.values()), None)
    return WorkerProgress(name, state, worker.cpus, load.done, config)
