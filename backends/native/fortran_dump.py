"""Reads a source's subroutines from what gfortran prints with -fdump-fortran-original."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_SCOPE = re.compile(r"(?m)^( *)procedure name = (\w+)")
_SYMBOL = re.compile(r"(?m)^ *symtree: '(\w+)'")
_HAS_DESCRIPTOR = re.compile(r"AS_ASSUMED_SHAPE|AS_ASSUMED_RANK|attributes:.*\b(POINTER|ALLOCATABLE)\b")


@dataclass(frozen=True)
class Dummy:
    """One that `needs_interface` is passed as more than an address. `derived` is its type's name, if it has one."""

    name: str
    rank: int
    needs_interface: bool
    derived: str
    derived_module: str


@dataclass(frozen=True)
class Subroutine:
    """`module` and `binding`, its name for C, may be empty."""

    module: str
    name: str
    binding: str
    dummies: list[Dummy]
    is_function: bool
    returns_number: bool


def find_subroutine(dump: str, module: str, name: str) -> Subroutine | None:
    """With no `module`, one outside any comes first."""
    found = [each for each in _subroutines(dump) if name.lower() == each.name or name == each.binding]
    found = [each for each in found if module.lower() in ("", each.module)]
    return min(found, key=lambda each: bool(each.module), default=None)


def _subroutines(dump: str) -> Iterator[Subroutine]:
    module = ""
    outer: dict[str, str] = {}
    parts = _SCOPE.split(dump)
    for indent, name, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        symbols = _symbols(text)
        if not indent:
            outer = symbols
            module = name if "(MODULE " in symbols.get(name, "") else ""
            if not module:
                yield _subroutine("", name, symbols.get(name, ""), symbols)
        elif module and name in outer:
            yield _subroutine(module, name, outer[name], outer | symbols)


def _symbols(text: str) -> dict[str, str]:
    """Return what is said of each name in a scope. A derived type's name is capitalised."""
    parts = _SYMBOL.split(re.split(r"(?m)^ *code:", text)[0])
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _subroutine(module: str, name: str, entry: str, symbols: dict[str, str]) -> Subroutine:
    dummies = []
    for dummy in _group(r"Formal arglist:(.*)", entry).split():
        said = symbols.get(dummy, "")
        rank = int(_group(r"Array spec:\((\d+)", said) or 0)
        derived = _group(r"type spec : \(DERIVED (\w+)", said)
        home = _group(r"USE-ASSOC\((\w+)\)", symbols.get(derived.capitalize(), ""))
        dummies.append(Dummy(dummy, rank, bool(_HAS_DESCRIPTOR.search(said)), derived, home or module))
    binding = _group(r"binding_label: '(\w+)'", entry)
    is_function = "FUNCTION" in _group("attributes:(.*)", entry)
    result = symbols.get(_group(r"result: (\w+)", entry), entry)
    is_number = _group(r"type spec : \((\w+)", result) in ("INTEGER", "REAL") and "Array spec" not in result
    return Subroutine(module, name, binding, dummies, is_function, returns_number=is_function and is_number)


def _group(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""
