"""Values and ranges, as `--problem` and `-p` take them."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mangling import mangled_text

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.values import format_config
from tunefleet.workloads.problems import expand_problems, expand_range, parse_problems

WORKLOAD = SimpleNamespace(problem={"n": 1, "alpha": 1.0, "on": False})


@settings(max_examples=50)
@given(st.integers(-(10**9), 10**9), st.integers(0, 50), st.integers(1, 9))
def test_a_range_has_both_ends(first, steps, step):
    last = first + steps * step
    assert expand_range(f"{first}..{last}:{step}", "-p N") == list(range(first, last + 1, step))


@settings(max_examples=50)
@given(st.integers(), st.floats(allow_nan=False, allow_infinity=False), st.booleans())
def test_a_printed_problem_is_read_as_it_was(n, alpha, on):
    problem = {"n": n, "alpha": alpha, "on": on}
    assert expand_problems(WORKLOAD, parse_problems([format_config(problem)])) == [problem]


@given(mangled_text("n=1..8:2,2**4,alpha=0.5,on=true"))
def test_damaged_values_give_problems_or_an_error_that_names_the_option(text):
    try:
        problems = expand_problems(WORKLOAD, parse_problems([text]))
    except InputError as error:
        assert str(error).startswith("--problem")
    else:
        assert 0 < len(problems) <= limits.STUDIES_PER_JOB


@pytest.mark.parametrize("value", [10**400, str(10**400), {"a": 1}, [[1], [2]]], ids=["int", "text", "dict", "lists"])
def test_what_no_float_can_hold_is_refused(value):
    with pytest.raises(InputError, match=r"--problem alpha: .* is not a number"):
        expand_problems(WORKLOAD, {"alpha": value})


def test_many_ranges_are_refused_before_all_are_spelt_out():
    ranges = [f"{start}..{start + 9999}" for start in range(0, 10**7, 10**4)]
    with pytest.raises(InputError, match="--problem n: a name may have at most 10,000 values"):
        expand_problems(WORKLOAD, {"n": ranges})
