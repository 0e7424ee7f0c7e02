"""Groups of very many linked parameters, and the first config of those that are sampled."""

import itertools
import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.search.expressions.bounds import may_hold
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.search.space import allowance, first_valid
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.links import linked_groups
from tunefleet.search.space.space import Space

MOST = limits.ENTRIES


def make(count, constraints, values=(1, 2, 3, 4)):
    return Space([Axis.of(f"P{i}", values) for i in range(count)], [Expression(text) for text in constraints])


def chain(count, form):
    return [form.format(f"P{i}", f"P{i + 1}") for i in range(count - 1)]


def total(count):
    return " + ".join(f"P{i}" for i in range(count))


@pytest.mark.parametrize(
    ("constraints", "size", "first"),
    [
        (chain(MOST, "{} != {}"), 4 * 3 ** (MOST - 1), [1, 2] * (MOST // 2)),
        ([*chain(MOST, "{} != {}"), "P999 != P0"], 3**MOST + 3, [1, 2] * (MOST // 2)),
        ([f"P{i} < P999" for i in range(MOST - 1)], 1 + 2**999 + 3**999, [1] * 999 + [2]),
        ([*chain(MOST, "{} >= {}"), "P999 > 1"], math.comb(MOST + 2, 2), [2] * MOST),
    ],
    ids=["chain", "ring", "star", "tight chain"],
)
def test_a_group_at_the_limits_is_counted_and_sampled(constraints, size, first):
    space = make(MOST, constraints)
    assert abs(space.size - size) <= size // 10**12
    assert list(space.first().values()) == list(space[0].values()) == first
    assert space.count > 1000 and all(space[index] in space for index in range(0, space.count, space.count // 5))


def test_a_tight_ring_is_enumerated_though_its_chain_could_not_be():
    space = make(MOST, [*chain(MOST, "{} <= {}"), "P999 <= P0"])
    assert space.exact and [set(config.values()) for config in space] == [{1}, {2}, {3}, {4}]


def test_a_long_group_that_is_enumerated_is_in_listed_order():
    space = make(40, reversed(chain(40, "{} <= {}")), values=(1, 2, 3))
    expected = list(itertools.combinations_with_replacement((1, 2, 3), 40))
    assert space.exact and [tuple(config.values()) for config in space] == expected


def test_the_sample_of_a_chain_is_uniform():
    space = make(200, chain(200, "{} + {} < 2"), values=(0, 1))
    (group,) = space.groups
    # Of all strings without two ones in a row, these shares have a one at an end and in the middle.
    for axis, share in {0: 0.382, 100: 0.276, 199: 0.382}.items():
        assert Counter(group.columns[axis].tolist())[1] / group.rows == pytest.approx(share, abs=0.01)


def test_a_tree_whose_states_are_too_many_is_estimated(monkeypatch):
    monkeypatch.setattr(allowance, "_EXACT_WORK", 10**8)
    monkeypatch.setattr(allowance, "_SAMPLE_WORK", 2 * 10**8)
    monkeypatch.setattr(allowance, "_MOST_SAMPLED_ROWS", 1000)
    space = make(100, [f"P{(i - 1) // 2} != P{i}" for i in range(1, 100)])
    assert not space.exact and space.size == pytest.approx(4 * 3**99, rel=0.2)
    assert space[space.count - 1] in space


def test_too_much_work_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(allowance, "_MOST_WORK", 10**6)
    with pytest.raises(InputError, match=r'"P\d+ != P\d+": the constraints on 100 linked parameters take too much'):
        make(100, chain(100, "{} != {}"))


def test_a_fault_in_a_long_group_is_reported(monkeypatch):
    monkeypatch.setattr(allowance, "_MOST_SAMPLED_ROWS", 1000)
    with pytest.raises(InputError, match=r"by zero.*=0"):
        make(100, chain(100, "{} % {} == 0"), values=(1, 0))


@pytest.mark.parametrize(
    ("count", "constraints", "values", "first"),
    [
        (40, [f"{total(40)} == 102"], (1, 2, 3, 4), [1] * 19 + [3] + [4] * 20),
        (40, [f"{total(40)} <= 100"], (4, 3, 2, 1), [4] * 20 + [1] * 20),
        (60, chain(60, "{} > {}"), range(100), list(range(59, -1, -1))),
    ],
)
def test_the_first_config_of_a_sample_may_lie_far_from_the_first_values(count, constraints, values, first, monkeypatch):
    monkeypatch.setattr("tunefleet.search.space.joins._SAMPLED_EDGES", 10_000)
    monkeypatch.setattr(limits, "ENUMERATED_ROWS", 10_000)
    monkeypatch.setattr(allowance, "_MOST_SAMPLED_ROWS", 1000)
    # The chain is beyond the quick search, which would use up all its work before the thorough one takes over.
    (reach, work), thorough = first_valid._ATTEMPTS
    monkeypatch.setattr(first_valid, "_ATTEMPTS", ((reach, work // 10), thorough))
    space = make(count, constraints, values)
    assert not space.exact and list(space.first().values()) == first


def test_a_search_that_runs_out_of_work_refuses_and_does_not_guess(monkeypatch):
    monkeypatch.setattr(first_valid, "_ATTEMPTS", ((4, 10**5), (16, 10**5)))
    monkeypatch.setattr(allowance, "_MOST_SAMPLED_ROWS", 1000)
    with pytest.raises(InputError, match=r"did not find its first valid config.*space\.default"):
        make(100, chain(100, "{} != {}")).first()


TERMS = st.recursive(
    st.sampled_from(["A", "B", "C", "D", "both", "2", "0.5", "(S == 'x')"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "/", "//", "%", "&", "<", "and", "or")]
            + ["min({}, {})", "sum([{}, {}])", "ceil_div({}, {})", "abs({})", "-{}", "(not {})", "({} if {} else {})"]
            + ["(abs({}) ** abs(A))", "(abs(B) << abs(C))", "({} in [{}, 3])"]
        ),
        inner,
        inner,
        inner,
    ),
    max_leaves=8,
)
TESTS = st.builds("{} {} {}".format, TERMS, st.sampled_from(["<", "<=", "==", "!=", ">", ">="]), TERMS).map(Expression)
VALUES = st.fixed_dictionaries(
    dict.fromkeys("ABCD", st.lists(st.integers(-3, 4), min_size=1, max_size=4, unique=True))
    | {"S": st.sampled_from([["x"], ["y", "x"]])}
)
SCOPE = Scope({}, {"both": Expression("A * B")})


def outcome(constraint, config):
    """Return None if it fails to evaluate."""
    try:
        return bool(constraint.evaluate(SCOPE.bind(config)))
    except InputError:
        return None


def configs_of(values):
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


@given(VALUES, TESTS)
def test_bounds_never_rule_out_what_holds(values, constraint):
    spans = {name: (min(each), max(each)) for name, each in values.items()}
    if any(outcome(constraint, config) for config in configs_of(values)):
        assert may_hold(constraint, SCOPE, spans)


@given(VALUES, st.lists(TESTS, max_size=3), st.sampled_from([1, 256]))
def test_the_search_finds_what_trying_all_in_order_finds(values, constraints, reach):
    outcomes = [(config, [outcome(each, config) for each in constraints]) for config in configs_of(values)]
    if any(None in each for _, each in outcomes):
        return
    axes = [Axis.of(*item) for item in values.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(first_valid, "_ATTEMPTS", ((reach, math.inf),) * 2)
        point = first_valid.first_valid(axes, linked_groups(axes, constraints, SCOPE), SCOPE)
    found = point and {name: values[name][point[number]] for number, name in enumerate(values)}
    assert found == next((config for config, each in outcomes if all(each)), None)
