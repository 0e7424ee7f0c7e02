"""Enumerates a group of linked axes by vectorised joins, applying each constraint once its axes are bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tunefleet.search import limits
from tunefleet.search.axes import Axis, Config
from tunefleet.search.expressions import Expression, Scope
from tunefleet.search.vectorised import Array, Column, Vector, truths

_CHUNK_CELLS = 1 << 18
_MOST_CELLS = 64_000_000
_SAMPLE_CELLS = 2_000_000
_SPARSE_CELLS = 128_000_000
_FEW_SURVIVORS = 20_000


@dataclass(frozen=True, eq=False)
class Link:
    """A constraint, and the numbers of the axes that it reads."""

    constraint: Expression
    axes: frozenset[int]


@dataclass
class Group:
    """The valid combinations of some axes: a column of positions for each axis, with rows in ascending order.

    If there were too many to enumerate, the rows are a uniform sample and each stands for `weight` combinations.
    `remaining` has the number of combinations that were left after each constraint, in the order applied.
    """

    columns: dict[int, Array] = field(default_factory=dict)
    rows: int = 1
    weight: float = 1
    remaining: list[tuple[Expression, int]] = field(default_factory=list)

    @property
    def size(self) -> int:
        return self.rows if self.weight == 1 else round(self.rows * self.weight)

    def keep(self, rows: Array) -> None:
        self.columns = {axis: column[rows] for axis, column in self.columns.items()}
        self.rows = len(rows)


class Join:
    def __init__(self, axes: Sequence[Axis], members: frozenset[int], links: Sequence[Link], scope: Scope) -> None:
        self._axes = axes
        self._unbound = set(members)
        self._pending = list(links)
        self._scope = scope
        self._group = Group()
        self._doubtful: list[Link] = []
        self._plain_cases = 0
        self._random = np.random.default_rng(0)

    def run(self) -> Group:
        self._extend(None)
        while self._unbound and self._group.rows:
            cheapest = min(self._pending, key=lambda link: self._product(link.axes & self._unbound), default=None)
            self._extend(min(cheapest.axes & self._unbound if cheapest else self._unbound))
        self._raise_faults()
        group, order = self._group, sorted(self._group.columns)
        if list(group.columns) != order:
            group.keep(np.lexsort([group.columns[axis] for axis in reversed(order)]))
            group.columns = {axis: group.columns[axis] for axis in order}
        return group

    def _product(self, axes: set[int] | frozenset[int]) -> int:
        return math.prod(len(self._axes[axis]) for axis in axes)

    def _extend(self, axis: int | None) -> None:
        """Bind one more axis, or none, and apply the constraints that this completes."""
        self._unbound.discard(axis)
        ready = [link for link in self._pending if not link.axes & self._unbound]
        self._pending = [link for link in self._pending if link.axes & self._unbound]
        width = 1 if axis is None else len(self._axes[axis])
        if self._group.rows * width > (_MOST_CELLS if self._group.weight == 1 else _SAMPLE_CELLS):
            valid, survivors = self._sample(axis, width, ready)
        else:
            valid, survivors = self._filter(axis, width, ready)
        group = self._group
        if np.count_nonzero(valid) > limits.ENUMERATED_ROWS:
            self._thin(width)
            valid, survivors = self._filter(axis, width, ready)
        for link, count in zip(ready, survivors, strict=True):
            weighted = count if group.weight == 1 else round(count * group.weight)
            group.remaining.append((link.constraint, weighted * self._product(self._unbound)))
        rows, positions = np.nonzero(valid)
        group.keep(rows)
        if axis is not None:
            group.columns[axis] = positions.astype(np.min_scalar_type(width))

    def _sample(self, axis: int | None, width: int, links: list[Link]) -> tuple[Array, list[int]]:
        """Filter a sample of the rows. If few survive, as with an equality, try many more where that is cheap."""
        whole, self._plain_cases = replace(self._group), 0
        self._thin(width)
        valid, survivors = self._filter(axis, width, links)
        if np.count_nonzero(valid) < _FEW_SURVIVORS and self._plain_cases < valid.size // 200:
            self._group = whole
            self._thin(width, _SPARSE_CELLS)
            return self._filter(axis, width, links)
        return valid, survivors

    def _thin(self, width: int, cells: int | None = None) -> None:
        group, kept = self._group, max(1, (cells or _SAMPLE_CELLS) // width)
        if kept >= group.rows:
            return
        group.weight *= group.rows / kept
        group.keep(np.sort(self._random.choice(group.rows, kept, replace=False)))

    def _filter(self, axis: int | None, width: int, links: list[Link]) -> tuple[Array, list[int]]:
        valid = np.ones((self._group.rows, width), np.bool_)
        survivors = [0] * len(links)
        step = max(1, _CHUNK_CELLS // width)
        for start in range(0, self._group.rows if links else 0, step):
            chunk = valid[start : start + step]
            positions = {number: column[start : start + step, None] for number, column in self._group.columns.items()}
            if axis is not None:
                positions[axis] = np.arange(width)[None, :]
            for number, link in enumerate(links):
                holds = self._test(link, positions)
                # A row on which a constraint fails to evaluate stays, since another constraint may be its guard.
                chunk &= holds.values | holds.failed
                self._plain_cases += holds.plain_cases
                if holds.failed is not False and link not in self._doubtful:
                    self._doubtful.append(link)
                survivors[number] += int(np.count_nonzero(chunk))
        return valid, survivors

    def _test(self, link: Link, positions: dict[int, Array]) -> Vector:
        columns: dict[str, Column] = {}
        for axis in link.axes:
            columns |= self._axes[axis].columns(positions[axis])
        return truths(link.constraint, self._scope, columns)

    def _raise_faults(self) -> None:
        for link in self._doubtful if self._group.rows else ():
            failed = np.broadcast_to(self._test(link, self._group.columns).failed, self._group.rows)
            if failed.any():
                config: Config = {}
                for number in link.axes:
                    axis = self._axes[number]
                    option = axis.option(self._group.columns[number][failed.argmax()])
                    config.update(zip(axis.names, option, strict=True))
                link.constraint.evaluate(self._scope.bind(config))
