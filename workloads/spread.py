"""The other sizes on which a config must be right before a header offers it for sizes that were never tuned."""

import itertools
from collections.abc import Callable

from tunefleet.core.errors import InputError
from tunefleet.core.values import Config
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.listed import is_listed
from tunefleet.workloads.model import Problem

_NEAR = 64
"""How far from a wanted value an allowed one is sought one by one. Beyond that, only round numbers are tried."""

_AIMS: list[Callable[[int, int], int]] = [
    # Each gets the tuned value, and a step that differs between neighbouring names so that not all shapes are square.
    lambda size, step: 1,
    lambda size, step: min(size, 7 - step),
    lambda size, step: min(size, (size // 3 + step) | 1),
    lambda size, step: min(size, (size // 2 + step | 3) - 1),
    lambda size, step: size - 1 - (step if size > 16 else 0),
    lambda size, step: size + 1 + (step if size > 16 else 0),
]


def spread_of(instance: Instance, config: Config) -> list[Problem]:
    """Return problems that are small, odd, barely even, and on either side of the tuned one, as constraints allow."""
    tuned = instance.problem
    sizes = {name: value for name, value in tuned.items() if type(value) is int}
    wishes: list[Problem] = [
        {name: aim(size, 2 * (number % 3)) for number, (name, size) in enumerate(sizes.items())} for aim in _AIMS
    ]
    wishes[-1] |= {name: value * 1.5 + 0.25 for name, value in tuned.items() if type(value) is float}
    wishes += [{name: 2 * sizes[name] + 1} for name in sorted(sizes, key=sizes.__getitem__)[-1:]]
    spread: list[Problem] = []
    for wish in wishes:
        problem = _towards(instance, config, wish)
        if problem != tuned and problem not in spread:
            spread.append(problem)
    return spread


def _towards(instance: Instance, config: Config, wish: Problem) -> Problem:
    """Take the wish whole if it is allowed, since constraints may tie values together. Else move one at a time."""
    problem = dict(instance.problem)
    if _allows(instance, config, problem | wish):
        return problem | wish
    for name, aim in wish.items():
        tuned = instance.problem[name]
        values = _around(aim, tuned) if isinstance(aim, int) and isinstance(tuned, int) else [aim]
        problem[name] = next((each for each in values if _allows(instance, config, problem | {name: each})), tuned)
    return problem


def _around(aim: int, tuned: int) -> list[int]:
    """Return values on the same side of the tuned one as the aim, the nearest to the aim first."""
    close = range(aim - _NEAR, aim + _NEAR + 1)
    rounded = ((aim // unit + more) * unit for unit in (1 << bits for bits in range(6, 31)) for more in (0, 1))
    values = {*itertools.chain(close, rounded), tuned // 2, tuned * 2}
    same_side = [each for each in values if (each - tuned) * (aim - tuned) > 0 and 0 <= each <= 4 * abs(tuned) + _NEAR]
    return sorted(same_side, key=lambda each: (abs(each - aim), -each))


def _allows(instance: Instance, config: Config, problem: Problem) -> bool:
    try:
        resized = instance.resized(problem)
    except InputError:
        return False
    return resized is not None and is_listed(resized, config)
