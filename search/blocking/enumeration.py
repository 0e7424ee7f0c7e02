"""Enumerates the blockings of some schemes that pass their checks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.values import Array
from tunefleet.search.blocking.rules import level_tiles
from tunefleet.search.blocking.schemes import Check, Scheme
from tunefleet.search.blocking.tiles import LEVELS, NO_HINT, Blocking, Candidate, Tile, parameter_name
from tunefleet.search.blocking.wishes import Wish
from tunefleet.search.expressions.parse import Scope
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.points import distinct, points_of, run_starts
from tunefleet.search.space.space import Space

Slot = tuple[str, str]
"""A level and a dimension."""

_SAMPLED_BLOCKINGS = 200_000


@dataclass(frozen=True)
class Outcome:
    """What came of one scheme: its blockings before the checks, the optional checks dropped, and those that passed.

    `why_none` is empty if it contributed.
    """

    scheme: str
    unchecked: int
    relaxations: int
    passed: int
    why_none: str = ""


def block_sizes(blocking: Blocking) -> dict[Slot, int]:
    """Return the size in each slot that a blocking names."""
    sizes = {}
    for level, tile in blocking.tiles.items():
        for name, size in tile.blocks:
            sizes[level, name] = size
    return sizes


def slots_of(schemes: Iterable[Scheme], listed: Iterable[Blocking], shape: Iterable[str]) -> list[Slot]:
    """Return what any scheme flags or any listed blocking names, iteration blocks first."""
    used = {slot for scheme in schemes for slot in scheme.slots}
    for blocking in listed:
        used.update(block_sizes(blocking))
    return [(level, name) for level in reversed(LEVELS) for name in shape if (level, name) in used]


class Enumeration:
    """The blockings as a table in blocking order, with a column for each slot and 0 where a blocking leaves it out.

    `listed` blockings are added as they are. If the blockings are too many to hold, the table is a sample of them,
    and each row stands for `weight`. A sample has each scheme's answer to each of the `wishes`.
    """

    def __init__(
        self,
        shape: Mapping[str, int],
        simd: int,
        schemes: Sequence[Scheme],
        checks: Sequence[Check] = (),
        tune_level: int = 0,
        listed: Sequence[Blocking] = (),
        scope: Scope | None = None,
        wishes: Sequence[Wish] = (),
    ) -> None:
        if simd < 1 or min(shape.values(), default=1) < 1 or tune_level < 0:
            raise InputError("the SIMD width and the shape's sizes start at 1, and the tune level at 0")
        for scheme in schemes:
            scheme.require_dimensions(shape)
        self.shape = dict(shape)
        self.simd = simd
        self.twins = tune_level > 0
        """Whether each blocking comes twice, the second time without staging buffers."""
        self.slots = slots_of(schemes, listed, shape)
        self.outcomes: list[Outcome] = []
        self._wishes = wishes
        # To a check, a slot that the scheme leaves out is 1.
        unblocked = {parameter_name(*slot): 1 for slot in self.slots}
        self._scope = (scope or Scope()).bind({"SIMD": simd, **unblocked})
        used = [scheme for scheme in schemes if scheme.suitable or tune_level > 0]
        tables = [self._table_of(scheme, [*scheme.checks, *checks]) for scheme in used]
        passed = sum(outcome.passed for outcome in self.outcomes)
        held = sum(len(table) for table in tables)
        self.weight = max(1, passed) / max(1, held)
        tables.append(self._listed_table(listed))
        self.table = self._in_order(np.concatenate(tables))

    def _listed_table(self, listed: Sequence[Blocking]) -> Array:
        rows = []
        for blocking in listed:
            sizes = block_sizes(blocking)
            rows.append([sizes.get(slot, 0) for slot in self.slots])
        return np.array(rows, np.int64).reshape(-1, len(self.slots))

    def _table_of(self, scheme: Scheme, checks: list[Check]) -> Array:
        """Return the blockings of a scheme that pass the checks, or a sample of them."""
        space = self._checked_space(scheme, checks)
        if space is None:
            return np.zeros((0, len(self.slots)), np.int64)
        most = limits.ENUMERATED_BLOCKINGS
        if space.size > most:
            most = _SAMPLED_BLOCKINGS
        points = points_of(space, most, np.random.default_rng(0))
        if len(points) < space.size:
            points = self._with_wishes(scheme, space, points)
        columns = space.columns(points)
        table = np.zeros((len(points), len(self.slots)), np.int64)
        for slot in scheme.slots:
            column = columns[parameter_name(*slot)]
            table[:, self.slots.index(slot)] = np.array(column.values)[column.positions]
        return table

    def _checked_space(self, scheme: Scheme, checks: list[Check]) -> Space | None:
        """Drop optional checks until some blocking passes, and note the outcome. Return None if none ever does."""
        axes = []
        for name in scheme.flags:
            axis = _axis_of(scheme, name, self.shape[name])
            if not len(axis):
                self.outcomes.append(Outcome(scheme.text, 0, 0, 0, _why_no_tiles(scheme, name)))
                return None
            axes.append(axis)
        relaxations = 0
        while True:
            space = Space(axes, [check.require for check in checks], self._scope)
            if space.count:
                self.outcomes.append(Outcome(scheme.text, space.product, relaxations, space.size))
                return space
            optional = [check for check in checks if check.optional]
            if not optional:
                why = f'no blocking passes the check "{space.removals[-1].constraint}"'
                self.outcomes.append(Outcome(scheme.text, space.product, relaxations, 0, why))
                return None
            checks.remove(optional[0])
            relaxations += 1

    def _with_wishes(self, scheme: Scheme, space: Space, sample: Array) -> Array:
        """Put the answers to the wishes in place of the sample's first points."""
        order = []
        for level in LEVELS:
            order += [parameter_name(level, name) for name in _dimensions_at(level, scheme.slots)]
        answers = [wish.first_in(space, order) for wish in self._wishes]
        wished = [point for point in answers if point]
        return distinct(np.vstack([*wished, sample[len(wished) :]]))

    def _in_order(self, table: Array) -> Array:
        """Sort, and drop duplicates. A tile compares as its list of (name, size), where a prefix comes first."""
        keys = []
        for level in LEVELS:
            columns = [self.slots.index((level, name)) for name in _dimensions_at(level, self.slots)]
            sizes = table[:, columns]
            # Move each row's blocks to the front. A column's number stands for its name, since they sort alike.
            names = np.argsort(sizes == 0, axis=1, kind="stable")
            sizes = np.take_along_axis(sizes, names, axis=1)
            for position in range(len(columns)):
                is_present = sizes[:, position] > 0
                keys.append(np.where(is_present, names[:, position], -1))
                keys.append(sizes[:, position])
        if keys:
            table = table[np.lexsort(keys[::-1])]
        return np.asarray(table[run_starts(table)])

    @property
    def hints(self) -> tuple[int, ...]:
        """The values of `bufs` that each blocking comes with."""
        return (NO_HINT, 0) if self.twins else (NO_HINT,)

    def candidates(self) -> list[Candidate]:
        candidates: list[Candidate] = []
        for row in self.table.tolist():
            blocking = self._blocking_of(row)
            for hint in self.hints:
                candidates.append(Candidate(blocking, id=len(candidates), bufs=hint))
        return candidates

    def _blocking_of(self, row: list[int]) -> Blocking:
        blocks: dict[str, dict[str, int]] = {level: {} for level in LEVELS}
        for (level, name), size in zip(self.slots, row, strict=True):
            if size:
                blocks[level][name] = size
        tiles = [Tile.of(blocks[level]) for level in LEVELS]
        return Blocking(self.simd, *tiles)

    def axis(self) -> Axis:
        """Return the blockings as parameters. Those that differ only in an explicit 1 are one config."""
        sizes = np.maximum(self.table, 1)
        contributing_schemes = sum(outcome.passed > 0 for outcome in self.outcomes)
        may_repeat = contributing_schemes > 1 or not self.table.all()
        if may_repeat:
            order = np.lexsort(sizes.T)
            first_of_each = order[run_starts(sizes[order])]
            sizes = sizes[np.sort(first_of_each)]
        names = ["SIMD", *(parameter_name(*slot) for slot in self.slots)]
        table = np.c_[np.full(len(sizes), self.simd), sizes]
        return Axis.from_table(names, table, self.weight)


def _dimensions_at(level: str, slots: Iterable[Slot]) -> list[str]:
    """Return the dimensions that have a slot at this level, sorted as in a tile."""
    return sorted(name for slot_level, name in slots if slot_level == level)


def _axis_of(scheme: Scheme, dimension: str, size: int) -> Axis:
    """Return a dimension's choices, with a parameter for each level at which the scheme blocks it."""
    flags = scheme.flags[dimension]
    flagged = [number for number, level in enumerate(LEVELS) if level in flags]
    options = []
    for blocks in level_tiles(size, flags, scheme.rules_for(dimension)):
        options.append([blocks[number] for number in flagged])
    return Axis([parameter_name(LEVELS[number], dimension) for number in flagged], options)


def _why_no_tiles(scheme: Scheme, dimension: str) -> str:
    unit = scheme.rules_for(dimension).iter_unit
    why = "none fits min_iter to max_iter"
    if unit > 1:
        why = f"iter_unit = {unit} admits only the powers of two that it divides, and {why}"
    return f"{dimension} has no iteration block: {why}"
