"""The values that parameters take, and the configs and arrays that are made of them."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

Value = bool | int | float | str
Config = dict[str, Value]
Key = tuple[Value, ...]
"""A config's values alone, in the order of its space's parameters."""
Array = NDArray[Any]


def format_config(config: Mapping[str, Value]) -> str:
    """Return the form that `--config` and `--problem` read."""
    return ",".join(f"{name}={_format_value(value)}" for name, value in config.items())


def _format_value(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return format(value)
