"""Parses the expressions that a key of a workload file holds. `where` names that key."""

from collections.abc import Iterable, Mapping

from tunefleet.search.expressions.parse import Expression


def optional_expression(text: str | None, where: str) -> Expression | None:
    if text is None:
        return None
    return Expression(text, where)


def expression_list(texts: Iterable[str], where: str) -> tuple[Expression, ...]:
    return tuple(Expression(text, where) for text in texts)


def expression_table(texts: Mapping[str, str], where: str) -> dict[str, Expression]:
    return {name: Expression(text, f"{where}.{name}") for name, text in texts.items()}
