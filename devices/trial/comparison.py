"""Decides whether an output is right."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tunefleet.core.values import Array
from tunefleet.workloads.dataset import typical_size

DEFAULT_RTOL = {2: 5e-3, 4: 1e-4, 8: 1e-10}
"""By the size of a float in bytes. Each leaves room for the rounding of a long sum in another order."""

_ROUNDINGS = 4
_HUGE = 1e100
_CHUNK = 1 << 16
"""Large outputs are compared in pieces that stay in cache."""

# A NaN with a payload that arithmetic does not make up, and a number for where the answer is NaN itself.
_FLOAT_POISON = {2: (0x7EA5, 0x6A5A), 4: (0x7FE5A5A5, 0x6A5A5A5A), 8: (0x7FFDA5A5A5A5A5A5, 0x6A5A5A5A5A5A5A5A)}
_INTEGER_POISON = (b"\xa5", b"\x5a")


def reals(values: Array) -> Array:
    """Return a view in which a complex number is two reals, and a boolean is a byte."""
    if values.dtype.kind == "c":
        return values.view(np.finfo(values.dtype).dtype)
    if values.dtype.kind == "b":
        return values.view(np.uint8)
    return values


def bits(values: Array) -> Array:
    return reals(values).view(f"u{reals(values).itemsize}")


def poison(dtype: np.dtype[Any], count: int, second: bool = False) -> Array:
    """Return one of two fillings that differ in every element."""
    values = np.empty(count, dtype)
    size = bits(values).itemsize
    if dtype.kind in "fc":
        bits(values)[:] = _FLOAT_POISON[size][second]
    else:
        bits(values)[:] = int.from_bytes(_INTEGER_POISON[second] * size)
    return values


def _pieces(values: Array) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, values.size, _CHUNK))


class Answer:
    """One output's expected values. An element passes if |got - expected| <= atol + rtol * |expected|.

    `atol` defaults to `rtol` times `scale`, the typical size of the values. Integers compare exactly.
    With `in_sum`, the sum of all errors must be within `atol` too. If the array is changed from `initial` values, the
    tolerance also stays well below the change. Where a `gross` answer is not finite, anything passes.
    """

    def __init__(
        self,
        name: str,
        expected: Array,
        scale: float,
        rtol: float | None,
        atol: float | None,
        in_sum: bool = False,
        initial: Array | None = None,
        gross: bool = False,
    ) -> None:
        self.name = name
        self.expected = expected
        self.scale = scale
        self._in_sum = in_sum
        self._initial = initial
        self._gross = gross
        self._is_narrowed = False
        self._parts = reals(expected).size // expected.size
        self.rtol = self.atol = 0.0
        if expected.dtype.kind in "fc":
            self.rtol = DEFAULT_RTOL[reals(expected).itemsize] if rtol is None else rtol
            self.atol = self.rtol * scale if atol is None else atol
        self._low = self._high = reals(expected)
        if self.rtol or self.atol:
            self._low, self._high = self._bounds()
        # Whatever the answer is, an element that keeps its poison must fail.
        self.poison = poison(expected.dtype, expected.size)
        passing = self._passes(reals(self.poison))
        bits(self.poison)[passing] = bits(poison(expected.dtype, 1, second=True))[0]

    def _bounds(self) -> tuple[Array, Array]:
        """Two comparisons against these cost far less than a difference and a tolerance for each trial."""
        expected = reals(self.expected)
        working = np.promote_types(expected.dtype, np.float32)
        low, high = np.empty((2, expected.size), working)
        with np.errstate(all="ignore"):
            change = None
            if self._initial is not None:
                change = typical_size(expected - reals(self._initial))
            for part in _pieces(expected):
                sizes = np.abs(expected[part].view(self.expected.dtype)).astype(working)
                slack = np.repeat(sizes * self.rtol + self.atol, self._parts)
                if change is not None:
                    slack = self._narrowed(slack, part, change)
                slack[~np.isfinite(expected[part]) | np.isnan(slack)] = 0
                low[part] = expected[part] - slack
                high[part] = expected[part] + slack
        return low, high

    def _narrowed(self, slack: Array, part: slice, typical_change: float) -> Array:
        """Allow a small share of the change, and the rounding of the values that it is added to."""
        assert self._initial is not None
        before = reals(self._initial)[part].astype(slack.dtype)
        after = reals(self.expected)[part].astype(slack.dtype)
        rounding = _ROUNDINGS * np.finfo(self.expected.dtype).eps * np.maximum(np.abs(after), np.abs(before))
        allowed = self.rtol**0.5 * np.maximum(np.abs(after - before), typical_change) + rounding
        self._is_narrowed |= bool((allowed < slack).any())
        return np.asarray(np.fmin(slack, allowed))

    def _passes(self, values: Array, part: slice = slice(None)) -> Array:
        got = values[part]
        passes: Array
        if self._low is self._high:
            passes = got == self._low[part]
        else:
            passes = (got >= self._low[part]) & (got <= self._high[part])
        if got.dtype.kind == "f" and not passes.all():
            passes |= np.isnan(got) & np.isnan(reals(self.expected)[part])
            if self._gross:
                passes |= ~np.isfinite(reals(self.expected)[part])
        return passes

    def accepts(self, got: Array) -> bool:
        values = reals(got)
        each_passes = all(self._passes(values, part).all() for part in _pieces(values))
        if each_passes and self._in_sum:
            return self._error_sum(got) <= self.atol
        return each_passes

    def _error_sum(self, got: Array) -> float:
        return sum(float(errors.sum()) for errors in self._errors(got))

    def sketch(self, got: Array) -> list[float]:
        """Return a few numbers that are nearly equal for two outputs only if they are wrong in the same way."""
        wrong = np.flatnonzero(~self._passes(reals(got)))
        with np.errstate(all="ignore"):
            errors = reals(got)[wrong].astype(np.float64) - reals(self.expected)[wrong]
            errors = np.nan_to_num(errors, nan=_HUGE).clip(-_HUGE, _HUGE)
        projections = [float(errors @ np.sin(step * wrong**2.0)) for step in (1, 2**0.5)]
        return [float(np.linalg.norm(errors)), *projections]

    def fault(self, got: Array, shape: tuple[int, ...], poisoned: bool) -> str | None:
        """Return what is wrong with an output, if anything is."""
        if self.accepts(got):
            return None
        wrong = ~self._passes(reals(got)).reshape(-1, self._parts).all(axis=1)
        if not wrong.any():
            return f"{self.name}: the errors sum to {self._error_sum(got):.4g}, over the limit of {self.atol:.4g}"
        first = int(wrong.argmax())
        index = ", ".join(map(str, np.unravel_index(first, shape)))
        text = (
            f"{self.name}: {np.count_nonzero(wrong):,} of {wrong.size:,} elements differ; "
            f"first at [{index}]: got {got[first]!s}, expected {self.expected[first]!s} ({self.tolerance})"
        )
        kept = (bits(got) == bits(self.poison)).reshape(-1, self._parts).any(axis=1) & wrong
        if poisoned and kept.any():
            text += f"; {np.count_nonzero(kept):,} were never written, or were read before they were written"
        return text

    @property
    def tolerance(self) -> str:
        if not (self.rtol or self.atol):
            return "compared exactly"
        text = f"rtol {self.rtol:.3g}, atol {self.atol:.3g}"
        if self._is_narrowed:
            text += f", narrowed to {self.rtol**0.5:.2g} of the change"
        return text

    def _errors(self, got: Array) -> Iterator[Array]:
        for part in _pieces(reals(got)):
            with np.errstate(all="ignore"):
                errors = np.abs(reals(got)[part].astype(np.float64) - reals(self.expected)[part])
            yield errors[np.isfinite(errors)]

    def summary(self, got: Array) -> str:
        largest = max(float(each.max(initial=0)) for each in self._errors(got))
        return f"{self.name}: all {got.size:,} elements match; largest error {largest:.3g} ({self.tolerance})"
