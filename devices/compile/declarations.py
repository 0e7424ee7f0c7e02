"""Finds the names that C code defines at file scope, from its tokens alone."""

import re
from collections.abc import Iterator
from typing import NamedTuple

DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(.*)$", re.MULTILINE)
NAME = re.compile(r"\b[A-Za-z_]\w*")
_ATTRIBUTES = {"__attribute__", "__attribute", "_Alignas", "alignas", "_Static_assert", "static_assert", "__typeof__"}
_AFTER_A_DECLARED_NAME = tuple("=[;,{")


class _Token(NamedTuple):
    text: str
    depth: int
    """Of the brackets around it."""


_PADDING = _Token("", 0)


def file_scope_names(code: str) -> Iterator[str]:
    """Yield what code without comments and strings defines: functions, variables, types, tags and enumerators."""
    tokens = [_PADDING, *_tokens(code), _PADDING, _PADDING, _PADDING]
    statement: set[str] = set()
    for position, token in enumerate(tokens[:-3]):
        if token.depth == 0:
            _extend(statement, token.text)
        is_name = NAME.fullmatch(token.text) and token.text not in _ATTRIBUTES
        is_only_used = statement & {"extern", "="}
        if is_name and not is_only_used and _is_defined(tokens, position, statement):
            yield token.text


def _extend(statement: set[str], text: str) -> None:
    """Keep the outermost tokens of the statement that is being read."""
    ends_a_function = text == "}" and "(" in statement
    if text == ";" or ends_a_function:
        statement.clear()
        return
    if text == ",":  # An initialiser ends here.
        statement.discard("=")
    statement.add(text)


def _is_defined(tokens: list[_Token], position: int, statement: set[str]) -> bool:
    depth = tokens[position].depth
    before = tokens[position - 1].text
    after = tokens[position + 1].text
    if depth == 0 and after == "(":
        return _has_body(tokens, position)
    if depth == 0:
        return after in _AFTER_A_DECLARED_NAME or (after in _ATTRIBUTES and "typedef" in statement)
    is_enumerator = "enum" in statement and "(" not in statement and before in ("{", ",")
    is_function_pointer = (before, after, tokens[position + 2].text) == ("*", ")", "(")
    return depth == 1 and (is_enumerator or is_function_pointer)


def _has_body(tokens: list[_Token], name_position: int) -> bool:
    for position in range(name_position + 2, len(tokens) - 3):
        if tokens[position] == (")", 0):
            return tokens[position + 1].text == "{"
    return False


def _tokens(code: str) -> Iterator[_Token]:
    """Each branch of an #if starts at the same depth."""
    depth = 0
    depths_at_ifs = []
    for line in code.splitlines():
        if directive := DIRECTIVE.match(line):
            if directive[1].startswith("if"):
                depths_at_ifs.append(depth)
            elif directive[1].startswith("el") and depths_at_ifs:
                depth = depths_at_ifs[-1]
            elif directive[1] == "endif" and depths_at_ifs:
                depths_at_ifs.pop()
            continue
        for text in re.findall(r"\w+|\S", line):
            if text in ")]}":
                depth -= 1
            yield _Token(text, depth)
            if text in "([{":
                depth += 1
