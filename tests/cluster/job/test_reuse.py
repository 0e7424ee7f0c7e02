from collections import Counter

import pytest
from stores import pretend, write_tiled

from tunefleet.core.results import Result, Status


@pytest.mark.slow
@pytest.mark.parametrize("first_budget", [3, "all"], ids=["a new twin", "a stored twin"])
def test_code_that_failed_an_earlier_jobs_final_wins_under_no_other_name(tmp_path, first_budget):
    calls = Counter()

    def racy(device, problem, config):
        """STYLE changes no code. That of TILE=4 is the fastest, and is wrong only in the first final."""
        tile = config["TILE"]
        calls[tile, config["STYLE"]] += 1
        if (tile, config["STYLE"]) == (4, "plain") and calls[4, "plain"] > 1:
            return Result(Status.WRONG_RESULT, "a race")
        return Result(Status.OK, samples_ms=(1.0 if tile == 4 else 2.0,) * 20, extra={"identity": f"code {tile}"})

    path = write_tiled(tmp_path)
    for budget in (first_budget, "all"):
        assert pretend(path, racy, budget=budget, workers=1).studies[0].best.config["TILE"] != 4
        assert calls[4, "plain"] == 2
    assert calls[4, "fancy"] == 1
