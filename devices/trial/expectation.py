"""What one output must hold: which part of it counts, in what order, and how closely each field must match."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.protocol import Case
from tunefleet.devices.trial.comparison import DEFAULT_RTOL, Answer, Change
from tunefleet.devices.trial.elements import bits, numbers_of, poison_bits, reals, write_poison
from tunefleet.devices.trial.unordered import matching_order
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.dataset import spread_sample, typical_size
from tunefleet.workloads.dtypes import epsilon_of, fields_of, is_float, is_native
from tunefleet.workloads.valid_part import row_length, valid_elements

_GROSS_FACTOR = 100
_GROSS_RTOL = 0.05


@dataclass(frozen=True)
class Judgement:
    """`sketch` is that of the errors, unless some elements were never written."""

    faults: list[str]
    max_error: float | None
    sketch: list[float] | None = None


class Expectation:
    """`answers` has one for each field. There is none if no element counts. Raises InputError for a bad `valid`."""

    def __init__(self, case: Case, name: str) -> None:
        self.name = name
        self._case = case
        self._instance = case.instance
        self._argument = case.instance.arguments[name]
        self._dtype = case.instance.dtypes[name]
        self._count = valid_elements(case.instance, name, case.expected)
        self.is_plain = is_native(self._dtype) and not self._argument.valid
        """Whether the one answer is the file itself, and no copy."""
        self._usual = Expectation(case.usual, name) if case.usual else None
        self.answers: dict[str, Answer] = {}
        if self._count:
            fields = self._numbers(case.expected(name))
            self.answers = {field: self._answer(field, expected) for field, expected in fields.items()}

    def _numbers(self, values: Array) -> dict[str, Array]:
        return numbers_of(values if self.is_plain else values[: self._count])

    def _answer(self, field: str, expected: Array) -> Answer:
        case = self._case
        title = self.name + field
        scale = case.scales.get(title)
        if scale is None:
            # The file is mapped again, so that the pages that this reads go with it.
            scale = typical_size(self._numbers(case.expected(self.name))[field])
        if self._usual and field in self._usual.answers:
            return _gross_answer(self._usual.answers[field], expected, scale)
        is_exact_type = expected.dtype.kind not in "fc"
        check = self._instance.workload.check
        if own := check.tolerances.get(self.name):
            return Answer(title, expected, scale, own.rtol, None if is_exact_type else own.atol, own.in_sum)
        if is_exact_type:
            # Integers have only an `atol` of their own, so that one meant for floats excuses no wrong index.
            own_atol = None if self._dtype.names else self._tolerance(self._argument.atol)
            return Answer(title, expected, scale, None, own_atol)
        rtol = self._tolerance(self._argument.rtol or check.rtol)
        atol = self._tolerance(self._argument.atol or check.atol)
        is_stated = rtol is not None or atol is not None
        coarsest = self._coarsest_type(field)
        if rtol is None:
            rtol = DEFAULT_RTOL[coarsest.name]
        if is_stated or self._argument.access != "inout" or self._argument.is_unordered:
            return Answer(title, expected, scale, rtol, atol)
        with np.errstate(all="ignore"):
            changes = self._some_reals(case.expected(self.name), field) - self._some_reals(case.input(self.name), field)
        initial = self._numbers(case.input(self.name))[field]
        change = Change(initial, typical_size(changes), epsilon_of(coarsest))
        return Answer(title, expected, scale, rtol, None, change=change)

    def _coarsest_type(self, field: str) -> np.dtype[Any]:
        """An answer that the default config gave in another type is no more exact than that."""
        dtypes = [self._dtype, self._case.answered_in.get(self.name, self._dtype)]
        fields = [fields_of(np.zeros(0, dtype)).get(field) for dtype in dtypes]
        floats = [each.real.dtype for each in fields if each is not None and is_float(each.dtype)]
        return max(floats, key=epsilon_of)

    def _tolerance(self, stated: Expression | None) -> float | None:
        return self._instance.number(stated) if stated else None

    def _some_reals(self, values: Array, field: str) -> Array:
        """The file is mapped only for this, since a sample touches all its pages."""
        return spread_sample(reals(self._numbers(values)[field])).copy()

    def arranged(self, values: Array) -> dict[str, Array]:
        """Return the fields of an output as the answers have them: only what counts, and in their order."""
        fields = self._numbers(values)
        if not self._argument.is_unordered or not self.answers:
            return fields
        rows = self._count // row_length(self._instance, self.name)
        order = matching_order(list(fields.values()), list(self.answers.values()), rows)
        return {field: each.reshape(rows, -1)[order].ravel() for field, each in fields.items()}

    def accepts(self, values: Array) -> bool:
        fields = self.arranged(values)
        return all(answer.accepts(fields[field]) for field, answer in self.answers.items())

    @property
    def accepts_poison(self) -> bool:
        """Poison for floats never passes, but an integer's `atol` may span both of its fillings."""
        if is_float(self._dtype) or not self._argument.atol:
            return False
        values = np.zeros(self._count, self._dtype)
        self.write_poison(values)
        return self.accepts(values)

    def judge(self, values: Array, measure: bool) -> Judgement:
        """The largest error is found only with `measure`, or if the output is wrong."""
        fields = self.arranged(values)
        pairs = [(answer, fields[field]) for field, answer in self.answers.items()]
        poisoned = self._argument.access == "out"
        found = (answer.fault(got, self._shape_of(got), poisoned, self._argument.order) for answer, got in pairs)
        faults = [fault for fault in found if fault]
        if not faults and not measure:
            return Judgement([], None)
        max_error = max((answer.max_error(got) for answer, got in pairs), default=0.0)
        if self._argument.is_unordered:
            faults = [f"{fault}; compared in any order" for fault in faults]
        if not faults or not self._is_sketched or "never written" in "".join(faults):
            return Judgement(faults, max_error)
        return Judgement(faults, max_error, np.sum([answer.sketch(got) for answer, got in pairs], axis=0).tolist())

    @cached_property
    def _is_sketched(self) -> bool:
        return self.name in self._instance.workload.unreferenced

    def _shape_of(self, field: Array) -> tuple[int, ...]:
        """A field that is itself an array has one more axis."""
        shape = self._instance.shapes[self.name]
        if field.size == self._count:
            return shape
        lanes = field.size // self._count
        return (lanes, *shape) if self._argument.is_column_major else (*shape, lanes)

    def summary(self, values: Array) -> list[str]:
        fields = self.arranged(values)
        return [answer.summary(fields[field]) for field, answer in self.answers.items()]

    def write_poison(self, values: Array) -> None:
        """Whatever the answer is, an element that keeps its poison must fail."""
        if self.is_plain:
            self.answers[""].write_poison(values)
            return
        write_poison(values)
        second = np.zeros(1, self._dtype)
        write_poison(second, second=True)
        fields = fields_of(values[: self._count])
        for field, places in self._where_poison_passes.items():
            fields[field][places.reshape(fields[field].shape)] = fields_of(second)[field].flat[0]

    @cached_property
    def _where_poison_passes(self) -> dict[str, Array]:
        places = {}
        for field, answer in self.answers.items():
            poison = np.empty_like(answer.expected)
            answer.write_poison(poison)
            is_second = bits(poison) != poison_bits(poison.dtype)
            places[field] = is_second.reshape(poison.size, -1).any(axis=1)
        return places


def _gross_answer(usual: Answer, expected: Array, scale: float) -> Answer:
    """Large inputs magnify rounding, which must not count against a kernel that is right."""
    if expected.dtype.kind not in "fc":
        return Answer(usual.name, expected, scale, None, usual.atol, gross=True)
    rtol = min(_GROSS_FACTOR * usual.rtol, max(usual.rtol, _GROSS_RTOL))
    atol = usual.atol
    if usual.scale:
        atol *= max(1, scale / usual.scale)
    if usual.rtol:
        atol *= rtol / usual.rtol
    else:
        atol *= _GROSS_FACTOR
    return Answer(usual.name, expected, scale, rtol, max(atol, rtol * scale), gross=True)
