"""A small subset of Python, read with `ast` and never given to `eval`."""

import ast
import math
import operator
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tunefleet.search import limits
from tunefleet.search.errors import InputError, suggest
from tunefleet.search.spelling import as_python

Names = Mapping[str, Any]
FAULTS = (ArithmeticError, TypeError, ValueError, LookupError)
"""What `evaluate_node` raises for values that an expression cannot work on."""

_SEQUENCES = (list, str)


def _bounded(items: int) -> None:
    if items > limits.EXPRESSION_STEPS:
        raise ValueError(f"a list may have at most {limits.EXPRESSION_STEPS:,} items")


def _fits(bits: int) -> None:
    if bits > limits.INTEGER_BITS:
        raise OverflowError(f"an integer may have at most {limits.INTEGER_BITS} bits")


def _multiply(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        _fits(a.bit_length() + b.bit_length())
    elif isinstance(a, _SEQUENCES) and isinstance(b, int):
        _bounded(len(a) * b)
    elif isinstance(b, _SEQUENCES) and isinstance(a, int):
        _bounded(len(b) * a)
    return a * b


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and abs(a) > 1:
        _fits((a.bit_length() - 1) * b)
    result = a**b
    if isinstance(result, complex):
        raise ValueError("the power is not a real number")
    return result


def _shift(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        _fits(a.bit_length() + b)
    return a << b


def _modulo(a: Any, b: Any) -> Any:
    if isinstance(a, str):
        raise TypeError("% needs numbers")
    return a % b


def _range(*bounds: int) -> list[int]:
    numbers = range(*bounds)
    _bounded(len(numbers[: limits.EXPRESSION_STEPS + 1]))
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
_UNARY: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Invert: lambda a: -1 - operator.index(a),
}
_ALLOWED = {
    *(ast.Constant, ast.Name, ast.Load, ast.Store, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Compare),
    *(ast.IfExp, ast.List, ast.Tuple, ast.Set, ast.ListComp, ast.GeneratorExp, ast.comprehension),
    *(ast.Call, ast.Subscript, ast.Attribute, *BINARY, *COMPARISONS, *_UNARY),
}


class Expression:
    """A parsed expression. `where` names its place in a file, for error messages."""

    def __init__(self, text: str, where: str = "") -> None:
        self.text = text.strip()
        self.where = where
        self.depth = 0
        self.tree = self._parse()
        self.names = free_names(self.tree)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def evaluate(self, names: Names) -> Any:
        try:
            return evaluate_node(self.tree, names)
        except InputError:
            raise
        except FAULTS as fault:
            self.require_names(names)
            known = [f"{name}={_quietly(names, name)}" for name in sorted(self.names)]
            raise self.error(f"{fault}" + (f" (with {', '.join(known)})" if known else "")) from None

    def require_names(self, known: Mapping[str, Any] | set[str] | frozenset[str]) -> None:
        for name in sorted(self.names):
            if name not in known:
                raise self.error(f"unknown name {name!r}. {suggest(name, known)}")

    def conjuncts(self) -> list["Expression"]:
        """Return the conditions that must all hold: the operands of `and`, and the links of a chained comparison."""
        parts = _conjuncts(self.tree)
        return [Expression(ast.unparse(part), self.where) for part in parts] if len(parts) > 1 else [self]

    def error(self, cause: str) -> InputError:
        shown = self.text if len(self.text) <= 200 else self.text[:200] + "..."
        return InputError(f'{self.where}{": " * bool(self.where)}in "{shown}": {cause}')

    def _parse(self) -> ast.expr:
        if len(self.text) > limits.EXPRESSION_CHARACTERS:
            raise self.error(f"an expression may have at most {limits.EXPRESSION_CHARACTERS:,} characters")
        if not self.text:
            raise self.error("the expression is empty")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(as_python(self.text), mode="eval").body
        except (SyntaxError, ValueError) as fault:
            raise self.error(
                f"{getattr(fault, 'msg', fault)}; expressions are written as in Python, such as `a if b == 1 else c`"
            ) from None
        except (RecursionError, MemoryError):
            raise self.error(f"an expression may be nested at most {limits.EXPRESSION_DEPTH} deep") from None
        self._validate(tree, 1)
        flattened: ast.expr = _Normalise().visit(tree)
        return flattened

    def _validate(self, node: ast.AST, depth: int) -> None:
        self.depth = max(self.depth, depth)
        if depth > limits.EXPRESSION_DEPTH:
            raise self.error(f"an expression may be nested at most {limits.EXPRESSION_DEPTH} deep")
        match node:
            case ast.Constant(value=value) if not isinstance(value, int | float | str):
                raise self.error(f"{value!r} is not a number or a string")
            case ast.Attribute(value=owner) if not (isinstance(owner, ast.Name) and owner.id == "device"):
                raise self.error("only `device` has attributes")
            case ast.Call(func=function) if not isinstance(function, ast.Name):
                raise self.error(f"only these functions can be called: {', '.join(FUNCTIONS)}")
            case ast.Call(func=ast.Name(id=name)) if name not in FUNCTIONS:
                raise self.error(f"unknown function {name!r}. {suggest(name, FUNCTIONS)}")
            case ast.comprehension(target=target) if not isinstance(target, ast.Name) or node.is_async:
                raise self.error("a comprehension binds one plain name")
            case _ if type(node) not in _ALLOWED:
                raise self.error(f"Python's {type(node).__name__} syntax is not allowed here")
        for child in ast.iter_child_nodes(node):
            self._validate(child, depth + 1)


def _conjuncts(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BoolOp(op=ast.And()):
            return [part for operand in node.values for part in _conjuncts(operand)]
        case ast.Compare():
            terms = [node.left, *node.comparators]
            return [ast.Compare(a, [op], [b]) for op, a, b in zip(node.ops, terms, terms[1:], strict=False)]
    return [node]


def _quietly(names: Names, name: str) -> str:
    try:
        return repr(names[name])[:40]
    except InputError:
        return "?"


class _Normalise(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.Name:
        """`device.kind` becomes one name, so that nothing ever reads a Python attribute."""
        return ast.Name(f"device.{node.attr}", ast.Load())

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        match node:
            case ast.UnaryOp(ast.UAdd(), ast.UnaryOp(ast.Invert(), ast.UnaryOp(ast.UAdd(), operand))):  # See C_NOT.
                return ast.UnaryOp(ast.Not(), self.visit(operand))
        return self.generic_visit(node)


def free_names(node: ast.AST) -> frozenset[str]:
    """Return the names that an expression needs from outside."""
    match node:
        case ast.Name(id=name):
            return frozenset([name])
        case ast.Call(args=arguments):
            return frozenset().union(*map(free_names, arguments))
        case ast.ListComp(elt=element, generators=loops) | ast.GeneratorExp(elt=element, generators=loops):
            names = free_names(element)
            for loop in reversed(loops):
                names = names.union(*map(free_names, loop.ifs)) - free_names(loop.target) | free_names(loop.iter)
            return names
    return frozenset().union(*map(free_names, ast.iter_child_nodes(node)))


def evaluate_node(node: ast.expr, names: Names) -> Any:
    """Evaluate part of an expression as Python would. Raises one of `FAULTS`."""
    return _Evaluation().value(node, names)


class _Evaluation:
    """One evaluation, with its allowance of work."""

    def __init__(self) -> None:
        self._steps = 0

    def _spend(self, value: Any) -> Any:
        if type(value) in _SEQUENCES:
            self._steps += len(value)
        self._steps += 1
        if self._steps > 2 * limits.EXPRESSION_STEPS:
            raise ValueError(f"it takes more than the limit of {limits.EXPRESSION_STEPS:,} steps")
        return value

    def value(self, node: ast.expr, names: Names) -> Any:
        match node:
            case ast.Name():
                return self._spend(names[node.id])
            case ast.Constant():
                return node.value
            case ast.BinOp():
                left, right = self.value(node.left, names), self.value(node.right, names)
                return self._spend(BINARY[type(node.op)](left, right))
            case ast.Compare():
                left = self.value(node.left, names)
                for comparison, operand in zip(node.ops, node.comparators, strict=True):
                    right = self.value(operand, names)
                    if not COMPARISONS[type(comparison)](left, right):
                        return False
                    left = right
                return True
            case ast.BoolOp():
                for operand in node.values:
                    result = self.value(operand, names)
                    if bool(result) == isinstance(node.op, ast.Or):
                        break
                return result
            case ast.Call(func=ast.Name(id=function)):
                return self._spend(FUNCTIONS[function](*[self.value(argument, names) for argument in node.args]))
            case ast.UnaryOp():
                return _UNARY[type(node.op)](self.value(node.operand, names))
            case ast.IfExp():
                return self.value(node.body if self.value(node.test, names) else node.orelse, names)
            case ast.List() | ast.Tuple() | ast.Set():
                return [self.value(item, names) for item in node.elts]
            case ast.Subscript():
                return self.value(node.value, names)[self.value(node.slice, names)]
            case ast.ListComp() | ast.GeneratorExp():
                inner = ChainMap[str, Any]({}, names)  # type: ignore[arg-type]
                return [self.value(node.elt, inner) for _ in self._loops(node.generators, inner)]
        raise AssertionError(f"{node} passed validation")

    def _loops(self, loops: list[ast.comprehension], names: ChainMap[str, Any]) -> Iterator[None]:
        if not loops:
            yield
            return
        (target,) = free_names(loops[0].target)
        for item in self.value(loops[0].iter, names):
            names[target] = self._spend(item)
            if all(self.value(test, names) for test in loops[0].ifs):
                yield from self._loops(loops[1:], names)


class Scope(Mapping[str, Any]):
    """Known values, and derived names that are evaluated when first needed. These must hold no cycle."""

    def __init__(self, values: Names | None = None, derived: Mapping[str, Expression] | None = None) -> None:
        self.known = dict(values or {})
        self.derived = derived or {}
        self._computed: dict[str, Any] = {}

    def bind(self, values: Names) -> "Scope":
        return Scope({**self.known, **values}, self.derived)

    def inputs(self, names: frozenset[str]) -> frozenset[str]:
        """Return `names` with each derived one replaced by the names that it is derived from."""
        seen, pending = set(names), list(names)
        while pending:
            if expression := self.derived.get(pending.pop()):
                pending += expression.names - seen
                seen |= expression.names
        return frozenset(seen - self.derived.keys())

    def __getitem__(self, name: str) -> Any:
        if name in self.known:
            return self.known[name]
        if name not in self._computed:
            self._computed[name] = self.derived[name].evaluate(self)
        return self._computed[name]

    def __contains__(self, name: object) -> bool:
        return name in self.known or name in self.derived

    def __iter__(self) -> Iterator[str]:
        return iter([*self.known, *self.derived])

    def __len__(self) -> int:
        return len(self.known) + len(self.derived)


def whole_number(expression: Expression, scope: Scope, minimum: int = 1) -> int:
    value = expression.evaluate(scope)
    if not isinstance(value, int | float) or not minimum <= value < 2**63 or value != int(value):
        inputs = ", ".join(f"{name}={_quietly(scope, name)}" for name in sorted(expression.names))
        cause = f"{value!r} is not a whole number from {minimum} up" + f" (with {inputs})" * bool(inputs)
        raise expression.error(cause + ". Use // or ceil_div to divide." * isinstance(value, float))
    return int(value)
