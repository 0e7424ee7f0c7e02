import numpy as np
import pytest

from tunefleet.search.ranking.estimates import Estimate
from tunefleet.search.ranking.steps import Night, find_steps


def steps(times, versions, within=1.002):
    nights = []
    for at, (time, version) in enumerate(zip(times, versions, strict=True)):
        is_edited = at > 0 and version != versions[at - 1]
        nights.append(Night(Estimate(time, time / within, time * within), str(version), is_edited))
    return [step.at for step in find_steps(nights)]


@pytest.mark.parametrize("noise", [0.01, 0.04])
@pytest.mark.parametrize("edits", [0, 0.2, 1])
def test_steady_months_have_no_step_and_a_planted_one_is_found(noise, edits):
    random = np.random.default_rng(5)
    right = 0
    for _ in range(50):
        times = np.exp(random.normal(0, noise, 30))
        is_edited = random.random(30) < edits
        at = random.integers(3, 28)
        is_edited[at] = True
        versions = np.cumsum(is_edited)
        is_quiet = steps(times, versions) == []
        times[at:] *= 1.3
        right += is_quiet and steps(times, versions) == [at]
    assert right >= 49


@pytest.mark.parametrize(
    ("times", "versions", "expected"),
    [
        ([1], "a", []),
        ([1, 1.2], "ab", []),
        ([1, 1.4], "ab", [1]),
        ([2, 1], "ab", [1]),
        ([1, 1.6, 1], "aba", [1, 2]),  # A slow commit that is undone.
        ([1, 1.6, 1], "abc", []),  # This may as well be a busy night.
        ([1, 3, 1], "abc", [1, 2]),
        ([1] * 5 + [3, 3] + [1] * 5, "a" * 12, []),
        ([1] * 9 + [2] * 2, "a" * 11, []),
        ([1] * 9 + [2] * 3, "a" * 12, [9]),
        ([1] * 9 + [1.3], "a" * 9 + "b", [9]),
        ([1] * 4 + [1.4] + [1] * 4 + [1.3], "a" * 9 + "b", []),  # The machine has been as slow by itself.
        ([1] * 300 + [1.015] * 300, "a" * 300 + "b" * 300, []),
    ],
)
def test_what_is_sure(times, versions, expected):
    assert steps(times, versions) == expected


def test_a_wide_interval_within_the_jobs_makes_a_step_unsure():
    assert steps([1, 1.4], "ab", within=1.3) == []
