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
from tunefleet.search.space.allowance import WorkAllowance
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.binding_order import Step, binding_order
from tunefleet.search.space.diagram import Count, Diagram, Layer
from tunefleet.search.space.links import Link

# A cell is one state with one option of the axis that is being bound.
_FIRST_CHUNK_CELLS = 1 << 8
_CHUNK_CELLS = 1 << 18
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
    """Builds the `Group` of the axes in `members`. Call `run` once."""

    def __init__(
        self,
        axes: Sequence[Axis],
        members: frozenset[int],
        links: Sequence[Link],
        scope: Scope,
        allowance: WorkAllowance,
    ) -> None:
        self._axes = axes
        self._members = members
        self._links = links
        self._scope = scope
        self._allowance = allowance
        self._tester = allowance.tester
        self._group = Group()
        self._faulty_links: dict[Link, None] = {}
        """Those that failed to evaluate on some combination, in the order in which they did."""
        self._random = np.random.default_rng(0)
        self._steps = list(binding_order(axes, members, links))
        self._layers: list[Layer] = []
        self._unbound_product = math.prod(len(axes[axis]) for axis in members)

        # A state is a row with a slot for each axis that it holds, since whole rows are copied far faster than columns.
        held_after_each_step = accumulate(1 - len(step.retired) for step in self._steps)
        slots = 1 + max(held_after_each_step, default=0)
        widest = max((len(axes[axis]) for axis in members), default=0)
        self._states = np.zeros((1, slots), np.min_scalar_type(widest))
        self._slots: dict[int, int] = {}
        self._free_slots = list(range(slots))
        self._paths = np.ones(1, Count)
        """How many paths lead to each state."""
        self._weight = Count(1)
        """How many combinations a path stands for, once states have been left out."""

    def run(self) -> Group:
        group = self._group
        for link in self._links:
            if not link.axes:
                if not self._passes(link, {}, 1):
                    group.rows = 0
                group.remaining.append((link.constraint, group.rows * self._unbound_product))
        for step in self._steps:
            if group.rows:
                self._extend(step)
        if not group.rows:
            group.size = 0
            return group
        if self._steps:
            self._fill()
        else:
            group.columns = {axis: np.arange(len(self._axes[axis]), dtype=self._states.dtype) for axis in self._members}
            group.rows = self._unbound_product
            group.size = self._unbound_product
        self._raise_faults()
        return group

    def _mark_as_sampled(self) -> None:
        self._group.exact = False
        self._allowance.has_sampled = True

    def _extend(self, step: Step) -> None:
        """Bind one more axis, and apply the constraints that this completes."""
        state_count = len(self._states)
        edges = self._all_edges(step)
        if edges is None:
            shuffled = self._random.permutation(state_count)
            edges = self._edges(step, shuffled, self._allowance.to_sample(step.links), _SAMPLED_EDGES)
        if edges.tried < state_count:
            self._weight *= Count(state_count) / edges.tried
            self._mark_as_sampled()
        self._unbound_product //= len(self._axes[step.axis])
        for link, survivors in zip(step.links, edges.survivors, strict=True):
            remaining = int(np.ceil(survivors * self._weight)) * self._unbound_product
            self._group.remaining.append((link.constraint, remaining))
        if edges.count:
            self._advance(step, np.concatenate(edges.sources), np.concatenate(edges.positions))
        else:
            self._group.rows = 0

    def _all_edges(self, step: Step) -> _Edges | None:
        """Return the edges of every state, unless they are too many or the group is a sample already."""
        state_count = len(self._states)
        cells = state_count * len(self._axes[step.axis])
        work = self._allowance.to_stay_exact(is_large=self._paths.sum() > limits.ENUMERATED_ROWS)
        if not self._group.exact or work <= 0 or cells > _MOST_CELLS:
            return None
        edges = self._edges(step, np.arange(state_count), work, limits.ENUMERATED_ROWS)
        if edges.tried < state_count:
            return None
        return edges

    def _edges(self, step: Step, order: Array, work: float, most: int) -> _Edges:
        """Try states in this order, until they have taken this much work or have given more than `most` edges."""
        edges = _Edges(np.zeros(len(step.links), Count))
        width = len(self._axes[step.axis])
        work_before = self._tester.work
        most = min(most, _MOST_HELD_CELLS // self._states[0].nbytes)
        chunk = _FIRST_CHUNK_CELLS // width
        while True:
            self._try_states(step, order[edges.tried : edges.tried + max(1, chunk)], edges)
            if edges.tried == len(order) or edges.count > most:
                return edges
            # How many more states the work will do for, at the cost that they have had so far.
            spent = max(1, self._tester.work - work_before)
            affordable = edges.tried * (work / spent - 1)
            if affordable < max(1, edges.tried / 8):
                return edges
            chunk = int(min(_CHUNK_CELLS // width, affordable))

    def _try_states(self, step: Step, states: Array, edges: _Edges) -> None:
        """Test these states with every option of the step's axis, and add those that pass to `edges`."""
        width = len(self._axes[step.axis])
        rows = self._states.take(states, axis=0)
        paths = self._paths[states]
        # The states run down and the options across, so that they broadcast to a table of cells.
        read = {axis for link in step.links for axis in link.axes} - {step.axis}
        positions = {axis: rows[:, self._slots[axis], None] for axis in read}
        positions[step.axis] = np.arange(width)[None, :]
        valid = np.ones((len(states), width), np.bool_)
        have_one_path_each = bool((paths == 1).all())
        for number, link in enumerate(step.links):
            valid &= self._passes(link, positions, valid.size)
            if have_one_path_each:
                edges.survivors[number] += np.count_nonzero(valid)
            else:
                edges.survivors[number] += np.count_nonzero(valid, axis=1) @ paths
        sources, found = np.nonzero(valid)
        edges.sources.append(states[sources])
        edges.positions.append(found.astype(np.min_scalar_type(width)))
        edges.tried += len(states)
        edges.count += len(found)
        self._tester.work += len(found) * (_EDGE_WORK + rows[0].nbytes // 2)

    def _passes(self, link: Link, positions: Mapping[int, Array], cells: int) -> Array:
        """A combination on which a constraint fails to evaluate stays, since another constraint may be its guard."""
        self._allowance.require_more(link)
        holds = self._tester.test(link, positions, cells)
        if holds.failed is False:
            return holds.values
        self._faulty_links[link] = None
        return np.asarray(holds.values | holds.failed)

    def _advance(self, step: Step, sources: Array, positions: Array) -> None:
        """Add a layer with these edges, and move on to the states that they lead to."""
        self._slots[step.axis] = self._free_slots.pop()
        states = self._states.take(sources, axis=0)
        states[:, self._slots[step.axis]] = positions
        for axis in step.retired:
            self._free_slots.append(self._slots.pop(axis))
        paths = self._paths[sources]
        targets = np.arange(len(sources))
        # States can only have become equal by forgetting an axis.
        keys = self._keys(states) if step.retired else None
        if keys is not None:
            _, examples, targets = np.unique(keys, return_index=True, return_inverse=True)
            states = states.take(examples, axis=0)
            merged_paths = np.zeros(len(examples), Count)
            np.add.at(merged_paths, targets, paths)
            paths = merged_paths
        starts = np.flatnonzero(np.r_[True, sources[1:] != sources[:-1]])
        layer = Layer(
            axis=step.axis,
            states=len(self._states),
            sources=sources[starts].astype(np.int32),
            degrees=np.diff(starts, append=len(sources)).astype(np.int32),
            positions=positions,
            targets=targets.astype(np.int32),
        )
        self._layers.append(layer)
        self._states = states
        self._paths = paths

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
        group = self._group
        diagram = Diagram(self._layers)
        paths = int(self._paths[0])
        order = sorted(self._members)
        group.size = int(np.ceil(self._paths[0] * self._weight))
        most_rows = min(limits.ENUMERATED_ROWS, _MOST_HELD_CELLS // len(order))
        if not group.exact or self._allowance.to_stay_exact(is_large=False) <= 0:
            most_rows = min(most_rows, self._allowance.sampled_rows)
        if paths <= most_rows or len(order) == 1:
            group.columns = diagram.every_path()
            group.rows = paths
            self._tester.work += paths * len(order) * 4
        else:
            group.columns = diagram.draw_paths(self._allowance.sampled_rows, self._random)
            self._mark_as_sampled()
        if not group.exact or list(group.columns) != order:
            group.columns = {axis: group.columns[axis] for axis in order}
            group.keep(_ascending(list(group.columns.values())))

    def _raise_faults(self) -> None:
        """Raise if a constraint fails to evaluate on a row that no other constraint has removed."""
        group = self._group
        if not group.rows:
            return
        for link in self._faulty_links:
            holds = self._tester.test(link, group.columns, group.rows)
            failed = np.broadcast_to(holds.failed, group.rows)
            if not failed.any():
                continue
            row = failed.argmax()
            config: Config = {}
            for number in link.axes:
                axis = self._axes[number]
                option = axis.option(group.columns[number][row])
                config.update(zip(axis.names, option, strict=True))
            link.constraint.evaluate(self._scope.bind(config))  # This raises, and names the cause.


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
