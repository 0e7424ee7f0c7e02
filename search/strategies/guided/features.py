"""Turns configs into numbers that a model can compare. Only values count, and never the names of parameters."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunefleet.core.values import Array, Value
from tunefleet.search.expressions.vectorised import Column

_CODE_WIDTH = 16
_MOST_PAIRS = 66


def is_power_of_two(numbers: Array) -> Array:
    return np.asarray(np.frexp(numbers)[0] == 0.5)


def numbers_of(values: Sequence[Value]) -> Array:
    """Return the values as floats, with NaN for a string."""
    return np.array([_as_number(value) for value in values], np.float64)


def _as_number(value: Value) -> float:
    if isinstance(value, str):
        return np.nan
    return max(-1e300, min(value, 1e300))  # An integer may be too large for a float.


@dataclass(frozen=True)
class _Parameter:
    """`numbers` holds the sorted values, unless some are strings."""

    values: Sequence[Value]
    numbers: Array | None

    @classmethod
    def of(cls, values: Sequence[Value]) -> "_Parameter":
        numbers = np.sort(numbers_of(values))
        if np.isnan(numbers).any():
            return cls(values, None)
        return cls(values, numbers)

    @property
    def is_positive(self) -> bool:
        return self.numbers is not None and bool(self.numbers[0] > 0)

    @property
    def is_size(self) -> bool:
        """Whether it looks like a size, rather than a switch or a name."""
        return self.is_positive and len(self.values) > 2

    def table(self, values: Sequence[Value]) -> Array:
        """Return a row of features for each value, which need not be a listed one."""
        if self.numbers is None:
            return self._codes(values)
        numbers = np.nan_to_num(numbers_of(values), nan=self.numbers[0])
        ranks = np.interp(numbers, self.numbers, np.linspace(0, 1, len(self.numbers)))
        columns = [ranks]
        only_some_are_powers = 0 < is_power_of_two(self.numbers).mean() < 1
        if self.is_size and only_some_are_powers:
            columns.append(is_power_of_two(numbers))
        return np.stack(columns, axis=1)

    def _codes(self, values: Sequence[Value]) -> Array:
        """Any two strings are about as far apart as the ends of a number's range."""
        if len(self.values) <= _CODE_WIDTH:
            one_hot = np.array([self._matches(value) for value in values])
            return np.asarray(one_hot * 0.5**0.5)
        hashes = np.array([zlib.crc32(repr(value).encode()) for value in values])
        bits = (hashes[:, None] >> np.arange(_CODE_WIDTH)) & 1
        return np.asarray(bits * np.sqrt(2 / _CODE_WIDTH))

    def _matches(self, value: Value) -> list[bool]:
        return [value == listed for listed in self.values]

    def logarithms(self, values: Sequence[Value]) -> Array:
        assert self.numbers is not None
        return np.asarray(np.log2(np.fmax(numbers_of(values), self.numbers[0] / 2)))


class Features:
    """For each parameter, its value's rank and whether that is a power of two; for each pair of sizes, their product.

    Each feature runs from 0 to 1 over `sample`. `shares` says how much each counts before any result is known, and
    `units` how much they do together, with a string's whole code counted as one.
    """

    def __init__(self, sample: Mapping[str, Column]) -> None:
        self._parameters: dict[str, _Parameter] = {}
        for name, column in sample.items():
            present = [column.values[position] for position in np.unique(column.positions)]
            if len(present) > 1:
                self._parameters[name] = _Parameter.of(present)
        self.names = tuple(self._parameters)
        sizes = [name for name, parameter in self._parameters.items() if parameter.is_size]
        pairs = list(itertools.combinations(sizes, 2))
        stride = 1 + len(pairs) // (_MOST_PAIRS + 1)
        self._pairs = pairs[::stride]
        self._product_ranges = [(product.min(), np.ptp(product) or 1.0) for product in self._products(sample)]
        self._inputs: list[tuple[str, ...]] = []
        """The parameters that each feature depends on."""
        units = 0
        for name, parameter in self._parameters.items():
            width = parameter.table(parameter.values[:1]).shape[1]
            self._inputs += [(name,)] * width
            if parameter.numbers is None:
                units += 1
            else:
                units += width
        # Pairs grow with the square of the parameters, and would drown them.
        pair_share = min(1.0, units / max(1, len(self._pairs)))
        self.shares = np.array([1.0] * len(self._inputs) + [pair_share] * len(self._pairs))
        self.units = units + pair_share * len(self._pairs)
        self._inputs += self._pairs

    def _products(self, columns: Mapping[str, Column]) -> list[Array]:
        """Return the logarithm of each pair's product."""
        logarithms = {}
        for name in dict.fromkeys(itertools.chain(*self._pairs)):
            column = columns[name]
            logarithms[name] = self._parameters[name].logarithms(column.values)[column.positions]
        return [logarithms[a] + logarithms[b] for a, b in self._pairs]

    def known(self, names: Sequence[str]) -> Array:
        """Return a mask of the features that these parameters decide."""
        return np.array([set(inputs) <= set(names) for inputs in self._inputs], np.bool_)

    def encode(self, columns: Mapping[str, Column], count: int) -> Array:
        """Return a row for each of `count` configs. Features of parameters that `columns` lacks mean nothing."""
        filled = dict(columns)
        parts = [np.zeros((count, 0))]
        for name, parameter in self._parameters.items():
            if name not in filled:
                filled[name] = Column(list(parameter.values[:1]), np.zeros(count, np.intp))
            column = filled[name]
            parts.append(parameter.table(column.values)[column.positions])
        for product, (low, span) in zip(self._products(filled), self._product_ranges, strict=True):
            parts.append((product[:, None] - low) / span)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def roundness(self, columns: Mapping[str, Column], count: int) -> Array:
        """Return how many of each config's sizes are powers of two, which hardware tends to favour."""
        total = np.zeros(count)
        for name, parameter in self._parameters.items():
            if parameter.is_positive:
                column = columns[name]
                total += is_power_of_two(numbers_of(column.values))[column.positions]
        return total
