"""The blockings that a sample must not lack, since a workload's default config may have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.first_valid import first_valid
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
        unblocked = self.wanted.keys() & blockings.scope.known.keys() - set(blockings.names)
        if any(blockings.scope[name] != self.wanted[name] for name in unblocked):
            return None
        axes = [axis.narrowed(self.wanted) for axis in (*blockings.axes, *self.others)]
        if not all(axes):
            return None
        sizes = {
            name: (number, np.array(column.values)[column.positions])
            for number, axis in enumerate(axes[: len(blockings.axes)])
            for name, column in axis.columns(np.arange(len(axis))).items()
        }
        groups = linked_groups(axes, [*blockings.constraints, *self.constraints], blockings.scope)
        point = first_valid(axes, groups, blockings.scope, [sizes[name] for name in order])
        if point is None:
            return None
        return blockings.point({name: int(values[point[number]]) for name, (number, values) in sizes.items()})
