"""Enumerates a group of linked axes by vectorised joins, applying each constraint once its axes are bound.

A *state* has the positions on the bound axes that a constraint has yet to read. Combinations with equal states have
the same future, so they are joined once: a chain, star or ring of any length has only a few states at each step.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from tunefleet.core import limits
from tunefleet.core.values import Array, Config
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.binding_order import Step, binding_order
from tunefleet.search.space.diagram import Count, Diagram, Layer
from tunefleet.search.space.effort import Effort
from tunefleet.search.space.links import Link

_FIRST_CELLS, _CHUNK_CELLS = 1 << 8, 1 << 18
_MOST_CELLS = 128_000_000
_MOST_HELD_CELLS = 256_000_000
_SAMPLED_EDGES = 2_000_000
_EDGE_WORK = 150


@dataclass
class Group:
    """The valid combinations of some axes: a column of positions for each axis, with rows in ascending order.

    Unless it is `exact`, the rows are a uniform sample and `size` is an estimate.
    `remaining` has the number of combinations that were left after each constraint, in the order applied.
    """

    columns: dict[int, Array] = field(default_factory=dict)
    rows: int = 1
    size: int = 1
    exact: bool = True
    remaining: list[tuple[Expression, int]] = field(default_factory=list)

    def keep(self, rows: Array) -> None:
        self.columns = {axis: column[rows] for axis, column in self.columns.items()}
        self.rows = len(rows)


@dataclass
class _Edges:
    """What one step made of the states that it `tried`. `survivors` counts the combinations left after each link."""

    survivors: Array
    tried: int = 0
    count: int = 0
    sources: list[Array] = field(default_factory=list)
    positions: list[Array] = field(default_factory=list)


class Join:
    def __init__(
        self,
        axes: Sequence[Axis],
        members: frozenset[int],
        links: Sequence[Link],
        scope: Scope,
        effort: Effort | None = None,
    ) -> None:
        self._axes, self._members, self._links, self._scope = axes, members, links, scope
        self._effort = effort or Effort(axes, {members: links}, scope)
        self._tester = self._effort.tester
        self._group = Group()
        self._doubtful: dict[Link, None] = {}
        self._random = np.random.default_rng(0)
        self._steps = list(binding_order(axes, members, links))
        self._layers: list[Layer] = []
        self._unbound_product = math.prod(len(axes[axis]) for axis in members)

        # A state is a row with a slot for each axis that it holds, since whole rows are copied far faster than columns.
        slots = 1 + max(accumulate(1 - len(step.retired) for step in self._steps), default=0)
        widest = max((len(axes[axis]) for axis in members), default=0)
        self._states = np.zeros((1, slots), np.min_scalar_type(widest))
        self._slots: dict[int, int] = {}
        self._free_slots = list(range(slots))
        self._paths = np.ones(1, Count)
        self._weight = Count(1)
        """How many combinations a path stands for, once states have been left out."""

    def run(self) -> Group:
        group = self._group
        for link in self._links:
            if not link.axes:
                group.rows &= bool(self._passes(link, {}, 1))
                group.remaining.append((link.constraint, group.rows * self._unbound_product))
        for step in self._steps:
            if group.rows:
                self._extend(step)
        if not group.rows:
            group.size = 0
        elif self._steps:
            self._fill()
        else:
            group.columns = {axis: np.arange(len(self._axes[axis]), dtype=self._states.dtype) for axis in self._members}
            group.rows = group.size = self._unbound_product
        self._raise_faults()
        return group

    def _extend(self, step: Step) -> None:
        """Bind one more axis, and apply the constraints that this completes."""
        states, width = len(self._states), len(self._axes[step.axis])
        edges = self._all_edges(step)
        if edges is None:
            shuffled = self._random.permutation(states)
            edges = self._edges(step, shuffled, self._effort.to_sample(step.links), _SAMPLED_EDGES)
        if edges.tried < states:
            self._weight *= Count(states) / edges.tried
            self._group.exact, self._effort.has_sampled = False, True
        self._unbound_product //= width
        for link, count in zip(step.links, edges.survivors, strict=True):
            self._group.remaining.append((link.constraint, int(np.ceil(count * self._weight)) * self._unbound_product))
        if edges.count:
            self._advance(step, np.concatenate(edges.sources), np.concatenate(edges.positions))
        else:
            self._group.rows = 0

    def _all_edges(self, step: Step) -> _Edges | None:
        """Return the edges of every state, unless they are too many or the group is a sample already."""
        states, work = len(self._states), self._effort.to_stay_exact(self._paths.sum() > limits.ENUMERATED_ROWS)
        if not self._group.exact or work <= 0 or states * len(self._axes[step.axis]) > _MOST_CELLS:
            return None
        edges = self._edges(step, np.arange(states), work, limits.ENUMERATED_ROWS)
        return edges if edges.tried == states else None

    def _edges(self, step: Step, order: Array, work: float, most: int) -> _Edges:
        """Try states in this order, until they have taken this much work or have given more than `most` edges."""
        edges, width, before = _Edges(np.zeros(len(step.links), Count)), len(self._axes[step.axis]), self._tester.work
        most = min(most, _MOST_HELD_CELLS // self._states[0].nbytes)
        chunk = _FIRST_CELLS // width
        while True:
            self._try(step, order[edges.tried : edges.tried + max(1, chunk)], edges)
            affordable = edges.tried * (work / max(1, self._tester.work - before) - 1)
            if edges.tried == len(order) or edges.count > most or affordable < max(1, edges.tried / 8):
                return edges
            chunk = int(min(_CHUNK_CELLS // width, affordable))

    def _try(self, step: Step, states: Array, edges: _Edges) -> None:
        width, rows, paths = len(self._axes[step.axis]), self._states.take(states, axis=0), self._paths[states]
        read = {axis for link in step.links for axis in link.axes} - {step.axis}
        positions = {axis: rows[:, self._slots[axis], None] for axis in read} | {step.axis: np.arange(width)[None, :]}
        valid, unmerged = np.ones((len(states), width), np.bool_), bool((paths == 1).all())
        for number, link in enumerate(step.links):
            valid &= self._passes(link, positions, valid.size)
            edges.survivors[number] += np.count_nonzero(valid) if unmerged else np.count_nonzero(valid, axis=1) @ paths
        sources, found = np.nonzero(valid)
        edges.sources.append(states[sources])
        edges.positions.append(found.astype(np.min_scalar_type(width)))
        edges.tried += len(states)
        edges.count += len(found)
        self._tester.work += len(found) * (_EDGE_WORK + rows[0].nbytes // 2)

    def _passes(self, link: Link, positions: Mapping[int, Array], cells: int) -> Array:
        """A combination on which a constraint fails to evaluate stays, since another constraint may be its guard."""
        self._effort.require_more(link)
        holds = self._tester.test(link, positions, cells)
        if holds.failed is False:
            return holds.values
        self._doubtful[link] = None
        return np.asarray(holds.values | holds.failed)

    def _advance(self, step: Step, sources: Array, positions: Array) -> None:
        """Add a layer with these edges, and move on to the states that they lead to."""
        self._slots[step.axis] = self._free_slots.pop()
        states = self._states.take(sources, axis=0)
        states[:, self._slots[step.axis]] = positions
        self._free_slots += [self._slots.pop(axis) for axis in step.retired]
        paths, targets = self._paths[sources], np.arange(len(sources))
        if step.retired and (keys := self._keys(states)) is not None:
            _, first, targets = np.unique(keys, return_index=True, return_inverse=True)
            states, merged = states.take(first, axis=0), np.zeros(len(first), Count)
            np.add.at(merged, targets, paths)
            paths = merged
        starts = np.flatnonzero(np.r_[True, sources[1:] != sources[:-1]])
        degrees = np.diff(starts, append=len(sources))
        sources, degrees, ends = (each.astype(np.int32) for each in (sources[starts], degrees, targets))
        self._layers.append(Layer(step.axis, len(self._states), sources, degrees, positions, ends))
        self._states, self._paths = states, paths

    def _keys(self, states: Array) -> Array | None:
        """Return a number that tells the states apart. With too many for that, equal ones are rare anyway."""
        combinations = math.prod(len(self._axes[axis]) for axis in self._slots)
        if combinations >= 1 << 63:
            return None
        keys = np.zeros(len(states), np.int64)
        for axis, slot in self._slots.items():
            keys *= len(self._axes[axis])
            keys += states[:, slot]
        return keys.astype(np.min_scalar_type(combinations))  # Narrow keys are sorted in linear time.

    def _fill(self) -> None:
        """Give the group every path as a row, or a sample of them."""
        group, diagram, paths, order = self._group, Diagram(self._layers), int(self._paths[0]), sorted(self._members)
        group.size = int(np.ceil(self._paths[0] * self._weight))
        most = min(limits.ENUMERATED_ROWS, _MOST_HELD_CELLS // len(order))
        if not group.exact or self._effort.to_stay_exact(False) <= 0:
            most = min(most, self._effort.sampled_rows)
        if paths <= most or len(order) == 1:
            group.columns, group.rows = diagram.every_path(), paths
            self._tester.work += paths * len(order) * 4
        else:
            group.columns = diagram.draw_paths(self._effort.sampled_rows, self._random)
            group.exact, self._effort.has_sampled = False, True
        if not group.exact or list(group.columns) != order:
            group.columns = {axis: group.columns[axis] for axis in order}
            group.keep(_ascending(list(group.columns.values())))

    def _raise_faults(self) -> None:
        group = self._group
        for link in self._doubtful if group.rows else ():
            failed = np.broadcast_to(self._tester.test(link, group.columns, group.rows).failed, group.rows)
            if failed.any():
                config: Config = {}
                for number in link.axes:
                    axis = self._axes[number]
                    option = axis.option(group.columns[number][failed.argmax()])
                    config.update(zip(axis.names, option, strict=True))
                link.constraint.evaluate(self._scope.bind(config))


def _ascending(columns: list[Array]) -> Array:
    """Return the numbers of the distinct rows, in the rows' order."""
    order = np.lexsort(columns[::-1])
    differs = np.zeros(len(order), np.bool_)
    differs[0] = True
    for column in columns:
        if differs.all():
            break
        differs[1:] |= np.diff(column[order]) != 0
    return np.asarray(order[differs])
