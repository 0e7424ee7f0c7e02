"""The other sizes on which a config must be right before a header offers it for sizes that were never tuned."""

from collections import defaultdict
from collections.abc import Sequence

from tunefleet.core.errors import InputError
from tunefleet.core.values import Config, Problem, Value
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed

_NEAR = 64
"""How far from a wanted value an allowed one is sought one by one. Beyond that, only round numbers are tried."""


def spread_of(instance: Instance, config: Config) -> list[Problem]:
    """Return problems that are small, odd, barely even, and on either side of the tuned one, as constraints allow."""
    if instance.workload.call_of:  # It has arrays for one size only.
        return []
    spread: list[Problem] = []
    if instance.workload.command:  # Its words hold the problem's values, so they serve no other.
        return spread
    for aims in _aims_for(instance.problem):
        problem = _towards(instance, config, aims)
        if problem != instance.problem and problem not in spread:
            spread.append(problem)
    return spread


def _aims_for(tuned: Problem) -> list[Problem]:
    """Return, for each problem of the spread, the values that it would have if there were no constraints."""
    sizes = {name: value for name, value in tuned.items() if type(value) is int}
    aims: defaultdict[str, Problem] = defaultdict(dict)
    for number, (name, size) in enumerate(sizes.items()):
        step = 2 * (number % 3)  # It differs between neighbouring names, so that not all shapes are square.
        margin = 1 + step if size > 16 else 1
        aims["least"][name] = 1
        aims["small"][name] = min(size, 7 - step)
        aims["odd"][name] = min(size, (size // 3 + step) | 1)
        aims["barely even"][name] = min(size, ((size // 2 + step) | 3) - 1)
        aims["below"][name] = size - margin
        aims["above"][name] = size + margin
    for name, value in tuned.items():
        if type(value) is float:
            aims["above"][name] = value * 1.5 + 0.25
    if sizes:
        largest = sorted(sizes, key=sizes.__getitem__)[-1]
        aims["far above"][largest] = 2 * sizes[largest] + 1
    return list(aims.values())


def _towards(instance: Instance, config: Config, aims: Problem) -> Problem:
    """Take all aims at once if that is allowed, since constraints may tie values together. Else move one at a time."""
    problem = dict(instance.problem)
    if _allows(instance, config, problem | aims):
        return problem | aims
    for name, aim in aims.items():
        tuned = instance.problem[name]
        candidates: Sequence[Value] = [aim]
        if isinstance(aim, int) and isinstance(tuned, int):
            candidates = _around(aim, tuned)
        for candidate in candidates:
            if _allows(instance, config, problem | {name: candidate}):
                problem[name] = candidate
                break
    return problem


def _around(aim: int, tuned: int) -> list[int]:
    """Return values on the same side of the tuned one as the aim, the nearest to the aim first."""
    values = {tuned // 2, tuned * 2}
    values.update(range(aim - _NEAR, aim + _NEAR + 1))
    for bits in range(6, 31):
        unit = 1 << bits
        rounded_down = aim // unit * unit
        values.update([rounded_down, rounded_down + unit])
    most = 4 * abs(tuned) + _NEAR
    affordable = [value for value in values if 0 <= value <= most]
    same_side = [value for value in affordable if (value - tuned) * (aim - tuned) > 0]
    return sorted(same_side, key=lambda value: (abs(value - aim), -value))


def _allows(instance: Instance, config: Config, problem: Problem) -> bool:
    try:
        resized = instance.resized(problem)
    except InputError:
        return False
    return resized is not None and is_listed(resized, config)
