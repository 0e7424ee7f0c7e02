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
    Final,
    FinalRun,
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
class Member:
    """A worker, as the coordinator sees it. Its tasks all belong to `study`."""

    name: str
    node: str
    device_class: str
    host: str
    idle_since: float
    study: Study | None = None
    tasks: dict[int, Config] = field(default_factory=dict)
    controls: dict[int, Study] = field(default_factory=dict)
    final: Final | None = None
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
        self.members: dict[str, Member] = {}
        self.started_at: float | None = None
        self._pool = pool
        self._time_s = time_s
        self._open = defaultdict[str, set[Study]](set)
        self._searching = defaultdict[str, list[Study]](list)
        self._awaiting_final = defaultdict[str, deque[Study]](deque)
        self._began: dict[Study, float] = {}
        """When each search that is under way was first given a worker."""
        self._recalled: set[Study] = set()
        self._idle: dict[str, Member] = {}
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
        working = {member.device_class for member in self.members.values() if member.busy}
        rested = (each for each in self._idle.values() if each.idle_since < since and each.host not in busy_hosts)
        return [each.name for each in rested if each.device_class in working]

    def _busy_hosts(self) -> set[str]:
        return {member.host for member in self.members.values() if member.busy}

    def step(self, timeout_s: float = 0.1) -> None:
        for event in self._pool.poll(timeout_s):
            self._handle(event)
        for device_class, studies in self._open.items():
            if studies and not self._pool.expects(device_class):
                self._give_up(device_class)
        for study in list(self._began):
            self._advance(study)
        without_work = set[str]()
        resting = {member.host for member in self.members.values() if member.final} if self._has_finals else set()
        for member in list(self._idle.values()):
            if member.device_class not in without_work and member.host not in resting and not self._feed(member):
                without_work.add(member.device_class)
        for waiting in self._awaiting_final.values():
            while waiting and self._start_final(waiting[0]):
                waiting.popleft()

    @property
    def _has_finals(self) -> bool:
        return any(len(studies) > len(self._searching[name]) for name, studies in self._open.items())

    def _handle(self, event: Event) -> None:
        if isinstance(event, Joined):
            self.members[event.worker] = self._idle[event.worker] = Member(
                event.worker, event.node, event.device_class, event.host, self._pool.now()
            )
            if self.started_at is None:
                self.started_at = self._pool.now()
            return
        member = self.members.get(event.worker)
        if member is None:
            return  # It was given up for lost, and its work is being done elsewhere.
        if isinstance(event, Lost):
            self._lose(member, event)
            return
        assert member.study
        match event:
            case Evaluated() if event.task in member.tasks:
                member.appetite, member.done = event.appetite, member.done + 1
                member.study.report(member.tasks.pop(event.task), event.result, member.name, member.node)
                if 0 < len(member.tasks) <= event.reserve and member.study.stage is Stage.SEARCH:
                    self._lease(member, member.study)
            case Evaluated() if event.task in member.controls:
                member.controls.pop(event.task).report_control(event.result, member.name, member.node)
            case Returned():
                member.study.requeue([member.tasks.pop(task) for task in event.tasks if task in member.tasks])
            case FinalRun() if member.final:
                final, member.final = member.final, None
                member.study.conclude(final, event.finalists, member.name, member.node)
                self._queue_final(member.study, first=True)
            case Abandoned() if event.study == member.study.id:
                member.study.stop(event.reason)
                member.study.requeue(list(member.tasks.values()))
                if member.study.stage is Stage.FINAL:
                    with suppress(ValueError):
                        self._awaiting_final[member.device_class].remove(member.study)
                    self._queue_final(member.study)
                member.tasks, member.final = {}, None
        if not member.busy:
            self._idle[member.name], member.idle_since = member, self._pool.now()

    def _lose(self, member: Member, event: Lost) -> None:
        del self.members[member.name]
        self._idle.pop(member.name, None)
        study, configs = member.study, list(member.tasks.values())
        if study is None:
            return
        if member.final and event.suspicion:
            study.leaders.skip_heat()
            if not member.final.heat_s:
                self._losses[study.id, ()] += event.suspicion
            if self._losses[study.id, ()] >= MOST_WORKERS_LOST_TO_A_CONFIG:
                study.stop(f"every worker that ran the final was lost, the last because: {event.reason}")
        if member.final:
            self._queue_final(study, first=True)
        if len(configs) == 1:  # Of several, any may have been the one that was running.
            suspect = (study.id, study.space.key(configs[0]))
            self._losses[suspect] += event.suspicion
            if self._losses[suspect] >= MOST_WORKERS_LOST_TO_A_CONFIG:
                message = f"every worker that ran this config was lost, the last because: {event.reason}"
                study.report(configs.pop(0), Result(Status.CRASHED, message), member.name, member.node)
        study.shards.leave(member.name)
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
            for member in self.members.values():
                if member.study is study and member.tasks:
                    self._pool.send(member.name, Recall(study.id))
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

    def _feed(self, member: Member) -> bool:
        studies = self._searching[member.device_class]
        if member.study and member.study.stage is Stage.SEARCH:
            # When workers have joined, the groups are formed anew, but no study is left without a worker.
            if member.team_size != len(self.members) and member.study.shards.team > 1 and len(studies) > 1:
                member.study.shards.leave(member.name)
            elif self._lease(member, member.study):
                return True
        member.team_size = len(self.members)
        if not studies:
            return False
        # Groups of workers take different studies, and a group whose own are used up helps where there are fewest.
        team = [name for name, other in self.members.items() if other.device_class == member.device_class]
        _, own = balance2d(0, len(studies), len(team), team.index(member.name), len(studies))
        studies = studies[own.start :] + studies[: own.start]
        if any(self._lease(member, study) for study in studies if not study.shards.team):
            return True
        helped = sorted((study for study in studies if study.shards.team), key=lambda study: study.shards.team)
        return any(self._lease(member, study) for study in helped)

    def _is_out_of_time(self, study: Study) -> bool:
        """Studies that wait for the same workers get equal parts of the time that is left."""
        if self._time_s is None or self.started_at is None:
            return False
        under_way = sum(each.device_class == study.device_class for each in self._began)
        waiting = len(self._searching[study.device_class]) - under_way
        workers = sum(member.device_class == study.device_class for member in self.members.values())
        began, turns = self._began[study], 1 + math.ceil(waiting / max(1, workers))
        return self._pool.now() >= began + (self.started_at + self._time_s - began) / turns

    def _lease(self, member: Member, study: Study) -> bool:
        self._began.setdefault(study, self._pool.now())
        suspect = [] if member.tasks else study.lease_suspect()
        configs = suspect or study.lease(member.name, member.appetite if member.study is study else 1)
        if not configs:
            study.shards.leave(member.name)
            return False
        tasks = [
            Task(next(self._ids), config, Effort.THOROUGH if config == study.default else Effort.RACE)
            for config in configs
        ]
        member.study = study
        member.tasks |= {task.id: task.config for task in tasks}
        self._idle.pop(member.name, None)
        ranked = study.leaders.ranked
        leader, best_ms = (ranked[0].config, ranked[0].time_ms) if ranked else (None, None)
        control = None if suspect else study.controls.take_turn(member.name, self._pool.now(), leader)
        if control is not None:
            tasks.insert(0, Task(next(self._ids), control, Effort.CONTROL))
            member.controls[tasks[0].id] = study
        self._pool.send(member.name, Lease(study.id, tuple(tasks), leader, best_ms))
        return True

    def _start_final(self, study: Study) -> bool:
        """Run the final on a host where nothing else is being measured, if there is one."""
        busy_hosts = self._busy_hosts()
        for member in sorted(self._idle.values(), key=lambda each: each.name in study.controls.slowness):
            if member.device_class == study.device_class and member.host not in busy_hosts:
                member.study, member.final = study, study.final()
                assert member.final
                del self._idle[member.name]
                self._pool.send(member.name, member.final)
                return True
        return False
