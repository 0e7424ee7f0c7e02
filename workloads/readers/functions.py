"""Reads a reference to one of a workload's Python functions, without running any code."""

import ast
import contextlib

from tunefleet.core.errors import InputError, suggest
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.gather import gather_python
from tunefleet.workloads.parts import Function


class Functions:
    """`takes` has the names that each function asks for, and `**` if it takes any keyword."""

    def __init__(self, bundle: Bundle) -> None:
        self.takes: dict[Function, frozenset[str]] = {}
        self._bundle = bundle

    def read(self, text: str, where: str) -> Function:
        path, _, name = map(str.strip, text.rpartition(":"))
        if not path or not name.isidentifier():
            raise InputError(f'{where}: write {text!r} as "FILE.py:FUNCTION"')
        file, module = next(iter(gather_python(self._bundle, path, where).items()))
        if not _may_define(module, name):
            functions = [node.name for node in module.body if isinstance(node, ast.FunctionDef)]
            raise InputError(f"{where}: {file} has no function {name!r}. {suggest(name, functions)}")
        function = Function(file, name)
        self.takes[function] = _parameters(module, name) or self._parameters_elsewhere(name)
        return function

    def _parameters_elsewhere(self, name: str) -> frozenset[str]:
        """The function may be imported from another of the workload's modules."""
        names: frozenset[str] = frozenset()
        for file in self._bundle.asked:
            if file.endswith(".py"):
                with contextlib.suppress(SyntaxError, ValueError):  # It is listed as data.
                    names |= _parameters(ast.parse(self._bundle.text(file)), name)
        return names


def _parameters(module: ast.Module, name: str) -> frozenset[str]:
    signatures = []
    for node in ast.walk(module):
        match node:
            case ast.FunctionDef() if node.name == name:
                signatures.append(node.args)
            case ast.Assign(targets=[ast.Name(id=target)], value=ast.Lambda(args=arguments)) if target == name:
                signatures.append(arguments)
    names = {each.arg for signature in signatures for each in [*signature.args, *signature.kwonlyargs]}
    if any(signature.kwarg for signature in signatures):
        names.add("**")
    return frozenset(names)


def _may_define(module: ast.Module, name: str) -> bool:
    """Whether the code has a `def`, an assignment or an import that could bind the name."""
    bound = set()
    for node in ast.walk(module):
        match node:
            case ast.FunctionDef():
                bound.add(node.name)
            case ast.Name(ctx=ast.Store()):
                bound.add(node.id)
            case ast.alias():
                bound.add(node.asname or node.name)
    return name in bound or "*" in bound
