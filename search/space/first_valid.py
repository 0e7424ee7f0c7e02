"""Finds the first valid config without enumerating: a depth-first search that drops values as they become hopeless."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.search.expressions.bounds import Span, may_hold
from tunefleet.search.expressions.parse import Scope
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.links import SECOND, Link, Tester, links_by_axis

Criterion = tuple[int, Array]
"""An axis, and a key for each of its options. Configs are ordered by a list of these, and lower keys come first."""

_ATTEMPTS = ((1 << 8, 3 * SECOND), (1 << 18, 2 * SECOND))
"""The reach and the work of two searches. A short reach is quicker, and a long one sees a dead end sooner."""
_BRANCH_WORK = 150_000
_BOUNDS_WORK = 20_000
_TERM_WORK = 2000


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
            if len(values) > 1 and any(isinstance(value, str) for value in values):
                spans[name] = None
            else:
                spans[name] = (min(values), max(values))
        return spans


_Left = dict[int, _Options]
"""What is left on each axis of a group."""


class _Branch(NamedTuple):
    """A part of the space that is yet to be searched."""

    left: _Left
    touched: Sequence[Link]
    """The links that may narrow it."""
    settled: int
    """How many of the first criteria have only one key left."""


def first_valid(
    axes: Sequence[Axis],
    groups: Mapping[frozenset[int], Sequence[Link]],
    scope: Scope,
    leading: Sequence[Criterion] = (),
) -> dict[int, int] | None:
    """Return the first valid position on each axis of these groups, by `leading` and then in listed order.

    A config on which a constraint fails to evaluate counts as valid, so that the caller can report the fault.
    """
    quick, thorough = (_Search(axes, scope, reach, work) for reach, work in _ATTEMPTS)
    point: dict[int, int] = {}
    for members, links in groups.items():
        criteria = [(axis, keys) for axis, keys in leading if axis in members]
        criteria += [(axis, np.arange(len(axes[axis]))) for axis in sorted(members)]
        try:
            found = quick.run(members, links, criteria)
        except GaveUpError:
            found = thorough.run(members, links, criteria)
        if found is None:
            return None
        point |= {axis: int(options.positions[0]) for axis, options in found.items()}
    return point


class _Search:
    """A link is tested on every combination that is left if there are at most `reach`, and else by its bounds."""

    def __init__(self, axes: Sequence[Axis], scope: Scope, reach: int, work: int) -> None:
        self._axes = axes
        self._scope = scope
        self._reach = reach
        self._most_work = work
        self._tester = Tester(axes, scope)
        self._readers: dict[int, list[Link]] = {}

    def run(self, members: frozenset[int], links: Sequence[Link], criteria: Sequence[Criterion]) -> _Left | None:
        self._readers = links_by_axis(members, links)
        everything = {axis: _Options(self._axes[axis], np.arange(len(self._axes[axis]))) for axis in members}
        least = dict(everything)
        for axis, keys in criteria:
            least[axis] = _parts(least[axis], keys)[0]
        # The very first config is often valid, and one test of each link shows that.
        stack = [_Branch(everything, links, 0), _Branch(least, links, 0)]
        while stack:
            branch = stack.pop()
            if not self._propagate(branch.left, branch.touched):
                continue
            children = self._split(branch, criteria)
            if not children:
                return branch.left
            self._tester.work += _BRANCH_WORK
            stack += reversed(children)
        return None

    def _split(self, branch: _Branch, criteria: Sequence[Criterion]) -> list[_Branch]:
        """Split by the first criterion that tells the branch's configs apart. If none does, it has only one config."""
        for number in range(branch.settled, len(criteria)):
            axis, keys = criteria[number]
            parts = _parts(branch.left[axis], keys)
            if len(parts) > 1:
                return [_Branch(branch.left | {axis: part}, self._readers[axis], number) for part in parts]
        return []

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
                for axis in narrowed:
                    pending |= dict.fromkeys(self._readers[axis])
                del pending[link]
        return True

    def _narrow(self, link: Link, left: _Left) -> _Left | None:
        """Return the axes on which the link rules options out, or None if it rules out all."""
        if self._tester.spent > self._most_work:
            error = link.constraint.error(
                "the space is too large to enumerate, and a search did not find its first valid config. "
                "Give every parameter a value in `space.default`."
            )
            raise GaveUpError(*error.args)
        free = [axis for axis in link.axes if len(left[axis].positions) > 1]
        shape = [len(left[axis].positions) for axis in free]
        if len(free) > 1 and math.prod(shape) > self._reach:
            return {} if self._may_hold(link, left) else None
        positions = {axis: left[axis].positions for axis in link.axes}
        grid = np.ix_(*(positions[axis] for axis in free))
        positions.update(zip(free, grid, strict=True))
        holds = self._tester.test(link, positions, math.prod(shape))
        valid = np.broadcast_to(holds.values | holds.failed, shape or [1])
        if not valid.any():
            return None
        narrowed = {}
        for dimension, axis in enumerate(free):
            other_dimensions = tuple(other for other in range(len(free)) if other != dimension)
            is_supported = np.asarray(valid.any(axis=other_dimensions))
            if not is_supported.all():
                narrowed[axis] = left[axis].where(is_supported)
        return narrowed

    def _may_hold(self, link: Link, left: _Left) -> bool:
        self._tester.work += _BOUNDS_WORK + link.terms * _TERM_WORK
        spans: dict[str, Span | None] = {}
        for axis in link.axes:
            spans |= left[axis].spans
        return may_hold(link.constraint, self._scope, spans)


def _parts(options: _Options, keys: Array) -> list[_Options]:
    """Split off the options with the least key, and halve the rest so that a long run of bad ones is passed quickly."""
    keys = keys[options.positions]
    distinct = np.unique(keys)
    least = distinct[0]
    middle = distinct[len(distinct) // 2]
    masks = [keys == least, (least < keys) & (keys <= middle), middle < keys]
    return [options.where(mask) for mask in masks if mask.any()]
