"""Names the winner of a final.

The fastest of several noisy times is too good to be true. So the first rounds only pick the winner, and its time and
gain come from later rounds, which took no part in the picking.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from tunefleet.core.values import Config
from tunefleet.search.messages import Finalist
from tunefleet.search.objectives import Metrics
from tunefleet.search.ranking.estimates import ratio_interval, time_interval

_Entrant = TypeVar("_Entrant")


class Placed(NamedTuple):
    """A config on a front, as its final has measured it."""

    config: Config
    metrics: Metrics


@dataclass(frozen=True)
class Winner:
    """The speed-up and its interval are None if the default config cannot win. The `front` starts with the winner."""

    config: Config
    time_ms: float
    time_low_ms: float
    time_high_ms: float
    default_time_ms: float | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    ties: tuple[Config, ...]
    noisy: bool
    samples_ms: tuple[float, ...]
    front: tuple[Placed, ...] = ()
    default_metrics: Metrics | None = None


def pick_fastest(series: Mapping[_Entrant, Sequence[float]]) -> _Entrant:
    return min(series, key=lambda each: statistics.median(series[each]))


def decide(configs: Sequence[Config], finalists: Sequence[Finalist | None], baseline: int | None) -> Winner | None:
    """Return the winner among the finalists that are correct, if any is. The default wins a tie."""
    correct = {number: finalist for number, finalist in enumerate(finalists) if finalist and finalist.result.ok}
    early = {}
    late = {}
    for number, finalist in correct.items():
        samples_ms = finalist.result.samples_ms
        if len(samples_ms) > finalist.picking:
            early[number] = samples_ms[: finalist.picking]
            late[number] = samples_ms[finalist.picking :]
    if not late:
        return None
    chosen = pick_fastest(early)
    challenger = pick_fastest(late)
    if ratio_interval(late[chosen], late[challenger]).is_real_gain:  # The first rounds have misled.
        chosen = challenger
    default_time_ms = speedup = speedup_low = speedup_high = None
    if baseline in late:
        default_time_ms = statistics.median(late[baseline])
        gain = ratio_interval(late[baseline], late[chosen])
        if gain.is_real_gain:
            speedup, speedup_low, speedup_high = gain
        else:
            chosen = baseline
            speedup = speedup_low = speedup_high = 1.0
    leads = {number: ratio_interval(late[number], late[chosen]) for number in late if number != chosen}
    ties = [number for number, lead in leads.items() if not lead.is_real_gain]
    time_ms = time_interval(late[chosen])
    return Winner(
        config=configs[chosen],
        time_ms=time_ms.value,
        time_low_ms=time_ms.low,
        time_high_ms=time_ms.high,
        default_time_ms=default_time_ms,
        speedup=speedup,
        speedup_low=speedup_low,
        speedup_high=speedup_high,
        ties=tuple(configs[number] for number in ties),
        noisy=any(leads[number].is_noisy for number in ties),
        samples_ms=late[chosen],
    )
