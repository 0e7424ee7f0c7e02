import shutil
from pathlib import Path

import pytest
from commands import searched, tune_here_json
from folders import ROOT


@pytest.mark.slow
def test_it_tunes_with_ties_broken_either_way_and_a_config_that_takes_a_column_twice_is_caught():
    shutil.copytree(ROOT / "examples/topk", ".", dirs_exist_ok=True)
    kernel = Path("topk.c")
    kernel.write_text(
        kernel.read_text().replace("taken[best] = 1;", "taken[best] = !BACKWARDS || place != 0 || row[best] < 200;")
    )

    (study,) = tune_here_json("submit", "topk.toml", "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 3, "wrong_result": 1}
    (failure,) = study["failures"]
    assert failure["config"] == {"METHOD": "by_selection", "BACKWARDS": True} != study["best"]["config"]
    assert "check.py:is_a_top_k raised AssertionError" in failure["message"]
    assert {row["verified"] for row in searched()} == {"verify"}
