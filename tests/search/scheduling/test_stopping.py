import math
import random

import pytest
from simulated import line, make_study, run, searched, timed

from tunefleet.core.results import Result, Status
from tunefleet.search.objectives import Goal, Objective
from tunefleet.search.scheduling.stopping import why_more_will_not_pay
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Outlook

SIZES = {"A": [8, 16, 32, 64, 128], "B": [1, 2, 4, 8], "C": [1, 2, 4, 8], "D": [1, 2, 4]}
GRID = Space([Axis.of(name, values) for name, values in SIZES.items()])
BEST = {"A": 64, "B": 2, "C": 4, "D": 1}
CRASH = Result(Status.CRASHED, "boom")


def bowl(config):
    return 1 + sum(math.log2(config[name] / best) ** 2 for name, best in BEST.items()) / 8


def auto(evaluate, space=GRID, strategy="guided", workers=1, seed=0):
    study = make_study(space, "auto", strategy, seed=seed)
    run([study], evaluate, workers)
    return study


@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_search_ends_early_with_the_best_config(workers, seed):
    noise = random.Random(seed)
    study = auto(lambda config: timed(bowl(config) * noise.lognormvariate(0, 0.03)), workers=workers, seed=seed)
    assert 24 <= study.spent <= 60
    assert BEST in [trial.config for trial in searched(study)]
    assert "expects next to no gain" in study.stop_reason
    assert study.planned == study.spent


def test_a_flat_space_gets_the_fewest_trials():
    assert auto(lambda config: timed(1.0)).spent == 24


@pytest.mark.parametrize("size", [1, 2, 3, 20])
def test_a_tiny_space_is_tried_whole(size):
    study = auto(lambda config: timed(1.0 + config["V"]), line(size), workers=2)
    assert study.spent == size
    assert study.stop_reason == "no config is left to try"


def test_failures_are_no_reason_to_stop_early():
    def evaluate(config):
        return timed(1000.0 - config["V"]) if config["V"] % 37 == 36 else CRASH

    study = auto(evaluate, line(150))
    assert study.winner.config == {"V": 147}


@pytest.mark.parametrize("strategy", ["guided", "random"])
def test_a_space_in_which_all_fail_is_given_up(strategy):
    study = auto(lambda config: CRASH, line(600), strategy)
    assert study.spent == 200
    assert "200" in study.stop_reason


def test_configs_that_only_lack_a_metric_are_not_called_incorrect():
    objective = Objective((Goal("maximise", "recall"),))
    assert "0 of 200 configs were correct and had" in why_more_will_not_pay(Outlook(200, 0), objective)


def test_many_workers_all_get_work_and_the_search_still_ends():
    space = Space([*GRID.axes, Axis.of("E", range(20))])
    study = auto(lambda config: timed(bowl(config) + config["E"] / 20), space, workers=64)
    assert len({trial.worker for trial in searched(study)}) == 64
    assert study.spent < 300
    assert study.winner.config == BEST | {"E": 0}


@pytest.mark.parametrize(("last_gain", "trials"), [(5, 35), (50, 100)])
def test_a_strategy_with_no_model_goes_on_as_long_again_as_its_last_gain_took(last_gain, trials):
    study = auto(lambda config: timed(0.9 ** min(config["V"] + 1, last_gain)), line(500), "exhaustive")
    assert study.spent == trials
    assert "no real gain" in study.stop_reason


def test_a_resumed_search_counts_its_earlier_trials():
    whole = auto(lambda config: timed(bowl(config)))
    resumed = make_study(GRID, "auto", "guided")
    for trial in searched(whole)[:20]:
        resumed.restore(trial.config, trial.result, own=True)
    run([resumed], lambda config: timed(bowl(config)))
    assert 0 < len(searched(resumed)) < whole.spent - 10
    assert resumed.winner.config == BEST


def test_other_searches_say_why_they_ended():
    studies = [make_study(line(10), 4), make_study(line(10)), make_study(line(1000))]
    for study in studies:
        run([study], time_s=30)
    reasons = ["the budget of 4 configs is spent", "no config is left to try", "--time is spent"]
    assert [study.stop_reason for study in studies] == reasons
