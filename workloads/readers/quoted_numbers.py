"""Reads the numbers and booleans that a workload file gives in quotes, where text is allowed too."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from tunefleet.core.errors import InputError
from tunefleet.core.spelling import parse_number
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.workloads.assignments import BOOLEANS, calculate
from tunefleet.workloads.model import PLACEHOLDER, Workload, expressions_in


def unquote_numbers(workload: Workload, origin: str) -> Workload:
    """As text, "4" would not equal 4, and twice it would be "44". A name that is used as text keeps its values."""
    lists = {name: each for name, each in workload.space.parameters.items() if not isinstance(each, Expression)}
    for name, values in lists.items():
        _refuse_comments(values, f"{origin}: space.parameters.{name}")
    read = {name: tuple(map(_listed, values)) for name, values in lists.items()}
    read |= {name: (_sized(value),) for name, value in workload.problem.items()}
    text = _used_as_text(workload, {name for name, values in read.items() if any(isinstance(v, str) for v in values)})
    problem = {name: value if name in text else read[name][0] for name, value in workload.problem.items()}
    parameters = {**workload.space.parameters, **{name: read[name] for name in lists if name not in text}}
    return replace(workload, problem=problem, space=replace(workload.space, parameters=parameters))


def _sized(value: Value) -> Value:
    number = BOOLEANS.get(value.lower(), calculate(value)) if isinstance(value, str) else None
    return value if number is None else number


def _listed(value: Value) -> Value:
    """A parameter's text reaches the source, where 1e3 is not 1000 and 0x80000000 is not 2147483648."""
    if not isinstance(value, str):
        return value
    number = parse_number(value)
    return number if number is not None and str(number) == value else BOOLEANS.get(value.lower(), value)


def _refuse_comments(values: Sequence[Value], where: str) -> None:
    for value in values:
        if isinstance(value, str) and "//" in value and '"' not in value:
            raise InputError(
                f"{where}: {value!r} would reach the source as text, where // starts a comment. "
                f'To calculate values, put the whole list in quotes: "[{value}, ...]"'
            )


def _used_as_text(workload: Workload, words: set[str]) -> set[str]:
    """Return `words`, and the names that are indexed, compared with text, or only ever pasted into flags."""
    inputs, expressions = Scope(derived=workload.derived).inputs, list(expressions_in(workload))
    pasted = set(PLACEHOLDER.findall(" ".join(workload.kernel.flags)))
    text = words | pasted.difference(*(each.names for each in expressions))
    indexed, comparisons = set[str](), []
    for node in (node for each in expressions for node in ast.walk(each.tree)):
        match node:
            case ast.Subscript(value=ast.Name(name)) | ast.Call(func=ast.Name("len"), args=[ast.Name(name)]):
                indexed.add(name)
            case ast.Compare(left=left, comparators=others):
                sides = [side for each in (left, *others) for side in getattr(each, "elts", [each])]
                has_text = any(isinstance(each, ast.Constant) and isinstance(each.value, str) for each in sides)
                comparisons.append(({each.id for each in sides if isinstance(each, ast.Name)}, has_text))
    text |= indexed.union(*(names for names, has_text in comparisons if has_text))
    text = text.union(*(names for names, _ in comparisons if names & text))
    aliases = {name for name, each in workload.derived.items() if isinstance(each.tree, ast.Name)}
    return text | inputs(frozenset(text & aliases))
