"""A workload's `[space.blocking]` table, and the parameters that it generates for an instance."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.values import Config
from tunefleet.search.blocking.enumeration import Enumeration, Slot, slots_of
from tunefleet.search.blocking.rules import TileRules
from tunefleet.search.blocking.schemes import Check, Scheme
from tunefleet.search.blocking.tiles import NO_HINT, Blocking, Candidate, parameter_name
from tunefleet.search.blocking.wishes import Wish
from tunefleet.search.expressions.parse import Expression, Scope, whole_number
from tunefleet.search.space.axes import Axis

Rules = Mapping[str, Mapping[str, tuple[Expression, ...]]]
"""By dimension and rule. Only `extra_iter` and the units may have several values."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Say in an error where its cause lies, unless it does already."""
    try:
        yield
    except InputError as error:
        raise error if str(error).startswith(where.partition(": ")[0]) else InputError(f"{where}: {error}") from None


@dataclass(frozen=True)
class SchemeEntry:
    """`rules` override the table's, rule by rule."""

    scheme: Scheme
    when: Expression | None
    rules: Rules


@dataclass(frozen=True)
class BlockingRules:
    where: str
    shape: Mapping[str, Expression]
    simd: Expression
    schemes: tuple[SchemeEntry, ...]
    tune_level: Expression
    rules: Rules
    checks: tuple[Check, ...]
    listed: tuple[Blocking, ...]

    @property
    def slots(self) -> list[Slot]:
        return slots_of((entry.scheme for entry in self.schemes), self.listed, self.shape)

    @property
    def has_twins(self) -> bool:
        return self.tune_level.text != "0"

    @property
    def names(self) -> tuple[str, ...]:
        names = ("SIMD", *(parameter_name(*slot) for slot in self.slots))
        return (*names, "BUFS") if self.has_twins else names

    @property
    def all_checks(self) -> list[Check]:
        return [*self.checks, *(check for entry in self.schemes for check in entry.scheme.checks)]

    @property
    def mandatory(self) -> list[Expression]:
        """The checks that every blocking must pass, whichever scheme made it."""
        return [check.require for check in self.checks if not check.optional]

    def efficiency(self) -> Expression:
        """Return the share of the work that is not padding. One division keeps equal shares equal as floats."""
        blocks = {name: [parameter_name(*slot) for slot in self.slots if slot[1] == name] for name in self.shape}
        sizes = {name: f"({self.shape[name].text})" for name in blocks if blocks[name]}
        padded = [f"round_up({size}, {' * '.join(blocks[name])})" for name, size in sizes.items()]
        return Expression(f"{' * '.join(sizes.values())} / ({' * '.join(padded)})", self.where)

    def enumerate(self, scope: Scope, wishes: Sequence[Wish] = ()) -> Enumeration:
        shape = {name: whole_number(size, scope) for name, size in self.shape.items()}
        simd, level = whole_number(self.simd, scope), whole_number(self.tune_level, scope, 0)
        with located(self.where):
            schemes = [self._scheme(entry, scope) for entry in self.schemes]
            return Enumeration(shape, simd, schemes, self.checks, level, self.listed, scope, wishes)

    def _scheme(self, entry: SchemeEntry, scope: Scope) -> Scheme:
        rules = {
            name: _tile_rules({**self.rules.get(name, {}), **entry.rules.get(name, {})}, scope) for name in self.shape
        }
        return replace(entry.scheme, suitable=not entry.when or bool(entry.when.evaluate(scope)), rules=rules)

    def axes(self, scope: Scope, wishes: Sequence[Wish] = ()) -> list[Axis]:
        enumeration = self.enumerate(scope, wishes)
        if not len(enumeration.table):
            reasons = [f"{each.scheme}: {each.why_none}" for each in enumeration.outcomes]
            unsuitable = "no scheme's `when` holds; a tune_level of 1 uses them all"
            raise InputError(f"{self.where}: the space is empty. {'; '.join(reasons) or unsuitable}")
        return [enumeration.axis(), Axis.of("BUFS", enumeration.hints)] if self.has_twins else [enumeration.axis()]

    def dictated(self, text: str, scope: Scope) -> Config:
        """Return the parameters that a blocking's text form sets."""
        candidate = Candidate.parse(text, whole_number(self.simd, scope))
        tiles = candidate.blocking.tiles
        for level, tile in tiles.items():
            for name, size in tile.blocks:
                if (level, name) not in self.slots and (size != 1 or name not in self.shape):
                    raise InputError(
                        f"no scheme blocks {name!r} at that level: there is no {parameter_name(level, name)}"
                    )
        if candidate.bufs != NO_HINT and not self.has_twins:
            raise InputError("bufs needs a workload with a tune_level above 0")
        values = [candidate.blocking.simd, *(tiles[level].get(name) for level, name in self.slots), candidate.bufs]
        return dict(zip(self.names, values, strict=False))


def _tile_rules(given: Mapping[str, tuple[Expression, ...]], scope: Scope) -> TileRules:
    values: dict[str, Any] = {}
    for name, expressions in given.items():
        listed = [each.evaluate(scope) for each in expressions]
        if name == "extra_iter" and len(listed) == 1 and isinstance(listed[0], list):
            expressions = tuple(Expression(repr(each), expressions[0].where) for each in listed[0])
        numbers = tuple(whole_number(each, scope) for each in expressions)
        values[name] = numbers if name == "extra_iter" else math.lcm(*numbers)
    return TileRules(**values)
