import pytest

from tunefleet.core.results import Status
from tunefleet.search.ranking.dissent import Dissent


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ({"y": [10, 3]}, {"y": [10.1, 3.1]}, True),
        ({"y": [10, 3]}, {"y": [10, 4]}, False),
        ({"y": [10, 3]}, {"z": [10, 3]}, False),
        ({"y[0] is 1": []}, {"y[0] is 1": []}, True),
    ],
    ids=["alike", "unlike", "another output", "only a message"],
)
def test_two_configs_outvote_the_default_if_they_differ_from_it_alike(first, second, agree):
    dissent = Dissent()
    dissent.add(Status.WRONG_RESULT, first)
    dissent.add(Status.WRONG_RESULT, second)
    assert bool(dissent.objection()) == agree
