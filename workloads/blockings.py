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
        origin = where.partition(": ")[0]
        if str(error).startswith(origin):
            raise error from None
        raise InputError(f"{where}: {error}") from None


@dataclass(frozen=True)
class SchemeEntry:
    """`rules` override the table's, rule by rule."""

    scheme: Scheme
    when: Expression | None
    rules: Rules


@dataclass(frozen=True)
class BlockingRules:
    """`listed` has the blockings that the table names under `extra`."""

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
        """Whether a blocking may come in several forms, which differ only in `BUFS`."""
        return self.tune_level.text != "0"

    @property
    def names(self) -> tuple[str, ...]:
        names = ["SIMD"]
        names += [parameter_name(*slot) for slot in self.slots]
        if self.has_twins:
            names.append("BUFS")
        return tuple(names)

    @property
    def all_checks(self) -> list[Check]:
        checks = list(self.checks)
        for entry in self.schemes:
            checks += entry.scheme.checks
        return checks

    @property
    def mandatory(self) -> list[Expression]:
        """The checks that every blocking must pass, whichever scheme made it."""
        return [check.require for check in self.checks if not check.optional]

    def efficiency(self) -> Expression:
        """Return the share of the work that is not padding. One division keeps equal shares equal as floats."""
        slots = self.slots
        sizes = []
        padded = []
        for dimension, extent in self.shape.items():
            blocks = [parameter_name(level, name) for level, name in slots if name == dimension]
            if blocks:
                sizes.append(f"({extent.text})")
                padded.append(f"round_up(({extent.text}), {' * '.join(blocks)})")
        return Expression(f"{' * '.join(sizes)} / ({' * '.join(padded)})", self.where)

    def enumerate(self, scope: Scope, wishes: Sequence[Wish] = ()) -> Enumeration:
        shape = {name: whole_number(size, scope) for name, size in self.shape.items()}
        simd = whole_number(self.simd, scope)
        level = whole_number(self.tune_level, scope, 0)
        with located(self.where):
            schemes = [self._scheme(entry, scope) for entry in self.schemes]
            return Enumeration(shape, simd, schemes, self.checks, level, self.listed, scope, wishes)

    def _scheme(self, entry: SchemeEntry, scope: Scope) -> Scheme:
        rules = {}
        for dimension in self.shape:
            merged = {**self.rules.get(dimension, {}), **entry.rules.get(dimension, {})}
            rules[dimension] = _tile_rules(merged, scope)
        suitable = entry.when is None or bool(entry.when.evaluate(scope))
        return replace(entry.scheme, suitable=suitable, rules=rules)

    def axes(self, scope: Scope, wishes: Sequence[Wish] = ()) -> list[Axis]:
        enumeration = self.enumerate(scope, wishes)
        if not len(enumeration.table):
            reasons = "; ".join(f"{outcome.scheme}: {outcome.why_none}" for outcome in enumeration.outcomes)
            unsuitable = "no scheme's `when` holds; a tune_level of 1 uses them all"
            raise InputError(f"{self.where}: the space is empty. {reasons or unsuitable}")
        axes = [enumeration.axis()]
        if self.has_twins:
            axes.append(Axis.of("BUFS", enumeration.hints))
        return axes

    def dictated(self, text: str, scope: Scope) -> Config:
        """Return the parameters that a blocking's text form sets."""
        candidate = Candidate.parse(text, whole_number(self.simd, scope))
        self._require_slots(candidate.blocking)
        config: Config = {"SIMD": candidate.blocking.simd}
        for level, name in self.slots:
            config[parameter_name(level, name)] = candidate.blocking.tiles[level].get(name)
        if self.has_twins:
            config["BUFS"] = candidate.bufs
        elif candidate.bufs != NO_HINT:
            raise InputError("bufs needs a workload with a tune_level above 0")
        return config

    def _require_slots(self, blocking: Blocking) -> None:
        """Refuse a block that no parameter could hold."""
        for level, tile in blocking.tiles.items():
            for name, size in tile.blocks:
                changes_nothing = size == 1 and name in self.shape
                if (level, name) not in self.slots and not changes_nothing:
                    parameter = parameter_name(level, name)
                    raise InputError(f"no scheme blocks {name!r} at that level: there is no {parameter}")


def _tile_rules(given: Mapping[str, tuple[Expression, ...]], scope: Scope) -> TileRules:
    rules: dict[str, Any] = {}
    for name, expressions in given.items():
        if name == "extra_iter":
            rules[name] = _extra_sizes(expressions, scope)
        else:
            # A size must be a multiple of every unit. The other rules have one value.
            units = [whole_number(expression, scope) for expression in expressions]
            rules[name] = math.lcm(*units)
    return TileRules(**rules)


def _extra_sizes(expressions: Sequence[Expression], scope: Scope) -> tuple[int, ...]:
    """Each has an expression of its own, or one expression gives a list of them all."""
    values = [expression.evaluate(scope) for expression in expressions]
    if len(values) == 1 and isinstance(values[0], list):
        where = expressions[0].where
        expressions = [Expression(repr(size), where) for size in values[0]]
    return tuple(whole_number(expression, scope) for expression in expressions)
