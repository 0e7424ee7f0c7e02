"""Writes an entry's expressions in C."""

import ast
import math
from typing import NamedTuple


class Code(NamedTuple):
    """A C expression. One that is not a double is a long long."""

    text: str
    is_double: bool = False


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
    """An expression has no C form."""


def c_string(text: str) -> str:
    """Everything but plain characters is in octal, so no text can end the literal or form a trigraph."""
    return '"' + "".join(map(_c_character, text.encode())) + '"'


def _c_character(byte: int) -> str:
    is_printable = 32 <= byte < 127
    if is_printable and chr(byte) not in '"\\?*':
        return chr(byte)
    return f"\\{byte:03o}"


def c_number(value: object) -> Code:
    if isinstance(value, int) and abs(value) < 2**63:
        if value < 0:
            return Code(f"({value}LL)")
        return Code(f"{int(value)}LL")
    if isinstance(value, float) and math.isfinite(value):
        return Code(f"({value!r})", is_double=True)
    raise UntranslatableError


class Translator:
    """`variables` has the C code of the names that expressions may have."""

    def __init__(self, variables: dict[str, Code]) -> None:
        self.variables = variables

    def code(self, node: ast.expr) -> Code:
        match node:
            case ast.Constant():
                return c_number(node.value)
            case ast.Name(id=name) if name in self.variables:
                return self.variables[name]
            case ast.BinOp():
                return _arithmetic(type(node.op), self.code(node.left), self.code(node.right))
            case ast.UnaryOp(op=ast.Not()):
                return Code(f"(!{self.code(node.operand).text})")
            case ast.UnaryOp(op=ast.USub()):
                operand = self.code(node.operand)
                return Code(f"(-{operand.text})", operand.is_double)
            case ast.IfExp():
                return self._conditional(node.test, node.body, node.orelse)
            case ast.BoolOp():
                return self._and_or(node)
            case ast.Compare():
                terms = [node.left, *node.comparators]
                comparisons = map(self._comparison, node.ops, terms, terms[1:])
                return Code(f"({' && '.join(comparisons)})")
            case ast.Call(func=ast.Name(id=function)):
                return _call(function, list(map(self.code, node.args)))
        raise UntranslatableError

    def _and_or(self, node: ast.BoolOp) -> Code:
        """Python's `and` and `or` give one of their operands, where C's `&&` and `||` give 0 or 1."""
        first, *others = node.values
        rest = others[0] if len(others) == 1 else ast.BoolOp(node.op, others)
        if isinstance(node.op, ast.And):
            return self._conditional(first, rest, first)
        return self._conditional(first, first, rest)

    def _conditional(self, test: ast.expr, if_true: ast.expr, if_false: ast.expr) -> Code:
        condition = self.code(test).text
        yes = self.code(if_true)
        no = self.code(if_false)
        return Code(f"({condition} ? {yes.text} : {no.text})", yes.is_double or no.is_double)

    def _comparison(self, operation: ast.cmpop, left: ast.expr, right: ast.expr) -> str:
        if type(operation) in _COMPARED:
            return f"{self.code(left).text} {_COMPARED[type(operation)]} {self.code(right).text}"
        if not isinstance(right, ast.List | ast.Tuple | ast.Set):
            raise UntranslatableError
        equalities = [f"{self.code(left).text} == {self.code(item).text}" for item in right.elts]
        is_among = " || ".join(equalities) or "0"
        if isinstance(operation, ast.NotIn):
            return f"!({is_among})"
        return f"({is_among})"


def _arithmetic(operation: type[ast.AST], left: Code, right: Code) -> Code:
    is_double = left.is_double or right.is_double
    if operation in _INFIX:
        return Code(f"({left.text} {_INFIX[operation]} {right.text})", is_double)
    if operation is ast.Div:
        return Code(f"((double){left.text} / {right.text})", is_double=True)
    if is_double or operation is ast.Pow:
        raise UntranslatableError
    if operation in _BITWISE:
        return Code(f"({left.text} {_BITWISE[operation]} {right.text})")
    # What is left is `//` and `%`, which round down in Python and towards zero in C.
    quotient = f"tunefleet_floor_div({left.text}, {right.text})"
    if operation is ast.FloorDiv:
        return Code(quotient)
    return Code(f"({left.text} - {quotient} * {right.text})")


def _call(function: str, arguments: list[Code]) -> Code:
    texts = [argument.text for argument in arguments]
    is_double = any(argument.is_double for argument in arguments)
    match function, texts:
        case "min", [_, _, *_]:
            return Code(_extreme(texts, "<"), is_double)
        case "max", [_, _, *_]:
            return Code(_extreme(texts, ">"), is_double)
        case "ceil_div", [size, unit] if not is_double:
            return Code(_ceil_div(size, unit))
        case "round_up", [size, unit] if not is_double:
            return Code(f"({_ceil_div(size, unit)} * {unit})")
        case "abs", [value, *_]:
            return Code(f"({value} < 0 ? -{value} : {value})", is_double)
        case "int", [value, *_]:
            return Code(f"((long long){value})")
        case "float", [value, *_]:
            return Code(f"((double){value})", is_double=True)
    raise UntranslatableError


def _extreme(texts: list[str], beats: str) -> str:
    extreme = texts[0]
    for text in texts[1:]:
        extreme = f"({extreme} {beats} {text} ? {extreme} : {text})"
    return extreme


def _ceil_div(size: str, unit: str) -> str:
    return f"(-tunefleet_floor_div(-{size}, {unit}))"
