"""Refuses a workload file's outsized tables, lists and numbers before anything is spent on them."""

from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError


def require_within_limits(document: Any, origin: str) -> None:
    """`document` is what TOML or JSON gave."""

    def refuse(place: tuple[str, ...], cause: str) -> InputError:
        return InputError(": ".join(filter(None, [origin, ".".join(place), cause])))

    pending: list[tuple[tuple[str, ...], Any, int]] = [((), document, 0)]
    while pending:
        place, part, depth = pending.pop()
        if isinstance(part, int) and part.bit_length() > limits.INTEGER_BITS:
            raise refuse(place, f"an integer may have at most {limits.INTEGER_BITS} bits")
        if not isinstance(part, dict | list):
            continue
        most = limits.VALUES_PER_PARAMETER if _lists_values(place) else limits.ENTRIES
        if len(part) > most:
            raise refuse(place, f"this may have at most {most:,} entries, not {len(part):,}")
        if depth > limits.KEY_DEPTH:
            raise refuse(place[:3], f"tables and lists may be nested at most {limits.KEY_DEPTH} deep")
        if isinstance(part, list):
            pending += [(place, item, depth + 1) for item in part]
        elif max(map(len, part), default=0) > limits.KEY_CHARACTERS:
            raise refuse(place, f"a key may have at most {limits.KEY_CHARACTERS} characters")
        else:
            pending += [((*place, key), item, depth + 1) for key, item in part.items()]


def _lists_values(place: tuple[str, ...]) -> bool:
    """Whether a parameter's values stand here, in TOML or in T1."""
    words = [key.lower() for key in place]
    return words[-2:-1] == ["parameters"] or words[-2:] == ["tuningparameters", "values"]
