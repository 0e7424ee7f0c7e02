"""The space: all configs that pass the constraints, held as independent groups so that its size costs nothing."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.values import Array, Config, Key, Value
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.search.expressions.vectorised import Column
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.effort import Effort
from tunefleet.search.space.first_valid import GaveUpError, first_valid
from tunefleet.search.space.joins import Group, Join
from tunefleet.search.space.links import linked_groups


@dataclass(frozen=True)
class Removal:
    """What a constraint removed from the configs that those applied before it had left."""

    constraint: str
    removed: int
    remaining: int


class Space:
    """A sequence of configs in dictionary order: the first parameter varies slowest, and values come as listed.

    `count` configs can be indexed. That is `size` if the space is `exact`. Otherwise they are a uniform sample
    that starts with the first config, and `size` is an estimate. A higher `score` marks a config that is expected to be
    faster.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        constraints: Sequence[Expression] = (),
        scope: Scope | None = None,
        score: Expression | None = None,
    ) -> None:
        self.axes = tuple(axes)
        self.constraints = tuple(constraints)
        self.scope = scope or Scope()
        self.score = score
        self.names = tuple(name for axis in axes for name in axis.names)
        self.product = math.prod(len(axis) for axis in axes)
        self.groups: list[Group] = []
        self.removals: list[Removal] = []
        self._applied: dict[str, Expression] = {}
        self.size = self.product
        self._links = linked_groups(self.axes, self.constraints, self.scope)
        effort = Effort(self.axes, self._links, self.scope)
        for members, links in self._links.items():
            self._add(members, Join(self.axes, members, links, self.scope, effort).run())
            if not self.size:
                break
        self.count = math.prod(group.rows for group in self.groups)
        self.exact = all(each.exact for each in self.groups) and all(axis.weight == 1 for axis in axes)
        if (weight := math.prod(axis.weight for axis in axes)) != 1:
            self.size, self.product = (round(Fraction(weight) * each) for each in (self.size, self.product))
        self._owner = {axis: number for number, group in enumerate(self.groups) for axis in group.columns}
        self._last_of_group = {max(group.columns) for group in self.groups if group.columns}
        self._positions = {axis: column.data for group in self.groups for axis, column in group.columns.items()}
        if self.count and not all(group.exact for group in self.groups):
            self._lead_samples()

    def _add(self, members: frozenset[int], group: Group) -> None:
        others = self.size // math.prod(len(self.axes[axis]) for axis in members)
        for constraint, remaining in group.remaining:
            if self.size:
                self._applied[constraint.text] = constraint
                self.removals.append(
                    Removal(constraint.text, max(0, self.size - others * remaining), others * remaining)
                )
                self.size = others * remaining
        self.size = others * group.size
        self.groups.append(group)

    @cached_property
    def _first_point(self) -> dict[int, int] | GaveUpError | None:
        """A failed search is remembered too, since it takes seconds."""
        exact = {members: group for members, group in zip(self._links, self.groups, strict=False) if group.exact}
        if not all(group.rows for group in exact.values()):
            return None
        others = {members: links for members, links in self._links.items() if members not in exact}
        try:
            point = first_valid(self.axes, others, self.scope)
        except GaveUpError as error:
            return error
        known = {axis: int(column[0]) for group in exact.values() for axis, column in group.columns.items()}
        return None if point is None else point | known

    def _lead_samples(self) -> None:
        """Put the first config in place of the sample's first. No row comes before it, so the rows stay in order."""
        if isinstance(self._first_point, dict):
            for axis, position in self._first_point.items():
                self._positions[axis][0] = position

    def first(self) -> Config | None:
        """Return the first valid config in listed order, also of a sampled space. Raises if it cannot be found."""
        point = self._first_point
        if isinstance(point, GaveUpError):
            raise point
        return self._config_at(self.axes, self.constraints, point)

    def first_among(self, axes: Sequence[Axis], constraints: Sequence[Expression]) -> Config | None:
        """Return what `first` would if the axes had only these options, and these were the constraints."""
        if all(group.exact for group in self.groups):
            return Space(axes, constraints, self.scope).first()
        # Another sample would take as long as this one did, and tell nothing.
        point = first_valid(axes, linked_groups(axes, constraints, self.scope), self.scope)
        return self._config_at(axes, constraints, point)

    def _config_at(
        self, axes: Sequence[Axis], constraints: Sequence[Expression], point: Mapping[int, int] | None
    ) -> Config | None:
        if point is None:
            return None
        config = self.config(tuple(value for number, axis in enumerate(axes) for value in axis.option(point[number])))
        scope = self.scope.bind(config)
        for constraint in constraints:
            constraint.evaluate(scope)  # A search lets a config through on which this raises.
        return config

    def require_configs(self) -> None:
        """Raise if the space is empty, naming the constraint that emptied it."""
        if not self.count:
            last = self.removals[-1]
            culprit = self._applied[last.constraint]
            state = "the space is empty" if self.exact else "a sample of the space found no config"
            raise culprit.error(f"{state}: this constraint removes the last {last.removed:,} config(s)")

    def __getitem__(self, index: int) -> Config:
        if not 0 <= index < self.count:
            raise IndexError(index)
        spans = [(0, group.rows) for group in self.groups]
        total, values = self.count, list[Value]()
        for number, axis in enumerate(self.axes):
            positions, owner = self._positions[number], self._owner[number]
            start, stop = spans[owner]
            each = total // (stop - start)
            position = positions[start + index // each]
            first, last = start + index // each, start + index // each + 1
            if number not in self._last_of_group:  # In a group's last column, each value has one row.
                first = bisect_left(positions, position, start, stop)
                last = bisect_right(positions, position, start, stop)
            index -= (first - start) * each
            spans[owner], total = (first, last), (last - first) * each
            values += axis.option(position)
        return dict(zip(self.names, values, strict=True))

    def __iter__(self) -> Iterator[Config]:
        return (self[index] for index in range(self.count))

    def __contains__(self, config: Mapping[str, Value]) -> bool:
        if len(config) != len(self.names) or any(axis.locate(config) is None for axis in self.axes):
            return False
        try:
            return self.broken(config) is None
        except InputError:
            return False

    def broken(self, config: Mapping[str, Value]) -> Expression | None:
        """Return a constraint that the config breaks, if any. Its values need not be listed ones."""
        scope, fault = self.scope.bind(config), None
        for constraint in self.constraints:
            try:
                if not constraint.evaluate(scope):
                    return constraint
            except InputError as error:
                fault = error
        if fault:
            raise fault
        return None

    def values(self, name: str) -> Sequence[Value]:
        return next(axis.values(name) for axis in self.axes if name in axis.names)

    def point(self, config: Mapping[str, Value]) -> list[int]:
        """Return a config's position on each axis."""
        positions = [axis.locate(config) for axis in self.axes]
        if None in positions:
            raise ValueError(f"{config} is not in the space")
        return [position or 0 for position in positions]

    def at(self, point: Array) -> Config:
        options = (axis.option(position) for axis, position in zip(self.axes, point.tolist(), strict=True))
        return self.config(tuple(value for option in options for value in option))

    def listed(self, config: Mapping[str, Value]) -> Config:
        """Return the config with the listed values in place of equal ones, such as 1 for 1.0 or a NumPy integer."""
        return self.at(np.array(self.point(config)))

    def columns(self, points: Array) -> dict[str, Column]:
        by_axis = (axis.columns(points[:, number]) for number, axis in enumerate(self.axes))
        return {name: column for columns in by_axis for name, column in columns.items()}

    def key(self, config: Mapping[str, Value]) -> Key:
        return tuple([config[name] for name in self.names])

    def config(self, key: Key) -> Config:
        return dict(zip(self.names, key, strict=True))
