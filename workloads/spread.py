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
    # A call has arrays for one size only, and a command's words hold the problem's values.
    if instance.workload.call_of or instance.workload.command:
        return []
    spread: list[Problem] = []
    for targets in _targets_for(instance.problem):
        problem = _towards(instance, config, targets)
        if problem != instance.problem and problem not in spread:
            spread.append(problem)
    return spread


def _targets_for(tuned: Problem) -> list[Problem]:
    """Return, for each problem of the spread, the values that it would have if there were no constraints."""
    sizes = {name: value for name, value in tuned.items() if type(value) is int}
    targets: defaultdict[str, Problem] = defaultdict(dict)
    for number, (name, size) in enumerate(sizes.items()):
        step = 2 * (number % 3)  # It differs between neighbouring names, so that not all shapes are square.
        margin = 1 + step if size > 16 else 1
        targets["least"][name] = 1
        targets["small"][name] = min(size, 7 - step)
        targets["odd"][name] = min(size, (size // 3 + step) | 1)
        targets["barely even"][name] = min(size, ((size // 2 + step) | 3) - 1)
        targets["below"][name] = size - margin
        targets["above"][name] = size + margin
    for name, value in tuned.items():
        if type(value) is float:
            targets["above"][name] = value * 1.5 + 0.25
    if sizes:
        largest = sorted(sizes, key=sizes.__getitem__)[-1]
        targets["far above"][largest] = 2 * sizes[largest] + 1
    return list(targets.values())


def _towards(instance: Instance, config: Config, targets: Problem) -> Problem:
    """Take all targets at once if that is allowed, since constraints may tie values together. Else take each alone."""
    problem = dict(instance.problem)
    if _allows(instance, config, problem | targets):
        return problem | targets
    for name, target in targets.items():
        tuned = instance.problem[name]
        candidates: Sequence[Value] = [target]
        if isinstance(target, int) and isinstance(tuned, int):
            candidates = _around(target, tuned)
        for candidate in candidates:
            if _allows(instance, config, problem | {name: candidate}):
                problem[name] = candidate
                break
    return problem


def _around(target: int, tuned: int) -> list[int]:
    """Return values on the same side of the tuned one as the target, the nearest to the target first."""
    values = {tuned // 2, tuned * 2}
    values.update(range(target - _NEAR, target + _NEAR + 1))
    for bits in range(6, 31):
        unit = 1 << bits
        rounded_down = target // unit * unit
        values.update([rounded_down, rounded_down + unit])
    most = 4 * abs(tuned) + _NEAR
    affordable = [value for value in values if 0 <= value <= most]
    same_side = [value for value in affordable if (value - tuned) * (target - tuned) > 0]
    return sorted(same_side, key=lambda value: (abs(value - target), -value))


def _allows(instance: Instance, config: Config, problem: Problem) -> bool:
    try:
        resized = instance.resized(problem)
    except InputError:
        return False
    return resized is not None and is_listed(resized, config)
