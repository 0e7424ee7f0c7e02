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
    return np.array([np.nan if isinstance(v, str) else max(-1e300, min(v, 1e300)) for v in values], np.float64)


@dataclass(frozen=True)
class _Parameter:
    """`numbers` holds the sorted values, unless some are strings."""

    values: Sequence[Value]
    numbers: Array | None

    @classmethod
    def of(cls, values: Sequence[Value]) -> "_Parameter":
        numbers = np.sort(numbers_of(values))
        return cls(values, None if np.isnan(numbers).any() else numbers)

    @property
    def is_positive(self) -> bool:
        return self.numbers is not None and bool(self.numbers[0] > 0)

    @property
    def is_size(self) -> bool:
        return self.is_positive and len(self.values) > 2

    def table(self, values: Sequence[Value]) -> Array:
        """Return a row of features for each value, which need not be a listed one."""
        if self.numbers is None:
            return self._codes(values)
        numbers = np.nan_to_num(numbers_of(values), nan=self.numbers[0])
        columns = [np.interp(numbers, self.numbers, np.linspace(0, 1, len(self.numbers)))]
        if self.is_size and 0 < is_power_of_two(self.numbers).mean() < 1:
            columns.append(is_power_of_two(numbers))
        return np.stack(columns, axis=1)

    def _codes(self, values: Sequence[Value]) -> Array:
        """Any two strings are about as far apart as the ends of a number's range."""
        if len(self.values) <= _CODE_WIDTH:
            return np.array([[(value == each) * 0.5**0.5 for each in self.values] for value in values])
        hashes = np.array([zlib.crc32(repr(value).encode()) for value in values])
        return np.asarray((hashes[:, None] >> np.arange(_CODE_WIDTH) & 1) * np.sqrt(2 / _CODE_WIDTH))

    def logarithms(self, values: Sequence[Value]) -> Array:
        assert self.numbers is not None
        return np.asarray(np.log2(np.fmax(numbers_of(values), self.numbers[0] / 2)))


class Features:
    """For each parameter, its value's rank and whether that is a power of two; for each pair of sizes, their product.

    Each feature runs from 0 to 1 over `sample`. `shares` says how much each counts before any result is known.
    """

    def __init__(self, sample: Mapping[str, Column]) -> None:
        present = {name: [each.values[i] for i in np.unique(each.positions)] for name, each in sample.items()}
        self._parameters = {name: _Parameter.of(values) for name, values in present.items() if len(values) > 1}
        self.names = tuple(self._parameters)
        pairs = list(itertools.combinations([name for name, each in self._parameters.items() if each.is_size], 2))
        self._pairs = pairs[:: 1 + len(pairs) // (_MOST_PAIRS + 1)]
        products = self._products(sample)
        self._spans = [(each.min(), np.ptp(each) or 1.0) for each in products]
        self._inputs: list[tuple[str, ...]] = []
        units = 0
        for name, parameter in self._parameters.items():
            width = parameter.table(parameter.values[:1]).shape[1]
            self._inputs += [(name,)] * width
            units += 1 if parameter.numbers is None else width
        # Pairs grow with the square of the parameters, and would drown them.
        pair_share = min(1.0, units / max(1, len(self._pairs)))
        self.shares = np.array([1.0] * len(self._inputs) + [pair_share] * len(self._pairs))
        self.units = units + pair_share * len(self._pairs)
        self._inputs += self._pairs

    def _products(self, columns: Mapping[str, Column]) -> list[Array]:
        logarithms = {
            name: self._parameters[name].logarithms(columns[name].values)[columns[name].positions]
            for name in dict.fromkeys(itertools.chain(*self._pairs))
        }
        return [logarithms[a] + logarithms[b] for a, b in self._pairs]

    def known(self, names: Sequence[str]) -> Array:
        """Return a mask of the features that these parameters decide."""
        return np.array([set(inputs) <= set(names) for inputs in self._inputs], np.bool_)

    def encode(self, columns: Mapping[str, Column], count: int) -> Array:
        """Return a row for each of `count` configs. Features of parameters that `columns` lacks mean nothing."""
        filled = {
            name: columns.get(name) or Column(list(each.values[:1]), np.zeros(count, np.intp))
            for name, each in self._parameters.items()
        }
        parts = [np.zeros((count, 0))]
        parts += [self._parameters[name].table(each.values)[each.positions] for name, each in filled.items()]
        parts += [
            (each[:, None] - low) / span for each, (low, span) in zip(self._products(filled), self._spans, strict=True)
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def roundness(self, columns: Mapping[str, Column], count: int) -> Array:
        """Return how many of each config's sizes are powers of two, which hardware tends to favour."""
        total = np.zeros(count)
        for name, parameter in self._parameters.items():
            if parameter.is_positive:
                total += is_power_of_two(numbers_of(columns[name].values))[columns[name].positions]
        return total
