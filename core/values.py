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
    return ",".join(f"{name}={str(v).lower() if isinstance(v, bool) else v}" for name, v in config.items())
