"""Keeps a pool's workers supplied with the work of a job's studies."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tunefleet.core.results import Result, Status
from tunefleet.core.values import Config, Key
from tunefleet.search.messages import (
    Abandoned,
    Effort,
    Evaluated,
    Event,
    FinalOrder,
    FinalResults,
    Joined,
    Lease,
    Lost,
    Pool,
    Recall,
    Returned,
    Task,
)
from tunefleet.search.scheduling.balance import balance2d
from tunefleet.search.scheduling.study import Stage, Study

MOST_WORKERS_LOST_TO_A_CONFIG = 3


@dataclass(eq=False)
class WorkerLoad:
    """A worker, as the coordinator sees it. Its tasks all belong to `study`."""

    name: str
    node: str
    device_class: str
    host: str
    idle_since: float
    study: Study | None = None
    tasks: dict[int, Config] = field(default_factory=dict)
    controls: dict[int, Study] = field(default_factory=dict)
    final: FinalOrder | None = None
    appetite: int = 1
    done: int = 0
    team_size: int = 0

    @property
    def busy(self) -> bool:
        return bool(self.tasks or self.final)


class Coordinator:
    """Call `step` until `finished`. `time_s` limits the searches together, from when the first worker joins.

    A step looks only at the studies that are under way, however many wait for their search or their final.
    """

    def __init__(self, pool: Pool, studies: Sequence[Study], time_s: float | None = None) -> None:
        self.loads: dict[str, WorkerLoad] = {}
        self.started_at: float | None = None
        self._pool = pool
        self._time_s = time_s
        self._open = defaultdict[str, set[Study]](set)
        self._searching = defaultdict[str, list[Study]](list)
        self._awaiting_final = defaultdict[str, deque[Study]](deque)
        self._began: dict[Study, float] = {}
        """When each search that is under way was first given a worker."""
        self._recalled: set[Study] = set()
        self._idle: dict[str, WorkerLoad] = {}
        self._ids = itertools.count()
        self._losses = defaultdict[tuple[str, Key], float](float)
        for study in studies:
            self.add(study)

    @property
    def finished(self) -> bool:
        return not any(self._open.values())

    def add(self, study: Study) -> None:
        self._open[study.device_class].add(study)
        self._searching[study.device_class].append(study)
        if study.searched:
            self._end_search(study)

    def surplus(self, idle_s: float) -> list[str]:
        """Return the workers that have long had nothing to do, unless their rest keeps a neighbour's times clean."""
        busy_hosts, since = self._busy_hosts(), self._pool.now() - idle_s
        working = {load.device_class for load in self.loads.values() if load.busy}
        rested = (each for each in self._idle.values() if each.idle_since < since and each.host not in busy_hosts)
        return [each.name for each in rested if each.device_class in working]

    def _busy_hosts(self) -> set[str]:
        return {load.host for load in self.loads.values() if load.busy}

    def step(self, timeout_s: float = 0.1) -> None:
        for event in self._pool.poll(timeout_s):
            self._handle(event)
        for device_class, studies in self._open.items():
            if studies and not self._pool.expects(device_class):
                self._give_up(device_class)
        for study in list(self._began):
            self._advance(study)
        without_work = set[str]()
        resting = {load.host for load in self.loads.values() if load.final} if self._has_finals else set()
        for load in list(self._idle.values()):
            if load.device_class not in without_work and load.host not in resting and not self._feed(load):
                without_work.add(load.device_class)
        for waiting in self._awaiting_final.values():
            while waiting and self._start_final(waiting[0]):
                waiting.popleft()

    @property
    def _has_finals(self) -> bool:
        return any(len(studies) > len(self._searching[name]) for name, studies in self._open.items())

    def _handle(self, event: Event) -> None:
        if isinstance(event, Joined):
            self.loads[event.worker] = self._idle[event.worker] = WorkerLoad(
                event.worker, event.node, event.device_class, event.host, self._pool.now()
            )
            if self.started_at is None:
                self.started_at = self._pool.now()
            return
        load = self.loads.get(event.worker)
        if load is None:
            return  # It was given up for lost, and its work is being done elsewhere.
        if isinstance(event, Lost):
            self._lose(load, event)
            return
        assert load.study
        match event:
            case Evaluated() if event.task in load.tasks:
                load.appetite, load.done = event.appetite, load.done + 1
                load.study.report(load.tasks.pop(event.task), event.result, load.name, load.node)
                if 0 < len(load.tasks) <= event.reserve and load.study.stage is Stage.SEARCH:
                    self._lease(load, load.study)
            case Evaluated() if event.task in load.controls:
                load.controls.pop(event.task).report_control(event.result, load.name, load.node)
            case Returned():
                load.study.requeue([load.tasks.pop(task) for task in event.tasks if task in load.tasks])
            case FinalResults() if load.final:
                final, load.final = load.final, None
                load.study.conclude(final, event.finalists, load.name, load.node)
                self._queue_final(load.study, first=True)
            case Abandoned() if event.study == load.study.id:
                load.study.stop(event.reason)
                load.study.requeue(list(load.tasks.values()))
                if load.study.stage is Stage.FINAL:
                    with suppress(ValueError):
                        self._awaiting_final[load.device_class].remove(load.study)
                    self._queue_final(load.study)
                load.tasks, load.final = {}, None
        if not load.busy:
            self._idle[load.name], load.idle_since = load, self._pool.now()

    def _lose(self, load: WorkerLoad, event: Lost) -> None:
        del self.loads[load.name]
        self._idle.pop(load.name, None)
        study, configs = load.study, list(load.tasks.values())
        if study is None:
            return
        if load.final and event.suspicion:
            study.leaders.skip_heat()
            if not load.final.heat_s:
                self._losses[study.id, ()] += event.suspicion
            if self._losses[study.id, ()] >= MOST_WORKERS_LOST_TO_A_CONFIG:
                study.stop(f"every worker that ran the final was lost, the last because: {event.reason}")
        if load.final:
            self._queue_final(study, first=True)
        if len(configs) == 1:  # Of several, any may have been the one that was running.
            suspect = (study.id, study.space.key(configs[0]))
            self._losses[suspect] += event.suspicion
            if self._losses[suspect] >= MOST_WORKERS_LOST_TO_A_CONFIG:
                message = f"every worker that ran this config was lost, the last because: {event.reason}"
                study.report(configs.pop(0), Result(Status.CRASHED, message), load.name, load.node)
        study.shards.leave(load.name)
        study.requeue(configs, as_suspects=event.suspicion > 0)

    def _give_up(self, device_class: str) -> None:
        for study in self._open[device_class]:
            study.stop("no worker is left for this device")
            study.stage = Stage.DONE
            self._began.pop(study, None)
        for studies in (self._open, self._searching, self._awaiting_final):
            studies[device_class].clear()

    def _advance(self, study: Study) -> None:
        if self._is_out_of_time(study):
            study.stop()
        if study.stopped and study not in self._recalled:
            self._recalled.add(study)
            for load in self.loads.values():
                if load.study is study and load.tasks:
                    self._pool.send(load.name, Recall(study.id))
        if study.searched:
            self._end_search(study)

    def _end_search(self, study: Study) -> None:
        self._searching[study.device_class].remove(study)
        self._began.pop(study, None)
        study.end_search()
        self._queue_final(study)

    def _queue_final(self, study: Study, first: bool = False) -> None:
        """Close the study if it needs no further final."""
        if study.stage is Stage.DONE or study.final() is None:
            study.stage = Stage.DONE
            self._open[study.device_class].discard(study)
        elif first:
            self._awaiting_final[study.device_class].appendleft(study)
        else:
            self._awaiting_final[study.device_class].append(study)

    def _feed(self, load: WorkerLoad) -> bool:
        studies = self._searching[load.device_class]
        if load.study and load.study.stage is Stage.SEARCH:
            # When workers have joined, the groups are formed anew, but no study is left without a worker.
            if load.team_size != len(self.loads) and load.study.shards.team > 1 and len(studies) > 1:
                load.study.shards.leave(load.name)
            elif self._lease(load, load.study):
                return True
        load.team_size = len(self.loads)
        if not studies:
            return False
        # Groups of workers take different studies, and a group whose own are used up helps where there are fewest.
        team = [name for name, other in self.loads.items() if other.device_class == load.device_class]
        _, own = balance2d(0, len(studies), len(team), team.index(load.name), len(studies))
        studies = studies[own.start :] + studies[: own.start]
        if any(self._lease(load, study) for study in studies if not study.shards.team):
            return True
        helped = sorted((study for study in studies if study.shards.team), key=lambda study: study.shards.team)
        return any(self._lease(load, study) for study in helped)

    def _is_out_of_time(self, study: Study) -> bool:
        """Studies that wait for the same workers get equal parts of the time that is left."""
        if self._time_s is None or self.started_at is None:
            return False
        under_way = sum(each.device_class == study.device_class for each in self._began)
        waiting = len(self._searching[study.device_class]) - under_way
        workers = sum(load.device_class == study.device_class for load in self.loads.values())
        began, turns = self._began[study], 1 + math.ceil(waiting / max(1, workers))
        return self._pool.now() >= began + (self.started_at + self._time_s - began) / turns

    def _lease(self, load: WorkerLoad, study: Study) -> bool:
        self._began.setdefault(study, self._pool.now())
        suspect = [] if load.tasks else study.lease_suspect()
        configs = suspect or study.lease(load.name, load.appetite if load.study is study else 1)
        if not configs:
            study.shards.leave(load.name)
            return False
        tasks = [
            Task(next(self._ids), config, Effort.THOROUGH if config == study.default else Effort.RACE)
            for config in configs
        ]
        load.study = study
        load.tasks |= {task.id: task.config for task in tasks}
        self._idle.pop(load.name, None)
        ranked = study.leaders.ranked
        leader, best_ms = (ranked[0].config, ranked[0].time_ms) if ranked else (None, None)
        control = None if suspect else study.controls.take_turn(load.name, self._pool.now(), leader)
        if control is not None:
            tasks.insert(0, Task(next(self._ids), control, Effort.CONTROL))
            load.controls[tasks[0].id] = study
        self._pool.send(load.name, Lease(study.id, tuple(tasks), leader, best_ms))
        return True

    def _start_final(self, study: Study) -> bool:
        """Run the final on a host where nothing else is being measured, if there is one."""
        busy_hosts = self._busy_hosts()
        for load in sorted(self._idle.values(), key=lambda each: each.name in study.controls.slowness):
            if load.device_class == study.device_class and load.host not in busy_hosts:
                load.study, load.final = study, study.final()
                assert load.final
                del self._idle[load.name]
                self._pool.send(load.name, load.final)
                return True
        return False
