"""Takes into a bundle what a workload's files need: the headers of its sources, and the modules of its Python code.

All of them are kept as UTF-8 with newlines, so how an editor saved them changes no hash.
"""

import ast
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.workloads.bundle import Bundle, imports_of
from tunefleet.workloads.includes import directives, headers_behind, plain_header


class _Include(NamedTuple):
    """`operand` is what follows `#include`, and `includer` is the path of the file that says so."""

    operand: str
    includer: str


class _Module(NamedTuple):
    """`name` is the file's name in the bundle, and `path` is the spelling by which it was reached."""

    name: str
    path: str


def gather_sources(
    bundle: Bundle, paths: Iterable[str], folders: Sequence[str], macros: Mapping[str, str], include_pattern: str = ""
) -> list[str]:
    """Take in source files and all that they include. Return their names.

    `macros` has, for each that is defined outside the sources, a text that holds all its values.
    """
    return _SourceGatherer(bundle, folders, macros, include_pattern).gather(paths)


class _SourceGatherer:
    def __init__(self, bundle: Bundle, folders: Sequence[str], macros: Mapping[str, str], include_pattern: str) -> None:
        self._include_pattern = include_pattern
        self._bundle = bundle
        self._folders = folders
        self._definitions = defaultdict(list, {name: [text] for name, text in macros.items()})
        self._pending: deque[str] = deque()
        self._tried: set[str] = set()
        self._found: dict[str, None] = {}
        self._includes_by_macro: list[_Include] = []

    def gather(self, paths: Iterable[str]) -> list[str]:
        self._pending.extend(paths)
        while self._pending:
            self._take(self._pending.popleft())
            if not self._pending:  # Only now are all the definitions known that these could use.
                self._follow_macros()
        return list(self._found)

    def _take(self, path: str) -> None:
        self._tried.add(path)
        name = self._bundle.find(path, limits.SOURCE_FILE_BYTES)
        if name is None or name in self._found:
            return
        self._found[name] = None
        text = self._bundle.keep_as_utf8(name)
        for kind, rest in dict.fromkeys(directives(text)):
            if kind == "define":
                self._define(rest)
            elif kind == "include":
                self._include(rest, path)
        if self._include_pattern:
            for included in re.findall(self._include_pattern, text):
                self._include(f'"{included}"', path)

    def _define(self, definition: str) -> None:
        if macro := re.match(r"\w+", definition):
            self._definitions[macro[0]].append(definition[macro.end() :])

    def _include(self, operand: str, includer: str) -> None:
        if header := plain_header(operand):
            self._pending.extend(self._places(header, includer))
        else:
            self._includes_by_macro.append(_Include(operand, includer))

    def _follow_macros(self) -> None:
        for include in self._includes_by_macro:
            for header in headers_behind(include.operand, self._definitions):
                places = self._places(header, include.includer)
                self._pending.extend(place for place in places if place not in self._tried)

    def _places(self, header: str, includer: str) -> list[str]:
        """Return the paths that a header, in its quotes or brackets, may have."""
        folders = list(self._folders)
        if header.startswith('"'):
            folders.insert(0, posixpath.dirname(includer))
        return [posixpath.join(folder, header[1:-1]) for folder in folders]


def gather_python(bundle: Bundle, path: str, where: str) -> dict[str, ast.Module]:
    """Take in a Python file and the modules near it that it imports. Return their syntax trees, its own first."""
    first = _Module(bundle.require(path, where, limits.SOURCE_FILE_BYTES), path)
    trees: dict[str, ast.Module] = {}
    search_path = [posixpath.dirname(path), ""]
    pending = [first]
    while pending:
        module = pending.pop()
        tree = _parse(bundle, module.name, where)
        trees[module.name] = tree
        folder = posixpath.dirname(module.path)
        for added in _added_to_path(tree):
            search_path += [posixpath.join(folder, added), added]
        for level, dotted in imports_of(tree):
            roots = search_path
            if level:
                roots = [posixpath.join(folder, *[".."] * (level - 1))]
            pending += [found for found in _find_import(bundle, roots, dotted) if found.name not in trees]
    return trees


def _parse(bundle: Bundle, name: str, where: str) -> ast.Module:
    text = bundle.keep_as_utf8(name)
    try:
        return ast.parse(text, name)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{where}: {name} is not valid Python: {error}") from None


def _find_import(bundle: Bundle, roots: Iterable[str], dotted: str) -> list[_Module]:
    """Return the files of a module and of the packages that it lies in, from the first root that has any."""
    for root in roots:
        modules = []
        for path in _module_paths(root, dotted):
            if name := bundle.find(path, limits.SOURCE_FILE_BYTES):
                modules.append(_Module(name, path))
        if modules:
            return modules
    return []


def _module_paths(root: str, dotted: str) -> list[str]:
    if not dotted:
        return [posixpath.join(root, "__init__.py")]
    paths = []
    for stem in accumulate(dotted.split("."), posixpath.join):
        paths += [posixpath.join(root, f"{stem}.py"), posixpath.join(root, stem, "__init__.py")]
    return paths


def _added_to_path(tree: ast.Module) -> list[str]:
    """Return the relative folders that calls of `sys.path.insert` and `sys.path.append` may name."""
    folders = []
    for node in ast.walk(tree):
        if not _extends_search_path(node):
            continue
        call = ast.unparse(node)
        folder = posixpath.join("", *re.findall(r"'([^']*)'", call))
        # The first step up from `__file__` only reaches the module's own folder.
        levels_up = len(re.findall(r"\.parent\b|dirname\(", call)) - 1
        if not posixpath.isabs(folder):
            folders.append(posixpath.join(*[".."] * levels_up, folder))
    return folders


def _extends_search_path(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return False
    return ast.unparse(node.func) in ("sys.path.insert", "sys.path.append")
