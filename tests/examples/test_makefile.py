import shutil
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import ROOT


@pytest.mark.slow
def test_it_tunes_the_flags_and_those_that_change_the_picture_are_caught():
    shutil.copytree(ROOT / "examples/makefile", "project")
    workload = Path("project/flags.toml")
    workload.write_text(workload.read_text().replace('"-O2", "-O3", "-O3 -funroll-loops"', '"-O3", "-O3 -ffast-math"'))
    source = Path("project/src/blur.c")
    planted = "#ifdef __FAST_MATH__\nsum += 4;\n#endif\nout[y"
    source.write_text(source.read_text().replace("out[y", planted))
    before = sorted(Path("project").rglob("*"))

    (study,) = tune_here_json("submit", workload, "--problem", "side=256", "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 4, "wrong_result": 2}
    assert "blurred.raw: it differs from the default config's" in study["failures"][0]["message"]
    assert study["best"]["config"]["OPT"] in ("-O1", "-O3")
    assert sorted(Path("project").rglob("*")) == before
