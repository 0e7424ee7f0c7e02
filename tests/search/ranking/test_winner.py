import math

import numpy as np
import pytest

from tunefleet.core.results import Result, Status
from tunefleet.search.messages import Finalist
from tunefleet.search.ranking.winner import decide


def final(true_ms, seed, noise=0.05, rounds=60):
    random = np.random.default_rng(seed)
    samples = [each * (1 + random.exponential(noise, rounds)) for each in true_ms]
    finalists = [Finalist(Result(Status.OK, samples_ms=tuple(each)), rounds // 3) for each in samples]
    return decide([{"V": value} for value in range(len(true_ms))], finalists, baseline=0)


def test_identical_configs_tie_and_the_default_wins():
    for seed in range(30):
        winner = final([1.0] * 6, seed, noise=0.1)
        assert (winner.config, winner.speedup, len(winner.ties)) == ({"V": 0}, 1, 5)


def test_a_real_gain_is_found_without_the_bias_of_the_minimum():
    winners = [final([1.15, 1, 1, 1, 1, 1], seed) for seed in range(40)]
    assert all(winner.config != {"V": 0} and {"V": 0} not in winner.ties for winner in winners)
    assert sum(winner.speedup_low <= 1.15 <= winner.speedup_high for winner in winners) >= 38
    assert np.mean([winner.speedup for winner in winners]) == pytest.approx(1.15, abs=0.005)


def test_a_noisy_final_says_so():
    assert final([1.1, 1], 0, noise=2, rounds=15).noisy
    assert not final([1.1, 1], 0).noisy


def test_unbelievable_times_never_rank():
    assert Result(Status.OK, samples_ms=(0.0, -1.0, math.nan, math.inf)).time_ms is None
    assert Result(Status.OK, samples_ms=(0.0, -1.0, 3.0)).time_ms == 3
    assert Result(Status.WRONG_RESULT, samples_ms=(3.0,)).time_ms is None


def test_one_that_left_before_the_later_rounds_does_not_win_in_place_of_a_barred_pick():
    left_early = Finalist(Result(Status.OK, samples_ms=(9.0, 9.0, 9.0)), 3)
    assert decide([{"V": 0}, {"V": 1}], [left_early, None], baseline=0) is None
