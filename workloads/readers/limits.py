"""Refuses a workload file's outsized tables, lists and numbers before anything is spent on them."""

from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError


def require_within_limits(document: Any, origin: str) -> None:
    """`document` is what TOML or JSON gave."""
    _require_small(document, origin, keys=(), depth=0)


def _require_small(part: Any, origin: str, keys: tuple[str, ...], depth: int) -> None:
    """`keys` lead to the part. `depth` counts the lists on the way too."""
    if isinstance(part, int) and part.bit_length() > limits.INTEGER_BITS:
        raise _refusal(origin, keys, f"an integer may have at most {limits.INTEGER_BITS} bits")
    if not isinstance(part, dict | list):
        return
    most = limits.VALUES_PER_PARAMETER if _lists_values(keys) else limits.ENTRIES
    if len(part) > most:
        raise _refusal(origin, keys, f"this may have at most {most:,} entries, not {len(part):,}")
    if depth > limits.KEY_DEPTH:
        raise _refusal(origin, keys[:3], f"tables and lists may be nested at most {limits.KEY_DEPTH} deep")
    if isinstance(part, list):
        for item in part:
            _require_small(item, origin, keys, depth + 1)
        return
    if any(len(key) > limits.KEY_CHARACTERS for key in part):
        raise _refusal(origin, keys, f"a key may have at most {limits.KEY_CHARACTERS} characters")
    for key, item in part.items():
        _require_small(item, origin, (*keys, key), depth + 1)


def _refusal(origin: str, keys: tuple[str, ...], cause: str) -> InputError:
    if keys:
        return InputError(f"{origin}: {'.'.join(keys)}: {cause}")
    return InputError(f"{origin}: {cause}")


def _lists_values(keys: tuple[str, ...]) -> bool:
    """Whether a parameter's values stand here, in TOML or in T1."""
    match [key.lower() for key in keys]:
        case [*_, "parameters", _] | [*_, "tuningparameters", "values"]:
            return True
    return False
