"""The blockings that a sample must not lack, since a workload's default config may have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.first_valid import Criterion, first_valid
from tunefleet.search.space.links import linked_groups
from tunefleet.search.space.space import Space


@dataclass(frozen=True)
class Wish:
    """Asks for the first blocking of a config that has the `wanted` values and passes the `constraints`.

    `others` are the axes of the parameters that are no part of a blocking.
    """

    wanted: Mapping[str, Value]
    constraints: Sequence[Expression]
    others: Sequence[Axis]

    def first_in(self, blockings: Space, order: Sequence[str]) -> list[int] | None:
        """Return the point among one scheme's blockings. These are listed by the sizes that `order` names."""
        scope = blockings.scope
        fixed_by_scheme = scope.known.keys() - set(blockings.names)
        if any(scope[name] != self.wanted[name] for name in self.wanted.keys() & fixed_by_scheme):
            return None
        axes = [axis.narrowed(self.wanted) for axis in (*blockings.axes, *self.others)]
        if any(len(axis) == 0 for axis in axes):
            return None
        by_size: dict[str, Criterion] = {}
        for number, axis in enumerate(axes[: len(blockings.axes)]):
            for name, column in axis.columns(np.arange(len(axis))).items():
                by_size[name] = (number, np.array(column.values)[column.positions])
        groups = linked_groups(axes, [*blockings.constraints, *self.constraints], scope)
        point = first_valid(axes, groups, scope, [by_size[name] for name in order])
        if point is None:
            return None
        # The point is on the narrowed axes, whose positions differ from those of `blockings`.
        blocking = {name: int(sizes[point[number]]) for name, (number, sizes) in by_size.items()}
        return blockings.point(blocking)
