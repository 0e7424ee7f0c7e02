"""Finds the first valid config without enumerating: a depth-first search that drops values as they become hopeless."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.search.expressions.bounds import Span, may_hold
from tunefleet.search.expressions.parse import Scope
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.links import SECOND, Link, Tester, links_by_axis

Criterion = tuple[int, Array]
"""An axis, and a key for each of its options. Configs are ordered by a list of these, and lower keys come first."""

# Trying few combinations of a constraint at a time is quicker, and trying many sees a dead end sooner.
_ATTEMPTS = ((1 << 8, 3 * SECOND), (1 << 18, 2 * SECOND))
_BRANCH_WORK, _BOUNDS_WORK, _TERM_WORK = 150_000, 20_000, 2000


class GaveUpError(InputError):
    """The search ran out of work, so it is not known which config is first."""


@dataclass(frozen=True, eq=False)
class _Options:
    """The positions that are left on an axis."""

    axis: Axis
    positions: Array

    def where(self, kept: Array) -> "_Options":
        return _Options(self.axis, self.positions[kept])

    @cached_property
    def spans(self) -> dict[str, Span | None]:
        spans: dict[str, Span | None] = {}
        for name, column in self.axis.columns(self.positions).items():
            values = [column.values[number] for number in np.unique(column.positions).tolist()]
            unordered = len(values) > 1 and any(isinstance(value, str) for value in values)
            spans[name] = None if unordered else (min(values), max(values))
        return spans


_Left = dict[int, _Options]


def first_valid(
    axes: Sequence[Axis],
    groups: Mapping[frozenset[int], Sequence[Link]],
    scope: Scope,
    leading: Sequence[Criterion] = (),
) -> dict[int, int] | None:
    """Return the first valid position on each axis of these groups, by `leading` and then in listed order.

    A config on which a constraint fails to evaluate counts as valid, so that the caller can report the fault.
    """
    searches = [_Search(axes, scope, *attempt) for attempt in _ATTEMPTS]
    point: dict[int, int] = {}
    for members, links in groups.items():
        criteria = [each for each in leading if each[0] in members]
        criteria += [(axis, np.arange(len(axes[axis]))) for axis in sorted(members)]
        try:
            found = searches[0].run(members, links, criteria)
        except GaveUpError:
            found = searches[1].run(members, links, criteria)
        if found is None:
            return None
        point |= {axis: int(options.positions[0]) for axis, options in found.items()}
    return point


class _Search:
    """A link is tested on every combination that is left if there are at most `reach`, and else by its bounds."""

    def __init__(self, axes: Sequence[Axis], scope: Scope, reach: int, work: int) -> None:
        self._axes, self._scope, self._reach, self._work = axes, scope, reach, work
        self._tester = Tester(axes, scope)
        self._readers: dict[int, list[Link]] = {}

    def run(self, members: frozenset[int], links: Sequence[Link], criteria: Sequence[Criterion]) -> _Left | None:
        self._readers = links_by_axis(members, links)
        everything = {axis: _Options(self._axes[axis], np.arange(len(self._axes[axis]))) for axis in members}
        least = dict(everything)
        for axis, keys in criteria:
            least[axis] = _parts(least[axis], keys)[0]
        # The very first config is often valid, and one test of each link shows that.
        stack: list[tuple[_Left, Sequence[Link], int]] = [(everything, links, 0), (least, links, 0)]
        while stack:
            left, touched, settled = stack.pop()
            if not self._propagate(left, touched):
                continue
            for number in range(settled, len(criteria)):
                axis, keys = criteria[number]
                if len(parts := _parts(left[axis], keys)) > 1:
                    stack += [(left | {axis: part}, self._readers[axis], number) for part in reversed(parts)]
                    self._tester.work += _BRANCH_WORK
                    break
            else:
                return left
        return None

    def _propagate(self, left: _Left, touched: Iterable[Link]) -> bool:
        """Narrow `left` until no link narrows it further. Return False if one can no longer hold."""
        pending = dict.fromkeys(touched)
        while pending:
            # Each sweep goes against the last, so that news travels the length of a chain in one or two.
            for link in reversed(list(pending)):
                narrowed = self._narrow(link, left)
                if narrowed is None:
                    return False
                left |= narrowed
                pending |= dict.fromkeys(each for axis in narrowed for each in self._readers[axis])
                del pending[link]
        return True

    def _narrow(self, link: Link, left: _Left) -> _Left | None:
        """Return the axes on which the link rules options out, or None if it rules out all."""
        if self._tester.spent > self._work:
            raise GaveUpError(
                *link.constraint.error(
                    "the space is too large to enumerate, and a search did not find its first valid config. "
                    "Give every parameter a value in `space.default`."
                ).args
            )
        free = [axis for axis in link.axes if len(left[axis].positions) > 1]
        shape = [len(left[axis].positions) for axis in free]
        if len(free) > 1 and math.prod(shape) > self._reach:
            self._tester.work += _BOUNDS_WORK + link.terms * _TERM_WORK
            spans = {name: span for axis in link.axes for name, span in left[axis].spans.items()}
            return {} if may_hold(link.constraint, self._scope, spans) else None
        positions = {axis: left[axis].positions for axis in link.axes}
        positions |= zip(free, np.ix_(*(left[axis].positions for axis in free)), strict=True)
        holds = self._tester.test(link, positions, math.prod(shape))
        valid = np.broadcast_to(holds.values | holds.failed, shape or [1])
        if not valid.any():
            return None
        dimensions = set(range(len(free)))
        supported = {axis: valid.any(axis=tuple(dimensions - {number})) for number, axis in enumerate(free)}
        return {axis: left[axis].where(np.asarray(kept)) for axis, kept in supported.items() if not kept.all()}


def _parts(options: _Options, keys: Array) -> list[_Options]:
    """Split off the options with the least key, and halve the rest so that a long run of bad ones is passed quickly."""
    keys = keys[options.positions]
    distinct = np.unique(keys)
    least, middle = distinct[0], distinct[len(distinct) // 2]
    masks = [keys == least, (least < keys) & (keys <= middle), middle < keys]
    return [options.where(mask) for mask in masks if mask.any()]
