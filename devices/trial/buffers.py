"""A case's arrays on the device: filled, poisoned, guarded and inspected."""

import math
import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.devices.backend import Backend, Memory, MemorySpec, TrialError
from tunefleet.devices.protocol import Case
from tunefleet.devices.trial.adequacy import why_useless
from tunefleet.devices.trial.comparison import Answer, poison
from tunefleet.workloads.dataset import typical_size
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.model import Argument

_CHUNK_BYTES = 1 << 20
_GROSS_FACTOR = 100
_GROSS_RTOL = 0.05


@lru_cache(64)
def _guard(name: str, dtype: np.dtype[Any], size: int) -> Array:
    """Guards differ between arguments and hold ordinary numbers, so that a stray `y[i] += x[i]` changes them."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if dtype.kind not in "fc":
        return random.integers(1, 256, size, np.uint8)
    real = np.finfo(dtype).dtype
    count = size // real.itemsize + 1
    values = random.uniform(64, 128, count) * random.choice([-1, 1], count)
    return np.asarray(values.astype(real).view(np.uint8)[:size])


def _same_bytes(a: Array, b: Array) -> bool:
    """Compare eight bytes at a time, in pieces that stay in cache."""
    whole = a.size // 8 * 8
    for start in range(0, whole, _CHUNK_BYTES):
        piece = slice(start, min(start + _CHUNK_BYTES, whole))
        if not (a[piece].view(np.uint64) == b[piece].view(np.uint64)).all():
            return False
    return a[whole:].tobytes() == b[whole:].tobytes()


class GuardedArray:
    """One array argument in one placement. `initial` is what it holds before a checked launch."""

    def __init__(self, argument: Argument, memory: Memory, initial: Array) -> None:
        self.argument = argument
        self.memory = memory
        self.initial = initial
        self._payload = slice(memory.lead, memory.lead + initial.nbytes)
        self._lead = _guard(argument.name + "<", initial.dtype, memory.lead)
        self._tail = _guard(argument.name + ">", initial.dtype, memory.tail)
        self._intact = False

    def reset(self) -> None:
        if not (self._intact and self.argument.access == "in"):
            with self.memory.view(write=True) as view:
                view[: self._payload.start] = self._lead
                view[self._payload.stop :] = self._tail
                view[self._payload] = self.initial.view(np.uint8)
        self._intact = False

    def inspect(self) -> Iterator[Array]:
        """Yield the values, once the guards, and the values of an input, are seen to be unchanged."""
        self._intact = False
        with self.memory.view(write=False) as view:
            self._check_guards(view[: self._payload.start], view[self._payload.stop :])
            payload = view[self._payload]
            if self.argument.access == "in":
                self._check_unchanged(payload)
            self._intact = True
            yield payload.view(self.initial.dtype)

    def _check_guards(self, lead: Array, tail: Array) -> None:
        name = self.argument.name
        if tail.tobytes() != self._tail.tobytes():
            reach = np.flatnonzero(tail != self._tail)[-1] + 1
            raise TrialError(Status.MEMORY_ERROR, f"{name}: written up to {reach:,} bytes past its end")
        if lead.tobytes() != self._lead.tobytes():
            reach = lead.size - np.flatnonzero(lead != self._lead)[0]
            raise TrialError(Status.MEMORY_ERROR, f"{name}: written up to {reach:,} bytes before its start")

    def _check_unchanged(self, payload: Array) -> None:
        given = self.initial.view(np.uint8)
        if not _same_bytes(payload, given):
            first = (payload != given).argmax() // self.initial.itemsize
            fault = f"{self.argument.name}: the input was changed, first at element {first}"
            raise TrialError(Status.MEMORY_ERROR, f'{fault}; if that is meant, declare it with access = "inout"')

    def distrust(self) -> None:
        self._intact = False


class Layout:
    """All the arrays of one config in one placement."""

    def __init__(self, arrays: list[GuardedArray], memory: Mapping[str, Memory] | None = None) -> None:
        self.arrays = arrays
        self.memory = memory or {array.argument.name: array.memory for array in arrays}
        self.size = sum(array.initial.nbytes for array in arrays)

    def reset(self) -> None:
        for array in self.arrays:
            array.reset()

    def distrust(self) -> None:
        """Have the next reset rewrite the inputs too, unless they are inspected first."""
        for array in self.arrays:
            array.distrust()

    def outputs(self) -> Iterator[tuple[GuardedArray, Array]]:
        """Yield each output's values, which are valid until the next is asked for. Raises for a memory error."""
        self.distrust()
        inputs_first = sorted(self.arrays, key=lambda array: array.argument.is_output)
        for array in inputs_first:
            for values in array.inspect():
                if array.argument.is_output:
                    yield array, values


