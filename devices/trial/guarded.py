"""Arrays on the device, between guards: filled before a launch and inspected after it."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.devices.backend import Memory, TrialError
from tunefleet.devices.trial.elements import first_difference, same_bytes, stretches
from tunefleet.workloads.dtypes import is_float
from tunefleet.workloads.parts import Argument
from tunefleet.workloads.plan import Plan

Initial = Array | Callable[[Array], None]
"""What an array holds before a checked launch: an input's values, or else a function that writes them."""


@lru_cache(64)
def _guard(name: str, dtype: np.dtype[Any], size: int) -> Array:
    """Guards differ between arguments and hold ordinary numbers, so that a stray `y[i] += x[i]` changes them."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if not is_float(dtype):
        return random.integers(1, 256, size, np.uint8)
    real = np.zeros(0, dtype).real.dtype
    count = size // real.itemsize + 1
    values = random.uniform(64, 128, count) * random.choice([-1, 1], count)
    return np.asarray(values.astype(real).view(np.uint8)[:size])


@dataclass
class Contents:
    """What is known of some memory, which several placements of one array may share."""

    intact: slice | None = None
    """Where the array lay when it and its guards were last seen to be unchanged, unless a kernel has run since."""


class GuardedArray:
    """One array argument, of `size` bytes, in one placement.

    If it `is_sparing`, it keeps only half of the pages of an input's file.
    """

    def __init__(
        self, argument: Argument, dtype: np.dtype[Any], size: int, memory: Memory, initial: Initial, contents: Contents
    ) -> None:
        self.argument = argument
        self.dtype = dtype
        self.size = size
        self.memory = memory
        self.initial = initial
        self.contents = contents
        self.is_sparing = False
        self._payload = slice(memory.lead, memory.lead + size)
        self._lead = _guard(argument.name + "<", dtype, memory.lead)
        self._tail = _guard(argument.name + ">", dtype, memory.tail)

    def reset(self) -> None:
        is_ready = self.argument.access == "in" and self.contents.intact == self._payload
        self.distrust()
        if is_ready:
            return
        with self.memory.view(write=True) as view:
            values = view[self._payload].view(self.dtype)
            if callable(self.initial):
                self.initial(values)
            else:
                for stretch in stretches(self.initial, self.is_sparing):
                    values[stretch].view(np.uint8)[:] = self.initial[stretch].view(np.uint8)
            view[: self._payload.start] = self._lead
            view[self._payload.stop :] = self._tail

    @contextmanager
    def inspect(self) -> Iterator[Array]:
        """Yield the values, once the guards, and the values of an input, are seen to be unchanged."""
        self.distrust()
        with self.memory.view(write=False) as view:
            self._check_guards(view[: self._payload.start], view[self._payload.stop :])
            values = view[self._payload].view(self.dtype)
            if self.argument.access == "in":
                self._check_unchanged(values)
            self.contents.intact = self._payload
            yield values

    def _check_guards(self, lead: Array, tail: Array) -> None:
        name = self.argument.name
        if not same_bytes(tail, self._tail):
            reach = np.flatnonzero(tail != self._tail)[-1] + 1
            raise TrialError(Status.MEMORY_ERROR, f"{name}: written up to {reach:,} bytes past its end")
        if not same_bytes(lead, self._lead):
            reach = lead.size - np.flatnonzero(lead != self._lead)[0]
            raise TrialError(Status.MEMORY_ERROR, f"{name}: written up to {reach:,} bytes before its start")

    def _check_unchanged(self, values: Array) -> None:
        assert not callable(self.initial)
        for stretch in stretches(self.initial, self.is_sparing):
            if not same_bytes(values[stretch], self.initial[stretch]):
                first = stretch.start + first_difference(values[stretch], self.initial[stretch])
                fault = f"{self.argument.name}: the input was changed, first at element {first}"
                raise TrialError(Status.MEMORY_ERROR, f'{fault}; if that is meant, declare it with access = "inout"')

    def distrust(self) -> None:
        self.contents.intact = None


class Layout:
    """All the arrays of one config in one placement."""

    def __init__(self, arrays: list[GuardedArray], memory: Mapping[str, Memory] | None = None) -> None:
        self.arrays = arrays
        self.memory = memory or {array.argument.name: array.memory for array in arrays}
        self.size = sum(array.size for array in arrays)

    def reset(self) -> None:
        for array in self.arrays:
            array.reset()

    def distrust(self) -> None:
        """Have the next reset rewrite the inputs too, unless they are inspected first."""
        for array in self.arrays:
            array.distrust()

    def contents(self, plan: Plan, wanted: Collection[str]) -> Iterator[tuple[str, Array]]:
        """Inspect all the arrays, and yield those that have the `wanted` names once the plan's launches have run.

        The values are valid until the next are asked for. Raises for a memory error.
        """
        self.distrust()
        names = {buffer: name for name, buffer in plan.last_buffers.items()}
        inputs_first = sorted(self.arrays, key=lambda array: array.argument.is_output)
        for array in inputs_first:
            name = names[array.argument.name]
            with array.inspect() as values:
                if name in wanted:
                    yield name, values
