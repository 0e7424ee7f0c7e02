"""The order in which a join binds a group's axes, and how long it has to remember each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tunefleet.search.space.axes import Axis
from tunefleet.search.space.links import Link, links_by_axis


@dataclass(frozen=True)
class Step:
    """Binds `axis`, which completes `links`. No later link reads the axes in `retired`."""

    axis: int
    links: list[Link]
    retired: list[int]


def binding_order(axes: Sequence[Axis], members: frozenset[int], links: Sequence[Link]) -> Iterator[Step]:
    """Always go on with the link whose unbound axes have the fewest combinations. Every member has a link."""
    readers = links_by_axis(members, links)
    readers_left = {axis: len(readers[axis]) for axis in readers}
    unbound = {link: set(link.axes) for link in links if link.axes}
    combinations = {link: math.prod(len(axes[axis]) for axis in link.axes) for link in unbound}
    while combinations:
        narrowest = min(combinations, key=combinations.__getitem__)
        bound = min(unbound[narrowest])
        for link in readers[bound]:
            unbound[link].remove(bound)
            combinations[link] //= len(axes[bound])
        completed = [link for link in readers[bound] if not unbound[link]]
        retired = []
        for link in completed:
            del combinations[link]
            for axis in link.axes:
                readers_left[axis] -= 1
                if not readers_left[axis]:
                    retired.append(axis)
        yield Step(bound, completed, sorted(retired))
