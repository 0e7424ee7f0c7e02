import pytest
from commands import tune_here_json
from folders import ROOT

import tunefleet

ERRORS = {"float64": (0, 1e-12), "float32": (1e-7, 1e-4), "bfloat16": (1e-2, 0.16)}


@pytest.mark.slow
def test_each_precision_has_its_error_and_the_front_trades_that_for_time():
    path = ROOT / "examples/precision"
    (study,) = tune_here_json("submit", path, "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 12}
    for trial in tunefleet.results().to_pylist():
        least, most = ERRORS[trial["TYPE"]]
        assert least <= trial["max_error"] < most

    # A busy machine may leave one lower precision with no sure lead, but not both: they read a half and a quarter.
    fastest, *_, exactest = front = study["front"]
    assert fastest["config"]["TYPE"] != "float64" and fastest["config"]["MATH"] == "-ffast-math"
    assert exactest["config"]["TYPE"] == "float64"
    errors = [placed["metrics"]["max_error"] for placed in front]
    assert errors == sorted(set(errors), reverse=True)

    choice = tune_here_json("best", path, "--minimise", "time_ms", "--require", "max_error < 1e-9", "--exact")
    assert choice["config"]["TYPE"] == "float64"
