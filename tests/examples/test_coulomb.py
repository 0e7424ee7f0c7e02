import shutil
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import ROOT


@pytest.mark.slow
def test_both_layouts_tune_and_a_config_that_reads_the_other_layout_is_caught():
    shutil.copytree(ROOT / "examples/coulomb", ".", dirs_exist_ok=True)
    kernel = Path("coulomb.c")
    kernel.write_text(
        kernel.read_text().replace(
            "atoms[(field) * count + (atom)]",
            "(LANES == 8 ? array_of_structs(atom, field) : atoms[(field) * count + (atom)])",
        )
    )

    (study,) = tune_here_json("submit", "coulomb.toml", "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 3, "wrong_result": 1}
    (failure,) = study["failures"]
    assert failure["config"] == {"LAYOUT": "struct_of_arrays", "LANES": 8} != study["best"]["config"]
    assert failure["message"].startswith("potential:")
    assert 0 < study["best"]["metrics"]["max_error"] < 1e-3
