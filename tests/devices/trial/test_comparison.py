import itertools

import numpy as np
import pytest

from tunefleet.devices.trial import comparison
from tunefleet.devices.trial.comparison import Answer, Change
from tunefleet.devices.trial.elements import PIECE, write_poison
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
    expected = np.empty(4, name)
    write_poison(expected, second)
    answer = answer_for(expected)
    assert answer.fault(expected, (4,), True) is None
    got = np.empty_like(expected)
    answer.write_poison(got)
    assert "4 of 4 elements differ" in answer.fault(got, (4,), True)


def test_integers_compare_exactly_and_a_fault_names_the_element():
    expected = np.full(6, 2**60)
    got = expected + (np.arange(6) == 4)
    fault = answer_for(expected).fault(got, (2, 3), True)
    assert f"1 of 6 elements differ; first at [1, 1]: got {2**60 + 1}, expected {2**60}" in fault


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("kind", ["default", "relative", "change"])
def test_a_large_output_is_judged_as_a_small_one_is(name, kind, monkeypatch):
    """Only a large one takes the short cuts. The errors lie on both sides of each element's tolerance."""
    random = np.random.default_rng(0)
    expected = random_array(random, (64,), np.dtype(name)) * np.logspace(-2, 2, 64).astype(name)
    expected[5] = np.inf
    atol = 0 if kind == "relative" else None
    change = Change(expected - 1e-3, 1e-3) if kind == "change" else None
    verdicts = []
    for large_bytes in (1 << 30, 0):
        monkeypatch.setattr(comparison, "LARGE_BYTES", large_bytes)
        faults = []
        for values in (expected, expected[8:]):
            own_change = change and Change(change.initial[-values.size :], change.typical)
            answer = Answer("y", values, 1.0, None, atol, change=own_change)
            for index, share in itertools.product([0, 5, 30, -1], [0.01, 0.5, 0.99, 1.02, -1.02, -0.99, 3, np.nan]):
                got = values.copy()
                with np.errstate(all="ignore"):
                    got[index] += share * (answer.atol + answer.rtol * abs(values[index]))
                faults.append(answer.fault(got, got.shape, False))
        verdicts.append(faults)
    assert verdicts[0] == verdicts[1] and None in verdicts[0] and any(verdicts[0])


@pytest.mark.parametrize("name", ["uint8", "float32", "complex64"])
@pytest.mark.parametrize("step", [1, 1000])
def test_poison_and_faults_reach_every_piece(name, step, monkeypatch):
    monkeypatch.setattr(comparison, "LARGE_BYTES", 0)
    size = 2 * PIECE + 3
    expected = np.empty(size, name)
    write_poison(expected)
    expected[np.arange(size) % step > 0] = 1
    answer = answer_for(expected)
    got = np.empty_like(expected)
    answer.write_poison(got)
    assert f"; {size:,} were never written" in answer.fault(got, (size,), True)
    got[:-2] = expected[:-2]
    assert f"2 of {size:,} elements differ; first at [{size - 2}]" in answer.fault(got, (size,), True)
