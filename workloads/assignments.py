"""Reads the `NAME=VALUE` lists of `--problem` and `--config`."""

import math
import re
from collections.abc import Collection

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
        raise InputError(f"{option}: unknown name {name!r}. {suggest(name, names)}")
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
        raise InputError(f"{where}: {given!r} is not a number. Write one as 4096, 1e6 or 2**20.")
    if isinstance(model, bool):
        if number not in (0, 1):
            raise InputError(f"{where}: {given!r} is neither true nor false")
        return bool(number)
    if isinstance(model, float):
        return float(number)
    return whole_if_equal(number)


def _as_number(given: Value | None) -> int | float | None:
    """Return the finite number or the boolean that a value is or spells, if there is one."""
    if given is None:
        return None
    if not isinstance(given, str):
        # math.isfinite would overflow on a huge integer.
        if given != given or abs(given) == math.inf:
            return None
        return given
    if given.lower() in BOOLEANS:
        return BOOLEANS[given.lower()]
    number = parse_number(given)
    if number is None:
        return calculate(given)
    return number
