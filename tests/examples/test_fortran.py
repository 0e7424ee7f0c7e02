import shutil
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import ROOT


@pytest.mark.slow
def test_it_tunes_and_a_config_that_skips_a_row_is_caught():
    shutil.copytree(ROOT / "examples/fortran", ".", dirs_exist_ok=True)
    kernel = Path("stencil.f90")
    fault = "do i = first + merge(1, 0, TILE == 512 .and. CHUNK == 16), last"
    kernel.write_text(kernel.read_text().replace("do i = first, last", fault))

    (study,) = tune_here_json("submit", "stencil.toml", "--no-ray", "--workers", 1)["studies"]
    wrong = {"TILE": 512, "CHUNK": 16}
    assert study["statuses"] == {"ok": 5, "wrong_result": 1}
    assert [failure["config"] for failure in study["failures"]] == [wrong]

    choice = tune_here_json("best", "stencil.toml")
    assert choice["exact"] and choice["config"] != wrong
    assert "-fopenmp" in choice["flags"]
