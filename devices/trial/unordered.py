"""Pairs the rows of an output that may come in any order with the rows of its answer."""

from collections.abc import Sequence

import numpy as np

from tunefleet.core.values import Array
from tunefleet.devices.trial.comparison import Answer
from tunefleet.devices.trial.elements import reals

_NEIGHBOURS = 8
_MOST_ROUNDS = 20
_FAR = 1e30


def matching_order(fields: Sequence[Array], answers: Sequence[Answer], rows: int) -> Array:
    """Return, for each expected row, the position of the output's row that goes with it.

    Both are sorted, by their exact columns first. Rounding may swap rows whose first floats are close, so those that
    then differ are paired once more.
    """
    pairs = sorted(zip(fields, answers, strict=True), key=lambda pair: bool(pair[1].rtol or pair[1].atol))
    got = [reals(field).reshape(rows, -1) for field, _ in pairs]
    expected = [reals(answer.expected).reshape(rows, -1) for _, answer in pairs]
    order = np.empty(rows, np.intp)
    order[_sorting_order(expected)] = _sorting_order(got)

    is_inexact = any(answer.rtol or answer.atol for answer in answers)
    if is_inexact and sum(each.shape[1] for each in got) > 1:
        slack = [answer.slack().reshape(rows, -1) for _, answer in pairs]
        with np.errstate(all="ignore"):
            _pair_again(order, *(np.hstack(each, dtype=np.float64) for each in (got, expected, slack)))
    return order


def _sorting_order(fields: Sequence[Array]) -> Array:
    columns = [column for field in fields for column in field.T]
    return np.asarray(np.lexsort(columns[::-1]))


def _pair_again(order: Array, got: Array, expected: Array, slack: Array) -> None:
    """Reorder the places in `order` whose rows differ. It stops when a round pairs no more of them."""
    left = np.flatnonzero(_differ(got[order], expected, slack))
    if left.size < 2 or not _columns_agree(got, expected, slack):
        return
    for round_number in range(_MOST_ROUNDS):
        find_partners = _nearest if round_number else _by_clusters
        order[left] = order[left][find_partners(got[order[left]], expected[left], slack[left])]
        still_left = left[_differ(got[order[left]], expected[left], slack[left])]
        if still_left.size < 2 or (round_number and still_left.size == left.size):
            return
        left = still_left


def _columns_agree(got: Array, expected: Array, slack: Array) -> bool:
    """Whether each column matches when sorted by itself. If not, no pairing can."""
    largest_slack = np.where(np.isfinite(slack), slack, 0).max(axis=0)
    return not _differ(np.sort(got, axis=0), np.sort(expected, axis=0), largest_slack).any()


def _by_clusters(got: Array, expected: Array, slack: Array) -> Array:
    """Sort again, and take for equal the values of a column that no wide gap parts. That pairs near copies of a row."""
    both = np.vstack([got, expected])
    ascending = np.argsort(both, axis=0)
    gaps = np.diff(np.take_along_axis(both, ascending, axis=0), axis=0, prepend=-np.inf)
    begins_cluster = gaps > np.median(np.nan_to_num(slack, posinf=0), axis=0)
    clusters = np.empty(both.shape, np.intp)
    np.put_along_axis(clusters, ascending, begins_cluster.cumsum(axis=0), axis=0)
    of_got, of_expected = np.split(clusters, 2)
    partners = np.empty(len(got), np.intp)
    partners[_sorting_order([of_expected, expected])] = _sorting_order([of_got, got])
    return partners


def _nearest(got: Array, expected: Array, slack: Array) -> Array:
    """Pair as many rows as possible, each with one of its nearest that fits. The rest keep their order."""
    from scipy.sparse import csr_matrix  # Only such rows pay for these imports.
    from scipy.sparse.csgraph import maximum_bipartite_matching
    from scipy.spatial import KDTree

    count = len(got)
    unit = np.median(np.nan_to_num(slack, posinf=0), axis=0).clip(min=1 / _FAR)
    got_places, expected_places = (np.nan_to_num(each / unit).clip(-(_FAR**2), _FAR**2) for each in (got, expected))
    _, near = KDTree(got_places).query(expected_places, min(_NEIGHBOURS, count), p=np.inf)
    fits = np.column_stack([~_differ(got[column], expected, slack) for column in near.T])
    rows, ranks = np.nonzero(fits)
    graph = csr_matrix((np.ones(rows.size, bool), (rows, near[rows, ranks])), (count, count))
    partners: Array = maximum_bipartite_matching(graph, perm_type="column")
    partners[partners < 0] = np.setdiff1d(np.arange(count), partners)
    return partners


def _differ(got: Array, expected: Array, slack: Array) -> Array:
    is_close = (np.abs(got - expected) <= slack) & np.isfinite(expected)
    is_same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return np.asarray(~(is_close | is_same).all(axis=-1))
