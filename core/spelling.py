"""Expressions and numbers as people type them, C programmers most of all."""

import math
import re
from contextlib import suppress
from decimal import Decimal

from tunefleet.core.errors import InputError

C_NOT = "+~+"
"""C's `!` binds more tightly than Python's `not`. It is parsed as these unary operators, and then put right."""

_WORDS = {
    "&&": " and ",
    "||": " or ",
    "!": C_NOT,
    "true": "True",
    "false": "False",
    "and": "and",
    "or": "or",
    "not": "not",
}
_TOKEN = re.compile(
    r"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"|(?P<word>&&|\|\||!(?!=)|[^\W\d]\w*)"
    r"|0[xX][\da-fA-F_]+"
    r"|(?P<number>(?:\d[\d_]*\.?[\d_]*|\.\d+)(?:[eE][+-]?\d+)?)(?:[uUlL]{1,3}\b|[fF]\b)?"
)
_LARGEST_EXPONENT = 18


def read_float(text: str) -> int | float:
    """People write sizes as 1e6 or 2.5e6, so a whole number with a positive exponent is an integer."""
    exponent = re.search(r"[eE]\+?(\d{1,2})$", text)
    if exponent and 0 < int(exponent[1]) <= _LARGEST_EXPONENT:
        exact = Decimal(text)
        if exact == int(exact):
            return int(exact)
    return float(text)


def as_python(text: str) -> str:
    """Return an expression on one line, with C's operators, truth values and number suffixes in Python's spelling."""
    one_line = re.sub(r"\s", " ", text)
    return _TOKEN.sub(_respell, one_line).strip()


def _respell(token: re.Match[str]) -> str:
    if token["word"]:
        return _WORDS.get(token["word"].lower(), token[0])
    digits = token["number"]
    if not digits:
        return token[0]
    if "e" in digits.lower():
        number = read_float(digits)
        if isinstance(number, int):
            return str(number)
    return digits


def parse_number(text: str) -> int | float | None:
    """Read a finite number such as 1_000, 0x40 or 1e6, or return None."""
    for base in (10, 0):  # Base 0 reads a prefix such as 0x, but refuses leading zeros.
        with suppress(ValueError):
            return int(text, base)
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def whole_if_equal(number: int | float) -> int | float:
    """Return an integer if the number is a whole one."""
    if number == int(number):
        return int(number)
    return float(number)


def is_cold(cache: str) -> bool:
    if cache.lower() not in ("warm", "cold"):
        raise InputError(f"--cache is warm or cold, not {cache!r}")
    return cache.lower() == "cold"
