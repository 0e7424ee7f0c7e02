import shutil
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import ROOT


@pytest.mark.slow
def test_it_tunes_and_a_config_that_drops_three_bits_is_caught():
    shutil.copytree(ROOT / "examples/types", ".", dirs_exist_ok=True)
    kernel = Path("affine.c")
    kernel.write_text(kernel.read_text().replace("return narrow(y);", "return narrow(y) & (BLOCK == 32 ? ~7 : ~0);"))

    (study,) = tune_here_json("submit", "affine.toml", "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 3, "wrong_result": 1}
    assert [failure["config"] for failure in study["failures"]] == [{"BLOCK": 32}]

    choice = tune_here_json("best", "affine.toml")
    assert choice["exact"] and choice["config"] != {"BLOCK": 32}
    assert choice["arrays"]["y"] == {"type": "bfloat16", "shape": [10000]}
