"""Finds the definition of a function or a lambda in its file or its notebook's cell, and what that refers to."""

import ast
import dis
import linecache
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda


def keep_source(function: Any) -> None:
    """Have its file read now, since that may be edited before the function is first called."""
    if isinstance(function, FunctionType):
        linecache.checkcache(function.__code__.co_filename)
        linecache.getlines(function.__code__.co_filename, function.__globals__)


def definition_of(function: FunctionType) -> Definition | None:
    """Return a tree of its own, or None if the source is not known."""
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except (SyntaxError, ValueError):
        return None
    found = [node for node in ast.walk(tree) if isinstance(node, Definition) and _is_of(code, node)]
    return found[-1] if found else None  # Of lambdas within each other, the last is the innermost.


def _is_of(code: CodeType, node: Definition) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return node.name == code.co_name and first_line == code.co_firstlineno
    if code.co_name != "<lambda>" or node.lineno != code.co_firstlineno:
        return False
    # One line may have several, so all that the code does must lie within this one's body.
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    steps = [step.positions for step in dis.get_instructions(code) if step.opname != "RETURN_VALUE"]
    places = [(step.lineno or 0, step.col_offset or 0) for step in steps if step and step.end_col_offset]
    return all(start <= place <= end for place in places)


def outside_values(function: FunctionType) -> dict[str, Any]:
    """Return the globals that it reads, and the variables of the functions around it."""
    names = sorted(filter(str.isidentifier, set(_global_names(function.__code__))))  # pytest adds others.
    values = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def attributes_used(definition: ast.AST, dotted: str) -> list[str] | None:
    """Return the attributes that it reads of a name such as `a.b`, or None if it also uses that as a whole."""
    uses = [node for node in ast.walk(definition) if _is_named(node, dotted)]
    owners = [node for node in ast.walk(definition) if isinstance(node, ast.Attribute) and node.value in uses]
    return sorted({node.attr for node in owners}) if len(owners) == len(uses) else None


def _is_named(node: ast.AST, dotted: str) -> bool:
    return isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) == dotted


def imported_in(definition: ast.AST) -> list[str]:
    """Return the modules that its own `import` statements name. A relative one starts with a dot.

    In `from a import b`, `a.b` may be one.
    """
    names = []
    for node in ast.walk(definition):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (node.module or "")
            dot = "." if node.module else ""
            names += [package, *(package + dot + alias.name for alias in node.names)]
    return names
