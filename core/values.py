"""The values that parameters take, and the configs and arrays that are made of them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

Value = bool | int | float | str
Config = dict[str, Value]
Problem = dict[str, Value]
Wanted = Mapping[str, Value | Sequence[Value]]
"""One value or several for some of a problem's names, as a user gives them."""
Key = tuple[Value, ...]
"""A config's values alone, in the order of its space's parameters."""
if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:  # A lookup in a winners file has no time to import NumPy.
    Array = Any


def format_config(config: Mapping[str, Value]) -> str:
    """Return the form that `--config` and `--problem` read."""
    return ",".join(f"{name}={_format_value(value)}" for name, value in config.items())


def _format_value(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return format(value)
