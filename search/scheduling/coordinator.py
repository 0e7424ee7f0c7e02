"""Keeps a pool's workers supplied with the work of a job's studies."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from tunefleet.core.machine_faults import lack_of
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
from tunefleet.search.scheduling.doubts import Doubt, Doubts, lack_for_known_config
from tunefleet.search.scheduling.finals import Finals
from tunefleet.search.scheduling.loads import WorkerLoad
from tunefleet.search.scheduling.study import Stage, Study

MOST_WORKERS_LOST_TO_A_CONFIG = 3
_LOOK_FOR_PROPOSALS_S = 0.001


class Coordinator:
    """Call `step` until `finished`. `time_s` limits the searches together, from when the first worker joins.

    Time in which workers rest for a final does not count. A step looks only at the studies that are under way,
    however many wait for their search or their final.
    """

    def __init__(self, pool: Pool, studies: Sequence[Study], time_s: float | None = None) -> None:
        self.loads: dict[str, WorkerLoad] = {}
        self.started_at: float | None = None
        self.searched_s = 0.0
        self._clock_read_at = 0.0
        self._pool = pool
        self._time_s = time_s
        # These two hold studies by device class. A study is open until it is done.
        self._open = defaultdict[str, set[Study]](set)
        self._searching = defaultdict[str, list[Study]](list)
        self._finals = Finals()
        self._doubts = Doubts()
        self._began: dict[Study, float] = {}
        """The `searched_s` at which each search that is under way was first given a worker."""
        self._recalled: set[Study] = set()
        self._idle: dict[str, WorkerLoad] = {}
        self._running_low: dict[str, WorkerLoad] = {}
        """The workers that still have tasks, and wait for proposals to build ahead."""
        self._task_ids = itertools.count()
        self._losses = defaultdict[tuple[str, Key], float](float)
        """The suspicion that has gathered on a study's config or, under the empty key, on its final."""
        for study in studies:
            self.add(study)

    @property
    def finished(self) -> bool:
        return not any(self._open.values())

    @property
    def is_time_spent(self) -> bool:
        return self._time_s is not None and self.searched_s >= self._time_s

    def add(self, study: Study) -> None:
        self._open[study.device_class].add(study)
        self._searching[study.device_class].append(study)
        if study.searched:
            self._end_search(study)

    def surplus(self, idle_s: float) -> list[str]:
        """Return the workers that have long had nothing to do, unless their rest keeps a neighbour's times clean."""
        busy_hosts = self._busy_hosts()
        busy_classes = {load.device_class for load in self.loads.values() if load.busy}
        long_ago = self._pool.now() - idle_s
        long_idle = [load for load in self._idle.values() if load.idle_since < long_ago]
        return [load.name for load in long_idle if load.host not in busy_hosts and load.device_class in busy_classes]

    def _busy_hosts(self) -> set[str]:
        return {load.host for load in self.loads.values() if load.busy}

    def step(self, timeout_s: float = 0.1) -> None:
        """Take in what has happened, waiting at most `timeout_s` for it, and hand out new work."""
        if any(study.is_proposing for study in self._began):
            timeout_s = min(timeout_s, _LOOK_FOR_PROPOSALS_S)
        events = self._pool.poll(timeout_s)
        self._count_time()
        for study in self._began:
            study.collect_proposals()
        for event in events:
            self._handle(event)
        for device_class, studies in self._open.items():
            if studies and not self._pool.expects(device_class):
                self._give_up(device_class)
        for study in self._studies_to_advance():
            self._advance(study)
        self._run_finals()
        self._feed_idle_workers()
        for name in list(self._running_low):
            self._top_up(self._running_low.pop(name))

    def _count_time(self) -> None:
        """The clock of the searches runs slower by the share of their workers that finals keep from them."""
        now = self._pool.now()
        passed_s = now - self._clock_read_at
        self._clock_read_at = now
        if self.started_at is None:
            return
        if resting := self._finals.resting:
            searchers = [load for load in self.loads.values() if self._searching[load.device_class]]
            if searchers:
                passed_s *= sum(load not in resting or bool(load.tasks) for load in searchers) / len(searchers)
        self.searched_s += passed_s

    def _studies_to_advance(self) -> list[Study]:
        if self.is_time_spent:
            return [study for studies in self._searching.values() for study in studies]
        return list(self._began)

    def _run_finals(self) -> None:
        """Finals come before searches, so that a job that is stopped has the winners of what it has searched."""
        for study, load in self._finals.plan(self.loads.values(), self._idle.values()):
            load.study = study
            load.final = study.final()
            assert load.final
            del self._idle[load.name]
            self._pool.send(load.name, load.final)
        for load in self._finals.resting:
            self._recall(load)

    def _recall(self, load: WorkerLoad) -> None:
        if load.study and load.tasks and not load.is_recalled:
            load.is_recalled = True
            self._pool.send(load.name, Recall(load.study.id))

    def _feed_idle_workers(self) -> None:
        classes_without_work = set()
        for load in list(self._idle.values()):
            if load.is_leaving or load in self._finals.resting or load.device_class in classes_without_work:
                continue
            if not self._feed(load) and not self._doubts:  # A doubt is work for some nodes only.
                classes_without_work.add(load.device_class)

    def _handle(self, event: Event) -> None:
        if isinstance(event, Joined):
            self._join(event)
            return
        load = self.loads.get(event.worker)
        if load is None:
            return  # It was given up for lost, and its work is being done elsewhere.
        if isinstance(event, Lost):
            self._lose(load, event)
            return
        study = load.study
        assert study
        if (lack := lack_for_known_config(event, load)) and self._pool.nodes(load.device_class) - {load.node}:
            self._leave_out(load.node, lack)
            return
        match event:
            case Evaluated() if event.task in load.tasks:
                self._take_result(load, study, event)
            case Evaluated() if event.task in load.controls:
                load.controls.remove(event.task)
                study.report_control(event.result, load.name, load.node)
            case Returned():
                load.controls -= set(event.tasks)
                configs = [load.tasks.pop(task) for task in event.tasks if task in load.tasks]
                study.requeue(configs)
            case FinalResults() if load.final:
                final = load.final
                load.final = None
                study.conclude(final, event.finalists, load.name, load.node)
                self._queue_final(study, first=True)
            case Abandoned() if event.study == study.id:
                self._abandon(load, study, event)
        if not load.busy:
            load.idle_since = self._pool.now()
            self._idle[load.name] = load

    def _join(self, event: Joined) -> None:
        now = self._pool.now()
        load = WorkerLoad(event.worker, event.node, event.device_class, event.host, event.gpu, idle_since=now)
        self.loads[load.name] = load
        self._idle[load.name] = load
        if self.started_at is None:
            self.started_at = now

    def _take_result(self, load: WorkerLoad, study: Study, event: Evaluated) -> None:
        load.appetite = event.appetite
        load.builders = event.builders
        load.done += 1
        config = load.tasks.pop(event.task)
        if lack := lack_of(event.result):
            self._doubts.add(study, Doubt(config, event.result, load.name, load.node, lack))
            self._settle_doubts(study)
        else:
            study.report(config, event.result, load.name, load.node)
        if event.result.status in (Status.OK, Status.PRUNED):
            for node, lack in self._doubts.take_lacks(study, config).items():
                if node != load.node:
                    self._leave_out(node, lack)
        if len(load.tasks) <= event.reserve:
            self._top_up(load)

    def _settle_doubts(self, study: Study) -> None:
        """A failure is the config's once no node is left that might run it."""
        nodes = self._pool.nodes(study.device_class)
        for doubt in self._doubts.take_settled(study, nodes):
            study.report(doubt.config, doubt.result, doubt.worker, doubt.node)
        if reason := self._doubts.refusal_of_all(study, nodes):
            study.stop(reason)
        if study.stopped:
            study.requeue(self._doubts.drop(study))

    def _leave_out(self, node: str, lack: str) -> None:
        """Its workers are given up at once, since what they have already sent cannot be trusted."""
        self._pool.leave_out(node, lack)
        for load in [load for load in self.loads.values() if load.node == node]:
            self._lose(load, Lost(load.name, lack))

    def _top_up(self, load: WorkerLoad) -> None:
        study = load.study
        if not load.tasks or load.is_leaving or self._finals.needs(load):
            return
        if study and study.stage is Stage.SEARCH:
            self._lease(load, study)

    def _abandon(self, load: WorkerLoad, study: Study, event: Abandoned) -> None:
        if event.lack and study.stage is Stage.SEARCH:
            self._doubts.add_refusal(study, load.node, event)
            self._settle_doubts(study)
        else:
            study.stop(event.reason)
        study.requeue(list(load.tasks.values()))
        if study.stage is Stage.FINAL:
            self._finals.discard(study)
            self._queue_final(study)
        load.tasks = {}
        load.controls = set()
        load.final = None

    def _lose(self, load: WorkerLoad, event: Lost) -> None:
        del self.loads[load.name]
        self._idle.pop(load.name, None)
        self._running_low.pop(load.name, None)
        study = load.study
        if study is None:
            return
        if load.final:
            self._lose_final(study, load.final, event)
        configs = list(load.tasks.values())
        if len(configs) == 1:  # Of several, any may have been the one that was running.
            suspect = (study.id, study.space.key(configs[0]))
            self._losses[suspect] += event.suspicion
            if self._losses[suspect] >= MOST_WORKERS_LOST_TO_A_CONFIG:
                message = f"every worker that ran this config was lost, the last because: {event.reason}"
                study.report(configs.pop(), Result(Status.CRASHED, message), load.name, load.node)
        study.shards.leave(load.name)
        study.requeue(configs, as_suspects=event.suspicion > 0)

    def _lose_final(self, study: Study, final: FinalOrder, event: Lost) -> None:
        """A heat that may have taken a worker down is left out. A final is given up once it has taken several."""
        if event.suspicion:
            study.findings.ranking.skip_heat()
            if not final.heat_s:
                self._losses[study.id, ()] += event.suspicion
            if self._losses[study.id, ()] >= MOST_WORKERS_LOST_TO_A_CONFIG:
                study.stop(f"every worker that ran the final was lost, the last because: {event.reason}")
        self._queue_final(study, first=True)

    def _give_up(self, device_class: str) -> None:
        for study in self._open[device_class]:
            study.stop("no worker is left for this device")
            study.stage = Stage.DONE
            self._doubts.drop(study)
            self._began.pop(study, None)
            self._finals.discard(study)
        for studies in (self._open, self._searching):
            studies[device_class].clear()

    def _advance(self, study: Study) -> None:
        """Stop a search whose time is up, recall the tasks of one that has stopped, and end one that is complete."""
        if self._is_out_of_time(study):
            study.run_out_of_time()
        if self._doubts:
            self._settle_doubts(study)
        if study.stopped and study not in self._recalled:
            self._recalled.add(study)
            for load in self.loads.values():
                if load.study is study:
                    self._recall(load)
        if study.searched:
            self._end_search(study)

    def _end_search(self, study: Study) -> None:
        self._searching[study.device_class].remove(study)
        self._began.pop(study, None)
        self._doubts.drop(study)
        study.end_search()
        self._queue_final(study)

    def _queue_final(self, study: Study, first: bool = False) -> None:
        """Close the study if it needs no further final."""
        if study.stage is Stage.DONE or study.final() is None:
            study.stage = Stage.DONE
            self._open[study.device_class].discard(study)
        else:
            self._finals.add(study, first)

    def _feed(self, load: WorkerLoad) -> bool:
        """Lease configs to an idle worker, from the study that it has if possible. Return False if there are none."""
        studies = self._searching[load.device_class]
        current = load.study
        if current and current.stage is Stage.SEARCH:
            # When workers have joined, the groups are formed anew, but no study is left without a worker.
            team_has_changed = load.team_size != len(self.loads)
            if team_has_changed and current.shards.team > 1 and len(studies) > 1:
                current.shards.leave(load.name)
            elif self._lease(load, current):
                return True
        load.team_size = len(self.loads)
        if not studies:
            return False
        # Groups of workers take different studies, and a group whose own are used up helps where there are fewest.
        studies = self._own_first(load, studies)
        for study in studies:
            if not study.shards.team and self._lease(load, study):
                return True
        staffed = [study for study in studies if study.shards.team]
        staffed.sort(key=lambda study: study.shards.team)
        return any(self._lease(load, study) for study in staffed)

    def _own_first(self, load: WorkerLoad, studies: list[Study]) -> list[Study]:
        """Rotate the studies, so that those of this worker's group come first."""
        team = [other.name for other in self.loads.values() if other.device_class == load.device_class]
        _, own = balance2d(ny=0, nx=len(studies), team=len(team), worker=team.index(load.name), x_groups=len(studies))
        return studies[own.start :] + studies[: own.start]

    def _is_out_of_time(self, study: Study) -> bool:
        """Studies that wait for the same workers get equal parts of the time that is left.

        A search that has begun goes on until it has something to compare.
        """
        if self._time_s is None or (study.lacks_a_comparison and study in self._began):
            return False
        if self.is_time_spent:
            return True
        under_way = sum(other.device_class == study.device_class for other in self._began)
        waiting = len(self._searching[study.device_class]) - under_way
        workers = sum(load.device_class == study.device_class for load in self.loads.values())
        turns = 1 + math.ceil(waiting / max(1, workers))
        began = self._began[study]
        return self.searched_s >= began + (self._time_s - began) / turns

    def _lease(self, load: WorkerLoad, study: Study) -> bool:
        """Send the worker some of the study's configs. Return False if there are none, and none are about to come."""
        self._began.setdefault(study, self.searched_s)
        if (doubted := self._doubts.take_for(study, load.node)) is not None:
            self._send_lease(load, study, [doubted], may_add_control=False)
            return True
        if self._doubts.hang_over(study, load.node):
            study.shards.leave(load.name)
            return False
        if not load.tasks:  # A suspect runs alone, without even a control.
            suspects = study.lease_suspect()
            if suspects:
                self._send_lease(load, study, suspects, may_add_control=False)
                return True
        # A worker's appetite is known only for the study that it has worked on.
        appetite = load.appetite if load.study is study else 1
        configs = study.lease(load.name, appetite, load.builders, held=len(load.tasks))
        if configs:
            self._send_lease(load, study, configs, may_add_control=True)
        elif study.is_proposing:
            self._wait_for_proposals(load, study, appetite)
        elif not load.tasks:
            study.shards.leave(load.name)
        return bool(configs) or study.is_proposing

    def _wait_for_proposals(self, load: WorkerLoad, study: Study, appetite: int) -> None:
        """The worker stays with this study, since another would need other data."""
        load.study = study
        load.appetite = appetite
        if load.tasks:
            self._running_low[load.name] = load

    def _send_lease(self, load: WorkerLoad, study: Study, configs: list[Config], may_add_control: bool) -> None:
        load.study = study
        load.is_recalled = False
        self._idle.pop(load.name, None)
        tasks = []
        for config in configs:
            effort = Effort.THOROUGH if config == study.default else Effort.RACE
            task = Task(next(self._task_ids), config, effort)
            load.tasks[task.id] = config
            tasks.append(task)
        findings = study.findings
        if may_add_control:
            control = findings.drift.take_turn(load.name, self._pool.now(), findings.leader)
            if control is not None:
                task = Task(next(self._task_ids), control, Effort.CONTROL)
                load.controls.add(task.id)
                tasks.insert(0, task)
        originals = tuple(findings.twins.originals[load.originals_told[study.id] :])
        load.originals_told[study.id] += len(originals)
        self._pool.send(load.name, Lease(study.id, tuple(tasks), findings.leader, findings.time_to_beat_ms, originals))
