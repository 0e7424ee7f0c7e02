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
from tunefleet.devices.backend import Backend, Extent, Memory, TrialError
from tunefleet.devices.protocol import Case
from tunefleet.devices.trial.adequacy import why_useless
from tunefleet.devices.trial.comparison import Answer, poison
from tunefleet.workloads.dataset import typical_size
from tunefleet.workloads.instance import Plan
from tunefleet.workloads.model import Argument

_CHUNK_BYTES = 1 << 20
_GROSS_FACTOR, _GROSS_RTOL = 100, 0.05


@lru_cache(64)
def _guard(name: str, dtype: np.dtype[Any], size: int) -> Array:
    """Guards differ between arguments and hold ordinary numbers, so that a stray `y[i] += x[i]` changes them."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if dtype.kind not in "fc":
        return random.integers(1, 256, size, np.uint8)
    count = size // np.finfo(dtype).dtype.itemsize + 1
    values = random.uniform(64, 128, count) * random.choice([-1, 1], count)
    return np.asarray(values.astype(np.finfo(dtype).dtype).view(np.uint8)[:size])


def _same(a: Array, b: Array) -> bool:
    whole = a.size // 8 * 8
    a8, b8, step = a[:whole].view(np.uint64), b[:whole].view(np.uint64), _CHUNK_BYTES // 8
    pieces = ((a8[start : start + step] == b8[start : start + step]).all() for start in range(0, a8.size, step))
    return a[whole:].tobytes() == b[whole:].tobytes() and all(pieces)


class Slab:
    """One array argument in one placement. `initial` is what it holds before a checked launch."""

    def __init__(self, argument: Argument, memory: Memory, initial: Array) -> None:
        self.argument, self.memory, self.initial = argument, memory, initial
        self._payload = slice(memory.lead, memory.lead + initial.nbytes)
        self._lead = _guard(argument.name + "<", initial.dtype, memory.lead)
        self._tail = _guard(argument.name + ">", initial.dtype, memory.tail)
        self._intact = False

    def reset(self) -> None:
        if not (self._intact and self.argument.access == "in"):
            with self.memory.view(write=True) as view:
                view[: self._payload.start], view[self._payload.stop :] = self._lead, self._tail
                view[self._payload] = self.initial.view(np.uint8)
        self._intact = False

    def inspect(self) -> Iterator[Array]:
        """Yield the values, once the guards, and the values of an input, are seen to be unchanged."""
        name, self._intact = self.argument.name, False
        with self.memory.view(write=False) as view:
            lead, payload, tail = view[: self._payload.start], view[self._payload], view[self._payload.stop :]
            if tail.tobytes() != self._tail.tobytes():
                reach = np.flatnonzero(tail != self._tail)[-1] + 1
                raise TrialError(Status.MEMORY_ERROR, f"{name}: written up to {reach:,} bytes past its end")
            if lead.tobytes() != self._lead.tobytes():
                reach = lead.size - np.flatnonzero(lead != self._lead)[0]
                raise TrialError(Status.MEMORY_ERROR, f"{name}: written up to {reach:,} bytes before its start")
            if self.argument.access == "in" and not _same(payload, self.initial.view(np.uint8)):
                first = (payload != self.initial.view(np.uint8)).argmax() // self.initial.itemsize
                hint = 'if that is meant, declare it with access = "inout"'
                raise TrialError(
                    Status.MEMORY_ERROR, f"{name}: the input was changed, first at element {first}; {hint}"
                )
            self._intact = True
            yield payload.view(self.initial.dtype)

    def distrust(self) -> None:
        self._intact = False


class Layout:
    """All the arrays of one config in one placement."""

    def __init__(self, slabs: list[Slab], memory: Mapping[str, Memory] | None = None) -> None:
        self.slabs = slabs
        self.memory = memory or {slab.argument.name: slab.memory for slab in slabs}
        self.size = sum(slab.initial.nbytes for slab in slabs)

    def reset(self) -> None:
        for slab in self.slabs:
            slab.reset()

    def distrust(self) -> None:
        """Have the next reset rewrite the inputs too, unless they are inspected first."""
        for slab in self.slabs:
            slab.distrust()

    def outputs(self) -> Iterator[tuple[Slab, Array]]:
        """Yield each output's values, which are valid until the next is asked for. Raises for a memory error."""
        self.distrust()
        for slab in sorted(self.slabs, key=lambda each: each.argument.is_output):
            for values in slab.inspect():
                if slab.argument.is_output:
                    yield slab, values


