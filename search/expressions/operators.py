"""The operators and functions of expressions. None makes a number or a list past the limits."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from tunefleet.core import limits

SEQUENCES = (list, str)


def _require_length(items: int) -> None:
    if items > limits.LIST_ITEMS:
        raise ValueError(f"a list may have at most {limits.LIST_ITEMS:,} items")


def _require_bits(bits: int) -> None:
    if bits > limits.INTEGER_BITS:
        raise OverflowError(f"an integer may have at most {limits.INTEGER_BITS} bits")


def _multiply(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        _require_bits(a.bit_length() + b.bit_length())
    elif isinstance(a, SEQUENCES) and isinstance(b, int):
        _require_length(len(a) * b)
    elif isinstance(b, SEQUENCES) and isinstance(a, int):
        _require_length(len(b) * a)
    return a * b


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and abs(a) > 1:
        _require_bits((a.bit_length() - 1) * b)
    result = a**b
    if isinstance(result, complex):
        raise ValueError("the power is not a real number")
    return result


def _shift(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        _require_bits(a.bit_length() + b)
    return a << b


def _modulo(a: Any, b: Any) -> Any:
    if isinstance(a, str):
        raise TypeError("% needs numbers")
    return a % b


def _range(*bounds: int) -> list[int]:
    numbers = range(*bounds)
    _require_length(len(numbers[: limits.LIST_ITEMS + 1]))  # `len` overflows on a huge range.
    return list(numbers)


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def round_up(a: Any, b: Any) -> Any:
    return _multiply(ceil_div(a, b), b)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (min, max, abs, len, any, all, ceil_div, round_up)},
    "sum": lambda items: sum(items),
    "int": lambda value: int(value),
    "float": float,
    "list": list,
    "range": _range,
    "sqrt": math.sqrt,
    "log2": math.log2,
}
BINARY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _modulo,
    ast.Pow: _power,
    ast.LShift: _shift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
UNARY: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Invert: lambda a: -1 - operator.index(a),
}
