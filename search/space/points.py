"""Many configs at once, as *points*: rows of a matrix that has a position on each of a space's axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.expressions.vectorised import truths
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space

_NEIGHBOURS_PER_AXIS = 16


def run_starts(rows: Array) -> Array:
    """Return a mask of the rows that differ from the one before."""
    return np.asarray(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)][: len(rows)])


def distinct(points: Array) -> Array:
    """Return the distinct points in the space's order."""
    if not points.size:
        return points[:1]
    points = points[np.lexsort(points.T[::-1])]
    return np.asarray(points[run_starts(points)])


def points_of(space: Space, most: int, random: np.random.Generator) -> Array:
    """Return all the space's points if there are at most `most`, else a uniform sample of up to that many."""
    if space.count <= most:
        count = space.count
        rows = np.indices([group.rows for group in space.groups if group.rows != 1]).reshape(-1, count or 1)
        varying = iter(rows)
        picks = [np.zeros(count, np.intp) if group.rows <= 1 else next(varying) for group in space.groups if count]
    else:
        count, picks = most, [random.integers(group.rows, size=most) for group in space.groups]
    points = np.zeros((count, len(space.axes)), np.int32)
    for group, pick in zip(space.groups, picks, strict=False):
        for axis, column in group.columns.items():
            points[:, axis] = column[pick]
    return distinct(points)


def valid(space: Space, points: Array) -> Array:
    """Return the points that pass the constraints."""
    passes, columns = np.ones(len(points), np.bool_), space.columns(points)
    for constraint in space.constraints if len(points) else ():
        holds = truths(constraint, space.scope, columns)
        passes &= holds.values & np.logical_not(holds.failed)
    return np.asarray(points[passes])


def ranks(values: Sequence[Any], also: Sequence[Any] = ()) -> Array:
    """Return each value's place among the distinct values, those in `also` included. Strings come after numbers."""
    order = sorted({*values, *also}, key=lambda value: (isinstance(value, str), value))
    place = {value: number for number, value in enumerate(order)}
    return np.array([place[value] for value in values], np.int64)


class Geometry:
    """Rank distance: the sum, over the parameters, of how many places apart two values are.

    Unlike strings are one apart. A blocking's sizes are ranked together with 1, and its twins are at distance 0.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        blocked = any(axis.is_blocking for axis in space.axes)
        self._coordinates = [[] if blocked and axis.names == ("BUFS",) else self._of(axis) for axis in space.axes]

    @staticmethod
    def _of(axis: Axis) -> list[tuple[Array, bool]]:
        return [
            (
                ranks(column.values, [1] if axis.is_blocking else []).astype(np.int32)[column.positions],
                any(isinstance(value, str) for value in column.values),
            )
            for column in axis.columns(np.arange(len(axis))).values()
        ]

    def along(self, axis: int, position: int, farthest: int = 1 << 30) -> Array:
        """Return the distance of each of an axis's options from one of them. No parameter adds more than `farthest`."""
        total = np.zeros(len(self._space.axes[axis]), np.int32)
        for coordinates, unordered in self._coordinates[axis]:
            apart = np.abs(coordinates - coordinates[position])
            total += np.minimum(apart, 1 if unordered else farthest, out=apart)
        return total

    def distances(self, points: Array, origin: Array) -> Array:
        total = np.zeros(len(points), np.int64)
        for axis, position in enumerate(origin.tolist()):
            total += self.along(axis, position)[points[:, axis]]
        return total

    def _near(self, axis: int, position: int, random: np.random.Generator, extra: int) -> Array:
        """Return a lone parameter's nearest values and a few others, or the options that change few parameters."""
        size, names = len(self._space.axes[axis]), len(self._space.axes[axis].names)
        most = 1 + _NEIGHBOURS_PER_AXIS * names + (extra if names > 1 else 0)
        if size <= most:
            return np.arange(size)
        apart = self.along(axis, position, 2 if names > 1 else size) + random.random(size, np.float32)
        return np.asarray(np.r_[np.argpartition(apart, most)[:most], random.integers(size, size=_NEIGHBOURS_PER_AXIS)])

    def neighbours(self, origin: Array, random: np.random.Generator, pairs: int = 0) -> Array:
        """Return valid points near one: those that differ on one axis, and `pairs` random ones that differ on two."""
        moves: list[tuple[int, int]] = []
        for number in range(len(origin)):
            near = self._near(number, origin[number], random, pairs // 2)
            moves += [(number, position) for position in near.tolist() if position != origin[number]]
        if not moves:
            return np.zeros((0, len(origin)), origin.dtype)
        axes, positions = np.array(moves).T
        first = np.r_[np.arange(len(moves)), random.integers(len(moves), size=pairs)]
        second = np.r_[np.arange(len(moves)), random.integers(len(moves), size=pairs)]
        points = np.tile(origin, (len(first), 1))
        for move in (first, second):
            points[np.arange(len(points)), axes[move]] = positions[move]
        return valid(self._space, points)
