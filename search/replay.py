"""Scores a strategy on a recorded space, with the real coordinator and pretend workers."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from tunefleet.core.results import Phase, Result, Status
from tunefleet.core.values import Config, Key
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.scheduling.stopping import Budget, most_trials
from tunefleet.search.scheduling.study import Study
from tunefleet.search.simulation import DEVICE_CLASS, MemoryJournal, SimulatedPool
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.hints import Hint
from tunefleet.search.wall_clock import BuildingPool, WallClock


@dataclass(frozen=True)
class Recording:
    """The time of each config that is allowed, or None if it fails."""

    label: str
    names: tuple[str, ...]
    times_ms: Mapping[Key, float | None]
    compile_ms: Mapping[Key, float] = field(default_factory=dict)

    @cached_property
    def space(self) -> Space:
        return Space([Axis(self.names, self.times_ms)])

    @cached_property
    def optimum_ms(self) -> float:
        return min((time_ms for time_ms in self.times_ms.values() if time_ms), default=math.inf)

    def as_hint(self) -> Hint:
        hint = Hint(self.label)
        for key, time_ms in self.times_ms.items():
            config = dict(zip(self.names, key, strict=True))
            hint.results.append((config, time_ms))
        return hint

    def fractions(self, tried: Sequence[Key], budget: int) -> list[float]:
        """Return the optimum's time over the best one found, after each of `budget` evaluations."""
        times_ms = [self.times_ms[key] or math.inf for key in tried[:budget]]
        fractions = [self.optimum_ms / time_ms for time_ms in times_ms]
        best_so_far = list(accumulate(fractions, max))
        # A search that ended early keeps its last score.
        return best_so_far + best_so_far[-1:] * (budget - len(best_so_far))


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
        return Result(Status.OK, samples_ms=(time_ms * jitter.lognormvariate(0, noise),), compile_ms=compile_ms)

    searcher = strategy(space, seed)
    searcher.hints = lambda: hints
    journal = MemoryJournal()
    study = Study("replay", DEVICE_CLASS, searcher, default=None, budget=budget, journal=journal)
    workers = min(in_flight, most_trials(budget) or space.count, space.count)
    pool = BuildingPool(workers, evaluate, clock) if clock else SimulatedPool(workers, evaluate)
    coordinator = Coordinator(pool, [study])
    seconds: list[float] = []
    while not study.searched:
        coordinator.step()
        seconds += [pool.now()] * (study.spent - len(seconds))
    tried = [space.key(trial.config) for trial in journal.trials if trial.phase is Phase.SEARCH]
    return Replayed(tried, seconds)
