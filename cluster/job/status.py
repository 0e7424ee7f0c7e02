"""What a running job tells about itself: its notices, its progress, and the part of its row that a summary needs."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from tunefleet.cluster.pool.pool import StartedWorker
from tunefleet.cluster.progress import Progress, StudyProgress, WorkerProgress
from tunefleet.cluster.study_setup import StudySetup
from tunefleet.search.scheduling.coordinator import WorkerLoad
from tunefleet.search.scheduling.study import Study
from tunefleet.storage.jobs import JobRecord, now

_KEPT = 500
_PROGRESS_KEPT = 32


class JobStatus:
    def __init__(self, record: JobRecord, time_s: float | None) -> None:
        self.searched_before_s: float = record.extra.get("searched_s", 0.0)
        self.spent_before = 0
        self._record, self._time_s = record, time_s
        self._began = time.monotonic()
        self._notices: dict[str, None] = {}
        self._events: list[tuple[str, str]] = list(record.extra.get("events", []))
        self._start_up_s: dict[str, float] = {}

    def notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices[text] = None
            self._events.append((now().isoformat(), text))

    def reached(self, milestone: str, moment: float | None = None) -> None:
        self._start_up_s[milestone] = (moment or time.monotonic()) - self._began

    def progress(
        self,
        studies: Iterable[tuple[Study, StudySetup]],
        started_workers: Mapping[str, StartedWorker],
        loads: Mapping[str, WorkerLoad],
        searched_s: float,
    ) -> Progress:
        """Return a snapshot, and put it into the job's row."""
        pairs = list(studies)
        standings = tuple(_study_progress(*each) for each in pairs)
        done, left = sum(each.done for each in standings), sum(each.planned - each.done for each in standings)
        estimates = []
        if done > self.spent_before:
            estimates.append(searched_s / (done - self.spent_before) * min(left, 1e15))
        if self._time_s:
            estimates.append(max(0.0, self._time_s - self.searched_before_s - searched_s))
        progress = Progress(
            job=self._record.job,
            workload=self._record.workload,
            elapsed_s=time.monotonic() - self._began,
            remaining_s=min(estimates, default=None),
            studies=standings,
            workers=tuple(
                _worker_progress(name, started, loads.get(name)) for name, started in started_workers.items()
            ),
            notices=tuple(self._notices),
        )
        described = {each["study"]: each for each in self._record.extra.get("studies", [])}
        described |= {study.id: describe(study, setup) for study, setup in pairs}
        current = sorted(standings, key=lambda study: (study.stage == "done", not study.done))
        short = replace(
            progress, studies=tuple(current[:_PROGRESS_KEPT]), workers=progress.workers[:_PROGRESS_KEPT], notices=()
        )
        self._record.extra = self._record.extra | {
            "studies": list(described.values()),
            "searched_s": self.searched_before_s + searched_s,
            "start_up_s": dict(self._start_up_s),
            "notices": list(self._notices)[-_KEPT:],
            "events": self._events[-_KEPT:],
            "progress": asdict(short),
        }
        return progress


def describe(study: Study, setup: StudySetup) -> dict[str, Any]:
    return setup.identity | {
        "default": study.default,
        "order": [*setup.instance.problem, *study.space.names],
        "planned": study.planned,
        "reused": study.reused,
        "learned_from": [{"source": each.label, "trials": len(each.results)} for each in study.strategy.learned_from],
        "failure": study.failure,
        "stage": str(study.stage),
        "space": study.space.size,
        "leaders": [{"config": each.config, "time_ms": each.time_ms} for each in study.leaders.ranked[:10]],
        "default_time_ms": study.leaders.default_ms,
    }


def _study_progress(study: Study, setup: StudySetup) -> StudyProgress:
    leader = min(study.leaders.ranked[:50], key=lambda each: each.time_ms, default=None)
    return StudyProgress(
        problem=setup.instance.problem,
        device=setup.instance.facts.name,
        stage=str(study.stage),
        done=study.spent,
        planned=study.planned,
        statuses={str(status): count for status, count in study.statuses.items()},
        best_config=leader.config if leader else None,
        best_ms=leader.time_ms if leader else None,
        default_ms=study.leaders.default_ms,
    )


def _worker_progress(name: str, started: StartedWorker, load: WorkerLoad | None) -> WorkerProgress:
    if load is None:
        return WorkerProgress(name, started.state, started.cpus, 0, None)
    state = "final" if load.final else "search" if load.tasks else "idle"
    return WorkerProgress(name, state, started.cpus, load.done, next(iter(load.tasks.values()), None))
