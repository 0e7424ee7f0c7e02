"""Refuses a check that a kernel could pass without doing its work."""

from collections.abc import Mapping

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.trial.elements import numbers_of, pieces
from tunefleet.devices.trial.expectation import Expectation
from tunefleet.workloads.instance import Instance

_FEW_ELEMENTS = 16
_STATE_A_FILL = "Give the inputs a `fill` that the kernel is meant for, such as { low = 0, high = 10 }."


def why_useless(
    instance: Instance, expectations: Mapping[str, Expectation], inputs: Mapping[str, Array], is_random: bool
) -> str | None:
    """Return the cause and the mend, if there is one."""
    untouched = [name for name in expectations if name in inputs and expectations[name].accepts(inputs[name])]
    for name, expectation in expectations.items():
        key = f"{instance.workload.origin}: arguments.{name}"
        answers = expectation.answers
        if not answers:
            return f"{key}: `valid` is 0, so none of it would be checked. {_STATE_A_FILL}"
        if name not in inputs and expectation.accepts_poison:
            return f"{key}: its `atol` is so wide that it would pass if it was never written. Tighten it."
        expected = [answer.expected for answer in answers.values()]
        initial = list(expectation.arranged(inputs[name]).values()) if name in inputs else []
        is_many = expected[0].size >= _FEW_ELEMENTS
        if all(map(_is_all_nan, expected)) and not any(map(_has_nan, inputs.values())):
            return f"{key}: every expected value is NaN, so nothing would be checked. {_STATE_A_FILL}"
        if name in untouched and not all(map(_are_equal, expected, initial)):
            tolerance = next(iter(answers.values())).tolerance
            return (
                f"{key}: it changes so little that it would pass untouched ({tolerance}). "
                "Tighten any tolerance that you set, make the change larger, or start it from smaller values."
            )
        may_be_chance = is_random and not is_many and len(expectations) == 1
        if len(untouched) == len(expectations) and not may_be_chance:
            return f"{key}: it is expected to be unchanged, so a kernel that does nothing would pass. {_STATE_A_FILL}"
        # Beside other outputs, an `inout` array may be one that the kernel only reads, or one that it clears.
        is_filled_in = name not in untouched and all(map(_is_constant, initial))
        is_a_result = len(expectations) == 1 or is_filled_in
        if is_random and is_many and is_a_result and all(map(_is_constant, expected)):
            return (
                f"{key}: the answer is the constant {expected[0][0]} although the inputs are random, so a kernel that "
                f'ignores them would pass. {_STATE_A_FILL} If it is meant to be constant, give it access = "scratch".'
            )
    return None


def _are_equal(a: Array, b: Array) -> bool:
    return all(np.array_equal(a[part], b[part], equal_nan=True) for part in pieces(a))


def _has_nan(values: Array) -> bool:
    floats = [field for field in numbers_of(values).values() if field.dtype.kind in "fc"]
    return any(np.isnan(field[part]).any() for field in floats for part in pieces(field))


def _is_all_nan(values: Array) -> bool:
    return _has_nan(values[:1]) and all(np.isnan(values[part]).all() for part in pieces(values))


def _is_constant(values: Array) -> bool:
    """NaN is left out, since a few of them make a check no better."""
    first = None
    for part in pieces(values):
        piece = values[part]
        numbers = piece[piece == piece]
        if first is None and numbers.size:
            first = numbers[0]
        if (numbers != first).any():
            return False
    return first is not None
