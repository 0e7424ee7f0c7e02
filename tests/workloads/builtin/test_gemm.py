import pytest

import tunefleet


@pytest.mark.slow
def test_both_styles_are_correct_on_a_ragged_shape():
    problem = {"m": 37, "n": 53, "k": 29, "style": ["cpu", "gpu"]}
    job = tunefleet.submit("gemm", problem, budget=4, ray=False, workers=1)
    assert [study.statuses for study in job.studies] == [{"ok": 4}] * 2
    assert [study.default["STYLE"] for study in job.studies] == ["PLAIN"] * 2
    assert [{each["config"]["STYLE"] for each in study.top} for study in job.studies] == [
        {"PLAIN", "PANELS"},
        {"PLAIN", "TILES"},
    ]
