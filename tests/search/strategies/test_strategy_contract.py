"""What every strategy must do."""

import pytest
from simulated import line, make_study, run, searched, timed

from tunefleet.core.results import Result, Status
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies import STRATEGIES

pytestmark = pytest.mark.parametrize("strategy", STRATEGIES)


def mixed_space():
    axes = [
        Axis.of("V", range(6)),
        Axis.of("MODE", ["a", "b", "c"]),
        Axis.of("FAST", [False, True]),
        Axis.of("RATE", [0.5, -1.5]),
        Axis(["ITER_M", "ITER_N"], [(1, 1), (2, 8), (8, 2)]),
    ]
    return Space(axes, [Expression("V * ITER_M < 20 or MODE == 'b'")])


def keys(study):
    return [study.space.key(trial.config) for trial in searched(study)]


@pytest.mark.parametrize(
    ("size", "budget", "workers", "expected"),
    [(50, 5, 4, 5), (4, 100, 3, 4), (1, 5, 2, 1), (2, 5, 4, 2), (2, 1, 2, 1), (90, None, 7, 90), (300, 101, 16, 101)],
)
def test_the_budget_is_exact_and_nothing_repeats(strategy, size, budget, workers, expected):
    study = make_study(line(size), budget, strategy)
    run([study], workers=workers, appetite=3)
    assert len(keys(study)) == len(set(keys(study))) == expected
    assert study.winner.config == {"V": 0}


def test_an_empty_space_gives_no_proposal(strategy):
    assert STRATEGIES[strategy](line(0), 0).ask(3) == []


def test_all_of_a_mixed_space_is_tried(strategy):
    study = make_study(mixed_space(), None, strategy)
    run([study], workers=3)
    assert sorted(keys(study)) == sorted(map(study.space.key, study.space))


def test_all_trials_may_fail(strategy):
    study = make_study(mixed_space(), 40, strategy)
    run([study], lambda config: Result(Status.CRASHED, "boom"), workers=2)
    assert (len(set(keys(study))), study.winner) == (40, None)


def test_the_same_seed_and_results_give_the_same_proposals(strategy):
    studies = [make_study(mixed_space(), 40, strategy, seed=5) for _ in range(2)]
    for study in studies:
        run([study], workers=3)
    assert keys(studies[0]) == keys(studies[1])


def test_stored_trials_are_not_repeated_and_a_resume_finishes_the_budget(strategy):
    study = make_study(line(40), 12, strategy)
    for value in range(20):
        study.restore({"V": value}, Result(Status.OK, samples_ms=(1.0 + value,)), own=value < 5)
    run([study], lambda config: timed(1.0 + config["V"]), workers=2)
    assert len(keys(study)) == 7
    assert all(value >= 20 for (value,) in keys(study))
    assert (study.spent, study.reused, study.winner.config) == (12, 15, {"V": 0})
