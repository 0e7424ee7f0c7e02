"""A case's arrays on the device: filled, poisoned, guarded and inspected."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.devices.backend import Backend, Memory, MemorySpec, TrialError
from tunefleet.devices.host.array_files import let_go
from tunefleet.devices.protocol import Case
from tunefleet.devices.trial.adequacy import why_useless
from tunefleet.devices.trial.elements import write_poison
from tunefleet.devices.trial.expectation import Expectation
from tunefleet.devices.trial.guarded import Contents, GuardedArray, Initial, Layout
from tunefleet.devices.trial.own_check import arrays_asked_for, run_verify
from tunefleet.devices.user_code.caller import Caller, outputs_named_by_verify
from tunefleet.workloads.dataset import LARGE_BYTES
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.parts import Argument
from tunefleet.workloads.plan import Plan

_AMPLE_COPIES = 2.5


class Verified(NamedTuple):
    metrics: dict[str, float]
    lines: list[str]


class Buffers:
    """Arrays of a fixed size serve all configs. Scratch arrays are kept for as long as their size stays the same.

    The placements of large arguments may share their memory, so only the layout that was reset last can be launched.
    """

    def __init__(self, backend: Backend, case: Case, caller: Caller) -> None:
        self._backend = backend
        self._case = case
        self._caller = caller
        self._arrays: dict[tuple[str, str], GuardedArray] = {}
        instance = case.instance
        self._inputs = {name: case.input(name) for name, each in instance.arguments.items() if each.is_input}
        self.expectations = _expectations(case)
        self._is_sparing = _is_crowded(instance, len(backend.placements))
        self._mapped_answers = [each.answers[""] for each in self.expectations.values() if each.is_plain]
        for answer in self._mapped_answers:
            answer.is_sparing = self._is_sparing

    def why_useless(self, plan: Plan) -> str | None:
        """Return why wrong work could pass the check, if it could."""
        instance = self._case.instance
        if not instance.workload.check.verify:
            return why_useless(instance, self.expectations, self._inputs, self._case.is_random)
        layout = self.layout(plan, self._backend.placements[-1])
        layout.reset()
        try:
            self.verify(replace(plan, launches=()), layout)
        except TrialError:
            return None
        cause = "it passes outputs that are still poison or unchanged, so it would pass a kernel that does nothing"
        return f"{instance.workload.origin}: check.verify: {cause}"

    def why_partly_blind(self, plan: Plan, layout: Layout) -> str | None:
        """The layout holds right outputs. Return why `verify` would miss it if one of them was never written."""
        workload = plan.instance.workload
        right = self._arrays_for_verify(plan, layout)
        for name in outputs_named_by_verify(workload):
            poison = np.zeros_like(right[name])
            write_poison(poison)
            with suppress(TrialError):
                run_verify(self._caller, self._case, plan, right | {name: poison})
                return (
                    f"{workload.origin}: check.verify: it passes {name} when that is still poison, as no kernel has "
                    f"written it. Poison in floats is NaN, for which `>` is false too. If {name} does not matter, "
                    "give it check = false."
                )
        return None

    def _arrays_for_verify(self, plan: Plan, layout: Layout) -> dict[str, Array]:
        return {name: values.copy() for name, values in layout.contents(plan, arrays_asked_for(plan))}

    def make_room(self) -> None:
        """Give up the pages of large inputs and answers, while another case's are in use."""
        if self._case.instance.data_bytes >= LARGE_BYTES:
            for values in [*self._inputs.values(), *(answer.expected for answer in self._mapped_answers)]:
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
        row = math.prod(shape[:-1] if argument.is_column_major else shape[1:])
        row = max(row, math.isqrt(count))  # A flat array may hold a matrix: take it for a square one.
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
        if name in self.expectations:
            return self.expectations[name].write_poison
        if (fill := self._case.instance.constant_fill(argument)) is not None:
            return partial(np.copyto, src=fill)
        return write_poison

    def verify(self, plan: Plan, layout: Layout, measure: bool = False, explain: bool = False) -> Verified:
        """Raise if a launch left anything wrong. `measure` asks for metrics, and `explain` for lines to show."""
        if plan.instance.workload.check.verify:
            arrays = self._arrays_for_verify(plan, layout)
            return Verified(run_verify(self._caller, self._case, plan, arrays), [])
        judgements = {}
        lines = []
        for name, values in layout.contents(plan, self.expectations):
            judgements[name] = self.expectations[name].judge(values, measure)
            if explain and not judgements[name].faults:
                lines += self.expectations[name].summary(values)
        errors = [each.max_error for each in judgements.values() if each.max_error is not None]
        metrics = {"max_error": max(errors)} if errors else {}
        wrong = {name: each for name, each in judgements.items() if each.faults}
        if not wrong:
            return Verified(metrics, lines)
        message = "\n".join(fault for each in wrong.values() for fault in each.faults)
        if all(each.sketch for each in wrong.values()):
            # Only the default config's word stands against this one, so others may side with this one.
            sketches = {name: each.sketch for name, each in wrong.items()}
            raise TrialError(Status.WRONG_RESULT, message, metrics=metrics, sketches=sketches)
        raise TrialError(Status.WRONG_RESULT, message, metrics=metrics)


def _expectations(case: Case) -> dict[str, Expectation]:
    """Until the default config has given its answers, only the outputs that have a reference have one."""
    workload = case.instance.workload
    if workload.check.verify:
        return {}
    try:
        return {name: Expectation(case, name) for name in workload.answered if case.expected_file(name).exists()}
    except InputError as error:
        raise TrialError(Status.WRONG_RESULT, str(error), bad_workload=True) from None


def _is_crowded(instance: Instance, placements: int) -> bool:
    """Whether the buffers and all the pages of the files would take too much. Mapping pages again costs time."""
    copies = {"in": placements + 1, "inout": 3}
    held = 0
    for name, shape in instance.shapes.items():
        held += math.prod(shape) * instance.dtypes[name].itemsize * copies.get(instance.arguments[name].access, 2)
    return instance.data_bytes >= LARGE_BYTES and held > _AMPLE_COPIES * instance.data_bytes