class Buffers:
    """Arrays of a fixed size serve all configs. Scratch arrays are kept for as long as their size stays the same."""

    def __init__(self, backend: Backend, case: Case) -> None:
        self._backend = backend
        self._case = case
        self._arrays: dict[tuple[str, str], GuardedArray] = {}
        outputs = [name for name, argument in case.instance.arguments.items() if argument.is_output]
        self.answers = {name: _answer(case, name) for name in outputs if case.expected_file(name).exists()}

    def why_useless(self) -> str | None:
        """Return why wrong work could pass the check, if it could."""
        case = self._case
        inputs = {name: _load(case.input_file(name)) for name, each in case.instance.arguments.items() if each.is_input}
        return why_useless(case.instance, self.answers, inputs, case.is_random)

    def layout(self, plan: Plan, placement: str) -> Layout:
        arrays = []
        for name, count in plan.elements.items():
            argument = self._case.instance.arguments[name]
            if argument.access == "local":
                continue
            array = self._arrays.get((name, placement))
            if array is None or array.initial.size != count:
                array = self._allocate(argument, count, placement)
                self._arrays[name, placement] = array
            arrays.append(array)
        return Layout(arrays)

    def _allocate(self, argument: Argument, count: int, placement: str) -> GuardedArray:
        instance = self._case.instance
        name = argument.name
        itemsize = instance.dtypes[name].itemsize
        shape = instance.shapes.get(name, ())
        row = max(math.prod(shape[1:]), math.isqrt(count))  # A flat array may hold a matrix: take it for a square one.
        spec = MemorySpec(
            count * itemsize, placement, row * itemsize, instance.alignments[name], instance.overreads[name]
        )
        array = GuardedArray(argument, self._backend.allocate(spec), self._initial(argument, count))
        if argument.access == "inout" or (argument.access == "scratch" and argument.fill):
            array.memory.restore_before_timing(array.initial)
        return array

    def over(self, layout: Layout) -> Layout:
        """Return this case's data at the addresses of another's."""
        layout.distrust()
        arrays = []
        for other in layout.arrays:
            initial = self._initial(other.argument, other.initial.size)
            arrays.append(GuardedArray(other.argument, other.memory, initial))
        return Layout(arrays, layout.memory)

    def _initial(self, argument: Argument, count: int) -> Array:
        instance = self._case.instance
        name = argument.name
        if argument.is_input:
            return _load(self._case.input_file(name))
        if name in self.answers:
            return self.answers[name].poison
        if (fill := instance.constant_fill(argument)) is not None:
            return np.full(count, fill)
        return poison(instance.dtypes[name], count)

    def verify(self, layout: Layout, explain: bool = False) -> list[str]:
        """Raise if a launch left anything wrong. With `explain`, return a line on each output."""
        instance = self._case.instance
        faults = []
        lines = []
        sketches = {}
        for array, values in layout.outputs():
            name = array.argument.name
            answer = self.answers[name]
            if fault := answer.fault(values, instance.shapes[name], poisoned=array.argument.access == "out"):
                faults.append(fault)
                if name in instance.workload.unreferenced and "never written" not in fault:
                    sketches[name] = answer.sketch(values)
            elif explain:
                lines.append(answer.summary(values))
        if not faults:
            return lines
        message = "\n".join(faults)
        if len(sketches) == len(faults):
            # Only the default config's word stands against this one, so others may side with this one.
            raise TrialError(Status.WRONG_RESULT, message, sketches=sketches)
        raise TrialError(Status.WRONG_RESULT, message)


def _load(path: Path) -> Array:
    return np.asarray(np.load(path, mmap_mode="r"))


def _answer(case: Case, name: str) -> Answer:
    instance = case.instance
    check = instance.workload.check
    expected = _load(case.expected_file(name))
    scale = case.scales.get(name)
    if scale is None:
        scale = typical_size(expected)
    if case.usual:
        return _gross_answer(_answer(case.usual, name), expected, scale)
    if own := check.tolerances.get(name):
        return Answer(name, expected, scale, own.rtol, own.atol, own.in_sum)
    if check.rtol or check.atol:
        rtol = instance.number(check.rtol) if check.rtol else None
        atol = instance.number(check.atol) if check.atol else None
        return Answer(name, expected, scale, rtol, atol)
    if instance.arguments[name].access == "inout":
        return Answer(name, expected, scale, None, None, initial=_load(case.input_file(name)))
    return Answer(name, expected, scale, None, None)


def _gross_answer(usual: Answer, expected: Array, scale: float) -> Answer:
    """Large inputs magnify rounding, which must not count against a kernel that is right."""
    rtol = min(_GROSS_FACTOR * usual.rtol, max(usual.rtol, _GROSS_RTOL))
    atol = usual.atol
    if usual.scale:
        atol *= max(1, scale / usual.scale)
    if usual.rtol:
        atol *= rtol / usual.rtol
    else:
        atol *= _GROSS_FACTOR
    return Answer(usual.name, expected, scale, rtol, max(atol, rtol * scale), gross=True)
