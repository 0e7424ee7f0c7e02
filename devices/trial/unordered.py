"""Pairs the rows of an output that may come in any order with the rows of its answer."""

from collections.abc import Sequence

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.trial.comparison import Answer
from tunefleet.devices.trial.elements import reals

_MOST_PAIRED_AGAIN = 1 << 24
"""Rows squared, times columns."""


def matching_order(fields: Sequence[Array], answers: Sequence[Answer], rows: int) -> Array:
    """Return, for each expected row, the position of the output's row that goes with it.

    Both are sorted, by their exact columns first. Rounding may swap rows whose first floats are close, so those that
    then differ are paired once more, each with its nearest.
    """
    exact_first = sorted(range(len(fields)), key=lambda number: fields[number].dtype.kind in "fc")
    got = [reals(fields[number]).reshape(rows, -1) for number in exact_first]
    expected = [reals(answers[number].expected).reshape(rows, -1) for number in exact_first]
    order = np.empty(rows, np.intp)
    order[_sorting_order(expected)] = _sorting_order(got)

    is_inexact = any(answer.rtol or answer.atol for answer in answers)
    if is_inexact and sum(each.shape[1] for each in got) > 1:
        slack = [
            answers[n].atol + answers[n].rtol * np.abs(each) for n, each in zip(exact_first, expected, strict=True)
        ]
        _pair_again(order, *(np.hstack(each, dtype=np.float64) for each in (got, expected, slack)))
    return order


def _sorting_order(fields: Sequence[Array]) -> Array:
    columns = [column for field in fields for column in field.T]
    return np.asarray(np.lexsort(columns[::-1]))


def _pair_again(order: Array, got: Array, expected: Array, slack: Array) -> None:
    (left,) = np.nonzero(_differ(got[order], expected, slack))
    if not 1 < left.size**2 <= _MOST_PAIRED_AGAIN // got.shape[1]:
        return
    from scipy.optimize import linear_sum_assignment  # Only such rows pay for this import.

    misfits = _differ(got[order[left]][None, :], expected[left, None], slack[left, None])
    _, partners = linear_sum_assignment(misfits)
    order[left] = order[left][partners]


def _differ(got: Array, expected: Array, slack: Array) -> Array:
    with np.errstate(invalid="ignore"):
        is_close = (np.abs(got - expected) <= slack) | (got == expected) | (np.isnan(got) & np.isnan(expected))
    return np.asarray(~is_close.all(axis=-1))
