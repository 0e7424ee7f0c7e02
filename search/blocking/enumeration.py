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
    """What came of one scheme. `why_none` is empty if it contributed."""

    scheme: str
    unchecked: int
    relaxations: int
    passed: int
    why_none: str = ""


def slots_of(schemes: Iterable[Scheme], listed: Iterable[Blocking], shape: Iterable[str]) -> list[Slot]:
    """Return what any scheme flags or any listed blocking names, iteration blocks first."""
    used = {slot for scheme in schemes for slot in scheme.slots}
    used |= {(level, name) for each in listed for level, tile in each.tiles.items() for name, _ in tile.blocks}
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
        self.shape, self.simd, self.twins = dict(shape), simd, tune_level > 0
        self.slots = slots_of(schemes, listed, shape)
        self.outcomes: list[Outcome] = []
        self._wishes = wishes
        self._scope = (scope or Scope()).bind({"SIMD": simd, **{parameter_name(*slot): 1 for slot in self.slots}})
        used = [scheme for scheme in schemes if scheme.suitable or tune_level > 0]
        tables = [self._survivors(scheme, [*scheme.checks, *checks]) for scheme in used]
        self.weight = max(1, sum(each.passed for each in self.outcomes)) / max(1, sum(map(len, tables)))
        by_hand = [[dict(each.tiles[level].blocks).get(name, 0) for level, name in self.slots] for each in listed]
        self.table = self._in_order(np.concatenate([*tables, np.array(by_hand, np.int64).reshape(-1, len(self.slots))]))

    def _survivors(self, scheme: Scheme, checks: list[Check]) -> Array:
        axes, nothing = [], np.zeros((0, len(self.slots)), np.int64)
        for name, flags in scheme.flags.items():
            rules, levels = scheme.rules_for(name), [number for number, level in enumerate(LEVELS) if level in flags]
            tiles = [[tile[number] for number in levels] for tile in level_tiles(self.shape[name], flags, rules)]
            if not tiles:
                why = "none fits min_iter to max_iter"
                if rules.iter_unit > 1:
                    why = f"iter_unit = {rules.iter_unit} admits only the powers of two that it divides, and {why}"
                why = f"{name} has no iteration block: {why}"
                self.outcomes.append(Outcome(scheme.text, 0, 0, 0, why))
                return nothing
            axes.append(Axis([parameter_name(LEVELS[number], name) for number in levels], tiles))
        relaxations = 0
        while not (space := Space(axes, [check.require for check in checks], self._scope)).count:
            optional = next((check for check in checks if check.optional), None)
            if optional is None:
                why = f'no blocking passes the check "{space.removals[-1].constraint}"'
                self.outcomes.append(Outcome(scheme.text, space.product, relaxations, 0, why))
                return nothing
            checks.remove(optional)
            relaxations += 1
        self.outcomes.append(Outcome(scheme.text, space.product, relaxations, space.size))
        most = limits.ENUMERATED_BLOCKINGS if space.size <= limits.ENUMERATED_BLOCKINGS else _SAMPLED_BLOCKINGS
        points = points_of(space, most, np.random.default_rng(0))
        if len(points) < space.size:
            points = self._with_wishes(scheme, space, points)
        columns = space.columns(points)
        table = np.zeros((len(points), len(self.slots)), np.int64)
        for slot in scheme.slots:
            column = columns[parameter_name(*slot)]
            table[:, self.slots.index(slot)] = np.array(column.values)[column.positions]
        return table

    def _with_wishes(self, scheme: Scheme, space: Space, sample: Array) -> Array:
        order = [parameter_name(*slot) for level in LEVELS for slot in sorted(scheme.slots) if slot[0] == level]
        wished = [point for wish in self._wishes if (point := wish.first_in(space, order))]
        return distinct(np.vstack([*wished, sample[len(wished) :]]))

    def _in_order(self, table: Array) -> Array:
        """Sort, and drop duplicates. A tile compares as its list of (name, size), where a prefix comes first."""
        keys = []
        for level in LEVELS:
            columns = sorted((name, number) for number, (each, name) in enumerate(self.slots) if each == level)
            sizes = table[:, [number for _, number in columns]]
            names = np.argsort(sizes == 0, axis=1, kind="stable")
            sizes = np.take_along_axis(sizes, names, axis=1)
            for position in range(len(columns)):
                keys += [np.where(sizes[:, position] > 0, names[:, position], -1), sizes[:, position]]
        table = table[np.lexsort(keys[::-1])] if keys else table
        return np.asarray(table[run_starts(table)])

    @property
    def hints(self) -> tuple[int, ...]:
        return (NO_HINT, 0) if self.twins else (NO_HINT,)

    def candidates(self) -> list[Candidate]:
        blockings = []
        for row in self.table.tolist():
            blocks = [(level, name, size) for (level, name), size in zip(self.slots, row, strict=True) if size]
            tiles = (Tile.of((name, size) for each, name, size in blocks if each == level) for level in LEVELS)
            blockings.append(Blocking(self.simd, *tiles))
        twins = ((blocking, hint) for blocking in blockings for hint in self.hints)
        return [Candidate(blocking, number, hint) for number, (blocking, hint) in enumerate(twins)]

    def axis(self) -> Axis:
        """Return the blockings as parameters. Those that differ only in an explicit 1 are one config."""
        sizes = np.maximum(self.table, 1)
        if sum(each.passed > 0 for each in self.outcomes) > 1 or not self.table.all():
            order = np.lexsort(sizes.T)
            sizes = sizes[np.sort(order[run_starts(sizes[order])])]
        names = ["SIMD", *(parameter_name(*slot) for slot in self.slots)]
        return Axis.from_table(names, np.c_[np.full(len(sizes), self.simd), sizes], self.weight)
