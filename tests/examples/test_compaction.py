import shutil
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import ROOT


@pytest.mark.slow
def test_it_tunes_and_a_config_that_keeps_a_value_twice_is_caught():
    shutil.copytree(ROOT / "examples/compaction", ".", dirs_exist_ok=True)
    kernel = Path("compaction.cl")
    kernel.write_text(
        kernel.read_text().replace("kept[place++] = x[i];", "kept[place++] = x[i - (ITEMS == 32 && i % 32 == 31)];")
    )

    (study,) = tune_here_json("submit", "compaction.toml", "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 3, "wrong_result": 1}
    (failure,) = study["failures"]
    assert failure["config"] == {"AGGREGATE": True, "ITEMS": 32} != study["best"]["config"]
    assert failure["message"].startswith("kept:") and "compared in any order" in failure["message"]
