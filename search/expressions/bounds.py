"""Interval arithmetic, which rules values out long before all of a wide constraint's parameters are bound."""

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tunefleet.search.expressions.evaluate import FAULTS, OverworkError, evaluate_node, free_names
from tunefleet.search.expressions.operators import BINARY, FUNCTIONS
from tunefleet.search.expressions.parse import Expression, Scope

Span = tuple[Any, Any]
"""The least and the greatest value. A string has a span only if it is the only value."""

# A truth is a span too, between 0 and 1.
_FALSE = (0, 0)
_MAYBE = (0, 1)
_TRUE = (1, 1)


class _UnboundedError(Exception):
    """Nothing is known about this value."""


def may_hold(expression: Expression, scope: Scope, spans: Mapping[str, Span | None]) -> bool:
    """Return False only if the expression holds for no values within the parameters' spans."""
    return _Bounds(scope, spans).truth(expression.tree) != _FALSE


def _corners(function: Callable[[Any, Any], Any], a: Span, b: Span) -> Span:
    """Bound a function that is monotonic in each argument."""
    values = [function(x, y) for x in a for y in b]
    if any(isinstance(value, float) and not math.isfinite(value) for value in values):
        raise _UnboundedError
    return min(values), max(values)


def _is_monotonic(operation: type[ast.operator], a: Span, b: Span) -> bool:
    if operation in (ast.Div, ast.FloorDiv):
        return not b[0] <= 0 <= b[1]
    if operation in (ast.Pow, ast.LShift, ast.RShift):
        return bool(min(a[0], b[0]) >= 0)
    return operation in (ast.Add, ast.Sub, ast.Mult)


def _arithmetic(operation: type[ast.operator], a: Span, b: Span) -> Span:
    both_are_fixed = a[0] == a[1] and b[0] == b[1]
    if both_are_fixed or _is_monotonic(operation, a, b):
        return _corners(BINARY[operation], a, b)
    if operation is ast.Mod and b[0] > 0:
        return 0, b[1]
    raise _UnboundedError


def _negation(truth: Span) -> Span:
    return 1 - truth[1], 1 - truth[0]


def _comparison(operation: ast.cmpop, a: Span, b: Span) -> Span:
    """Return whether it holds for all values within the spans, and whether for any."""
    match operation:
        case ast.Lt():
            return int(a[1] < b[0]), int(a[0] < b[1])
        case ast.Gt():
            return _comparison(ast.Lt(), b, a)
        case ast.LtE():
            return _negation(_comparison(ast.Lt(), b, a))
        case ast.GtE():
            return _negation(_comparison(ast.Lt(), a, b))
        case ast.Eq():
            return int(a[0] == a[1] == b[0] == b[1]), int(a[0] <= b[1] and b[0] <= a[1])
        case ast.NotEq():
            return _negation(_comparison(ast.Eq(), a, b))
    raise _UnboundedError


def _ends(pick: Callable[..., Any], spans: Sequence[Span]) -> Span:
    """Bound a function of many values that never falls when one of them rises."""
    lows = [low for low, _ in spans]
    highs = [high for _, high in spans]
    return pick(lows), pick(highs)


class _Bounds:
    """Finds the span of each part of an expression, given the spans of the parameters."""

    def __init__(self, scope: Scope, spans: Mapping[str, Span | None]) -> None:
        self._scope = scope
        self._spans = spans
        self._derived: dict[str, Span | None] = {}

    def truth(self, node: ast.expr) -> Span:
        if isinstance(node, ast.BoolOp):
            pick = min if isinstance(node.op, ast.And) else max
            return _ends(pick, [self.truth(operand) for operand in node.values])
        try:
            low, high = self.span(node)
        except _UnboundedError:
            return _MAYBE
        if low == high == 0:
            return _FALSE
        if low <= 0 <= high:
            return _MAYBE
        return _TRUE

    def span(self, node: ast.expr) -> Span:
        try:
            return self._combine(node)
        except OverworkError:
            raise
        except (_UnboundedError, *FAULTS):
            return self._plain(node)

    def _plain(self, node: ast.expr) -> Span:
        """Whatever has no rule here is known once all that it reads is."""
        fixed = {}
        for name in self._scope.inputs(free_names(node)) & self._spans.keys():
            span = self._spans[name]
            if span is None or span[0] != span[1]:
                raise _UnboundedError
            fixed[name] = span[0]
        try:
            value = evaluate_node(node, self._scope.bind(fixed))
        except OverworkError:
            raise
        except FAULTS:
            raise _UnboundedError from None
        if not isinstance(value, int | float) or value != value:  # Only NaN differs from itself.
            raise _UnboundedError
        return value, value

    def _combine(self, node: ast.expr) -> Span:
        match node:
            case ast.Constant(value=int() | float() as value):
                return value, value
            case ast.Name(id=name) if name in self._spans:
                span = self._spans[name]
                if span and not isinstance(span[0], str):
                    return span
            case ast.Name(id=name) if name in self._scope.derived and name not in self._scope.known:
                return self._derived_span(name)
            case ast.BinOp():
                return _arithmetic(type(node.op), self.span(node.left), self.span(node.right))
            case ast.UnaryOp(op=ast.USub()):
                return _arithmetic(ast.Sub, (0, 0), self.span(node.operand))
            case ast.UnaryOp(op=ast.Not()):
                return _negation(self.truth(node.operand))
            case ast.BoolOp() if all(isinstance(operand, ast.Compare) for operand in node.values):
                return self.truth(node)
            case ast.IfExp():
                return self._conditional(node)
            case ast.Compare(ops=[ast.In()], comparators=[ast.List() | ast.Tuple() | ast.Set() as items]):
                sought = self.span(node.left)
                equalities = [_comparison(ast.Eq(), sought, self.span(item)) for item in items.elts]
                return _ends(max, equalities)
            case ast.Compare():
                terms = [self.span(term) for term in (node.left, *node.comparators)]
                comparisons = list(map(_comparison, node.ops, terms, terms[1:]))
                return _ends(min, comparisons)
            case ast.Call(func=ast.Name(id=function)):
                return self._call(function, node.args)
        raise _UnboundedError

    def _derived_span(self, name: str) -> Span:
        if name not in self._derived:
            self._derived[name] = None  # It stays so if it has no bounds.
            self._derived[name] = self.span(self._scope.derived[name].tree)
        span = self._derived[name]
        if span is None:
            raise _UnboundedError
        return span

    def _conditional(self, node: ast.IfExp) -> Span:
        """Cover each branch that may be taken."""
        test = self.truth(node.test)
        if test == _TRUE:
            return self.span(node.body)
        if test == _FALSE:
            return self.span(node.orelse)
        yes = self.span(node.body)
        no = self.span(node.orelse)
        return min(yes[0], no[0]), max(yes[1], no[1])

    def _call(self, function: str, arguments: list[ast.expr]) -> Span:
        match function, arguments:
            case "min" | "max" | "sum", [ast.List() | ast.Tuple() as items]:
                return _ends(FUNCTIONS[function], [self.span(item) for item in items.elts])
            case "min" | "max", [_, _, *_]:
                return _ends(FUNCTIONS[function], [self.span(argument) for argument in arguments])
            case "abs", [operand]:
                low, high = self.span(operand)
                return max(low, -high, 0), max(-low, high)
            case "ceil_div", [a, b]:
                divisor = self.span(b)
                if divisor[0] > 0:
                    return _corners(FUNCTIONS[function], self.span(a), divisor)
        raise _UnboundedError
