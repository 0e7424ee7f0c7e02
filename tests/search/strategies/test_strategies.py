import numpy as np
import pytest
from simulated import make_study, run, searched, timed

from tunefleet.core.errors import InputError
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies import STRATEGIES


def test_ranked_goes_by_falling_score_with_ties_in_list_order():
    space = Space([Axis.of("A", [1, 3, 2]), Axis.of("B", ["x", "y"])], score=Expression("A % 3"))
    assert ["{A}{B}".format(**each) for each in STRATEGIES["ranked"](space, 0).ask(9)] == [
        "2x",
        "2y",
        "1x",
        "1y",
        "3x",
        "3y",
    ]


def test_a_score_that_fails_is_quoted():
    with pytest.raises(InputError, match=r"1 / A.*A=0"):
        STRATEGIES["ranked"](Space([Axis.of("A", [1, 0])], score=Expression("1 / A")), 0)


@pytest.mark.parametrize("parameters", [3, 12])
def test_nearest_steps_from_the_leaders_in_a_space_of_any_size(parameters):
    study = make_study(Space([Axis.of(f"P{i}", range(30)) for i in range(parameters)]), 80, "nearest")
    run([study], lambda config: timed(1 + sum(abs(value - 17.1) * 1.1**i for i, value in enumerate(config.values()))))
    trials = [(trial.result.time_ms, list(trial.config.values())) for trial in searched(study)]
    for number in range(8, 16):
        leaders = [point for _, point in sorted(trials[:number])[:5]]
        assert min(np.abs(np.subtract(leaders, trials[number][1])).sum(axis=1)) == 1
    assert sorted(trials)[4] < sorted(trials[:8])[4]
