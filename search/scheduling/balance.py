"""Sharing work among a team, with the behaviour of oneDNN's functions of the same names."""

import math
import operator
from collections.abc import Iterator, Sequence

from tunefleet.core.errors import InputError


def _at_least(minimum: int, **values: int) -> None:
    for name, value in values.items():
        if operator.index(value) < minimum:
            raise InputError(f"{name} must be at least {minimum}, not {value}")


def _require_in_team(team: int, worker: int) -> None:
    _at_least(1, team=team)
    if not 0 <= operator.index(worker) < team:
        raise InputError(f"worker must be from 0 to {team - 1}, not {worker}")


def balance211(n: int, team: int, worker: int) -> range:
    """Return a worker's share of `n` items. Shares are contiguous and differ by at most one, larger ones first."""
    _at_least(0, n=n)
    _require_in_team(team, worker)
    share, extra = divmod(n, team)
    start = worker * share + min(worker, extra)
    if worker < extra:
        share += 1
    return range(start, start + share)


def balance2d(ny: int, nx: int, team: int, worker: int, x_groups: int) -> tuple[range, range]:
    """Return a worker's y and x ranges. The team forms groups that share x, and a group's members share y."""
    _at_least(0, ny=ny, nx=nx)
    _at_least(1, x_groups=x_groups)
    _require_in_team(team, worker)
    groups = min(x_groups, team)
    # The first groups have one member more. The first term is right within those, and the second after them.
    size, larger_groups = divmod(team, groups)
    group = max(worker // (size + 1), (worker - larger_groups) // size)
    members = balance211(team, groups, group)
    y_range = balance211(ny, members.stop - members.start, worker - members.start)
    x_range = balance211(nx, groups, group)
    return y_range, x_range


def nd_indices(extents: Sequence[int], team: int, worker: int) -> Iterator[tuple[int, ...]]:
    """Return a worker's points of a box, in row-major order."""
    for extent in extents:
        _at_least(0, extent=extent)
    strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]

    def point(number: int) -> tuple[int, ...]:
        return tuple(number // stride % extent for stride, extent in zip(strides, extents, strict=True))

    return (point(number) for number in balance211(math.prod(extents), team, worker))


def adjust_team(requested: int, work_items: int, available: int, nested: bool = False) -> int:
    """Return how many workers to start. A request of 0 means all available, or one if `nested` in parallel work."""
    _at_least(0, requested=requested, work_items=work_items)
    _at_least(1, available=available)
    if not requested:
        requested = 1 if nested else available
    return min(requested, work_items)
