"""Turns a function, and all that it uses, into the text of modules that a child process can import.

The program's own files are never run again, so a script needs no `__main__` guard. Each function gets a module to
itself, since each has its own globals. It is text and no pickle, because Triton compiles only what lies in a file.
"""

import ast
import dataclasses
import enum
import functools
import hashlib
import importlib.util
import math
import re
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from tunefleet.autotuning.arrays import library_of
from tunefleet.autotuning.definitions import Definition, attributes_used, definition_of, imported_in, outside_values
from tunefleet.autotuning.wrappers import wrapped_by
from tunefleet.core.errors import InputError
from tunefleet.workloads.digests import digest
from tunefleet.workloads.outside_files import packages_as_seen_now

IN_CHILD = "tunefleet.autotuning.in_child"

_COMPILERS = ("numpy", "torch", "triton", "numba", "cupy")
"""They are libraries even where they are run from a checkout."""
_ALIAS = "_module_"
_FUNCTION = "_sent_function"
_LITERALS = (type(None), type(...), bool, int, str, bytes, range)


class UnsendableError(InputError):
    """A value cannot be made again in another process."""


class Parcel:
    """`files` are the modules so far. All functions of the package `home` are sent as text, even if it is installed.

    Code that `code_for` gives needs the lines of `take_imports` before it. If `imports_own_code`, it needs the
    program's `sys.path` too.
    """

    def __init__(self, home: str = "") -> None:
        self.files: dict[str, str] = {}
        self.imports_own_code = False
        self._home = home.partition(".")[0]
        self._sent: dict[FunctionType, str] = {}
        self._imports: set[str] = set()
        self._versions: dict[str, str] = {}
        """Of each library, and the hash of each of the program's own modules that is imported by its name."""

    def digest(self, further: Any) -> str:
        return digest([self.files, self._versions, further])

    def as_the_user_knows_it(self, message: str) -> str:
        """Name the program's own functions in place of the modules that were made of them."""
        for function, module in self._sent.items():
            place = f"{Path(function.__code__.co_filename).name}, in {function.__name__}"
            message = re.sub(rf"\b{module}\.py(:\d+)*", place.replace("\\", "/"), message)
        return message

    def take_imports(self) -> str:
        lines = [f"import {name} as {_alias(name)}\n" for name in sorted(self._imports)]
        self._imports = set()
        return "".join(lines)

    def code_for(self, value: Any, where: str) -> str:
        """Return an expression. Raises UnsendableError, which starts with `where`, if there is none."""
        try:
            code = self._plain(value, where) or self._of_library(value, where) or self._by_name(value)
            code = code or self._callable(value, where) or self._record(value, where)
        except RecursionError:
            raise _unsendable(where, "it holds itself") from None
        if code:
            return code
        if library_of(type(value)):
            raise _unsendable(where, "it is an array. Pass it as an argument of its own, so that it is copied")
        if isinstance(value, type):
            raise _unsendable(where, f"the class {value.__name__} cannot be imported. Define it in a module")
        raise _unsendable(where, f"it is a {type(value).__name__}. Pass what is needed of it as numbers or arrays")

    def _all(self, values: Any, where: str) -> str:
        return "".join(f"{self.code_for(value, where)}, " for value in values)

    def _plain(self, value: Any, where: str) -> str | None:
        kind = type(value)
        if kind in _LITERALS or (kind is float and math.isfinite(value)):
            return repr(value)
        if kind in (float, complex):
            return f"{kind.__name__}({repr(value)!r})"
        if kind is tuple:
            return f"({self._all(value, where)})"
        if kind is list:
            return f"[{self._all(value, where)}]"
        if kind in (set, frozenset):
            return f"{kind.__name__}([{self._all(sorted(value, key=repr), where)}])"
        if kind is slice:
            return f"slice({self._all([value.start, value.stop, value.step], where)})"
        if kind is dict:
            items = (f"{self.code_for(key, where)}: {self.code_for(item, where)}" for key, item in value.items())
            return "{" + ", ".join(items) + "}"
        return None

    def _of_library(self, value: Any, where: str) -> str | None:
        """Return code for the small values of NumPy, PyTorch and Triton."""
        kinds = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(value).__mro__}
        if "numpy.dtype" in kinds and value.kind in "biufc" and value.isnative:
            return f"{self.module('numpy')}.dtype({value.name!r})"
        if "numpy.generic" in kinds and type(value.item()) in (bool, int, float, complex):
            return f"{self.code_for(type(value), where)}({self.code_for(value.item(), where)})"
        if "torch.dtype" in kinds:
            return f"{self.module('torch')}.{str(value).removeprefix('torch.')}"
        if "torch.device" in kinds:  # The child sees only the GPU that it was given.
            return f"{self.module('torch')}.device({value.type!r})"
        if "torch.Size" in kinds:
            return f"{self.module('torch')}.Size({list(value)})"
        if "triton.constexpr" in kinds:
            return f"{self.module('triton.language')}.constexpr({self.code_for(value.value, where)})"
        if "triton.dtype" in kinds and type(value).__name__ == "dtype":
            return f"{self.module('triton.language')}.dtype({value.name!r})"
        return None

    def _by_name(self, value: Any) -> str | None:
        """Return code for a library's module, function or class, or for a class of the program's own modules."""
        if isinstance(value, ModuleType):
            return self.module(value.__name__) if self._is_library(value.__name__) else None
        name = getattr(value, "__name__", None)
        home = getattr(value, "__module__", None) or type(value).__module__
        if not isinstance(name, str) or not isinstance(home, str) or home in ("__main__", "__mp_main__"):
            return None
        if not self._is_library(home) and not isinstance(value, type):
            return None
        for module in (home, home.partition(".")[0]):
            if getattr(sys.modules.get(module), name, None) is value:
                return f"{self.module(module)}.{name}"
        return None

    def _callable(self, value: Any, where: str) -> str | None:
        if isinstance(value, FunctionType):
            return self._function(value, where)
        if type(value) is functools.partial:
            arguments = f"{self._all([value.func, *value.args], where)}**{self.code_for(value.keywords, where)}"
            return f"{self.module('functools')}.partial({arguments})"
        if wrapper := wrapped_by(value):
            decorator = f"{self.module(wrapper.module)}.{wrapper.decorator}"
            if wrapper.options is not None:
                decorator += f"(**{self.code_for(wrapper.options, where)})"
            return f"{decorator}({self.code_for(wrapper.function, where)})"
        return None

    def _record(self, value: Any, where: str) -> str | None:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return f"{self.code_for(kind, where)}({self.code_for(value.value, where)})"
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return f"{self.code_for(kind, where)}({self._all(value, where)})"
        if dataclasses.is_dataclass(kind):
            given = {each.name: getattr(value, each.name) for each in dataclasses.fields(kind) if each.init}
            return f"{self.code_for(kind, where)}(**{self.code_for(given, f'{where}, a {kind.__name__}, holds what')})"
        return None

    def _function(self, function: FunctionType, where: str) -> str:
        if function not in self._sent:
            definition = definition_of(function)
            if definition is None:
                cause = f"the source of {function.__qualname__} is not known. Define it with `def` in a file or a cell"
                raise _unsendable(where, cause)
            self._sent[function] = f"sent_{len(self._sent)}"
            outer_imports, self._imports = self._imports, set()
            self.files[f"{self._sent[function]}.py"] = self._module_text(function, definition, where)
            self._imports = outer_imports
        self._imports.add(self._sent[function])
        return f"{_alias(self._sent[function])}.{_FUNCTION}"

    def _module_text(self, function: FunctionType, definition: Definition, where: str) -> str:
        """What the function uses comes after it, so that two functions may use each other."""
        for name in imported_in(definition):
            if name.startswith("."):
                raise _unsendable(where, f"{function.__name__} has a relative import. Move that to the top of its file")
            self._note(name)
        self._replace_defaults(function, definition, where)
        lines = ["from __future__ import annotations\n", self.take_imports(), _as_statement(function, definition)]
        bindings = []
        for name, value in (_modules_named(function, definition) | outside_values(function)).items():
            code = self._outside_value(value, name, definition, f"{where} uses {name}, which")
            bindings.append(f"{name} = {code}\n")
        return "".join([*lines, self.take_imports(), *bindings])

    def _replace_defaults(self, function: FunctionType, definition: Definition, where: str) -> None:
        """Their expressions may name what is long gone, so their values take their place."""

        def tree(value: Any) -> ast.expr:
            return ast.parse(self.code_for(value, f"{where} has a default value that"), mode="eval").body

        arguments = definition.args
        by_name = function.__kwdefaults__ or {}
        arguments.defaults = list(map(tree, function.__defaults__ or ()))
        arguments.kw_defaults = [tree(by_name[one.arg]) if one.arg in by_name else None for one in arguments.kwonlyargs]

    def _outside_value(self, value: Any, dotted: str, definition: Definition, where: str) -> str:
        """Of one of the program's own modules, only what is used is sent, as it is now."""
        if not isinstance(value, ModuleType) or self._is_library(value.__name__):
            return self.code_for(value, where)
        used = attributes_used(definition, dotted)
        if used is None:
            return self.module(value.__name__)
        members = []
        for name in filter(functools.partial(hasattr, value), used):
            inner = f"{where.removesuffix(', which')}.{name}, which"
            members.append(f"{name}={self._outside_value(getattr(value, name), f'{dotted}.{name}', definition, inner)}")
        return f"{self.module(IN_CHILD)}.module_with({', '.join(members)})"

    def module(self, name: str) -> str:
        """Return code for a module that the child imports by its name."""
        self._note(name)
        self._imports.add(name)
        return _alias(name)

    def _note(self, name: str) -> None:
        """Note the version of a module that the child will import."""
        package = name.partition(".")[0]
        if package in (*sys.stdlib_module_names, "tunefleet") or name in self._versions:
            return
        if self._is_library(package):
            self._versions[package] = self._versions.get(package) or _version_of(package)
            return
        self.imports_own_code = True
        with suppress(ImportError, OSError, SyntaxError, ValueError):
            if not (spec := _spec_of(name)):
                return
            source = Path(spec.origin or "").read_bytes()
            self._versions[name] = hashlib.sha256(source).hexdigest()
            for other in imported_in(ast.parse(source)):
                self._note(importlib.util.resolve_name(other, spec.parent))

    def _is_library(self, name: str) -> bool:
        package = name.partition(".")[0]
        if package in (*sys.stdlib_module_names, "tunefleet") and package != "__main__":
            return True
        if package in (self._home, "__main__"):
            return False
        try:
            spec = importlib.util.find_spec(package)
        except (ImportError, ValueError):
            return False
        places = [spec.origin or "", *(spec.submodule_search_locations or [])] if spec else []
        return package in _COMPILERS or any("-packages/" in place for place in places)


