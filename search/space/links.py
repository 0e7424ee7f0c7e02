"""Constraints as links between axes: the groups that they form, and testing them with an account of the work."""

import ast
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunefleet.core import limits
from tunefleet.core.values import Array
from tunefleet.search.expressions.parse import Expression, Scope, definitions_used
from tunefleet.search.expressions.vectorised import Column, Vector, truths
from tunefleet.search.space.axes import Axis, every_combination

SECOND = 1_000_000_000
"""Work is counted in units of about a nanosecond, and never timed, so that every machine builds the same space."""

_CELL_WORK = 2
_PLAIN_WORK = 1500
_VALUE_WORK = 150
_CALL_WORK = 70_000
_TERM_WORK = 15_000
_LEVEL_WORK = 1000
_LARGEST_TABLE = 4096


@dataclass(frozen=True, eq=False)
class Link:
    """A constraint, the numbers of the axes that it reads, and how many terms it has with its derived names."""

    constraint: Expression
    axes: frozenset[int]
    terms: int

    @property
    def overhead(self) -> int:
        """The work of testing it on a single config."""
        return _CALL_WORK + self.terms * (_TERM_WORK + self.constraint.depth * _LEVEL_WORK)


def linked_groups(
    axes: Sequence[Axis], constraints: Sequence[Expression], scope: Scope
) -> dict[frozenset[int], list[Link]]:
    """Return the sets of axes that no constraint links to each other, each with its constraints."""
    axis_of = {name: number for number, axis in enumerate(axes) for name in axis.names}
    known = {*axis_of, *scope}

    def link_of(constraint: Expression) -> Link:
        constraint.require_names(known)
        inputs = scope.inputs(constraint.names)
        read = frozenset(axis_of[name] for name in inputs & axis_of.keys())
        return Link(constraint, read, _count_terms(constraint, scope))

    def parts_of(link: Link) -> list[Link]:
        # Applied whole, a wide `a and b` or `a <= b <= c` prunes nothing until the join has had to sample.
        combinations = math.prod(len(axes[axis]) for axis in link.axes)
        if len(link.axes) > 2 and combinations > limits.ENUMERATED_ROWS:
            return [link_of(conjunct) for conjunct in link.constraint.conjuncts()]
        return [link]

    links = [link_of(constraint) for constraint in constraints]
    group_of = {axis: frozenset([axis]) for axis in range(len(axes))}
    for link in links:
        merged = frozenset().union(*{group_of[axis] for axis in link.axes})
        group_of.update(dict.fromkeys(merged, merged))
    grouped: dict[frozenset[int], list[Link]] = {}
    for link in links:
        members = group_of[min(link.axes)] if link.axes else frozenset()
        grouped.setdefault(members, []).extend(parts_of(link))
    for members in group_of.values():
        grouped.setdefault(members, [])
    return grouped


def _count_terms(constraint: Expression, scope: Scope) -> int:
    expressions = [constraint, *definitions_used(constraint.names, scope.derived).values()]
    return sum(isinstance(node, ast.expr) for expression in expressions for node in ast.walk(expression.tree))


def links_by_axis(members: Iterable[int], links: Iterable[Link]) -> dict[int, list[Link]]:
    readers: dict[int, list[Link]] = {axis: [] for axis in members}
    for link in links:
        for axis in link.axes:
            readers[axis].append(link)
    return readers


class Tester:
    """Tests links on many configs at once. `work` grows with the configs, and `overhead` with the calls."""

    def __init__(self, axes: Sequence[Axis], scope: Scope) -> None:
        self._axes = axes
        self._scope = scope
        self.work = 0
        self.overhead = 0

    @property
    def spent(self) -> int:
        return self.work + self.overhead

    def test(self, link: Link, positions: Mapping[int, Array], cells: int) -> Vector:
        """`positions` has an array for each of the link's axes. They broadcast to at most `cells` configs."""
        combinations = math.prod(len(self._axes[axis]) for axis in link.axes)
        if link.axes and combinations <= min(_LARGEST_TABLE, cells // 4):
            return self._look_up(link, positions, cells)
        return self._evaluate(link, positions, cells)

    def _look_up(self, link: Link, positions: Mapping[int, Array], cells: int) -> Vector:
        """Evaluate each of a link's few combinations once. A look-up costs the same however slow the constraint is."""
        order = sorted(link.axes)
        shape = [len(self._axes[axis]) for axis in order]
        combinations = math.prod(shape)
        table = self._evaluate(link, dict(zip(order, every_combination(shape), strict=True)), combinations)
        strides = [math.prod(shape[number + 1 :]) for number in range(len(shape))]
        index = sum(positions[axis].astype(np.intp) * stride for axis, stride in zip(order, strides, strict=True))
        self.work += cells * (2 + len(order)) * _CELL_WORK
        values = np.broadcast_to(table.values, combinations)[index]
        if table.failed is False:
            return Vector(values)
        return Vector(values, np.broadcast_to(table.failed, combinations)[index])

    def _evaluate(self, link: Link, positions: Mapping[int, Array], cells: int) -> Vector:
        columns: dict[str, Column] = {}
        for axis in link.axes:
            columns |= self._axes[axis].columns(positions[axis])
        holds = truths(link.constraint, self._scope, columns)
        plain_cases = min(cells, holds.plain_cases)
        self.work += link.terms * (cells * _CELL_WORK + plain_cases * _PLAIN_WORK)
        values_read = sum(min(cells, len(column.values)) for column in columns.values())
        self.overhead += link.overhead + values_read * _VALUE_WORK
        return holds
