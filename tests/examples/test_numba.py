import shutil
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import ROOT


@pytest.mark.slow
def test_it_tunes_and_a_config_that_writes_past_the_end_is_caught():
    pytest.importorskip("numba")
    shutil.copytree(ROOT / "examples/numba", ".", dirs_exist_ok=True)
    kernel = Path("transpose.py")
    kernel.write_text(kernel.read_text() + "    if ROWS == 8:\n        y[width, 0] = 1\n")
    workload = Path("transpose.toml")
    workload.write_text(workload.read_text().replace("[16, 256]", "[16]"))

    (study,) = tune_here_json("submit", workload, "--no-ray", "--workers", 1, "--problem", "n=256")["studies"]
    assert study["statuses"] == {"ok": 2, "memory_error": 1}
    assert "y: written up to 4 bytes past its end" in study["failures"][0]["message"]
    choice = tune_here_json("best", workload, "--problem", "n=256")
    assert choice["exact"] and choice["config"]["ROWS"] != 8