def text_of(value: Any, where: str) -> str:
    """Return a short text that is the same in every process, and differs for another value."""
    parcel = Parcel()
    code = parcel.code_for(value, where)
    if parcel.files:
        return f"{getattr(value, '__name__', 'code')}#{parcel.digest(code)[:8]}"
    return code.replace(_ALIAS, "").replace(", )", ")").replace(", ]", "]")


def version_of_code(value: Any) -> str:
    """Return what changes with an edit of something that runs in the caller, and so need not be sendable."""
    if isinstance(value, dict):
        return digest({name: version_of_code(item) for name, item in value.items()})
    parcel = Parcel()
    with suppress(UnsendableError):
        return parcel.digest(parcel.code_for(value, ""))
    definition = definition_of(value) if isinstance(value, FunctionType) else None
    return ast.unparse(definition) if definition else type(value).__name__


def _spec_of(name: str) -> ModuleSpec | None:
    """Seeking a module imports what it lies in, so that is done only within a package."""
    if outer := name.rpartition(".")[0]:
        package = _spec_of(outer)
        if not package or package.submodule_search_locations is None:
            return None
    return importlib.util.find_spec(name)


def _version_of(package: str) -> str:
    """Those that know it themselves are asked, since that is quicker and their installed names vary."""
    if package in _COMPILERS:
        with suppress(ImportError):
            return str(importlib.import_module(package).__version__)
    return str(packages_as_seen_now([package]))


