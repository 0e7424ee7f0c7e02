"""Turns the `[space.blocking]` table into the model."""

import re
from collections.abc import Collection
from dataclasses import replace

from tunefleet.core.errors import InputError, suggest
from tunefleet.search.blocking.schemes import Check, Scheme
from tunefleet.search.blocking.tiles import DIMENSION, Blocking, Candidate
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.blockings import BlockingRules, Rules, SchemeEntry, located
from tunefleet.workloads.readers.expressions import expression_list, expression_table, optional_expression
from tunefleet.workloads.readers.tables import BlockingCheckTable, BlockingTable, RulesTable, SchemeTable, as_list


def read_blocking(table: BlockingTable, where: str) -> BlockingRules:
    for name in table.shape:
        if not re.fullmatch(DIMENSION, name):
            raise InputError(f"{where}.shape: a dimension's name is letters with no digits, unlike {name!r}")
    listed = _listed_blockings(table, f"{where}.extra")
    return BlockingRules(
        where=where,
        shape=expression_table(table.shape, f"{where}.shape"),
        simd=Expression(table.simd, f"{where}.simd"),
        schemes=tuple(_scheme_entry(scheme, table.shape, where) for scheme in table.schemes),
        tune_level=Expression(table.tune_level, f"{where}.tune_level"),
        rules=_rules(table.rules, table.shape, f"{where}.rules"),
        checks=_checks(table.checks, f"{where}.checks"),
        listed=listed,
    )


def _listed_blockings(table: BlockingTable, where: str) -> tuple[Blocking, ...]:
    if any("simd=" in text or "bufs=" in text for text in table.extra):
        raise InputError(f'{where}: give only the tiles, as in "l=k4 T=x i=m6n16"; the table sets the rest')
    with located(where):
        blockings = tuple(Candidate.parse(text, simd=1).blocking for text in table.extra)
    for blocking in blockings:
        for tile in blocking.tiles.values():
            for name, _ in tile.blocks:
                _require_dimension(name, table.shape, where)
    return blockings


def _scheme_entry(table: SchemeTable, dimensions: Collection[str], where: str) -> SchemeEntry:
    with located(f"{where}.schemes"):
        scheme = Scheme.parse(table.scheme)
        scheme.require_dimensions(dimensions)
    when = optional_expression(table.when, f"{where}.schemes.when")
    checks = _checks(table.checks, f"{where}.checks")
    rules = _rules(table.rules, dimensions, f"{where}.rules")
    return SchemeEntry(replace(scheme, checks=checks), when, rules)


def _rules(tables: dict[str, RulesTable], dimensions: Collection[str], where: str) -> Rules:
    rules = {}
    for dimension, table in tables.items():
        _require_dimension(dimension, dimensions, where)
        rules[dimension] = _rules_of_dimension(table, f"{where}.{dimension}")
    return rules


def _rules_of_dimension(table: RulesTable, where: str) -> dict[str, tuple[Expression, ...]]:
    given = table.model_dump(exclude_none=True)
    return {name: expression_list(as_list(texts), f"{where}.{name}") for name, texts in given.items()}


def _checks(tables: list[BlockingCheckTable], where: str) -> tuple[Check, ...]:
    return tuple(Check(Expression(table.require, where), table.optional) for table in tables)


def _require_dimension(name: str, dimensions: Collection[str], where: str) -> None:
    if name not in dimensions:
        raise InputError(f"{where}: the shape has no {name!r}. {suggest(name, dimensions)}")
