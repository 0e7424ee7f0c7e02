"""A case's arrays on the device: filled, poisoned, guarded and inspected."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.devices.backend import Backend, Memory, MemorySpec, TrialError
from tunefleet.devices.host.array_files import let_go, map_array
from tunefleet.devices.protocol import Case
from tunefleet.devices.trial.adequacy import why_useless
from tunefleet.devices.trial.comparison import Answer, Change
from tunefleet.devices.trial.elements import reals, write_poison
from tunefleet.devices.trial.guarded import Contents, GuardedArray, Initial, Layout
from tunefleet.workloads.dataset import LARGE_BYTES, spread_sample, typical_size
from tunefleet.workloads.instance import Instance, Plan
from tunefleet.workloads.model import Argument

_AMPLE_COPIES = 2.5
_GROSS_FACTOR = 100
_GROSS_RTOL = 0.05


class Buffers:
    """Arrays of a fixed size serve all configs. Scratch arrays are kept for as long as their size stays the same.

    The placements of large arguments may share their memory, so only the layout that was reset last can be launched.
    """

    def __init__(self, backend: Backend, case: Case) -> None:
        self._backend = backend
        self._case = case
        self._arrays: dict[tuple[str, str], GuardedArray] = {}
        arguments = case.instance.arguments.items()
        self._inputs = {name: map_array(case.input_file(name)) for name, each in arguments if each.is_input}
        answered = [name for name, each in arguments if each.is_output and case.expected_file(name).exists()]
        self.answers = {name: _answer(case, name, self._inputs.get(name)) for name in answered}
        self._is_sparing = _is_crowded(case.instance, len(backend.placements))
        for answer in self.answers.values():
            answer.is_sparing = self._is_sparing

    def why_useless(self) -> str | None:
        """Return why wrong work could pass the check, if it could."""
        return why_useless(self._case.instance, self.answers, self._inputs, self._case.is_random)

    def make_room(self) -> None:
        """Give up the pages of large inputs and answers, while another case's are in use."""
        if self._case.instance.data_bytes >= LARGE_BYTES:
            for values in [*self._inputs.values(), *(answer.expected for answer in self.answers.values())]:
                let_go(values)

    def layout(self, plan: Plan, placement: str) -> Layout:
        arrays = []
        for name, count in plan.elements.items():
            argument = self._case.instance.arguments[name]
            if argument.access == "local":
                continue
            array = self._arrays.get((name, placement))
            if array is None or array.size != count * array.dtype.itemsize:
                array = self._allocate(argument, count, placement)
                self._arrays[name, placement] = array
            arrays.append(array)
        return Layout(arrays)

    def _allocate(self, argument: Argument, count: int, placement: str) -> GuardedArray:
        instance = self._case.instance
        name = argument.name
        dtype = instance.dtypes[name]
        size = count * dtype.itemsize
        shape = instance.shapes.get(name, ())
        row = max(math.prod(shape[1:]), math.isqrt(count))  # A flat array may hold a matrix: take it for a square one.
        spec = MemorySpec(size, placement, row * dtype.itemsize, instance.alignments[name], instance.overreads[name])
        if other := self._to_share(argument, size, placement):
            memory = self._backend.place_again(other.memory, spec)
            return self._guarded(argument, size, memory, other.contents)
        memory = self._backend.allocate(spec)
        if argument.access == "inout":
            memory.restore_before_timing(self._inputs[name])
        elif argument.access == "scratch" and (fill := instance.constant_fill(argument)) is not None:
            memory.restore_before_timing(np.full(count, fill))
        return self._guarded(argument, size, memory, Contents())

    def _guarded(self, argument: Argument, size: int, memory: Memory, contents: Contents) -> GuardedArray:
        dtype = self._case.instance.dtypes[argument.name]
        array = GuardedArray(argument, dtype, size, memory, self._initial(argument), contents)
        array.is_sparing = self._is_sparing and argument.access == "in"
        return array

    def _to_share(self, argument: Argument, size: int, placement: str) -> GuardedArray | None:
        """An input has its own memory in each usual placement, so that it need not be written for every trial."""
        if argument.access == "in" and placement in self._backend.placements:
            return None
        if max(size, self._case.instance.data_bytes) < LARGE_BYTES:
            return None
        alike = (array for array in self._arrays.values() if array.argument is argument and array.size == size)
        return next(alike, None)

    def over(self, layout: Layout) -> Layout:
        """Return this case's data at the addresses of another's."""
        layout.distrust()
        arrays = [self._guarded(other.argument, other.size, other.memory, Contents()) for other in layout.arrays]
        return Layout(arrays, layout.memory)

    def _initial(self, argument: Argument) -> Initial:
        name = argument.name
        if argument.is_input:
            return self._inputs[name]
        if name in self.answers:
            return self.answers[name].write_poison
        if (fill := self._case.instance.constant_fill(argument)) is not None:
            return partial(np.copyto, src=fill)
        return write_poison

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


def _is_crowded(instance: Instance, placements: int) -> bool:
    """Whether the buffers and all the pages of the files would take too much. Mapping pages again costs time."""
    copies = {"in": placements + 1, "inout": 3}
    held = 0
    for name, shape in instance.shapes.items():
        held += math.prod(shape) * instance.dtypes[name].itemsize * copies.get(instance.arguments[name].access, 2)
    return instance.data_bytes >= LARGE_BYTES and held > _AMPLE_COPIES * instance.data_bytes


def _answer(case: Case, name: str, initial: Array | None) -> Answer:
    instance = case.instance
    check = instance.workload.check
    expected = map_array(case.expected_file(name))
    scale = case.scales.get(name)
    if scale is None:
        scale = typical_size(map_array(case.expected_file(name)))  # The pages that this reads go with it.
    if case.usual:
        return _gross_answer(_answer(case.usual, name, None), expected, scale)
    if own := check.tolerances.get(name):
        return Answer(name, expected, scale, own.rtol, own.atol, own.in_sum)
    if check.rtol or check.atol:
        rtol = instance.number(check.rtol) if check.rtol else None
        atol = instance.number(check.atol) if check.atol else None
        return Answer(name, expected, scale, rtol, atol)
    if initial is None or expected.dtype.kind not in "fc":
        return Answer(name, expected, scale, None, None)
    with np.errstate(all="ignore"):
        changes = _some_reals(case.expected_file(name)) - _some_reals(case.input_file(name))
    return Answer(name, expected, scale, None, None, change=Change(initial, typical_size(changes)))


def _some_reals(file: Path) -> Array:
    """The file is mapped only for this, since a sample touches all its pages."""
    return spread_sample(reals(map_array(file))).copy()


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
