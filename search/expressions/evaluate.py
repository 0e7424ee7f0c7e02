"""Evaluates an expression's syntax tree for one set of values, with an allowance of work."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.search.expressions.operators import BINARY, COMPARISONS, FUNCTIONS, SEQUENCES, UNARY

Names = Mapping[str, Any]
FAULTS = (ArithmeticError, TypeError, ValueError, LookupError)
"""What `evaluate_node` raises for values that an expression cannot work on."""


class OverworkError(InputError):
    """Unlike other faults, it is not tried again on other values: each try would take as long."""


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
                names = names.union(*map(free_names, loop.ifs))
                names -= free_names(loop.target)
                names |= free_names(loop.iter)
            return names
    return frozenset().union(*map(free_names, ast.iter_child_nodes(node)))


def evaluate_node(node: ast.expr, names: Names) -> Any:
    """Evaluate part of an expression as Python would. Raises one of `FAULTS`."""
    return _Evaluation().value(node, names)


class _Locals(dict[str, Any]):
    """A comprehension's own names, in front of those outside it."""

    def __init__(self, outside: Names) -> None:
        self._outside = outside

    def __missing__(self, name: str) -> Any:
        return self._outside[name]


class _Evaluation:
    """One evaluation. Each node costs a step, and so does each item of a list or string, however deep it lies."""

    def __init__(self) -> None:
        self._steps = 0

    def _spend(self, value: Any) -> Any:
        """Charge for a value's items, and return it."""
        if type(value) in SEQUENCES:
            self._steps += len(value)
        if self._steps > limits.EXPRESSION_STEPS:
            raise OverworkError(f"it takes more than the limit of {limits.EXPRESSION_STEPS:,} steps")
        if type(value) is list and not set(map(type, value)).isdisjoint(SEQUENCES):
            for item in value:
                self._spend(item)
        return value

    def value(self, node: ast.expr, names: Names) -> Any:
        self._steps += 1
        match node:
            case ast.Name():
                return self._spend(names[node.id])
            case ast.Constant():
                return self._spend(node.value)
            case ast.BinOp():
                left = self.value(node.left, names)
                right = self.value(node.right, names)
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
                deciding_truth = isinstance(node.op, ast.Or)
                for operand in node.values:
                    result = self.value(operand, names)
                    if bool(result) == deciding_truth:
                        break
                return result
            case ast.Call(func=ast.Name(id=function)):
                arguments = [self.value(argument, names) for argument in node.args]
                return self._spend(FUNCTIONS[function](*arguments))
            case ast.UnaryOp():
                return UNARY[type(node.op)](self.value(node.operand, names))
            case ast.IfExp():
                branch = node.body if self.value(node.test, names) else node.orelse
                return self.value(branch, names)
            case ast.List() | ast.Tuple() | ast.Set():
                return self._spend([self.value(item, names) for item in node.elts])
            case ast.Subscript():
                sequence = self.value(node.value, names)
                return sequence[self.value(node.slice, names)]
            case ast.ListComp() | ast.GeneratorExp():
                inner = _Locals(names)
                return [self.value(node.elt, inner) for _ in self._loops(node.generators, inner)]
        raise AssertionError(f"{node} passed validation")

    def _loops(self, loops: list[ast.comprehension], names: _Locals) -> Iterator[None]:
        """Yield once for each element of a comprehension, with its loop variables set in `names`."""
        loop, *inner_loops = loops
        (target,) = free_names(loop.target)
        for item in self.value(loop.iter, names):
            self._steps += 1
            names[target] = item
            if loop.ifs and not all(self.value(test, names) for test in loop.ifs):
                continue
            if inner_loops:
                yield from self._loops(inner_loops, names)
            else:
                yield
