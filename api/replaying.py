"""Scoring a strategy on a recorded space."""

import math
import statistics
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Unpack

from tunefleet.core.aims import Aims
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.devices.trial.sampling import race
from tunefleet.search.objectives import PLAIN, Objective
from tunefleet.search.replay import Recording, Replayed, replay_once
from tunefleet.search.scheduling.stopping import AUTO
from tunefleet.search.scoring import Scoring
from tunefleet.search.strategies import describe_strategy, find_strategy
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.hints import FEWEST_RESULTS, MOST_HINTS
from tunefleet.search.wall_clock import WallClock
from tunefleet.storage.recorded import read_recording
from tunefleet.workloads.aims import overridden

_MOST_COMPILE_CORES = 1024
_TIMELINE_STEPS = 1000


@dataclass(frozen=True)
class ReplayResult:
    """A fraction is the optimum's time over the best one found. `curve` has their mean after each evaluation.

    With goals other than time alone, it is a share of the hypervolume. `front` has the goals' values for each config
    that no other beats, and `optimum_ms` is the best time of those that may win.

    On the wall clock, `timeline` has pairs of a simulated second and the mean fraction by then.
    """

    strategy: str
    budget: int | Literal["auto"]
    seeds: int
    in_flight: int
    size: int
    optimum_ms: float
    mean_fraction: float
    standard_error: float | None
    fractions: list[float]
    curve: list[float]
    warm_start: list[str]
    evaluations: list[int]
    mean_evaluations: float
    compile_cores: int | None
    seconds: list[float]
    mean_seconds: float | None
    timeline: list[tuple[float, float]]
    objective: str
    front: list[dict[str, float]]


def replay(
    space: Location,
    strategy: str | type[Strategy] = "guided",
    *,
    budget: int | Literal["auto"] | None = 100,
    seeds: int = 20,
    in_flight: int = 1,
    warm_start: Sequence[Location] = (),
    noise: float = 0.0,
    wall_clock: bool = False,
    compile_cores: int | None = None,
    **objective: Unpack[Aims],
) -> ReplayResult:
    """Run a strategy on a recorded space once for each seed, as `tune replay` does."""
    _require_sensible(budget, seeds, in_flight, noise, warm_start)
    aim = overridden(PLAIN, objective)
    clock = _clock(wall_clock, compile_cores)
    name, source = describe_strategy(strategy)
    factory = find_strategy(name, source)
    recording = read_recording(space, wall_clock, aim)
    if recording.optimum_ms == math.inf:
        raise InputError(f"{space}: no row has a time, so there is no optimum to find")
    losses = recording.losses(aim)
    if not losses:
        raise InputError(f"{space}: no row has all the metrics and meets the requirements of: {aim}")
    scoring = Scoring(losses, aim.is_time_alone)
    related = [_read_related(path, recording, aim) for path in warm_start]
    hints = [other.as_hint(aim) for other in related]
    size = len(recording.times_ms)
    budget = budget or size

    runs = [replay_once(recording, factory, seed, budget, in_flight, hints, noise, clock, aim) for seed in range(seeds)]
    evaluations = [len(run.tried) for run in runs]
    longest = max(1, *evaluations) if budget == AUTO else min(budget, size)
    curves = [scoring.fractions(run.tried, longest) for run in runs]
    fractions = [curve[-1] for curve in curves]
    seconds = [max(run.seconds, default=0.0) for run in runs if clock]
    return ReplayResult(
        strategy=name,
        budget=budget,
        seeds=seeds,
        in_flight=in_flight,
        size=size,
        optimum_ms=min(recording.times_ms[key] or math.inf for key in losses),
        mean_fraction=statistics.fmean(fractions),
        standard_error=_standard_error(fractions),
        fractions=fractions,
        curve=[statistics.fmean(step) for step in zip(*curves, strict=True)],
        warm_start=[other.label for other in related],
        evaluations=evaluations,
        mean_evaluations=statistics.fmean(evaluations),
        compile_cores=clock.compile_cores if clock else None,
        seconds=seconds,
        mean_seconds=statistics.fmean(seconds) if clock else None,
        timeline=_timeline(runs, curves) if clock else [],
        objective=str(aim),
        front=[_values(aim, row) for row in scoring.front.tolist()],
    )


def _values(objective: Objective, losses: list[float]) -> dict[str, float]:
    """What turns a value into a loss also turns it back."""
    return {goal.metric: goal.loss(loss) for goal, loss in zip(objective.goals, losses, strict=True)}


def _clock(wall_clock: bool, compile_cores: int | None) -> WallClock | None:
    if not wall_clock:
        if compile_cores is not None:
            raise InputError("--compile-cores counts only with --wall-clock")
        return None
    if compile_cores is None:
        compile_cores = 1
    if not 1 <= compile_cores <= _MOST_COMPILE_CORES:
        raise InputError(f"--compile-cores must be from 1 to {_MOST_COMPILE_CORES:,}, not {compile_cores}")
    return WallClock(compile_cores, _launches)


def _launches(time_ms: float, best_ms: float | None, is_first: bool) -> int:
    """Return how often a real trial would launch a kernel whose time never varies, the checked launch included."""
    warm_up, samples = race(lambda: time_ms, [time_ms], best_ms, thorough=is_first, warm_up_launches=0)
    return len(warm_up) + len(samples)


def _timeline(runs: list[Replayed], curves: list[list[float]]) -> list[tuple[float, float]]:
    """Return the mean fraction at the moments at which trials ended, or at an even choice of very many."""
    moments = sorted({second for run in runs for second in run.seconds})
    stride = 1 + len(moments) // _TIMELINE_STEPS
    timeline = []
    for moment in moments[::-stride][::-1]:
        done = [bisect_right(run.seconds, moment) for run in runs]
        total = sum(curve[count - 1] for curve, count in zip(curves, done, strict=True) if count)
        timeline.append((moment, total / len(runs)))
    return timeline


def _require_sensible(
    budget: int | str | None, seeds: int, in_flight: int, noise: float, warm_start: Sequence[Location]
) -> None:
    if isinstance(budget, str) and budget != AUTO:
        raise InputError(f"budget is a number, 'auto' or None, not {budget!r}")
    for option, value in {"--budget": budget, "--seeds": seeds, "--in-flight": in_flight}.items():
        if not isinstance(value, str | None) and value < 1:
            raise InputError(f"{option} must be at least 1, not {value}")
    if not 0 <= noise <= 1:
        raise InputError(f"--noise is a share from 0 to 1, such as 0.05, not {noise}")
    if len(warm_start) > MOST_HINTS:
        raise InputError(f"--warm-start: the limit is {MOST_HINTS} files")


def _read_related(path: Location, recording: Recording, objective: Objective) -> Recording:
    """Read a recorded space from which a search of `recording` can learn."""
    related = read_recording(path, objective=objective)
    if set(related.names).isdisjoint(recording.names) or len(related.times_ms) < FEWEST_RESULTS:
        needs = f"at least {FEWEST_RESULTS} rows, and some of the parameters {', '.join(recording.names)}"
        raise InputError(f"--warm-start {path}: it needs {needs}")
    return related


def _standard_error(values: list[float]) -> float | None:
    if len(values) < 2:
        return None
    return statistics.stdev(values) / math.sqrt(len(values))
