"""Scoring a strategy on a recorded space."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.search.replay import Recording, replay_once
from tunefleet.search.strategies import describe_strategy, find_strategy
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.hints import FEWEST_RESULTS, MOST_HINTS
from tunefleet.storage.recorded import read_recording


@dataclass(frozen=True)
class ReplayResult:
    """A fraction is the optimum's time over the best one found. `curve` has their mean after each evaluation."""

    strategy: str
    budget: int
    seeds: int
    in_flight: int
    size: int
    optimum_ms: float
    mean_fraction: float
    standard_error: float | None
    fractions: list[float]
    curve: list[float]
    warm_start: list[str]


def replay(
    space: Location,
    strategy: str | type[Strategy] = "guided",
    *,
    budget: int | None = 100,
    seeds: int = 20,
    in_flight: int = 1,
    warm_start: Sequence[Location] = (),
    noise: float = 0.0,
) -> ReplayResult:
    """Run a strategy on a recorded space once for each seed, as `tune replay` does."""
    _require_sensible(budget, seeds, in_flight, noise, warm_start)
    name, source = describe_strategy(strategy)
    factory = find_strategy(name, source)
    recording = read_recording(space)
    if recording.optimum_ms == math.inf:
        raise InputError(f"{space}: no row has a time, so there is no optimum to find")
    related = [_read_related(path, recording) for path in warm_start]
    hints = [other.as_hint() for other in related]
    size = len(recording.times_ms)
    evaluations = min(budget or size, size)

    curves = []
    for seed in range(seeds):
        trials = replay_once(recording, factory, seed, evaluations, in_flight, hints, noise)
        curves.append(recording.fractions(trials, evaluations) or [0.0] * evaluations)
    fractions = [curve[-1] for curve in curves]
    return ReplayResult(
        strategy=name,
        budget=budget or size,
        seeds=seeds,
        in_flight=in_flight,
        size=size,
        optimum_ms=recording.optimum_ms,
        mean_fraction=statistics.fmean(fractions),
        standard_error=_standard_error(fractions),
        fractions=fractions,
        curve=[statistics.fmean(step) for step in zip(*curves, strict=True)],
        warm_start=[other.label for other in related],
    )


def _require_sensible(
    budget: int | None, seeds: int, in_flight: int, noise: float, warm_start: Sequence[Location]
) -> None:
    for option, value in {"--budget": budget, "--seeds": seeds, "--in-flight": in_flight}.items():
        if value is not None and value < 1:
            raise InputError(f"{option} must be at least 1, not {value}")
    if not 0 <= noise <= 1:
        raise InputError(f"--noise is a share from 0 to 1, such as 0.05, not {noise}")
    if len(warm_start) > MOST_HINTS:
        raise InputError(f"--warm-start: the limit is {MOST_HINTS} files")


def _read_related(path: Location, recording: Recording) -> Recording:
    """Read a recorded space from which a search of `recording` can learn."""
    related = read_recording(path)
    if set(related.names).isdisjoint(recording.names) or len(related.times_ms) < FEWEST_RESULTS:
        needs = f"at least {FEWEST_RESULTS} rows, and some of the parameters {', '.join(recording.names)}"
        raise InputError(f"--warm-start {path}: it needs {needs}")
    return related


def _standard_error(values: list[float]) -> float | None:
    if len(values) < 2:
        return None
    return statistics.stdev(values) / math.sqrt(len(values))
