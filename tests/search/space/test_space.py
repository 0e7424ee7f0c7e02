import itertools
import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefleet.core.errors import InputError
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.scheduling.balance import balance211
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.shuffle import Shuffle
from tunefleet.search.space.space import Space


def make(parameters, *constraints):
    return Space([Axis.of(*item) for item in parameters.items()], [Expression(text) for text in constraints])


NAMES = st.sampled_from("ABCDE")
CONSTRAINTS = st.builds(
    str.format,
    st.sampled_from(["{} <= {}", "{} % {} == 0", "{} * {} < 12 + {}", "{} != 2", "1 < 2"]),
    NAMES,
    NAMES,
    NAMES,
)


@given(st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=4, unique=True), min_size=5, max_size=5), st.data())
def test_a_space_is_the_filtered_product_in_the_listed_order(values, data):
    constraints = data.draw(st.lists(CONSTRAINTS, max_size=4))
    space = make(dict(zip("ABCDE", values, strict=True)), *constraints)
    product = [dict(zip("ABCDE", each, strict=True)) for each in itertools.product(*values)]
    valid = [config for config in product if all(each.evaluate(config) for each in space.constraints)]
    assert list(space) == valid == [config for config in product if config in space]
    assert (space.size, space.product) == (len(valid), len(product))
    assert sum(removal.removed for removal in space.removals) == len(product) - len(valid)


def test_an_empty_space_names_the_constraint_that_emptied_it():
    space = make({"A": [1, 2, 3], "B": [1, 2]}, "A > 1", "A + B > 9", "B > 0")
    with pytest.raises(InputError, match=r'"A \+ B > 9": the space is empty'):
        space.require_configs()


def test_one_constraint_may_guard_another():
    parameters = {"A": [4, 5], "B": [0, 2], "C": [1, 2]}
    assert make(parameters, "B * C != 0", "A % B == 0").size == 2
    with pytest.raises(InputError, match=r"A % B == 0.*B=0"):
        make(parameters, "A % B == 0")


def test_a_space_may_have_no_parameters():
    assert list(make({})) == [{}]


@given(st.integers(0, 200), st.integers())
def test_a_shuffle_is_a_permutation(length, seed):
    assert sorted(Shuffle(length, seed)) == list(range(length))


def test_seeds_give_even_and_repeatable_shuffles():
    firsts = Counter(Shuffle(5, seed)[0] for seed in range(1000))
    assert all(160 < firsts[index] < 240 for index in range(5))
    assert list(Shuffle(50, 1)) == list(Shuffle(50, 1)) != list(Shuffle(50, 2))


def test_a_space_of_independent_groups_is_counted_indexed_and_sampled_without_enumeration():
    space = make({f"P{i}": range(100) for i in range(12)}, "P0 < P7", "P3 + P4 == 99")
    assert (space.size, space.exact) == (4950 * 100 * 100**8, True)
    assert list(space[space.size - 1].values()) == [98, 99, 99, 99, 0, 99, 99, 99, 99, 99, 99, 99]
    shuffle = Shuffle(space.count, 1)
    assert all(space[shuffle[index]] in space for index in balance211(space.count, 7, 6)[:20])
    assert sum(group.rows for group in space.groups) < 6000


def test_a_chain_of_constraints_is_joined():
    space = make({f"P{i}": range(10) for i in range(12)}, *(f"P{i} <= P{i + 1}" for i in range(11)))
    assert (space.size, space.exact) == (293_930, True)


def test_a_linked_group_that_is_too_large_is_sampled_and_estimated():
    space = make({f"P{i}": range(100) for i in range(6)}, " + ".join(f"P{i}" for i in range(6)) + " < 100")
    assert not space.exact
    assert space.size == pytest.approx(math.comb(105, 6), rel=0.15)
    assert all(space[index] in space for index in range(0, space.count, space.count // 20))


TWELVE = {f"P{number}": range(10) for number in range(12)}


@pytest.mark.parametrize("text", [" <= ".join(TWELVE), " and ".join(map(" <= ".join, itertools.pairwise(TWELVE)))])
def test_a_wide_conjunction_is_applied_part_by_part(text):
    space = make(TWELVE, text)
    assert (space.size, space.exact) == (293_930, True)
    assert sum(removal.removed for removal in space.removals) == 10**12 - 293_930


def test_the_parts_of_a_wide_conjunction_guard_each_other_and_are_named():
    parameters = dict.fromkeys("ABC", range(200))
    assert make(parameters, "B != 0 and A % B == 0 and A == C").size == sum(199 // b + 1 for b in range(1, 200))
    with pytest.raises(InputError, match='"C < 0": the space is empty'):
        make(parameters, "A == B and C < 0").require_configs()


def test_an_equality_between_long_parameters_is_exact():
    space = make(dict.fromkeys("ABC", range(10_000)), "A == B", "B == C")
    assert (space.count, space.exact) == (10_000, True)


@pytest.mark.parametrize("items", ["[3, 5.0, True]", "[]", "range(4)", "[2, 'a']", "[2 ** 70, 1]"])
@pytest.mark.parametrize("test", ["A + B in", "A / 2 - B not in", "B and A // B in", "(A < B) in"])
def test_membership_agrees_with_plain_evaluation(test, items):
    space = make(dict.fromkeys("AB", range(5)), f"{test} {items}")
    assert list(space) == [config for config in make(dict.fromkeys("AB", range(5))) if config in space]
