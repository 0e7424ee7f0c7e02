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
from tunefleet.search.space.allowance import WorkAllowance
from tunefleet.search.space.axes import Axis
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
        self._last_applied: Expression | None = None
        self.size = self.product
        self._links = linked_groups(self.axes, self.constraints, self.scope)
        allowance = WorkAllowance(self.axes, self._links, self.scope)
        for members, links in self._links.items():
            group = Join(self.axes, members, links, self.scope, allowance).run()
            self._add(members, group)
            if not self.size:
                break
        self.count = math.prod(group.rows for group in self.groups)
        self._groups_are_exact = all(group.exact for group in self.groups)
        self.exact = self._groups_are_exact and all(axis.weight == 1 for axis in axes)
        weight = Fraction(math.prod(axis.weight for axis in axes))
        self.size = round(weight * self.size)
        self.product = round(weight * self.product)
        self._group_of_axis = {axis: number for number, group in enumerate(self.groups) for axis in group.columns}
        self._last_of_group = {max(group.columns) for group in self.groups if group.columns}
        # Single items are read far faster from a memory view than from an array.
        self._positions = {axis: column.data for group in self.groups for axis, column in group.columns.items()}
        if self.count and not self._groups_are_exact:
            self._start_sample_with_first()

    def _add(self, members: frozenset[int], group: Group) -> None:
        """Take in a joined group, whose axes `size` has so far counted in all their combinations."""
        others = self.size // math.prod(len(self.axes[axis]) for axis in members)
        for constraint, remaining_in_group in group.remaining:
            if not self.size:
                break
            remaining = others * remaining_in_group
            removed = max(0, self.size - remaining)  # An estimate may exceed the one before it.
            self.removals.append(Removal(constraint.text, removed, remaining))
            self._last_applied = constraint
            self.size = remaining
        self.size = others * group.size
        self.groups.append(group)

    @cached_property
    def _first_point(self) -> dict[int, int] | GaveUpError | None:
        """A failed search is remembered too, since it takes seconds."""
        exact = {members: group for members, group in zip(self._links, self.groups, strict=False) if group.exact}
        if not all(group.rows for group in exact.values()):
            return None
        sampled = {members: links for members, links in self._links.items() if members not in exact}
        try:
            point = first_valid(self.axes, sampled, self.scope)
        except GaveUpError as error:
            return error
        if point is None:
            return None
        for group in exact.values():
            point |= {axis: int(column[0]) for axis, column in group.columns.items()}
        return point

    def _start_sample_with_first(self) -> None:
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
        if self._groups_are_exact:
            return Space(axes, constraints, self.scope).first()
        # Another sample would take as long as this one did, and tell nothing.
        point = first_valid(axes, linked_groups(axes, constraints, self.scope), self.scope)
        return self._config_at(axes, constraints, point)

    def _config_at(
        self, axes: Sequence[Axis], constraints: Sequence[Expression], point: Mapping[int, int] | None
    ) -> Config | None:
        if point is None:
            return None
        config = self.config(_key_at(axes, [point[number] for number in range(len(axes))]))
        scope = self.scope.bind(config)
        for constraint in constraints:
            constraint.evaluate(scope)  # A search lets a config through on which this raises.
        return config

    def require_configs(self) -> None:
        """Raise if the space is empty, naming the constraint that emptied it."""
        if self.count:
            return
        assert self._last_applied
        state = "the space is empty" if self.exact else "a sample of the space found no config"
        removed = self.removals[-1].removed
        raise self._last_applied.error(f"{state}: this constraint removes the last {removed:,} config(s)")

    def __getitem__(self, index: int) -> Config:
        """Choose the axes' options in turn. Each choice narrows its group to the rows that have that option."""
        if not 0 <= index < self.count:
            raise IndexError(index)
        rows_left = [(0, group.rows) for group in self.groups]
        configs_left = self.count
        values: list[Value] = []
        for number, axis in enumerate(self.axes):
            positions = self._positions[number]
            group = self._group_of_axis[number]
            start, stop = rows_left[group]
            configs_per_row = configs_left // (stop - start)
            row = start + index // configs_per_row
            position = positions[row]
            if number in self._last_of_group:  # In a group's last column, each value has one row.
                new_start = row
                new_stop = row + 1
            else:
                new_start = bisect_left(positions, position, start, stop)
                new_stop = bisect_right(positions, position, start, stop)
            index -= (new_start - start) * configs_per_row
            rows_left[group] = (new_start, new_stop)
            configs_left = (new_stop - new_start) * configs_per_row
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
        scope = self.scope.bind(config)
        fault = None
        for constraint in self.constraints:
            try:
                if not constraint.evaluate(scope):
                    return constraint
            except InputError as error:
                fault = error  # It does not count if another constraint is its guard.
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
        """Return the config that has this position on each axis."""
        return self.config(_key_at(self.axes, point.tolist()))

    def listed(self, config: Mapping[str, Value]) -> Config:
        """Return the config with the listed values in place of equal ones, such as 1 for 1.0 or a NumPy integer."""
        return self.at(np.array(self.point(config)))

    def columns(self, points: Array) -> dict[str, Column]:
        """Return each parameter's values at these points."""
        columns: dict[str, Column] = {}
        for number, axis in enumerate(self.axes):
            columns |= axis.columns(points[:, number])
        return columns

    def key(self, config: Mapping[str, Value]) -> Key:
        return tuple([config[name] for name in self.names])

    def config(self, key: Key) -> Config:
        return dict(zip(self.names, key, strict=True))


def _key_at(axes: Sequence[Axis], point: Sequence[int]) -> Key:
    values: list[Value] = []
    for axis, position in zip(axes, point, strict=True):
        values += axis.option(position)
    return tuple(values)
