"""Texts in which `{NAME}` stands for a parameter or a problem value."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tunefleet.core.values import Value

PLACEHOLDER = re.compile(r"\{(\w+)\}")


def c_text(value: Value) -> str:
    """Return a value as it appears in source code."""
    if isinstance(value, bool):
        return str(int(value))
    return str(value)


def fill_placeholders(text: str, values: Mapping[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda match: c_text(values[match[1]]), text)


def placeholders_in(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(name for text in texts for name in PLACEHOLDER.findall(text))
