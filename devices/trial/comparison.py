"""Decides whether an output is right."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.trial.elements import PIECE, bits, poison_bits, reals, same_bytes, stretches, write_poison
from tunefleet.workloads.dataset import LARGE_BYTES

DEFAULT_RTOL = {
    "float16": 5e-3,
    "float32": 1e-4,
    "float64": 1e-10,
    "bfloat16": 2e-2,
    "float8_e4m3fn": 0.13,
    "float8_e5m2": 0.26,
}
"""Each leaves room for the rounding of a long sum in another order. A float of one byte may be off by one step."""
_ROUNDINGS = 4
_HUGE = 1e100
_SURELY_WITHIN = 0.999
"""An error below this share of a tolerance is within it, however either was rounded."""
_FEW_IN_A_PIECE = PIECE // 64


@dataclass(frozen=True)
class Change:
    """An array's `initial` values, and the `typical` size of what a kernel changes them by.

    `epsilon` is that of the type that the kernel stores them in.
    """

    initial: Array
    typical: float
    epsilon: float | None = None


class Answer:
    """One output's expected values. An element passes if |got - expected| <= atol + rtol * |expected|.

    `atol` defaults to `rtol` times `scale`, the typical size of the values. Integers compare exactly, unless
    `atol` is given.
    With `in_sum`, the sum of all errors must be within `atol` too. If a kernel makes a `change` to the array, the
    tolerance also stays well below that. Where a `gross` answer is not finite, anything passes.

    It works piece by piece, and for a large output keeps nothing of that size but `expected`.
    If it `is_sparing`, that is mapped from a file, and only half of its pages are kept.
    """

    def __init__(
        self,
        name: str,
        expected: Array,
        scale: float,
        rtol: float | None,
        atol: float | None,
        in_sum: bool = False,
        change: Change | None = None,
        gross: bool = False,
    ) -> None:
        self.name = name
        self.expected = expected
        self.scale = scale
        self.is_sparing = False
        self._in_sum = in_sum
        self._change = change
        self._gross = gross
        self._reals = reals(expected)
        self._working = np.promote_types(self._reals.dtype, np.float32)
        self._kept_bounds: dict[int, tuple[Array, Array]] = {}
        self._parts = reals(expected).size // expected.size
        self.rtol = self.atol = 0.0
        if expected.dtype.kind in "fc":
            self.rtol = DEFAULT_RTOL[self._reals.dtype.name] if rtol is None else rtol
            self.atol = self.rtol * scale if atol is None else atol
        elif atol:
            self.atol = atol
        self._is_exact = not (self.rtol or self.atol)

    def _pieces(self, stretch: slice | None = None) -> Iterator[slice]:
        """Yield the pieces of the reals: all, or those of one stretch of the elements."""
        for each in [stretch] if stretch else stretches(self.expected, self.is_sparing):
            for start in range(each.start * self._parts, each.stop * self._parts, PIECE):
                yield slice(start, start + PIECE)

    @cached_property
    def _narrowest(self) -> float:
        """The change narrows no tolerance to less than this."""
        if not self._change:
            return math.inf
        return float(self.rtol**0.5 * self._change.typical)

    @cached_property
    def _workspace(self) -> Array:
        """New memory for each piece would cost more than the arithmetic."""
        return np.empty(min(PIECE, self._reals.size), self._working)

    def slack(self) -> Array:
        """Return how far off each of the reals may be."""
        if self._reals.dtype.kind != "f":
            return np.full(self._reals.size, self.atol)
        with np.errstate(all="ignore"):
            return self._slack(slice(None))

    def _slack(self, part: slice) -> Array:
        sizes = np.abs(self._reals[part].view(self.expected.dtype)).astype(self._working, copy=False)
        slack = sizes * self.rtol + self.atol
        if self._parts > 1:
            slack = np.repeat(slack, self._parts)
        return np.asarray(slack)

    def _share_of_change(self, part: slice) -> Array:
        """Allow a small share of the change, and the rounding of the values that it is added to."""
        assert self._change
        before = reals(self._change.initial)[part].astype(self._working, copy=False)
        after = self._reals[part].astype(self._working, copy=False)
        epsilon = self._change.epsilon or np.finfo(self.expected.dtype).eps
        rounding = _ROUNDINGS * epsilon * np.maximum(np.abs(after), np.abs(before))
        return np.asarray(self.rtol**0.5 * np.maximum(np.abs(after - before), self._change.typical) + rounding)

    @cached_property
    def _is_narrowed(self) -> bool:
        if not self._change:
            return False
        with np.errstate(all="ignore"):
            return any((self._share_of_change(part) < self._slack(part)).any() for part in self._pieces())

    def _bounds(self, part: slice) -> tuple[Array, Array]:
        if part.start in self._kept_bounds:
            return self._kept_bounds[part.start]
        expected = self._reals[part]
        with np.errstate(all="ignore"):
            slack = self._slack(part)
            if self._change:
                slack = np.fmin(slack, self._share_of_change(part))
            slack[~np.isfinite(expected) | np.isnan(slack)] = 0
            bounds = (expected - slack, expected + slack)
        if self.expected.nbytes < LARGE_BYTES:
            self._kept_bounds[part.start] = bounds
        return bounds

    def _passes(self, got: Array, part: slice) -> Array:
        """Judge each of the reals in one piece of an output."""
        expected = self._reals[part]
        passes: Array
        if self._is_exact:
            passes = got == expected
        elif got.dtype.kind != "f":
            passes = _distance(got, expected) <= self.atol
        else:
            low, high = self._bounds(part)
            passes = (got >= low) & (got <= high)
        if got.dtype.kind == "f" and not passes.all():
            passes |= np.isnan(got) & np.isnan(expected)
            if self._gross:
                passes |= ~np.isfinite(expected)
        return passes

    def _plainly_passes(self, got: Array, part: slice) -> bool:
        """Most pieces are far within the least tolerance, which shows at about the speed of reading them."""
        if got.dtype.kind != "f" or self._is_exact or self.expected.nbytes < LARGE_BYTES:
            return False
        errors, largest = self._differences(got, part)
        if not largest < _SURELY_WITHIN * self._narrowest:  # It may be NaN.
            return False
        if largest < _SURELY_WITHIN * self.atol:
            return True
        with np.errstate(all="ignore"):
            return bool((np.abs(errors) <= _SURELY_WITHIN * self._slack(part)).all())

    def _differences(self, got: Array, part: slice) -> tuple[Array, float]:
        """Return those of one piece of floats, which hold until the next call, and the size of the largest."""
        with np.errstate(all="ignore"):
            errors = np.subtract(got, self._reals[part], dtype=self._working, out=self._workspace[: got.size])
            return errors, max(float(errors.max()), -float(errors.min()))

    def _failures(self, got: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each piece of an output's reals in which some fail, and which those are."""
        values = reals(got)
        for stretch in stretches(self.expected, self.is_sparing):
            if same_bytes(got[stretch], self.expected[stretch]):
                continue
            for part in self._pieces(stretch):
                if not self._plainly_passes(values[part], part):
                    passes = self._passes(values[part], part)
                    if not passes.all():
                        yield part, ~passes

    def accepts(self, got: Array) -> bool:
        if any(self._failures(got)):
            return False
        return not self._in_sum or self._error_sum(got) <= self.atol

    def write_poison(self, values: Array) -> None:
        """Whatever the answer is, an element that keeps its poison must fail."""
        write_poison(values)
        for part, places in self._passing_poison:
            if places is None:
                places = self._where_poison_passes(part)
            bits(values)[part][places] = poison_bits(values.dtype, second=True)

    @cached_property
    def _passing_poison(self) -> list[tuple[slice, Array | None]]:
        """The pieces in which the first poison would pass, with the places unless they are too many to keep."""
        found: list[tuple[slice, Array | None]] = []
        for part in self._pieces():
            places = np.flatnonzero(self._where_poison_passes(part))
            if places.size > _FEW_IN_A_PIECE and self.expected.nbytes >= LARGE_BYTES:
                found.append((part, None))
            elif places.size:
                found.append((part, places))
        return found

    def _where_poison_passes(self, part: slice) -> Array:
        expected = self._reals[part]
        if expected.dtype.kind != "f":
            poison = np.array(poison_bits(expected.dtype), bits(expected).dtype).view(expected.dtype)
            return np.asarray(_distance(poison, expected) <= self.atol) if self.atol else np.asarray(expected == poison)
        if self._gross:
            return np.asarray(~np.isfinite(expected))
        return np.asarray(np.isnan(expected))

    def _error_sum(self, got: Array) -> float:
        return sum(float(errors.sum()) for errors in self._errors(got))

    def sketch(self, got: Array) -> list[float]:
        """Return a few numbers that are nearly equal for two outputs only if they are wrong in the same way."""
        squares = 0.0
        projections = np.zeros(2)
        for part, fails in self._failures(got):
            with np.errstate(all="ignore"):
                errors = reals(got)[part][fails].astype(np.float64) - self._reals[part][fails]
                errors = np.nan_to_num(errors, nan=_HUGE).clip(-_HUGE, _HUGE)
            places = part.start + np.flatnonzero(fails)
            squares += float(errors @ errors)
            projections += [errors @ np.sin(step * places**2.0) for step in (1, 2**0.5)]
        return [squares**0.5, *projections.tolist()]

    def fault(self, got: Array, shape: tuple[int, ...], poisoned: bool, order: Literal["C", "F"] = "C") -> str | None:
        """Return what is wrong with an output, if anything is."""
        if self.accepts(got):
            return None
        first = None
        count = 0
        unwritten = 0
        for part, fails in self._failures(got):
            wrong = self._by_element(fails)
            if first is None:
                first = part.start // self._parts + int(wrong.argmax())
            count += int(np.count_nonzero(wrong))
            unwritten += int(np.count_nonzero(wrong & self._by_element(self._is_poison(got, part))))
        if first is None:
            return f"{self.name}: the errors sum to {self._error_sum(got):.4g}, over the limit of {self.atol:.4g}"
        index = ", ".join(map(str, np.unravel_index(first, shape, order)))
        shown = reals(got) if got.dtype.kind == "b" else got  # Any byte but 0 would read as True.
        text = (
            f"{self.name}: {count:,} of {got.size:,} elements differ; "
            f"first at [{index}]: got {shown[first]!s}, expected {self.expected[first]!s} ({self.tolerance})"
        )
        if poisoned and unwritten:
            text += f"; {unwritten:,} were never written, or were read before they were written"
        return text

    def _by_element(self, of_reals: Array) -> Array:
        """What holds for either part of a complex number holds for the number."""
        if self._parts == 1:
            return of_reals
        return np.asarray(of_reals[::2] | of_reals[1::2])

    def _is_poison(self, got: Array, part: slice) -> Array:
        is_first = bits(got)[part] == poison_bits(got.dtype)
        is_second = bits(got)[part] == poison_bits(got.dtype, second=True)
        return np.asarray(np.where(self._where_poison_passes(part), is_second, is_first))

    @property
    def tolerance(self) -> str:
        if self._is_exact:
            return "compared exactly"
        text = f"rtol {self.rtol:.3g}, atol {self.atol:.3g}"
        if self._is_narrowed:
            text += f", narrowed to {self.rtol**0.5:.2g} of the change"
        return text

    def _errors(self, got: Array) -> Iterator[Array]:
        for part in self._pieces():
            with np.errstate(all="ignore"):
                errors = np.abs(reals(got)[part].astype(np.float64) - self._reals[part])
            yield errors[np.isfinite(errors)]

    def max_error(self, got: Array) -> float:
        """Return the largest difference of two numbers that are both finite."""
        values = reals(got)
        largest = 0.0
        for stretch in stretches(self.expected, self.is_sparing):
            if not same_bytes(got[stretch], self.expected[stretch]):
                largest = max(largest, *(self._max_error_in(values[part], part) for part in self._pieces(stretch)))
        return largest

    def _max_error_in(self, got: Array, part: slice) -> float:
        if got.dtype.kind != "f":
            return float(_distance(got, self._reals[part]).max())
        errors, largest = self._differences(got, part)
        if self._parts == 1 and math.isfinite(largest):
            return largest
        sizes = np.hypot(errors[::2], errors[1::2]) if self._parts > 1 else np.abs(errors)
        return float(sizes[np.isfinite(sizes)].max(initial=0))

    def summary(self, got: Array) -> str:
        return (
            f"{self.name}: all {got.size:,} elements match; largest error {self.max_error(got):.3g} ({self.tolerance})"
        )


def _distance(a: Array, b: Array) -> Array:
    """Of integers. It is unsigned, so that it cannot overflow."""
    with np.errstate(over="ignore"):
        return np.asarray(bits(np.maximum(a, b)) - bits(np.minimum(a, b)))
