import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefleet.core.errors import InputError
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.search.expressions.vectorised import Column, truths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7 / 2", 3.5),
        ("-7 // 2", -4),
        ("ceil_div(n, 4)", 3),
        ("round_up(n, 4)", 12),
        ("2 ** 70 + 1", 2**70 + 1),
        ("1 < n <= 10 != 3", True),
        ("0 and 1 / 0", 0),
        ("n or 1 / 0", 10),
        ("1 / 0 if n < 0 else 'x'", "x"),
        ("[1, 2] + list(range(4, 9, 4))", [1, 2, 4, 8]),
        ("[i * j for i in range(1, 3) for j in range(i, 3) if j > 1]", [2, 4]),
        ("max(2**i for i in (1, 3))", 8),
        ("'avx' in device.features", True),
    ],
)
def test_values(text, expected):
    assert Expression(text).evaluate({"n": 10, "device.features": ["avx"]}) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("open('x')", "unknown function 'open'"),
        ("n.real", "only `device` has attributes"),
        ("(lambda: 1)()", "only these functions"),
        ("f'{n}'", "not allowed"),
        ("1 +", "invalid syntax"),
        ("N + 1", "Did you mean 'n'"),
        ("1 // (n - 10)", "with n=10"),
        ("9 ** 9 ** 9", "at most 4096 bits"),
        ("1 << 10 ** 9", "at most 4096 bits"),
        ("range(10 ** 30)", "at most 500,000 items"),
        ("'ab' * 10 ** 9", "at most 500,000 items"),
        ("[range(1000) for i in range(100000)]", "steps"),
        ("-" * 150 + "1", "nested at most"),
    ],
)
def test_errors_quote_the_expression_and_name_the_cause(text, cause):
    with pytest.raises(InputError) as error:
        Expression(text, "w.toml: key").evaluate({"n": 10})
    assert str(error.value).startswith(f'w.toml: key: in "{text}"')
    assert cause in str(error.value)


def _extend(terms):
    operators = ["+", "-", "*", "/", "//", "%", "**", "<<", "&", "<", "<=", "==", "!=", ">", "and", "or"]
    return st.one_of(
        st.builds("({} {} {})".format, terms, st.sampled_from(operators), terms),
        st.builds("({} if {} else {})".format, terms, terms, terms),
        st.builds("({} < {} <= {})".format, terms, terms, terms),
        st.builds("({} in [{}, 2])".format, terms, terms),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "ceil_div", "round_up"]), terms, terms),
        st.builds("({}({}))".format, st.sampled_from(["-", "not ", "abs"]), terms),
    )


TERMS = st.recursive(st.sampled_from([*"ABCABCD", "0", "1", "3", "0.5", "2**40", "2**62"]), _extend, max_leaves=8)
VALUES = st.one_of(
    st.lists(st.integers(-4, 9), min_size=1, max_size=4, unique=True),
    st.lists(st.sampled_from([0, 2**31, 2**53 + 1, -(2**63), 2**70, 0.1, -2.5, True, "s"]), min_size=1, max_size=3),
)


@given(TERMS, VALUES, VALUES, VALUES)
def test_vectorised_and_plain_evaluation_agree(text, a, b, c):
    expression, scope = Expression(text), Scope(derived={"D": Expression("A // B")})
    positions = np.ix_(range(len(a)), range(len(b)), range(len(c)))
    columns = {name: Column(*pair) for name, pair in zip("ABC", zip((a, b, c), positions, strict=True), strict=True)}
    vector, shape = truths(expression, scope, columns), (len(a), len(b), len(c))
    for i, j, k in itertools.product(*map(range, shape)):
        try:
            plain = bool(expression.evaluate(scope.bind({"A": a[i], "B": b[j], "C": c[k]})))
        except InputError:
            plain = "fails"
        failed = np.broadcast_to(vector.failed, shape)[i, j, k]
        assert plain == ("fails" if failed else np.broadcast_to(vector.values, shape)[i, j, k])
