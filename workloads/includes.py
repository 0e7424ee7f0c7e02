"""Finds the headers that a source may `#include` under any config, where no compiler may be at hand."""

import re
from collections.abc import Iterable, Iterator, Mapping

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_COMMENT_OR_STRING = re.compile(rf"//[^\n]*|/\*.*?\*/|(?P<string>{_STRING})", re.DOTALL)
_CONTINUATION = re.compile(r"\\[ \t]*\r?\n")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)[ \t]*(.*)$", re.MULTILINE)
_HEADER = re.compile(r'"[^"\n]+"|<[^>\n]+>')
_HEADER_IN_A_MACRO = re.compile(r'"[^"\n]+"|<[\w./-]+>')
_BARE_PATH = re.compile(r"[\w./-]+\.\w+")
_STRINGIZING = re.compile(r"(?<!#)#\s*\w")


def without_comments(text: str) -> str:
    """Return the text with its continued lines joined, and a space for each comment."""
    joined = _CONTINUATION.sub("", text)
    return _COMMENT_OR_STRING.sub(lambda found: found["string"] or " ", joined)


def without_strings(code: str) -> str:
    return re.sub(_STRING, '""', code)


def directives(text: str) -> Iterator[tuple[str, str]]:
    """Yield each directive's name and the rest of its line, but for those in comments and under `#if 0`."""
    skipped_depth = 0  # How many conditionals are open, counted from the `#if 0`.
    for kind, rest in _DIRECTIVE.findall(without_comments(text)):
        if not skipped_depth:
            if kind.startswith("if") and rest.strip() == "0":
                skipped_depth = 1
            else:
                yield kind, rest
        elif kind.startswith("if"):
            skipped_depth += 1
        elif kind == "endif":
            skipped_depth -= 1
        elif kind.startswith("el") and skipped_depth == 1:
            skipped_depth = 0


def plain_header(operand: str) -> str | None:
    """Return what an `#include` names, with its quotes or brackets, unless that is a macro."""
    found = _HEADER.match(operand)
    return found[0] if found else None


def headers_behind(operand: str, macros: Mapping[str, Iterable[str]]) -> list[str]:
    """Return the headers that the operand of an `#include` could expand to. `macros` has each one's possible texts."""
    texts = _texts_reached(operand, macros)
    joined = "\n".join(texts)
    headers = _HEADER_IN_A_MACRO.findall(joined)
    if any(_STRINGIZING.search(text) for text in texts):
        # A macro puts its argument in quotes. That path may start with another macro.
        for path in _BARE_PATH.findall(joined):
            first, slash, rest = path.partition("/")
            for start in [first, *macros.get(first, ())]:
                headers.append(f'"{start.strip()}{slash}{rest}"')
    return headers


def _texts_reached(operand: str, macros: Mapping[str, Iterable[str]]) -> list[str]:
    """Return the operand, and the texts of the macros that it uses, however indirectly."""
    texts = [operand]
    reached: set[str] = set()
    for text in texts:  # The list grows meanwhile.
        # Pasting can make up any macro's name.
        names = macros if "##" in text else re.findall(r"\w+", text)
        for name in names:
            if name in macros and name not in reached:
                reached.add(name)
                texts += macros[name]
    return texts
