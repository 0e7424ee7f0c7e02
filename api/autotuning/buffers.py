"""Lays a call's arrays out in flat buffers, such that views of those have the same strides, alignment and overlaps."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from tunefleet.autotuning.arrays import ALIGNMENT, Layout
from tunefleet.autotuning.call import Call
from tunefleet.core.errors import InputError


class View(NamedTuple):
    """Where an array lies in its buffer. All of it counts elements."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Buffer:
    """It has the name of its first array. One that `is_one_array` has nothing else, not even a gap."""

    name: str
    type: str
    size: int
    views: dict[str, View]
    is_one_array: bool

    def has_any(self, names: Collection[str]) -> bool:
        return not self.views.keys().isdisjoint(names)


def buffers_of(call: Call) -> list[Buffer]:
    """Arrays of one type that overlap share a buffer."""
    groups = {name: [name] for name in call.layouts}
    for first, second in call.overlapping():
        if call.layouts[first].type == call.layouts[second].type:
            joined = [name for name in call.layouts if name in groups[first] + groups[second]]
            groups |= dict.fromkeys(joined, joined)
    distinct = [group for name, group in groups.items() if name == group[0]]
    return [_buffer({name: call.layouts[name] for name in group}) for group in distinct]


def _buffer(layouts: dict[str, Layout]) -> Buffer:
    name, first = next(iter(layouts.items()))
    low = min(each.low for each in layouts.values()) // ALIGNMENT * ALIGNMENT
    high = max(each.high for each in layouts.values())
    size = (high - low) // first.itemsize
    views = {
        name: View((each.address - low) // first.itemsize, tuple(each.shape), tuple(each.strides))
        for name, each in layouts.items()
    }
    is_one_array = len(layouts) == 1 and size == first.size > 0
    return Buffer(name, first.type, max(size, 1), views, is_one_array)


def require_faithful(call: Call, written: Collection[str]) -> None:
    """Arrays of two types get a buffer each, which is the same to a kernel only if it writes neither."""
    for first, second in call.overlapping():
        if call.layouts[first].type != call.layouts[second].type and (first in written or second in written):
            raise InputError(
                f"{call.subject}: the arrays {first} and {second} have different types but share memory, and one is "
                "written. Pass a copy of one, or pass only one and make the other from it."
            )
