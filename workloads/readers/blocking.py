"""Turns the `[space.blocking]` table into the model."""

import re
from dataclasses import replace

from tunefleet.core.errors import InputError, suggest
from tunefleet.search.blocking.schemes import Check, Scheme
from tunefleet.search.blocking.tiles import DIMENSION, Candidate
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.blockings import BlockingRules, Rules, SchemeEntry, located
from tunefleet.workloads.readers.tables import BlockingCheckTable, BlockingTable, RulesTable, SchemeTable


def read_blocking(table: BlockingTable, where: str) -> BlockingRules:
    def dimension(name: str, key: str) -> str:
        if name not in table.shape:
            raise InputError(f"{where}.{key}: the shape has no {name!r}. {suggest(name, table.shape)}")
        return name

    def rules(tables: dict[str, RulesTable]) -> Rules:
        return {
            dimension(name, "rules"): {
                rule: tuple(
                    Expression(text, f"{where}.rules.{name}.{rule}")
                    for text in ([given] if isinstance(given, str) else given)
                )
                for rule, given in each.model_dump(exclude_none=True).items()
            }
            for name, each in tables.items()
        }

    def checks(tables: list[BlockingCheckTable]) -> tuple[Check, ...]:
        return tuple(Check(Expression(each.require, f"{where}.checks"), each.optional) for each in tables)

    def entry(given: SchemeTable) -> SchemeEntry:
        with located(f"{where}.schemes"):
            scheme = Scheme.parse(given.scheme)
            scheme.require_dimensions(table.shape)
        when = None if given.when is None else Expression(given.when, f"{where}.schemes.when")
        return SchemeEntry(replace(scheme, checks=checks(given.checks)), when, rules(given.rules))

    for name in table.shape:
        if not re.fullmatch(DIMENSION, name):
            raise InputError(f"{where}.shape: a dimension's name is letters with no digits, unlike {name!r}")
    if any("simd=" in text or "bufs=" in text for text in table.extra):
        raise InputError(f'{where}.extra: give only the tiles, as in "l=k4 T=x i=m6n16"; the table sets the rest')
    with located(f"{where}.extra"):
        listed = tuple(Candidate.parse(text, simd=1).blocking for text in table.extra)
    for name, _ in (block for each in listed for tile in each.tiles.values() for block in tile.blocks):
        dimension(name, "extra")
    return BlockingRules(
        where=where,
        shape={name: Expression(size, f"{where}.shape.{name}") for name, size in table.shape.items()},
        simd=Expression(table.simd, f"{where}.simd"),
        schemes=tuple(map(entry, table.schemes)),
        tune_level=Expression(table.tune_level, f"{where}.tune_level"),
        rules=rules(table.rules),
        checks=checks(table.checks),
        listed=listed,
    )
