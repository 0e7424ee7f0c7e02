"""Turns a Python function into the text of a module. A store holds no pickles, so code that runs later is kept so."""

import inspect
import math
import symtable
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError

_HEADER = "from __future__ import annotations\n"
"""With this, a name that is used only in an annotation need not be defined."""


def module_with(function: Callable[..., Any], subject: str) -> str:
    """Return the function's source, after the imports and constants that it uses. Errors start with `subject`."""
    try:
        source = textwrap.dedent(inspect.getsource(function))
        enclosed = inspect.getclosurevars(function).nonlocals
    except (OSError, TypeError):
        source = ""
    if not source.startswith("def "):
        raise InputError(f"{subject} must be a plain `def` whose source can be read")
    outside = {**function.__globals__, **enclosed}
    used = _global_names(symtable.symtable(_HEADER + source, "reference", "exec"))
    lines = []
    for name in sorted(used & outside.keys()):
        value = outside[name]
        if value is function:
            continue
        if isinstance(value, ModuleType):
            lines.append(f"import {value.__name__} as {name}\n")
            continue
        code = _code_for(value)
        if code is None:
            raise InputError(f"{subject} may use only modules and constants from outside it, unlike {name!r}")
        lines.append(f"{name} = {code}\n")
    return _HEADER + "".join(lines) + source


def _code_for(value: Any) -> str | None:
    """Return code that gives a number or a string, and None for anything else."""
    if isinstance(value, np.generic):
        is_long_double = value.dtype.char in "gG"  # No number of Python's can hold one.
        if value.dtype.kind not in "biufc" or is_long_double:
            return None
        return f'__import__("numpy").dtype("{value.dtype.name}").type({_code_for(value.item())})'
    # The repr of a number that is not finite is a name that nothing defines.
    if type(value) is complex:
        return f'complex("{value!r}")'
    if type(value) is float and not math.isfinite(value):
        return f'float("{value!r}")'
    if type(value) in (bool, int, float, str):
        return repr(value)
    return None


def _global_names(table: symtable.SymbolTable) -> set[str]:
    names = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    for child in table.get_children():
        names |= _global_names(child)
    return names
