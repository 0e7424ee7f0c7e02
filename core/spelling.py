"""Expressions and numbers as people type them, C programmers most of all."""

import math
import re
from decimal import Decimal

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
    if (power := re.search(r"[eE]\+?(\d{1,2})$", text)) and 0 < int(power[1]) <= _LARGEST_EXPONENT:
        exact = Decimal(text)
        if exact == int(exact):
            return int(exact)
    return float(text)


def as_python(text: str) -> str:
    def respell(token: re.Match[str]) -> str:
        if number := token["number"]:
            return str(whole) if "e" in number.lower() and isinstance(whole := read_float(number), int) else number
        return _WORDS.get((token["word"] or "").lower(), token[0])

    return _TOKEN.sub(respell, re.sub(r"\s", " ", text)).strip()


def parse_number(text: str) -> int | float | None:
    """Read a finite number such as 1_000, 0x40 or 1e6, or return None."""
    for convert in (int, lambda digits: int(digits, 0), float):
        try:
            number: int | float = convert(text)
        except ValueError:
            continue
        return number if isinstance(number, int) or math.isfinite(number) else None
    return None


def whole_if_equal(number: int | float) -> int | float:
    return int(number) if number == int(number) else float(number)
