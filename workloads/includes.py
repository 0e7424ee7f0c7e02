"""Finds the headers that C or OpenCL sources may include under any config, where no compiler may be at hand."""

import re
from collections.abc import Iterable, Iterator, Mapping

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_COMMENT_OR_STRING = re.compile(rf"//[^\n]*|/\*.*?\*/|({_STRING})", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)[ \t]*(.*)$", re.MULTILINE)
_HEADER = re.compile(r'"[^"\n]+"|<[^>\n]+>')
_HEADER_IN_A_MACRO = re.compile(r'"[^"\n]+"|<[\w./-]+>')
_BARE_PATH = re.compile(r"[\w./-]+\.\w+")


def without_comments(text: str) -> str:
    return _COMMENT_OR_STRING.sub(lambda found: found[1] or " ", re.sub(r"\\[ \t]*\r?\n", "", text))


def without_strings(code: str) -> str:
    return re.sub(_STRING, '""', code)


def directives(text: str) -> Iterator[tuple[str, str]]:
    """Yield each directive's name and the rest of its line, but for those in comments and under `#if 0`."""
    dead = 0
    for kind, rest in _DIRECTIVE.findall(without_comments(text)):
        if kind.startswith("if") and (dead or rest.strip() == "0"):
            dead += 1
        elif dead and (kind == "endif" or (dead == 1 and kind.startswith("el"))):
            dead -= 1
        elif not dead:
            yield kind, rest


def plain_header(operand: str) -> str | None:
    """Return what an `#include` names, with its quotes or brackets, unless that is a macro."""
    found = _HEADER.match(operand)
    return found[0] if found else None


def headers_behind(operand: str, macros: Mapping[str, Iterable[str]]) -> list[str]:
    """Return the headers that the operand of an `#include` could expand to. `macros` has each one's possible texts."""
    texts, reached = [operand], set[str]()
    for text in texts:
        # Pasting can make up any macro's name.
        words = macros if "##" in text else re.findall(r"\w+", text)
        for name in [each for each in dict.fromkeys(words) if each in macros and each not in reached]:
            reached.add(name)
            texts += macros[name]
    quoted = _HEADER_IN_A_MACRO.findall("\n".join(texts))
    if not any(re.search(r"(?<!#)#\s*\w", each) for each in texts):
        return quoted
    # A macro puts its argument in quotes. That path may start with another macro.
    paths = [path.partition("/") for path in _BARE_PATH.findall("\n".join(texts))]
    starts = ((each.strip(), slash + rest) for start, slash, rest in paths for each in [start, *macros.get(start, ())])
    return [*quoted, *(f'"{start}{rest}"' for start, rest in starts)]
