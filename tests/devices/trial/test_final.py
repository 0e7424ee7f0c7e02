"""Heats and finals on a made-up machine, whose clock moves only with the launches."""

import itertools
import math
import random
import statistics
import time

import pytest

from tunefleet.core.results import Result, Status
from tunefleet.devices.trial.final import run_even_final, run_final
from tunefleet.devices.trial.heat import run_heat
from tunefleet.devices.trial.rounds import Series
from tunefleet.search.messages import Finalist, Patience
from tunefleet.search.ranking.estimates import time_interval
from tunefleet.search.ranking.winner import decide


class Machine:
    """`slowness` says how many times slower everything is at a moment."""

    def __init__(self, seed, noise, slowness):
        random.seed(seed)
        self.now_s = 0.0
        self.noise = noise
        self.slowness = slowness

    def series(self, true_ms):
        def sample():
            time_ms = true_ms() if callable(true_ms) else true_ms
            time_ms *= self.slowness(self.now_s) * (1 + self.noise * random.expovariate(1))
            self.now_s += time_ms / 1e3
            return time_ms

        return Series(sample)

    def winner(self, *true_ms, usual_ms=None):
        """The first config is the default."""
        series = list(map(self.series, true_ms))
        run_final(series, series[0], Patience(4, usual_ms))
        finalists = [Finalist(Result(Status.OK, samples_ms=tuple(each.samples_ms)), each.picking) for each in series]
        return decide([{"V": number} for number in range(len(series))], finalists, baseline=0)


@pytest.fixture
def machine(monkeypatch):
    def make(seed=0, noise=0.01, slowness=lambda now_s: 1):
        made = Machine(seed, noise, slowness)
        monkeypatch.setattr(time, "monotonic", lambda: made.now_s)
        return made

    return make


@pytest.mark.parametrize("bad", [0.0, -1.0, math.nan, math.inf])
def test_a_timer_that_fails_now_and_then_costs_no_finalist_its_place(bad):
    flaky, dead = Series(itertools.cycle([0.1, bad]).__next__), Series(lambda: bad)
    run_final([flaky, dead], None, Patience())
    assert (set(flaky.samples_ms), dead.samples_ms) == ({0.1}, [])


def test_a_final_ends_as_soon_as_it_is_clear(machine):
    quiet = machine()
    winner = quiet.winner(2, 1)
    assert (winner.config, winner.noisy) == ({"V": 1}, False)
    assert winner.time_low_ms <= winner.time_ms <= winner.time_high_ms < 1.04
    assert quiet.now_s < 0.4


@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_no_gain_is_claimed_among_identical_configs(machine, noise):
    assert {machine(seed, noise).winner(2, 2, 2, 2).speedup for seed in range(10)} == {1}


@pytest.mark.parametrize(("gain", "noise"), [(1.05, 0.02), (1.15, 0.2)])
def test_a_planted_gain_is_found(machine, gain, noise):
    assert {machine(seed, noise).winner(2, 2, 2 / gain, 2).config["V"] for seed in range(10)} == {2}


def test_a_run_up_does_not_favour_slow_launches(machine):
    series = machine(noise=0.2).series(1.75)
    samples_ms = [series.settled_sample() for _ in range(2000)]
    assert statistics.median(samples_ms) == pytest.approx(1.75 * (1 + 0.2 * math.log(2)), rel=0.015)


@pytest.mark.parametrize("spell_s", [(0, 1.5), (0.2, 1.7)])
def test_a_slow_spell_does_not_raise_the_stated_time(machine, spell_s):
    busy = machine(slowness=lambda now_s: 1.6 if spell_s[0] <= now_s < spell_s[1] else 1)
    assert busy.winner(2, 1, usual_ms=1).time_ms == pytest.approx(1, rel=0.03)


def test_a_config_that_is_fast_now_and_then_does_not_win(machine):
    for seed in range(10):
        assert machine(seed).winner(5, lambda: 4.1 if random.random() < 0.25 else 7).config == {"V": 0}


def test_a_heat_puts_the_best_first_although_the_machine_slows_down(machine):
    for seed in range(5):
        busy = machine(seed, noise=0.03, slowness=lambda now_s: 1 if now_s < 0.05 else 2)
        series = [busy.series(0.1 * (1.05 + number / 50)) for number in range(40)] + [busy.series(0.1)]
        run_heat(series, 1)
        assert min(series, key=lambda each: statistics.median(each.samples_ms)) is series[-1]
        assert busy.now_s < 0.5


def test_a_brief_final_spends_less_on_a_noisy_tie_and_still_knows_the_gain(machine):
    spent_s = {}
    for is_brief in (False, True):
        made = machine(noise=0.3)
        default, *tied = map(made.series, (1.0, 0.2, 0.2))
        run_final([default, *tied], default, Patience(is_brief=is_brief))
        spent_s[is_brief] = made.now_s
        assert len(tied[0].samples_ms) >= 30
        assert statistics.median(default.samples_ms) > 3 * statistics.median(tied[0].samples_ms)
    assert spent_s[True] < spent_s[False] / 2


def test_an_even_final_goes_on_until_noise_no_longer_hides_a_wide_gap(machine):
    def disturbed(true_ms):
        return lambda: true_ms + 20 * (random.random() < 0.3)

    for seed in range(10):
        made = machine(seed)
        series = [made.series(disturbed(true_ms)) for true_ms in (1, 3)]
        run_even_final(series)
        fast, slow = (time_interval(each.samples_ms) for each in series)
        assert fast.high < slow.low