class Buffers:
    """Arrays of a fixed size serve all configs. Scratch arrays are kept for as long as their size stays the same."""

    def __init__(self, backend: Backend, case: Case) -> None:
        self._backend, self._case = backend, case
        self._slabs: dict[tuple[str, str], Slab] = {}
        outputs = [name for name, argument in case.instance.arguments.items() if argument.is_output]
        self.answers = {name: _answer(case, name) for name in outputs if case.expected_file(name).exists()}

    def why_useless(self) -> str | None:
        """Return why wrong work could pass the check, if it could."""
        case = self._case
        inputs = {name: _load(case.input_file(name)) for name, each in case.instance.arguments.items() if each.is_input}
        return why_useless(case.instance, self.answers, inputs, case.is_random)

    def layout(self, plan: Plan, placement: str) -> Layout:
        instance, slabs = self._case.instance, []
        for name, count in plan.elements.items():
            argument, slab = instance.arguments[name], self._slabs.get((name, placement))
            if argument.access == "local":
                continue
            if slab is None or slab.initial.size != count:
                memory = self._backend.allocate(self._extent(name, count), placement)
                slab = self._slabs[name, placement] = Slab(argument, memory, self._initial(argument, count))
                if argument.access == "inout" or (argument.access == "scratch" and argument.fill):
                    memory.restore_before_timing(slab.initial)
            slabs.append(slab)
        return Layout(slabs)

    def _extent(self, name: str, count: int) -> Extent:
        """A flat array may hold a matrix, so it is taken for a square one."""
        instance = self._case.instance
        shape, itemsize = instance.shapes.get(name, ()), instance.dtypes[name].itemsize
        row = max(math.prod(shape[1:]), math.isqrt(count))
        return Extent(count * itemsize, row * itemsize, instance.alignments[name], instance.overreads[name])

    def over(self, layout: Layout) -> Layout:
        """Return this case's data at the addresses of another's."""
        layout.distrust()
        slabs = [Slab(e.argument, e.memory, self._initial(e.argument, e.initial.size)) for e in layout.slabs]
        return Layout(slabs, layout.memory)

    def _initial(self, argument: Argument, count: int) -> Array:
        instance, name = self._case.instance, argument.name
        if argument.is_input:
            return _load(self._case.input_file(name))
        if name in self.answers:
            return self.answers[name].poison
        if (fill := instance.constant_fill(argument)) is not None:
            return np.full(count, fill)
        return poison(instance.dtypes[name], count)

    def verify(self, layout: Layout, explain: bool = False) -> list[str]:
        """Raise if a launch left anything wrong. With `explain`, return a line on each output."""
        faults, lines, sketches = [], [], dict[str, list[float]]()
        for slab, values in layout.outputs():
            name = slab.argument.name
            answer, shape = self.answers[name], self._case.instance.shapes[name]
            if fault := answer.fault(values, shape, poisoned=slab.argument.access == "out"):
                faults.append(fault)
                if name in self._case.instance.workload.unreferenced and "never written" not in fault:
                    sketches[name] = answer.sketch(values)
            elif explain:
                lines.append(answer.summary(values))
        if faults:
            # Where only the default config's word stands against this one, others may side with this one.
            extra = {"sketches": sketches} if len(sketches) == len(faults) else {}
            raise TrialError(Status.WRONG_RESULT, "\n".join(faults), False, **extra)
        return lines


def _load(path: Path) -> Array:
    return np.asarray(np.load(path, mmap_mode="r"))


def _answer(case: Case, name: str) -> Answer:
    instance, check = case.instance, case.instance.workload.check
    expected = _load(case.expected_file(name))
    scale = case.scales[name] if name in case.scales else typical_size(expected)
    if case.usual:
        return _gross_answer(_answer(case.usual, name), expected, scale)
    if own := check.tolerances.get(name):
        return Answer(name, expected, scale, own.rtol, own.atol, own.in_sum)
    rtol, atol = (None if each is None else instance.number(each) for each in (check.rtol, check.atol))
    follows_change = instance.arguments[name].access == "inout" and rtol is None and atol is None
    return Answer(name, expected, scale, rtol, atol, initial=_load(case.input_file(name)) if follows_change else None)


def _gross_answer(usual: Answer, expected: Array, scale: float) -> Answer:
    """Large inputs magnify rounding, which must not count against a kernel that is right."""
    rtol = min(_GROSS_FACTOR * usual.rtol, max(usual.rtol, _GROSS_RTOL))
    growth = max(1, scale / usual.scale) if usual.scale else 1
    atol = usual.atol * growth * (rtol / usual.rtol if usual.rtol else _GROSS_FACTOR)
    return Answer(usual.name, expected, scale, rtol, max(atol, rtol * scale), gross=True)
