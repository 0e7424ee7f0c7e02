"""Runs the real coordinator on pretend workers."""

from tunefleet.core.results import Result, Status
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.messages import Lost
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.study import Study
from tunefleet.search.simulation import DEVICE_CLASS, MemoryJournal, SimulatedPool
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies import STRATEGIES


class LosingPool(SimulatedPool):
    def lose(self, worker, suspicion=0):
        del self._queues[worker]
        self._schedule(0, Lost(worker, "lost", suspicion))


def line(size):
    return Space([Axis.of("V", range(max(size, 1)))], [Expression(f"V < {size}")])


def make_study(space, budget=None, strategy="exhaustive", name="study", seed=0, **options):
    default = space[0] if space.count else {}
    return Study(name, DEVICE_CLASS, STRATEGIES[strategy](space, seed), default, budget, MemoryJournal(), **options)


def timed(time_ms, wall_ms=None):
    return Result(Status.OK, samples_ms=(time_ms,) * 5, wall_ms=wall_ms)


def run(studies, evaluate=lambda config: timed(1.0 + config["V"]), workers=1, appetite=1, time_s=None, meddle=None):
    pool = LosingPool(workers, lambda study, config: evaluate(config), appetite)
    coordinator = Coordinator(pool, studies, time_s)
    for _ in range(100_000):
        coordinator.step()
        if coordinator.finished:
            return pool
        if meddle:
            meddle(pool, coordinator)
    raise AssertionError("the job does not end")


def searched(study):
    return [trial for trial in study.journal.trials if trial.phase == "search"]
