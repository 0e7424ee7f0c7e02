"""Reads the `NAME=VALUE` lists of `--problem` and `--config`."""

import re
import sys
from collections.abc import Collection
from typing import Any

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.spelling import parse_number, whole_if_equal
from tunefleet.core.values import Value
from tunefleet.search.expressions.parse import Expression

BOOLEANS = {"true": True, "false": False}
_ASSIGNMENT = re.compile(r"(?:^|[,\s])\s*([A-Za-z_]\w*)\s*=(?!=)")
_ARITHMETIC = r"(?:[\d\s_.eE*/+()-]|<<)+"


def split_assignments(text: str, option: str) -> list[tuple[str, str]]:
    """Split `A=1,B=2,3` into (A, 1) and (B, 2,3)."""
    lead, *parts = _ASSIGNMENT.split(text.strip())
    if lead or not parts:
        raise InputError(f"{option}: write {text!r} as NAME=VALUE")
    names = parts[::2]
    values = [value.strip().rstrip(",") for value in parts[1::2]]
    return list(zip(names, values, strict=True))


def known_name(name: str, names: Collection[str], option: str) -> str:
    """Return the declared spelling of a name, which may be typed in another letter case if that is unambiguous."""
    if name in names:
        return name
    matches = [known for known in names if known.lower() == name.lower()]
    if len(matches) != 1:
        raise InputError(f"{option}: unknown name {name!r:.220}. {suggest(name, names)}")
    return matches[0]


def calculate(text: str) -> int | float | None:
    """Read a number, or a product, power or shift of numbers. Other text gives None, so 2026-12-25 is no difference."""
    is_calculation = re.search(r"\*|<<", text) and re.fullmatch(_ARITHMETIC, text)
    if parse_number(text) is None and not is_calculation:
        return None
    try:
        value = Expression(text).evaluate({})
    except InputError:
        return None
    if isinstance(value, int | float) and abs(value) < 1e300:
        return value
    return None


def like(given: Value, model: Value, where: str) -> Value:
    """Return a given value, or its text, in the type of `model`."""
    if isinstance(model, str):
        return str(given)
    number = _as_number(given)
    if number is None:
        raise InputError(f"{where}: {given!r:.80} is not a number. Write one as 4096, 1e6 or 2**20.")
    if isinstance(model, bool):
        if number not in (0, 1):
            raise InputError(f"{where}: {given!r} is neither true nor false")
        return bool(number)
    if isinstance(model, float):
        return float(number)
    return whole_if_equal(number)


def _as_number(given: Any) -> Any:
    """Return the number or the boolean that a value is or spells. It is None unless a float could hold it."""
    if isinstance(given, str):
        given = _spelt(given)
    try:
        return given if abs(given) <= sys.float_info.max else None
    except TypeError:  # A Python program can pass anything.
        return None


def _spelt(text: str) -> int | float | None:
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    number = parse_number(text)
    if number is None:
        return calculate(text)
    return number
