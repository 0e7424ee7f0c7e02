"""Reads the numbers and booleans that a workload file gives in quotes, where text is allowed too."""

import ast
from dataclasses import replace

from tunefleet.search.axes import Value
from tunefleet.search.errors import InputError
from tunefleet.search.expressions import Expression
from tunefleet.search.spelling import parse_number
from tunefleet.workloads.model import Workload, expressions_in
from tunefleet.workloads.typed_values import calculate

_BOOLEANS = {"true": True, "false": False}


def unquote_numbers(workload: Workload, origin: str) -> Workload:
    """As text, "4" would not equal 4, and twice it would be "44". It stays text if an expression has it as text."""
    nodes = (node for expression in expressions_in(workload) for node in ast.walk(expression.tree))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}

    def size(value: Value) -> Value:
        if not isinstance(value, str) or value in texts:
            return value
        number = _BOOLEANS.get(value.lower(), calculate(value))
        return value if number is None else number

    def listed(name: str, values: tuple[Value, ...] | Expression) -> tuple[Value, ...] | Expression:
        if isinstance(values, Expression):
            return values
        words = [each for each in values if isinstance(each, str)]
        if cut := next((each for each in words if "//" in each and '"' not in each), None):
            raise InputError(
                f"{origin}: space.parameters.{name}: {cut!r} would reach the source as text, where // starts a comment."
                f' To calculate values, put the whole list in quotes: "[{cut}, ...]"'
            )
        if texts.intersection(words):
            return values
        if len(words) == len(values) and all(each.lower() in _BOOLEANS for each in words):
            return tuple(_BOOLEANS[each.lower()] for each in words)
        return tuple(map(_same_in_source, values))

    parameters = {name: listed(name, values) for name, values in workload.space.parameters.items()}
    problem = {name: size(value) for name, value in workload.problem.items()}
    return replace(workload, problem=problem, space=replace(workload.space, parameters=parameters))


def _same_in_source(value: Value) -> Value:
    """A parameter's text reaches the source, where 1e3 is not 1000 and 0x80000000 is not 2147483648."""
    number = parse_number(value) if isinstance(value, str) else None
    return number if number is not None and str(number) == value else value
