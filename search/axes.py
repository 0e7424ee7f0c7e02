"""Axes: the independent choices that a config is made of."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tunefleet.search.vectorised import Array, Column

Value = bool | int | float | str
Config = dict[str, Value]
Key = tuple[Value, ...]


class Axis:
    """One parameter with its values, or several parameters that only occur in the listed combinations."""

    def __init__(self, names: Sequence[str], options: Iterable[Sequence[Value]]) -> None:
        self.names = tuple(names)
        self.position = {option: i for i, option in enumerate(dict.fromkeys(map(tuple, options)))}
        self.options: list[Key] = list(self.position)
        self._columns = {}
        for i, name in enumerate(self.names):
            distinct: dict[Value, int] = {}
            positions = [distinct.setdefault(option[i], len(distinct)) for option in self.options]
            self._columns[name] = Column(list(distinct), np.array(positions, np.intp))

    @classmethod
    def of(cls, name: str, values: Iterable[Value]) -> "Axis":
        return cls([name], ([value] for value in values))

    def __len__(self) -> int:
        return len(self.options)

    def values(self, name: str) -> Sequence[Value]:
        return self._columns[name].values

    def narrowed(self, wanted: Mapping[str, Value]) -> "Axis":
        """Return the axis with only the options that agree with `wanted`."""
        fixed = [(i, wanted[name]) for i, name in enumerate(self.names) if name in wanted]
        kept = (option for option in self.options if all(option[i] == value for i, value in fixed))
        return Axis(self.names, kept) if fixed else self

    def locate(self, config: Mapping[str, Value]) -> int | None:
        """Return the position of the config's option, if this axis has it."""
        known = all(name in config for name in self.names)
        return self.position.get(tuple(config[name] for name in self.names)) if known else None

    def columns(self, positions: Array) -> dict[str, Column]:
        if len(self.names) == 1:
            return {name: Column(column.values, positions) for name, column in self._columns.items()}
        return {name: Column(column.values, column.positions[positions]) for name, column in self._columns.items()}


def format_config(config: Mapping[str, Value]) -> str:
    """Return the form that `--config` and `--problem` read."""
    return ",".join(f"{name}={str(v).lower() if isinstance(v, bool) else v}" for name, v in config.items())
