"""Reads options' values as people type them."""

import math
import re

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
    if re.sub(_SPAN, "", typed) or not spans or not set(units) <= _SECONDS.keys() or ("" in units and len(units) > 1):
        raise InputError(f"{option}: {text!r} is not a length of time. Write it as 90, 90s, 10m or 1h30m.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in spans)
    if not 0 < seconds < math.inf:
        raise InputError(f"{option} must be above 0 and finite")
    return seconds


def parse_share(text: str, option: str) -> float:
    """Read 5% or 0.05."""
    typed = re.fullmatch(r"\s*(\d*\.?\d+)\s*(%?)\s*", text)
    if not typed or (not typed[2] and float(typed[1]) >= 1):
        raise InputError(f"{option}: write {text!r} as a percentage such as 5%, or as a share such as 0.05")
    return float(typed[1]) / (100 if typed[2] else 1)


def parse_count(text: str) -> int | None:
    """Read a whole number, also as 1_000 or 1e3."""
    number = parse_number(text)
    return int(number) if number is not None and number == int(number) else None


def parse_budget(text: str) -> int | None:
    if (count := parse_count(text)) is None and text.strip().lower() != "all":
        raise InputError(f"--budget: {text!r} is neither a whole number nor `all`")
    return count
