"""Axes: the independent choices that a config is made of."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tunefleet.core.values import Array, Value
from tunefleet.search.expressions.vectorised import Column


class Axis:
    """One parameter with its values, or several parameters that only occur in the listed combinations.

    A `weight` above 1 means that the options are a sample, in which each stands for that many.
    """

    def __init__(self, names: Sequence[str], options: Iterable[Sequence[Value]] = ()) -> None:
        self.names = tuple(names)
        self.weight = 1.0
        self.is_blocking = False
        distinct = list(dict.fromkeys(map(tuple, options)))
        self._columns: dict[str, Column] = {}
        for number, name in enumerate(self.names):
            self._columns[name] = Column.of([option[number] for option in distinct])

    @classmethod
    def of(cls, name: str, values: Iterable[Value]) -> "Axis":
        return cls([name], ([value] for value in values))

    @classmethod
    def from_table(cls, names: Sequence[str], table: Array, weight: float) -> "Axis":
        """Return the axis of a table of blockings, whose rows are distinct."""
        axis = cls(names)
        axis.weight = weight
        axis.is_blocking = True
        for name, column in zip(names, table.T, strict=True):
            values, positions = np.unique(column, return_inverse=True)
            axis._columns[name] = Column(values.tolist(), positions)
        return axis

    def __len__(self) -> int:
        return len(self._columns[self.names[0]].positions)

    def option(self, position: int) -> list[Value]:
        """Return a value for each of `names`."""
        return [column.values[column.positions.item(position)] for column in self._columns.values()]

    def values(self, name: str) -> Sequence[Value]:
        return self._columns[name].values

    def columns(self, positions: Array) -> dict[str, Column]:
        return {name: Column(column.values, column.positions[positions]) for name, column in self._columns.items()}

    @cached_property
    def _value_numbers(self) -> dict[str, dict[Value, int]]:
        """For each parameter, each value's place among its values."""
        numbers = {}
        for name, column in self._columns.items():
            numbers[name] = {value: number for number, value in enumerate(column.values)}
        return numbers

    @cached_property
    def _position_of(self) -> dict[bytes, int]:
        """Each option's position, by the bytes of its value numbers. Tuples would take far more memory."""
        table = np.stack([column.positions for column in self._columns.values()], axis=1).astype(np.int32)
        row_bytes = table.itemsize * len(self.names)
        rows = table.view(f"V{row_bytes}").ravel().tolist()
        return {row: position for position, row in enumerate(rows)}

    @cached_property
    def _position_of_value(self) -> dict[Value | None, int]:
        return {self.option(position)[0]: position for position in range(len(self))}

    def locate(self, config: Mapping[str, Value]) -> int | None:
        """Return the position of the config's option, if this axis has it."""
        if len(self.names) == 1:
            return self._position_of_value.get(config.get(self.names[0]))
        try:
            numbers = [self._value_numbers[name][config[name]] for name in self.names]
        except KeyError:
            return None
        return self._position_of.get(np.array(numbers, np.int32).tobytes())

    def narrowed(self, wanted: Mapping[str, Value]) -> "Axis":
        """Return the axis with only the options that agree with `wanted`."""
        agree = np.ones(len(self), np.bool_)
        for name in wanted.keys() & self.names:
            number = self._value_numbers[name].get(wanted[name], -1)
            agree &= self._columns[name].positions == number
        axis = Axis(self.names)
        axis._columns = self.columns(np.flatnonzero(agree))
        return axis


def every_combination(sizes: Sequence[int]) -> Iterator[Array]:
    """Yield a column of indices for each size. The first varies slowest. Unlike `np.indices`, it takes any number."""
    for number, size in enumerate(sizes):
        cycle = np.repeat(np.arange(size), math.prod(sizes[number + 1 :]))
        yield np.tile(cycle, math.prod(sizes[:number]))
