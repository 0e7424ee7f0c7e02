"""Reads options' values as people type them."""

import math
import re
from typing import Literal

from tunefleet.core.errors import InputError
from tunefleet.core.spelling import parse_number

_SECONDS = {
    "ms": 1e-3,
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_SPAN = r"(\d*\.?\d+(?:e-?\d+)?)\s*([a-z]*)\s*"


def parse_seconds(text: str, option: str) -> float:
    """Read 90, 90s, 10m or 1h30m."""
    typed = text.strip().lower()
    spans = re.findall(_SPAN, typed)
    units = [unit for _, unit in spans]
    has_only_spans = bool(spans) and not re.sub(_SPAN, "", typed)
    has_known_units = all(unit in _SECONDS for unit in units)
    lacks_a_unit = len(units) > 1 and "" in units  # The 30 of 1h30 could be minutes or seconds.
    if not has_only_spans or not has_known_units or lacks_a_unit:
        raise InputError(f"{option}: {text!r} is not a length of time. Write it as 90, 90s, 10m or 1h30m.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in spans)
    if not 0 < seconds < math.inf:
        raise InputError(f"{option} must be above 0 and finite")
    return seconds


def parse_share(text: str, option: str) -> float:
    """Read 5% or 0.05."""
    typed = re.fullmatch(r"\s*(?P<number>\d*\.?\d+)\s*(?P<percent>%?)\s*", text)
    if typed:
        number = float(typed["number"])
        if typed["percent"]:
            return number / 100
        if number < 1:  # A bare 5 more likely means 5% than 500%.
            return number
    raise InputError(f"{option}: write {text!r} as a percentage such as 5%, or as a share such as 0.05")


def parse_count(text: str) -> int | None:
    """Read a whole number, also as 1_000 or 1e3. Return None for anything else."""
    number = parse_number(text)
    if number is None or number != int(number):
        return None
    return int(number)


def parse_budget(text: str) -> int | Literal["auto"] | None:
    """None stands for the whole space."""
    if text.strip().lower() == "auto":
        return "auto"
    if text.strip().lower() == "all":
        return None
    count = parse_count(text)
    if count is None:
        raise InputError(f"--budget: {text!r} is not a whole number, `auto` or `all`")
    return count