def _modules_named(function: FunctionType, definition: Definition) -> dict[str, Any]:
    """Triton reads annotations, such as `tl.constexpr`, and its interpreter seeks `tl` even where it is not used."""
    annotations = [node.annotation for node in ast.walk(definition) if isinstance(node, ast.arg | ast.AnnAssign)]
    names = {node.id for each in annotations if each for node in ast.walk(each) if isinstance(node, ast.Name)}
    if language := sys.modules.get("triton.language"):
        names |= {name for name, value in function.__globals__.items() if value is language}
    values = {name: function.__globals__.get(name) for name in sorted(names)}
    homes = {name: getattr(value, "__module__", getattr(value, "__name__", "")) for name, value in values.items()}
    return {name: value for name, value in values.items() if str(homes[name]).startswith("triton")}


def _as_statement(function: FunctionType, definition: Definition) -> str:
    """Its decorators are left out: they have made other objects, which are sent for themselves."""
    if isinstance(definition, ast.Lambda):
        return f"{_FUNCTION} = {ast.unparse(definition)}\n"
    definition.decorator_list = []
    enclosing = set(function.__code__.co_freevars)
    for node in ast.walk(definition):
        if isinstance(node, ast.Nonlocal) and enclosing.issuperset(node.names):
            node.__class__ = ast.Global  # type: ignore[assignment]
    return f"{ast.unparse(definition)}\n{_FUNCTION} = {definition.name}\n"


def _alias(module: str) -> str:
    return _ALIAS + module.replace(".", "_")


def _unsendable(where: str, cause: str) -> UnsendableError:
    return UnsendableError(f"{where} cannot be sent to the process that tunes it: {cause}.")
