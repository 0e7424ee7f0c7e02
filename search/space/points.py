"""Many configs at once, as *points*: rows of a matrix that has a position on each of a space's axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.expressions.vectorised import truths
from tunefleet.search.space.axes import Axis, every_combination
from tunefleet.search.space.space import Space

_NEIGHBOURS_PER_AXIS = 16


def run_starts(rows: Array) -> Array:
    """Return a mask of the rows that differ from the one before."""
    starts = np.ones(len(rows), np.bool_)
    starts[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    return starts


def distinct(points: Array) -> Array:
    """Return the distinct points in the space's order."""
    if not points.size:
        return points[:1]
    points = points[np.lexsort(points.T[::-1])]
    return np.asarray(points[run_starts(points)])


def points_of(space: Space, most: int, random: np.random.Generator) -> Array:
    """Return all the space's points if there are at most `most`, else a uniform sample of up to that many."""
    count = min(space.count, most)
    points = np.zeros((count, len(space.axes)), np.int32)
    if not count:
        return points
    if space.count <= most:
        rows_by_group = every_combination([group.rows for group in space.groups])
    else:
        rows_by_group = (random.integers(group.rows, size=count) for group in space.groups)
    for group, rows in zip(space.groups, rows_by_group, strict=True):
        for axis, column in group.columns.items():
            points[:, axis] = column[rows]
    return distinct(points)


def valid(space: Space, points: Array) -> Array:
    """Return the points that pass the constraints."""
    if not len(points):
        return points
    passes = np.ones(len(points), np.bool_)
    columns = space.columns(points)
    for constraint in space.constraints:
        holds = truths(constraint, space.scope, columns)
        passes &= holds.values & np.logical_not(holds.failed)
    return np.asarray(points[passes])


def ranks(values: Sequence[Any], also: Sequence[Any] = ()) -> Array:
    """Return each value's place among the distinct values, those in `also` included. Strings come after numbers."""
    order = sorted({*values, *also}, key=lambda value: (isinstance(value, str), value))
    place = {value: number for number, value in enumerate(order)}
    return np.array([place[value] for value in values], np.int64)


class _Ranking(NamedTuple):
    """A parameter's rank in each option of its axis. Strings have ranks too, but their order means nothing."""

    ranks: Array
    has_strings: bool


def _rankings(axis: Axis) -> list[_Ranking]:
    also = [1] if axis.is_blocking else []
    rankings = []
    for column in axis.columns(np.arange(len(axis))).values():
        by_value = ranks(column.values, also).astype(np.int32)
        has_strings = any(isinstance(value, str) for value in column.values)
        rankings.append(_Ranking(by_value[column.positions], has_strings))
    return rankings


class Geometry:
    """Rank distance: the sum, over the parameters, of how many places apart two values are.

    Unlike strings are one apart. A blocking's sizes are ranked together with 1, and its twins are at distance 0.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._rankings: list[list[_Ranking]] = []
        has_blockings = any(axis.is_blocking for axis in space.axes)
        for axis in space.axes:
            if has_blockings and axis.names == ("BUFS",):  # It only tells twins apart.
                self._rankings.append([])
            else:
                self._rankings.append(_rankings(axis))

    def along(self, axis: int, position: int, farthest: int = 1 << 30) -> Array:
        """Return the distance of each of an axis's options from one of them. No parameter adds more than `farthest`."""
        total = np.zeros(len(self._space.axes[axis]), np.int32)
        for ranking in self._rankings[axis]:
            apart = np.abs(ranking.ranks - ranking.ranks[position])
            most = 1 if ranking.has_strings else farthest
            total += np.minimum(apart, most, out=apart)
        return total

    def distances(self, points: Array, origin: Array) -> Array:
        total = np.zeros(len(points), np.int64)
        for axis, position in enumerate(origin.tolist()):
            total += self.along(axis, position)[points[:, axis]]
        return total

    def _near(self, axis: int, position: int, random: np.random.Generator, extra: int) -> Array:
        """Return a lone parameter's nearest values and a few others, or the options that change few parameters."""
        size = len(self._space.axes[axis])
        parameters = len(self._space.axes[axis].names)
        most = 1 + _NEIGHBOURS_PER_AXIS * parameters
        farthest = size
        if parameters > 1:
            most += extra
            farthest = 2
        if size <= most:
            return np.arange(size)
        apart = self.along(axis, position, farthest) + random.random(size, np.float32)  # Chance breaks the ties.
        nearest = np.argpartition(apart, most)[:most]
        others = random.integers(size, size=_NEIGHBOURS_PER_AXIS)
        return np.concatenate([nearest, others])

    def neighbours(self, origin: Array, random: np.random.Generator, pairs: int = 0) -> Array:
        """Return valid points near one: those that differ on one axis, and `pairs` random ones that differ on two."""
        moves: list[tuple[int, int]] = []
        for axis in range(len(origin)):
            near = self._near(axis, origin[axis], random, pairs // 2)
            moves += [(axis, position) for position in near.tolist() if position != origin[axis]]
        if not moves:
            return np.zeros((0, len(origin)), origin.dtype)
        axes, positions = np.array(moves).T
        # Every point is two moves from the origin. In the first rows, these are the same move.
        first = np.r_[np.arange(len(moves)), random.integers(len(moves), size=pairs)]
        second = np.r_[np.arange(len(moves)), random.integers(len(moves), size=pairs)]
        points = np.tile(origin, (len(first), 1))
        for move in (first, second):
            points[np.arange(len(points)), axes[move]] = positions[move]
        return valid(self._space, points)
