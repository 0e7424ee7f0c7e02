"""Reads the numbers and booleans that a workload file gives in quotes, where text is allowed too."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tunefleet.core.errors import InputError
from tunefleet.core.spelling import parse_number
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.workloads.assignments import BOOLEANS, calculate
from tunefleet.workloads.model import Workload, expressions_in
from tunefleet.workloads.templates import placeholders_in


class _Comparison(NamedTuple):
    """The names that are compared with each other, and whether a string is compared with them."""

    names: set[str]
    has_string: bool


def unquote_numbers(workload: Workload, origin: str) -> Workload:
    """As text, "4" would not equal 4, and twice it would be "44". A name that is used as text keeps its values."""
    unquoted_lists = {}
    for name, values in workload.space.parameters.items():
        if not isinstance(values, Expression):
            if not workload.command:
                _refuse_comments(values, f"{origin}: space.parameters.{name}")
            unquoted_lists[name] = tuple(map(_unquote_listed, values))
    unquoted_problem = {name: _unquote_problem_value(value) for name, value in workload.problem.items()}

    still_text = {name for name, values in unquoted_lists.items() if str in map(type, values)}
    still_text |= {name for name, value in unquoted_problem.items() if isinstance(value, str)}
    text = _used_as_text(workload, still_text)

    problem = dict(workload.problem)
    problem |= {name: value for name, value in unquoted_problem.items() if name not in text}
    parameters = dict(workload.space.parameters)
    parameters |= {name: values for name, values in unquoted_lists.items() if name not in text}
    return replace(workload, problem=problem, space=replace(workload.space, parameters=parameters))


def _unquote_problem_value(value: Value) -> Value:
    if not isinstance(value, str):
        return value
    number = calculate(value)
    if number is not None:
        return number
    return BOOLEANS.get(value.lower(), value)


def _unquote_listed(value: Value) -> Value:
    """A parameter's text reaches the source, where 1e3 is not 1000 and 0x80000000 is not 2147483648."""
    if not isinstance(value, str):
        return value
    number = parse_number(value)
    if number is not None and str(number) == value:
        return number
    return BOOLEANS.get(value.lower(), value)


def _refuse_comments(values: Sequence[Value], where: str) -> None:
    for value in values:
        if isinstance(value, str) and "//" in value and '"' not in value:
            raise InputError(
                f"{where}: {value!r} would reach the source as text, where // starts a comment. "
                f'To calculate values, put the whole list in quotes: "[{value}, ...]"'
            )


def _used_as_text(workload: Workload, known_text: set[str]) -> set[str]:
    """Return `known_text`, and the names that are indexed, compared with text, or only ever pasted into flags."""
    expressions = list(expressions_in(workload))
    only_pasted = set(placeholders_in([*workload.kernel.flags, *workload.file_fills.values()]))
    only_pasted |= workload.named_by_command
    nodes: list[ast.AST] = []
    for expression in expressions:
        only_pasted -= expression.names
        nodes += ast.walk(expression.tree)
    text = known_text | only_pasted | _indexed_names(nodes)

    comparisons = [_comparison(node) for node in nodes if isinstance(node, ast.Compare)]
    for comparison in comparisons:
        if comparison.has_string:
            text |= comparison.names
    compared_with_text: set[str] = set()
    for comparison in comparisons:
        if comparison.names & text:
            compared_with_text |= comparison.names
    text |= compared_with_text

    # A derived name that just stands for another passes its use on.
    aliases = {name for name, expression in workload.derived.items() if isinstance(expression.tree, ast.Name)}
    return text | Scope(derived=workload.derived).inputs(frozenset(text & aliases))


def _indexed_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names in `name[...]` and in `len(name)`."""
    names = set()
    for node in nodes:
        match node:
            case ast.Subscript(value=ast.Name(name)) | ast.Call(func=ast.Name("len"), args=[ast.Name(name)]):
                names.add(name)
    return names


def _comparison(node: ast.Compare) -> _Comparison:
    operands: list[ast.expr] = []
    for side in (node.left, *node.comparators):
        if isinstance(side, ast.List | ast.Tuple | ast.Set):
            operands += side.elts
        else:
            operands.append(side)
    names = {operand.id for operand in operands if isinstance(operand, ast.Name)}
    has_string = any(isinstance(operand, ast.Constant) and isinstance(operand.value, str) for operand in operands)
    return _Comparison(names, has_string)
