"""Splitting work. The tables are worked out by hand from the definitions.

The values in `test_onednn_values` are the output of oneDNN v3.12 (Intel and the UXL Foundation, Apache-2.0).
"""

import itertools

import pytest
from golden import cases
from hypothesis import given
from hypothesis import strategies as st

from tunefleet import InputError, adjust_team, balance2d, balance211, nd_indices

SIZES = st.integers(0, 40)
TEAMS = st.integers(1, 12)


def ends(share):
    return [share.start, share.stop]


def test_onednn_values():
    assert [ends(balance211(10, 4, worker)) for worker in range(4)] == [[0, 3], [3, 6], [6, 8], [8, 10]]
    assert [ends(balance211(2, 4, worker)) for worker in range(4)] == [[0, 1], [1, 2], [2, 2], [2, 2]]
    assert balance2d(6, 10, 5, 2, 2) == (range(4, 6), range(5))
    assert balance2d(6, 10, 5, 3, 2) == (range(3), range(5, 10))
    assert list(nd_indices((2, 3), 4, 1)) == [(0, 2), (1, 0)]
    assert adjust_team(8, 3, available=16) == 3


@pytest.mark.parametrize(
    ("n", "borders"),
    [
        (0, [0, 0, 0]),
        (9, [0, 9]),
        (9, [0, 3, 6, 9]),
        (11, [0, 4, 8, 11]),
        (13, [0, 3, 6, 9, 11, 13]),
        (1, [0, 1, 1, 1]),
        (2**64 + 1, [0, 2**63 + 1, 2**64 + 1]),
    ],
)
def test_each_workers_share(n, borders):
    team = len(borders) - 1
    assert [tuple(ends(balance211(n, team, worker))) for worker in range(team)] == list(itertools.pairwise(borders))


@pytest.mark.parametrize(
    ("x_groups", "y_shares", "x_shares"),
    [
        (1, [[0, 3], [3, 5], [5, 7]], [[0, 8]] * 3),
        (2, [[0, 4], [4, 7], [0, 7]], [[0, 4], [0, 4], [4, 8]]),
        (3, [[0, 4], [4, 7], [0, 4], [4, 7], [0, 7]], [[0, 3], [0, 3], [3, 6], [3, 6], [6, 8]]),
        (9, [[0, 7]] * 2, [[0, 4], [4, 8]]),
    ],
    ids=["one group", "the first group is larger", "the last group is smaller", "more groups than workers"],
)
def test_each_workers_share_of_seven_rows_and_eight_columns(x_groups, y_shares, x_shares):
    team = len(y_shares)
    shares = [balance2d(7, 8, team, worker, x_groups) for worker in range(team)]
    assert [ends(y) for y, _ in shares] == y_shares
    assert [ends(x) for _, x in shares] == x_shares


@pytest.mark.parametrize(
    ("extents", "points"),
    [
        ((3,), [[(0,), (1,)], [(2,)]]),
        ((2, 2), [[(0, 0), (0, 1)], [(1, 0)], [(1, 1)]]),
        ((1, 2, 1), [[(0, 0, 0)], [(0, 1, 0)], []]),
        ((4, 0), [[], []]),
    ],
)
def test_each_workers_points(extents, points):
    team = len(points)
    assert [list(nd_indices(extents, team, worker)) for worker in range(team)] == points


@pytest.mark.parametrize(("requested", "work_items", "team"), [(5, 9, 5), (5, 5, 5), (5, 2, 2), (1, 9, 1), (0, 2, 2)])
def test_a_team_is_as_requested_unless_the_work_is_less(requested, work_items, team):
    assert adjust_team(requested, work_items, available=3) == team


@pytest.mark.parametrize("case", cases("balance"))
def test_golden(case):
    team = case["team"]
    match case["kind"]:
        case "balance211":
            assert [ends(balance211(case["n"], team, worker)) for worker in case["workers"]] == case["ranges"]
        case "balance2D":
            shares = [balance2d(case["ny"], case["nx"], team, worker, case["x_groups"]) for worker in range(team)]
            assert [[ends(y), ends(x)] for y, x in shares] == list(
                map(list, zip(case["y_ranges"], case["x_ranges"], strict=True))
            )
        case "nd_indices":
            visited = [list(map(list, nd_indices(case["extents"], team, worker))) for worker in range(team)]
            assert visited == case["indices_per_worker"]
        case kind:
            assert kind == "adjust_team"
            assert adjust_team(case["requested_team"], case["work_items"], available=1) == team


@given(st.integers(0, 2**70), TEAMS)
def test_shares_are_contiguous_level_and_larger_first(n, team):
    shares = [balance211(n, team, worker) for worker in range(team)]
    assert [0, *(share.stop for share in shares)] == [*(share.start for share in shares), n]
    sizes = [share.stop - share.start for share in shares]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] - sizes[-1] <= 1


@given(SIZES, SIZES, TEAMS, TEAMS)
def test_two_dimensional_shares_cover_everything_once(ny, nx, team, groups):
    cells = [cell for worker in range(team) for cell in itertools.product(*balance2d(ny, nx, team, worker, groups))]
    assert sorted(cells) == list(itertools.product(range(ny), range(nx)))


@given(st.lists(st.integers(0, 5), max_size=4), TEAMS)
def test_index_ranges_cover_a_box_once_and_in_order(extents, team):
    visited = [point for worker in range(team) for point in nd_indices(extents, team, worker)]
    assert visited == list(itertools.product(*map(range, extents)))


def test_team_sizes():
    assert [adjust_team(0, 100, 6), adjust_team(0, 100, 6, nested=True), adjust_team(4, 0, 6)] == [6, 1, 0]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (balance211, (5, 0, 0)),
        (balance211, (5, 2, 2)),
        (balance211, (5, 2, -1)),
        (balance211, (-1, 2, 0)),
        (balance2d, (5, 5, 2, 0, 0)),
        (nd_indices, ((-2, -3), 1, 0)),
        (adjust_team, (-1, 5, 1)),
    ],
)
def test_nonsense_is_refused(function, arguments):
    with pytest.raises(InputError):
        function(*arguments)
