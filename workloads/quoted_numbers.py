"""Reads the numbers that a workload file gives in quotes, where text is allowed too."""

import ast
from dataclasses import replace

from tunefleet.search.axes import Value
from tunefleet.search.expressions import Expression
from tunefleet.search.spelling import parse_number
from tunefleet.workloads.model import Workload, expressions_in
from tunefleet.workloads.typed_values import calculate


def unquote_numbers(workload: Workload) -> Workload:
    """As text, "4" would not equal 4, and twice it would be "44". It stays text if an expression has it as text."""
    nodes = (node for expression in expressions_in(workload) for node in ast.walk(expression.tree))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}

    def size(value: Value) -> Value:
        number = calculate(value) if isinstance(value, str) and value not in texts else None
        return value if number is None else number

    def listed(values: tuple[Value, ...] | Expression) -> tuple[Value, ...] | Expression:
        if isinstance(values, Expression) or any(isinstance(each, str) and each in texts for each in values):
            return values
        return tuple(map(_same_in_source, values))

    parameters = {name: listed(values) for name, values in workload.space.parameters.items()}
    problem = {name: size(value) for name, value in workload.problem.items()}
    return replace(workload, problem=problem, space=replace(workload.space, parameters=parameters))


def _same_in_source(value: Value) -> Value:
    """A parameter's text reaches the source, where 1e3 is not 1000 and 0x80000000 is not 2147483648."""
    number = parse_number(value) if isinstance(value, str) else None
    return number if number is not None and str(number) == value else value
