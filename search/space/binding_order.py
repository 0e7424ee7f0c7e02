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
    unread = {axis: len(each) for axis, each in readers.items()}
    unbound = {link: set(link.axes) for link in links if link.axes}
    combinations = {link: math.prod(len(axes[axis]) for axis in link.axes) for link in unbound}
    while combinations:
        axis = min(unbound[min(combinations, key=combinations.__getitem__)])
        for link in readers[axis]:
            unbound[link].remove(axis)
            combinations[link] //= len(axes[axis])
        ready = [link for link in readers[axis] if not unbound[link]]
        for link in ready:
            del combinations[link]
            for each in link.axes:
                unread[each] -= 1
        read = {each for link in ready for each in link.axes}
        yield Step(axis, ready, [each for each in sorted(read) if not unread[each]])
