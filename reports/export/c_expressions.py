"""Writes a workload's expressions in C, with everything but the problem's sizes worked out."""

import ast
import math
from collections.abc import Mapping
from functools import reduce

from tunefleet.search.expressions.evaluate import FAULTS, evaluate_node, free_names
from tunefleet.search.expressions.parse import Scope

Code = tuple[str, bool]
"""Its text, and whether it is a double. Otherwise it is a long long."""

_INFIX: dict[type[ast.AST], str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_BITWISE: dict[type[ast.AST], str] = {
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}
_COMPARED: dict[type[ast.AST], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


class UntranslatableError(Exception):
    pass


def c_string(text: str) -> str:
    """Everything but plain characters is in octal, so no text can end the literal or form a trigraph."""
    return (
        '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?*' else f"\\{b:03o}" for b in text.encode()) + '"'
    )


def c_number(value: object) -> Code:
    if isinstance(value, int) and abs(value) < 2**63:
        return f"{int(value)}LL" if value >= 0 else f"({value}LL)", False
    if isinstance(value, float) and math.isfinite(value):
        return f"({value!r})", True
    raise UntranslatableError


class Translator:
    """`variables` has the C code of the names that stay open. The others have their values in `scope`."""

    def __init__(self, scope: Scope, variables: Mapping[str, Code]) -> None:
        self._scope, self._variables = scope, variables

    def is_fixed(self, node: ast.expr) -> bool:
        return not self._scope.inputs(free_names(node)) & self._variables.keys()

    def code(self, node: ast.expr) -> Code:
        if self.is_fixed(node):
            try:
                return c_number(evaluate_node(node, self._scope))
            except FAULTS:
                raise UntranslatableError from None
        match node:
            case ast.Name(id=name):
                return self._variables.get(name) or self.code(self._scope.derived[name].tree)
            case ast.BinOp():
                return _arithmetic(type(node.op), self.code(node.left), self.code(node.right))
            case ast.UnaryOp(op=ast.USub() | ast.Not()):
                text, is_double = self.code(node.operand)
                return (f"(!{text})", False) if isinstance(node.op, ast.Not) else (f"(-{text})", is_double)
            case ast.IfExp():
                return self._choice(node.test, node.body, node.orelse)
            case ast.BoolOp(values=[first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(node.op, others)
                return (
                    self._choice(first, rest, first)
                    if isinstance(node.op, ast.And)
                    else self._choice(first, first, rest)
                )
            case ast.Compare():
                terms = [node.left, *node.comparators]
                return f"({' && '.join(map(self._comparison, node.ops, terms, terms[1:]))})", False
            case ast.Call(func=ast.Name(id=function)):
                return _call(function, list(map(self.code, node.args)))
        raise UntranslatableError

    def _choice(self, test: ast.expr, yes: ast.expr, no: ast.expr) -> Code:
        if self.is_fixed(test):
            return self.code(yes if self.code(test)[0] not in ("0LL", "(0.0)") else no)
        (a, a_double), (b, b_double) = self.code(yes), self.code(no)
        return f"({self.code(test)[0]} ? {a} : {b})", a_double or b_double

    def _comparison(self, operation: ast.cmpop, left: ast.expr, right: ast.expr) -> str:
        if type(operation) in _COMPARED:
            return f"{self.code(left)[0]} {_COMPARED[type(operation)]} {self.code(right)[0]}"
        if not isinstance(right, ast.List | ast.Tuple | ast.Set):
            raise UntranslatableError
        found = " || ".join([f"{self.code(left)[0]} == {self.code(each)[0]}" for each in right.elts] or ["0"])
        return f"!({found})" if isinstance(operation, ast.NotIn) else f"({found})"


def _arithmetic(operation: type[ast.AST], left: Code, right: Code) -> Code:
    (a, b), is_double = (left[0], right[0]), left[1] or right[1]
    if operation in _INFIX:
        return f"({a} {_INFIX[operation]} {b})", is_double
    if operation is ast.Div:
        return f"((double){a} / {b})", True
    if is_double or operation is ast.Pow:
        raise UntranslatableError
    if operation in _BITWISE:
        return f"({a} {_BITWISE[operation]} {b})", False
    quotient = f"tunefleet_floor_div({a}, {b})"
    return quotient if operation is ast.FloorDiv else f"({a} - {quotient} * {b})", False


def _call(function: str, arguments: list[Code]) -> Code:
    texts, is_double = [text for text, _ in arguments], any(each for _, each in arguments)
    if function in ("min", "max") and len(texts) > 1:
        return reduce(lambda a, b: f"({a} {'<' if function == 'min' else '>'} {b} ? {a} : {b})", texts), is_double
    if function in ("ceil_div", "round_up") and len(texts) == 2 and not is_double:
        quotient = f"(-tunefleet_floor_div(-{texts[0]}, {texts[1]}))"
        return quotient if function == "ceil_div" else f"({quotient} * {texts[1]})", False
    if function == "abs":
        return f"({texts[0]} < 0 ? -{texts[0]} : {texts[0]})", is_double
    if function in ("int", "float"):
        return f"(({'double' if function == 'float' else 'long long'}){texts[0]})", function == "float"
    raise UntranslatableError
