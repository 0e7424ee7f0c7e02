"""The studies that wait for a final, and the workers that must rest for it.

A final on cores rests its whole host, whose caches and memory all workers share. One on a GPU rests only that GPU.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from contextlib import suppress

from tunefleet.search.scheduling.loads import WorkerLoad
from tunefleet.search.scheduling.study import Study


class Finals:
    """`resting` has the workers that may get no trial: those of a final that runs, or that is about to."""

    def __init__(self) -> None:
        self.resting: set[WorkerLoad] = set()
        self._waiting = defaultdict[str, deque[Study]](deque)
        self._unplaced: set[str] = set()
        """The device classes that have a final for which no worker was free."""

    def add(self, study: Study, first: bool = False) -> None:
        if first:
            self._waiting[study.device_class].appendleft(study)
        else:
            self._waiting[study.device_class].append(study)

    def discard(self, study: Study) -> None:
        with suppress(ValueError):
            self._waiting[study.device_class].remove(study)

    def needs(self, load: WorkerLoad) -> bool:
        """Whether a worker should come to the end of its tasks."""
        return load in self.resting or load.device_class in self._unplaced

    def plan(self, loads: Collection[WorkerLoad], idle: Collection[WorkerLoad]) -> list[tuple[Study, WorkerLoad]]:
        """Decide who rests, and return the finals that can start now. `idle` has the longest idle first."""
        if not self.resting and not any(self._waiting.values()):  # This saves most steps a look at every worker.
            self._unplaced.clear()
            return []
        hosts = defaultdict[str, list[WorkerLoad]](list)
        for load in loads:
            hosts[load.host].append(load)
        self.resting = {other for load in loads if load.final for other in _disturbers(load, hosts)}
        self._unplaced = set()
        starting: list[tuple[Study, WorkerLoad]] = []
        for device_class, waiting in self._waiting.items():
            team = [load for load in loads if load.device_class == device_class]
            for study in waiting:
                runner = self._choose(study, team, idle)
                if runner is None:
                    self._unplaced.add(device_class)
                    break
                disturbers = _disturbers(runner, hosts)
                taken = {chosen for _, chosen in starting}
                self.resting.update(disturbers)
                if not any(other.busy or other in taken for other in disturbers):
                    starting.append((study, runner))
        for study, _ in starting:
            self.discard(study)
        return starting

    def _choose(self, study: Study, team: list[WorkerLoad], idle: Collection[WorkerLoad]) -> WorkerLoad | None:
        """A slow worker serves only if all are slow. One that has searched the study has its data already."""
        fit = {load for load in team if load.name not in study.findings.drift.slowness} or set(team)
        free = [load for load in idle if load in fit and load not in self.resting]
        return min(free, key=lambda load: load.study is not study, default=None)


def _disturbers(load: WorkerLoad, hosts: dict[str, list[WorkerLoad]]) -> list[WorkerLoad]:
    """Return the workers whose work would disturb this one's final, itself included."""
    if not load.gpu:
        return hosts[load.host]
    return [other for other in hosts[load.host] if other.gpu == load.gpu]
