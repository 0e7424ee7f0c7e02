"""A small subset of Python, read with `ast` and never given to `eval`."""

import ast
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.spelling import as_python
from tunefleet.search.expressions.evaluate import FAULTS, Names, OverworkError, evaluate_node, free_names
from tunefleet.search.expressions.operators import BINARY, COMPARISONS, FUNCTIONS, UNARY

_ALLOWED = {
    *(ast.Constant, ast.Name, ast.Load, ast.Store, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Compare),
    *(ast.IfExp, ast.List, ast.Tuple, ast.Set, ast.ListComp, ast.GeneratorExp, ast.comprehension),
    *(ast.Call, ast.Subscript, ast.Attribute, *BINARY, *COMPARISONS, *UNARY),
}
_QUOTED_CHARACTERS = 200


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
        except OverworkError as error:
            raise self.overworked(error) from None
        except InputError:
            raise
        except FAULTS as fault:
            self.require_names(names)
            raise self.error(f"{fault}{_describe_inputs(self, names)}") from None

    def require_names(self, known: Mapping[str, Any] | set[str] | frozenset[str]) -> None:
        for name in sorted(self.names):
            if name not in known:
                raise self.error(f"unknown name {name!r}. {suggest(name, known)}")

    def conjuncts(self) -> list["Expression"]:
        """Return the conditions that must all hold: the operands of `and`, and the links of a chained comparison."""
        parts = _conjuncts(self.tree)
        if len(parts) == 1:
            return [self]
        return [Expression(ast.unparse(part), self.where) for part in parts]

    def error(self, cause: str) -> InputError:
        """Return an error that quotes the expression and says where it is."""
        quoted = self.text[:_QUOTED_CHARACTERS]
        if quoted != self.text:
            quoted += "..."
        message = f'in "{quoted}": {cause}'
        if self.where:
            message = f"{self.where}: {message}"
        return InputError(message)

    def overworked(self, error: OverworkError) -> OverworkError:
        return OverworkError(*self.error(str(error)).args)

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
            if "integer string conversion" in str(fault):
                raise self.error(f"an integer may have at most {limits.INTEGER_BITS} bits") from None
            cause = getattr(fault, "msg", fault)
            raise self.error(f"{cause}; expressions are written as in Python, such as `a if b == 1 else c`") from None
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
            case ast.Constant(value=int(value)) if value.bit_length() > limits.INTEGER_BITS:
                raise self.error(f"an integer may have at most {limits.INTEGER_BITS} bits")
            case ast.BinOp(left=ast.Constant(value=2 | 10 as base), op=ast.BitXor()):
                raise self.error(f"^ is exclusive or. Write a power as {base} ** n, or swap the operands.")
            case ast.Attribute() if not _is_known_attribute(node):
                raise self.error("only `device` has attributes, and an array from a file its `shape` and `size`")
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


def _is_known_attribute(node: ast.Attribute) -> bool:
    return isinstance(node.value, ast.Name) and (node.value.id == "device" or node.attr in ("shape", "size"))


def _conjuncts(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BoolOp(op=ast.And()):
            return [part for operand in node.values for part in _conjuncts(operand)]
        case ast.Compare():
            terms = [node.left, *node.comparators]
            return [ast.Compare(a, [op], [b]) for op, a, b in zip(node.ops, terms, terms[1:], strict=False)]
    return [node]


def _describe_inputs(expression: Expression, names: Names) -> str:
    """Return the words that show an expression's inputs in an error."""
    if not expression.names:
        return ""
    inputs = [f"{name}={_describe_value(names, name)}" for name in sorted(expression.names)]
    return f" (with {', '.join(inputs)})"


def _describe_value(names: Names, name: str) -> str:
    """A derived name may itself fail to evaluate."""
    try:
        return reprlib.repr(names[name])
    except InputError:
        return "?"


class _Normalise(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.Name:
        """`device.kind` becomes one name, so that nothing ever reads a Python attribute."""
        return ast.Name(ast.unparse(node), ast.Load())

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        match node:
            case ast.UnaryOp(ast.UAdd(), ast.UnaryOp(ast.Invert(), ast.UnaryOp(ast.UAdd(), operand))):  # See C_NOT.
                return ast.UnaryOp(ast.Not(), self.visit(operand))
        return self.generic_visit(node)


def definitions_used(names: Iterable[str], definitions: Mapping[str, Expression]) -> dict[str, Expression]:
    """Return the definitions of these names, and all on which those rest."""
    used = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        if name in definitions and name not in used:
            used[name] = definitions[name]
            pending += used[name].names
    return used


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
        used = definitions_used(names, self.derived)
        return names.union(*(expression.names for expression in used.values())).difference(used)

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
    """Evaluate a size or a count. Raises unless it is whole, at least `minimum`, and fits 64 bits."""
    value = expression.evaluate(scope)
    if isinstance(value, int | float) and minimum <= value < 2**63 and value == int(value):
        return int(value)
    cause = f"{reprlib.repr(value)} is not a whole number from {minimum} up{_describe_inputs(expression, scope)}"
    if isinstance(value, float):
        cause += ". Use // or ceil_div to divide."
    raise expression.error(cause)
