"""Evaluates an expression over many configs at once, with exactly the plain evaluator's results.

Numbers below 2**53 behave alike as Python's integers and floats and as NumPy's int64 and float64. Whatever
leaves that range, or is not a number, goes to the plain evaluator, once for each distinct set of inputs.
"""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from tunefleet.core.values import Array
from tunefleet.search.expressions.evaluate import FAULTS, OverworkError, evaluate_node, free_names
from tunefleet.search.expressions.operators import BINARY, COMPARISONS
from tunefleet.search.expressions.parse import Expression, Scope

_EXACT = 2.0**53
_FEW_VALUES = 64
_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)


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
    """Results. `failed` is a mask of those for which plain evaluation would have raised, or False if there are none.

    `plain_cases` is how often `truths` needed the plain evaluator, which is far slower.
    """

    values: Array
    failed: Any = False
    plain_cases: int = 0

    @property
    def truth(self) -> Array:
        if self.values.dtype == np.bool_:
            return self.values
        return np.asarray(self.values != 0)

    @property
    def numbers(self) -> Array:
        if self.values.dtype == np.bool_:
            return self.values.astype(np.int64)
        return self.values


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
    """Return the largest magnitude."""
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def _require_exact(magnitude: float) -> None:
    if not magnitude < _EXACT:
        raise _InexactError


def _exact_array(values: Sequence[Any]) -> Array | None:
    """Return the values as an array, if they are all integers or all floats, and NumPy holds them exactly."""
    if set(map(type, values)) not in ({int}, {float}):
        return None
    array = np.array(values)
    if array.dtype.kind in "if" and _peak(array) < _EXACT:
        return array
    return None


def _arithmetic(operation: type[ast.AST], left: Vector, right: Vector) -> Vector:
    a = left.numbers
    b = right.numbers
    failed = left.failed | right.failed
    if operation in (ast.Add, ast.Sub):
        _require_exact(_peak(a) + _peak(b))
    elif operation is ast.Mult:
        _require_exact(_peak(a) * _peak(b))
    elif operation in _DIVISIONS:
        by_zero = b == 0
        if by_zero.any():
            b = np.where(by_zero, 1, b)
            failed = failed | by_zero
    else:
        raise _InexactError
    values = np.asarray(BINARY[operation](a, b))
    if operation in _DIVISIONS and values.dtype.kind == "f":  # A small divisor can give a quotient of any size.
        _require_exact(_peak(values))
    return Vector(values, failed)


def _compare(operation: ast.cmpop, left: Vector, right: Vector) -> Vector:
    holds = COMPARISONS[type(operation)](left.values, right.values)
    return Vector(np.asarray(holds), left.failed | right.failed)


def _choose(test: Vector, yes: Vector, no: Vector) -> Vector:
    """A conditional: only the branch that is taken can fail."""
    truth = test.truth
    failed = test.failed
    if yes.failed is not False or no.failed is not False:
        failed = failed | np.where(truth, yes.failed, no.failed)
    return Vector(np.where(truth, yes.values, no.values), failed)


def _short_circuit(operation: ast.boolop, operands: list[Vector]) -> Vector:
    """`a and b` is `b if a else a`, and `a or b` is `a if a else b`."""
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
                return _short_circuit(node.op, [self.truth(operand) for operand in node.values])
            result = self.vector(node)
        except _InexactError:
            return self.plain(node, bool)
        return Vector(result.truth, result.failed)

    def vector(self, node: ast.expr) -> Vector:
        if isinstance(node, ast.Name) and node.id in self._columns:
            # A long parameter comes by in every chunk of a join, and the plain evaluator would dominate.
            column = self._columns[node.id]
            if len(column.values) <= column.positions.size:
                values = _exact_array(column.values)
                if values is not None:
                    return Vector(np.asarray(values[column.positions]))
        if len(self._inputs(node)) <= 1:
            return self.plain(node, _exact_number)
        try:
            return self._combine(node)
        except _InexactError:
            return self.plain(node, _exact_number)

    def plain(self, node: ast.expr, convert: Callable[[Any], Any]) -> Vector:
        """Evaluate with the plain evaluator, once for each distinct set of inputs."""
        names = self._inputs(node)
        cases, case_of_config = _cases([self._columns[name] for name in names])
        self.plain_cases += len(cases)
        results = []
        failed = np.zeros(len(cases), np.bool_)
        for number, case in enumerate(cases):
            scope = self._scope.bind(dict(zip(names, case, strict=True)))
            try:
                results.append(convert(evaluate_node(node, scope)))
            except OverworkError:
                raise
            except FAULTS:
                results.append(False)
                failed[number] = True
        values = np.asarray(np.array(results)[case_of_config])
        if failed.any():
            return Vector(values, failed[case_of_config])
        return Vector(values)

    def _inputs(self, node: ast.expr) -> list[str]:
        """Return the parameters that it reads, directly or through derived names."""
        return sorted(self._scope.inputs(free_names(node)) & self._columns.keys())

    def _constant_list(self, node: ast.expr) -> Array:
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
                return _short_circuit(node.op, [self.vector(operand) for operand in node.values])
            case ast.IfExp():
                return _choose(self.truth(node.test), self.vector(node.body), self.vector(node.orelse))
            case ast.Compare() if not any(isinstance(op, ast.In | ast.NotIn) for op in node.ops):
                terms = [self.vector(term) for term in (node.left, *node.comparators)]
                comparisons = list(map(_compare, node.ops, terms, terms[1:]))
                return _short_circuit(ast.And(), comparisons)
            case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[items]) if not self._inputs(items):
                listed = self._constant_list(items)
                sought = self.vector(node.left)
                holds = np.isin(sought.numbers, listed, invert=isinstance(op, ast.NotIn))
                return Vector(holds, sought.failed)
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
        case "min", [_, _, *_]:
            return reduce(partial(_elementwise, np.minimum), arguments)
        case "max", [_, _, *_]:
            return reduce(partial(_elementwise, np.maximum), arguments)
    raise _InexactError


def _elementwise(function: np.ufunc, a: Vector, b: Vector) -> Vector:
    return Vector(np.asarray(function(a.numbers, b.numbers)), a.failed | b.failed)


def _cases(columns: list[Column]) -> tuple[list[Any], Array]:
    """Return combinations of values that cover the configs, and which of them each config has."""
    if not columns:
        return [()], np.zeros((), np.intp)
    first = columns[0]
    if len(columns) == 1 and len(first.values) <= max(_FEW_VALUES, first.positions.size):
        return [(value,) for value in first.values], first.positions
    return _distinct_cases(columns)


def _distinct_cases(columns: list[Column]) -> tuple[list[Any], Array]:
    broadcast = np.broadcast_arrays(*(column.positions for column in columns))
    flat = [positions.ravel() for positions in broadcast]
    case_of_config = np.zeros(flat[0].size, np.int64)
    for column, positions in zip(columns, flat, strict=True):
        # The cases are numbered anew after each column, so that the keys never overflow.
        keys = case_of_config * len(column.values) + positions
        _, examples, case_of_config = np.unique(keys, return_index=True, return_inverse=True)
    values_by_column = []
    for column, positions in zip(columns, flat, strict=True):
        values_by_column.append([column.values[position] for position in positions[examples].tolist()])
    cases = list(zip(*values_by_column, strict=True))
    return cases, case_of_config.reshape(broadcast[0].shape)
