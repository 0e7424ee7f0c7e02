"""Scores a strategy on a recorded space, with the real coordinator and pretend workers."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tunefleet.core.results import Phase, Result, Status
from tunefleet.core.values import Config, Key
from tunefleet.search.objectives import PLAIN, TIME, Judge, Objective
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.stopping import Budget, most_trials
from tunefleet.search.scheduling.study import Study
from tunefleet.search.scoring import Scoring
from tunefleet.search.simulation import DEVICE_CLASS, MemoryJournal, SimulatedPool
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.hints import Hint
from tunefleet.search.wall_clock import BuildingPool, WallClock


@dataclass(frozen=True)
class Recording:
    """The time of each config that is allowed, or None if it fails. `metrics` has its further numbers."""

    label: str
    names: tuple[str, ...]
    times_ms: Mapping[Key, float | None]
    compile_ms: Mapping[Key, float] = field(default_factory=dict)
    metrics: Mapping[Key, Mapping[str, float]] = field(default_factory=dict)

    @cached_property
    def space(self) -> Space:
        return Space([Axis(self.names, self.times_ms)])

    @cached_property
    def optimum_ms(self) -> float:
        return min((time_ms for time_ms in self.times_ms.values() if time_ms), default=math.inf)

    def losses(self, objective: Objective = PLAIN) -> dict[Key, tuple[float, ...]]:
        """Return those of each config that may win."""
        times_ms = {key: time_ms for key, time_ms in self.times_ms.items() if time_ms}
        if objective.is_plain:
            return {key: (time_ms,) for key, time_ms in times_ms.items()}
        judge = Judge(objective)
        losses = {}
        for key, time_ms in times_ms.items():
            outcome = judge.outcome(self._config(key), {**self.metrics.get(key, {}), TIME: time_ms})
            if outcome.standing:
                losses[key] = outcome.standing
        return losses

    def _config(self, key: Key) -> Config:
        return dict(zip(self.names, key, strict=True))

    def as_hint(self, objective: Objective = PLAIN) -> Hint:
        first_losses = {key: each[0] for key, each in self.losses(objective).items()}
        return Hint(self.label, [(self._config(key), first_losses.get(key)) for key in self.times_ms])

    @cached_property
    def _scoring(self) -> Scoring:
        return Scoring(self.losses(), is_time=True)

    def fractions(self, tried: Sequence[Key], budget: int) -> list[float]:
        """Return the optimum's time over the best one found, after each of `budget` evaluations."""
        return self._scoring.fractions(tried, budget)


@dataclass(frozen=True)
class Replayed:
    """The configs that were tried, in order, and the simulated second at which each was done."""

    tried: list[Key]
    seconds: list[float]


def replay_once(
    recording: Recording,
    strategy: Callable[[Space, int], Strategy],
    seed: int,
    budget: Budget,
    in_flight: int = 1,
    hints: Sequence[Hint] = (),
    noise: float = 0.0,
    clock: WallClock | None = None,
    objective: Objective = PLAIN,
) -> Replayed:
    """`noise` is the deviation of the logarithm of a reported time. With no `clock`, each trial takes a second."""
    space = recording.space
    jitter = random.Random(seed)

    def evaluate(study: str, config: Config) -> Result:
        key = space.key(config)
        time_ms = recording.times_ms[key]
        compile_ms = recording.compile_ms.get(key)
        if time_ms is None:
            return Result(Status.LAUNCH_ERROR, compile_ms=compile_ms)
        samples_ms = (time_ms * jitter.lognormvariate(0, noise),)
        extra = {"metrics": recording.metrics[key]} if key in recording.metrics else {}
        return Result(Status.OK, samples_ms=samples_ms, compile_ms=compile_ms, extra=extra)

    searcher = strategy(space, seed)
    searcher.hints = lambda: hints
    journal = MemoryJournal()
    study = Study(
        "replay", DEVICE_CLASS, searcher, default=None, budget=budget, journal=journal, judge=Judge(objective)
    )
    workers = min(in_flight, most_trials(budget) or space.count, space.count)
    pool = BuildingPool(workers, evaluate, clock, objective) if clock else SimulatedPool(workers, evaluate)
    coordinator = Coordinator(pool, [study])
    seconds: list[float] = []
    while not study.searched:
        coordinator.step()
        seconds += [pool.now()] * (study.spent - len(seconds))
    tried = [space.key(trial.config) for trial in journal.trials if trial.phase is Phase.SEARCH]
    return Replayed(tried, seconds)
