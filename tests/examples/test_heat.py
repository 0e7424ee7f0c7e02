import shutil
import subprocess
from pathlib import Path

import pytest
from commands import tune_here, tune_here_json
from folders import ROOT

_MAIN = """
#include "heat.h"
int main(void) {
    heat_choice c;
    if (!heat_choose(NULL, 20000, 50, &c)) return 1;
    printf("%lld %zu %d", c.config.FUSE, c.launches[0].repeat, c.launches[0].timed);
}
"""


@pytest.mark.slow
def test_it_tunes_a_config_that_drops_a_step_is_caught_and_the_winner_comes_with_its_schedule():
    shutil.copytree(ROOT / "examples/heat", ".", dirs_exist_ok=True)
    kernel = Path("heat.cl")
    kernel.write_text(kernel.read_text().replace("FUSE, steps);", "FUSE, steps - (FUSE == 3 && TILE == 64));"))

    (study,) = tune_here_json("submit", "heat.toml", "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 5, "wrong_result": 1}
    assert [failure["config"] for failure in study["failures"]] == [{"FUSE": 3, "TILE": 64}]

    choice = tune_here_json("best", "heat.toml")
    starts = list(range(0, 100, choice["config"]["FUSE"]))
    (launch,) = choice["launches"]
    assert (launch["repeat"], launch["values"], launch["swap"]) == (len(starts), {"first_step": starts}, ["u", "next"])

    tune_here("export", "heat.toml", "-o", "heat.h")
    subprocess.run(["cc", "-Wall", "-Werror", "-xc", "-", "-I.", "-o", "main"], input=_MAIN.encode(), check=True)
    fuse, repeat, timed = map(int, subprocess.check_output("./main").split())
    assert (fuse, repeat, timed) == (choice["config"]["FUSE"], -(-50 // fuse), 1)
