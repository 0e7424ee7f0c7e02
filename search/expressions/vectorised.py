"""Evaluates an expression over many configs at once, with exactly the plain evaluator's results.

Numbers below 2**53 behave alike as Python's integers and floats and as NumPy's int64 and float64. Whatever
leaves that range, or is not a number, goes to the plain evaluator, once for each distinct set of inputs.
"""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.expressions.evaluate import FAULTS, OverworkError, evaluate_node, free_names
from tunefleet.search.expressions.operators import COMPARISONS
from tunefleet.search.expressions.parse import Expression, Scope

_EXACT = 2.0**53


@dataclass(frozen=True)
class Column:
    """A parameter over many configs: its values, and each config's position among them. Columns broadcast."""

    values: Sequence[Any]
    positions: Array

    @classmethod
    def of(cls, items: Iterable[Any]) -> "Column":
        numbers: dict[Any, int] = {}
        positions = [numbers.setdefault(item, len(numbers)) for item in items]
        return cls(list(numbers), np.array(positions, np.intp))


@dataclass(frozen=True)
class Vector:
    """Results, with a mask of those for which plain evaluation would have raised.

    `plain_cases` is how often `truths` needed the plain evaluator, which is far slower.
    """

    values: Array
    failed: Any = False
    plain_cases: int = 0

    @property
    def truth(self) -> Array:
        return self.values if self.values.dtype == np.bool_ else np.asarray(self.values != 0)

    @property
    def numbers(self) -> Array:
        return self.values.astype(np.int64) if self.values.dtype == np.bool_ else self.values


class _InexactError(Exception):
    """NumPy might differ from Python here."""


@contextmanager
def _evaluating(expression: Expression, scope: Scope, columns: Mapping[str, Column]) -> Iterator["_Evaluation"]:
    try:
        with np.errstate(all="ignore"):
            yield _Evaluation(scope, columns)
    except OverworkError as error:
        raise expression.overworked(error) from None


def truths(expression: Expression, scope: Scope, columns: Mapping[str, Column]) -> Vector:
    """Return whether the expression holds for each config."""
    with _evaluating(expression, scope, columns) as evaluation:
        result = evaluation.truth(expression.tree)
        return Vector(result.values, result.failed, evaluation.plain_cases)


def scores(expression: Expression, scope: Scope, columns: Mapping[str, Column]) -> Vector:
    """Return the expression's value for each config, as floats."""
    with _evaluating(expression, scope, columns) as evaluation:
        try:
            result = evaluation.vector(expression.tree)
        except _InexactError:
            return evaluation.plain(expression.tree, _as_float)
        return Vector(result.values.astype(np.float64), result.failed)


def _as_float(value: Any) -> float:
    if isinstance(value, str):
        raise TypeError
    return float(value)


def _exact_number(value: Any) -> Any:
    if not isinstance(value, int | float) or not abs(value) < _EXACT:
        raise _InexactError
    return value


def _peak(values: Array) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def _arithmetic(operation: type[ast.AST], left: Vector, right: Vector) -> Vector:
    a, b, failed = left.numbers, right.numbers, left.failed | right.failed
    if operation in (ast.Div, ast.FloorDiv, ast.Mod):
        if (zero := b == 0).any():
            b, failed = np.where(zero, 1, b), failed | zero
        values = a / b if operation is ast.Div else a // b if operation is ast.FloorDiv else a % b
        bound = _peak(values) if values.dtype.kind == "f" else 0
    elif operation in (ast.Add, ast.Sub):
        values, bound = a + b if operation is ast.Add else a - b, _peak(a) + _peak(b)
    elif operation is ast.Mult:
        values, bound = a * b, _peak(a) * _peak(b)
    else:
        raise _InexactError
    if not bound < _EXACT:
        raise _InexactError
    return Vector(np.asarray(values), failed)


def _choose(test: Vector, yes: Vector, no: Vector) -> Vector:
    """A conditional: only the branch that is taken can fail."""
    truth = test.truth
    failed = test.failed
    if yes.failed is not False or no.failed is not False:
        failed = failed | np.where(truth, yes.failed, no.failed)
    return Vector(np.where(truth, yes.values, no.values), failed)


def _either(operation: ast.boolop, operands: list[Vector]) -> Vector:
    if isinstance(operation, ast.And):
        return reduce(lambda a, b: _choose(a, b, a), operands)
    return reduce(lambda a, b: _choose(a, a, b), operands)


