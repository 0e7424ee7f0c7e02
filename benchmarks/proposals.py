"""What a guided proposal costs on a space of a billion configs, early and late, and with many trials in flight."""

import time
from collections import deque

import numpy as np
from common import print_table

from tunefleet.core.results import Status
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies import find_strategy

AXES = [Axis.of(f"P{number}", range(1, 11)) for number in range(9)] + [Axis.of("TWIN", (0, 1))]
SPACE = Space(AXES, [Expression("(P0 + P1 + TWIN) % 2 == 0")])


def time_ms(config):
    values = np.log(list(config.values())[:9])
    return float(1 + ((values - np.linspace(0, 2, 9)) ** 2).sum() + (values[0] * values[8] - 1) ** 2)


def row(budget, in_flight):
    strategy = find_strategy("guided")(SPACE, 0)
    pending = deque()
    costs = []
    for _ in range(budget):
        started = time.perf_counter()
        pending += strategy.ask(1)
        costs.append((time.perf_counter() - started) * 1e3)
        if len(pending) == in_flight:
            oldest = pending.popleft()
            strategy.tell(oldest, Status.OK, time_ms(oldest))
    return [
        f"{budget:,}",
        f"{in_flight:,}",
        *(f"{ms:.1f}" for ms in (np.mean(costs), np.mean(costs[-200:]), max(costs))),
    ]


if __name__ == "__main__":
    print(f"{SPACE.size:,} configs")
    header = ["Budget", "In flight", "Mean, ms", "Mean of the last 200, ms", "Longest, ms"]
    print_table(header, [row(200, 1), row(10_000, 1), row(10_000, 1000)])
