import itertools
import math
import statistics

import pytest

from tunefleet.devices.trial.sampling import race

UNBELIEVABLE = [0.0, -1.0, math.nan, math.inf]


@pytest.mark.parametrize("bad", UNBELIEVABLE)
def test_an_unbelievable_time_is_never_a_sample(bad):
    assert race(lambda: bad, [bad], 1.0, False, 0) == ([], [])
    assert set(race(itertools.cycle([bad, 2.0]).__next__, [bad], None, True, 0)[1]) == {2.0}


@pytest.mark.parametrize("steady_ms", [0.01, 1.0, 10.0, 50.0])
@pytest.mark.parametrize("best", [None, 0.9, 2.0])
def test_slow_first_launches_do_not_change_a_time(steady_ms, best):
    """The first config of a study knows no best, and finds the warm-up that later ones are told of."""
    times = itertools.chain([10 * steady_ms] * 3, itertools.repeat(steady_ms))
    warm_up, samples = race(times.__next__, [next(times)], best and best * steady_ms, not best, 3 if best else 0)
    assert (len(warm_up), statistics.median(samples)) == (3, steady_ms)
