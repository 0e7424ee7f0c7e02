import pytest
from simulated import line, make_study

from tunefleet.core.results import Result, Status
from tunefleet.search.ranking.drift import DriftWatch
from tunefleet.search.ranking.leaders import Leaders
from tunefleet.search.ranking.twins import Twins

SPACE = line(5)
DEFAULT, FIRST, SECOND, THIRD, OTHER = SPACE


def result(identity, status=Status.OK, **extra):
    return Result(status, samples_ms=(1.0,), extra={"identity": identity, **extra})


@pytest.fixture
def study():
    """Three twins and the default config have been timed. Gives `Twins`, and a function that lists the leaders."""
    leaders = Leaders(SPACE, DEFAULT, DriftWatch(enabled=False))
    twins = Twins(SPACE, DEFAULT, leaders)
    for config in (FIRST, SECOND, THIRD):
        twins.add(config, result("same"), "")
    twins.add(DEFAULT, result("own"), "")
    return twins, lambda: [leader.config for leader in leaders.ranked]


def test_the_next_twin_leads_when_one_fails_at_another_size(study):
    twins, leading = study
    assert leading() == [original.config for original in twins.originals] == [FIRST, DEFAULT]
    twins.fail(FIRST, result("", Status.WRONG_RESULT, edge_problem={"n": 1}))
    assert SECOND in leading()
    assert THIRD not in leading()


@pytest.mark.parametrize("where", ["search", "final"])
def test_code_that_was_wrong_once_leads_under_no_name(study, where):
    twins, leading = study
    if where == "search":
        twins.add(THIRD, result("same", Status.WRONG_RESULT), "")
    else:
        twins.fail(FIRST, result("", Status.WRONG_RESULT))
    twins.add(OTHER, result("same"), "")
    assert leading() == [DEFAULT]


def test_the_default_does_not_win_with_code_that_was_wrong_as_a_control():
    study = make_study(SPACE, controls=True)
    for config, identity in [(FIRST, "same"), (DEFAULT, "same"), (OTHER, "own")]:
        study.restore(config, result(identity), own=True)
    study.findings.drift.control = FIRST
    study.report_control(result("same", Status.WRONG_RESULT), "worker", "node")
    assert study.final().configs == (OTHER,)
