import numpy as np
import pytest

from tunefleet.devices.trial.comparison import Answer, poison
from tunefleet.workloads.dataset import random_array, typical_size


def answer_for(expected):
    return Answer("y", expected.ravel(), typical_size(expected.ravel()), None, None)


@pytest.mark.parametrize("k", [1, 64, 4096])
def test_default_tolerances_accept_a_right_gemm_and_reject_a_dropped_term(k):
    random, dtype = np.random.default_rng(0), np.dtype("float32")
    a, b = random_array(random, (48, k), dtype), random_array(random, (k, 48), dtype)
    answer = answer_for((a.astype(float) @ b).astype(dtype))
    # Adding one term after another in float32 is the least accurate of the right orders.
    short = sum((np.outer(a[:, i], b[i]) for i in range(k - 1)), np.zeros((48, 48), dtype))
    assert answer.fault((short + np.outer(a[:, -1], b[-1])).ravel(), (48, 48), True) is None
    assert "elements differ" in answer.fault(short.ravel(), (48, 48), True)


@pytest.mark.parametrize("name", ["uint8", "int32", "int64", "float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("second", [False, True])
def test_poison_fails_even_where_the_answer_is_poison(name, second):
    expected = poison(np.dtype(name), 4, second)
    answer = answer_for(expected)
    assert answer.fault(expected, (4,), True) is None
    assert "4 of 4 elements differ" in answer.fault(answer.poison, (4,), True)


def test_integers_compare_exactly_and_a_fault_names_the_element():
    expected = np.full(6, 2**60)
    got = expected + (np.arange(6) == 4)
    fault = answer_for(expected).fault(got, (2, 3), True)
    assert f"1 of 6 elements differ; first at [1, 1]: got {2**60 + 1}, expected {2**60}" in fault