class _Evaluation:
    def __init__(self, scope: Scope, columns: Mapping[str, Column]) -> None:
        self._scope = scope
        self._columns = columns
        self._derived: dict[str, Vector] = {}
        self.plain_cases = 0

    def truth(self, node: ast.expr) -> Vector:
        try:
            if isinstance(node, ast.BoolOp):
                return _either(node.op, [self.truth(operand) for operand in node.values])
            result = self.vector(node)
        except _InexactError:
            return self.plain(node, bool)
        return Vector(result.truth, result.failed)

    def vector(self, node: ast.expr) -> Vector:
        column = self._columns.get(node.id) if isinstance(node, ast.Name) else None
        if column and len(column.values) <= column.positions.size:
            # A long parameter comes by in every chunk of a join, and the plain evaluator would dominate.
            values = np.array(column.values) if set(map(type, column.values)) in ({int}, {float}) else None
            if values is not None and values.dtype.kind in "if" and _peak(values) < _EXACT:
                return Vector(np.asarray(values[column.positions]))
        if len(self._inputs(node)) <= 1:
            return self.plain(node, _exact_number)
        try:
            return self._combine(node)
        except _InexactError:
            return self.plain(node, _exact_number)

    def plain(self, node: ast.expr, convert: Callable[[Any], Any]) -> Vector:
        names = self._inputs(node)
        columns = [self._columns[name] for name in names]
        if not columns:
            cases, which = [()], np.zeros((), np.intp)
        elif len(columns) == 1 and len(columns[0].values) <= max(64, columns[0].positions.size):
            cases, which = [(value,) for value in columns[0].values], columns[0].positions
        else:
            cases, which = _distinct(columns)
        self.plain_cases += len(cases)
        values, failed = [], np.zeros(len(cases), np.bool_)
        for number, case in enumerate(cases):
            try:
                values.append(convert(evaluate_node(node, self._scope.bind(dict(zip(names, case, strict=True))))))
            except OverworkError:
                raise
            except FAULTS:
                values.append(False)
                failed[number] = True
        return Vector(np.asarray(np.array(values)[which]), failed[which] if failed.any() else False)

    def _inputs(self, node: ast.expr) -> list[str]:
        return sorted(self._scope.inputs(free_names(node)) & self._columns.keys())

    def _numbers(self, node: ast.expr) -> Array:
        try:
            items = evaluate_node(node, self._scope)
        except FAULTS:
            raise _InexactError from None
        if not isinstance(items, list):
            raise _InexactError
        return np.array([_exact_number(item) for item in items], np.float64)

    def _combine(self, node: ast.expr) -> Vector:
        match node:
            case ast.Name(id=name):
                if name not in self._derived:
                    self._derived[name] = self.vector(self._scope.derived[name].tree)
                return self._derived[name]
            case ast.BinOp():
                return _arithmetic(type(node.op), self.vector(node.left), self.vector(node.right))
            case ast.UnaryOp(op=ast.Not()):
                operand = self.truth(node.operand)
                return Vector(~operand.values, operand.failed)
            case ast.UnaryOp(op=ast.USub()):
                return _negate(self.vector(node.operand))
            case ast.BoolOp():
                return _either(node.op, [self.vector(operand) for operand in node.values])
            case ast.IfExp():
                return _choose(self.truth(node.test), self.vector(node.body), self.vector(node.orelse))
            case ast.Compare() if not any(isinstance(op, ast.In | ast.NotIn) for op in node.ops):
                terms = [self.vector(term) for term in (node.left, *node.comparators)]
                tests = [
                    Vector(np.asarray(COMPARISONS[type(op)](a.values, b.values)), a.failed | b.failed)
                    for op, a, b in zip(node.ops, terms, terms[1:], strict=False)
                ]
                return _either(ast.And(), tests)
            case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[items]) if not self._inputs(items):
                listed, item = self._numbers(items), self.vector(node.left)
                return Vector(np.isin(item.numbers, listed, invert=isinstance(op, ast.NotIn)), item.failed)
            case ast.Call(func=ast.Name(id=function)):
                return _call(function, [self.vector(argument) for argument in node.args])
        raise _InexactError


def _negate(operand: Vector) -> Vector:
    return Vector(np.asarray(-operand.numbers), operand.failed)


def _call(function: str, arguments: list[Vector]) -> Vector:
    match function, arguments:
        case "abs", [operand]:
            return Vector(np.asarray(np.abs(operand.numbers)), operand.failed)
        case "ceil_div", [a, b]:
            return _negate(_arithmetic(ast.FloorDiv, _negate(a), b))
        case "round_up", [_, b]:
            return _arithmetic(ast.Mult, _call("ceil_div", arguments), b)
        case "min" | "max", [_, _, *_]:
            pick = np.minimum if function == "min" else np.maximum
            return reduce(lambda a, b: Vector(np.asarray(pick(a.numbers, b.numbers)), a.failed | b.failed), arguments)
    raise _InexactError


def _distinct(columns: list[Column]) -> tuple[list[Any], Array]:
    """Return the distinct combinations of values, and which of them each config has."""
    positions = np.broadcast_arrays(*(column.positions for column in columns))
    flat = [each.ravel() for each in positions]
    which = np.zeros(flat[0].size, np.int64)
    for column, each in zip(columns, flat, strict=True):
        _, first, which = np.unique(which * len(column.values) + each, return_index=True, return_inverse=True)
    values = [[column.values[i] for i in each[first].tolist()] for column, each in zip(columns, flat, strict=True)]
    return list(zip(*values, strict=True)), which.reshape(positions[0].shape)
