import shutil
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import ROOT


@pytest.mark.slow
def test_it_tunes_the_threads_and_a_count_that_loses_work_is_caught():
    shutil.copytree(ROOT / "examples/threads", ".", dirs_exist_ok=True)
    source = Path("primes.c")
    planted = source.read_text().replace("+= is_prime(number)", "+= !omp_get_thread_num() && is_prime(number)")
    source.write_text(f"#include <omp.h>\n{planted}")
    workload = Path("threads.toml")
    workload.write_text(workload.read_text().replace("dynamic,256", "static,256"))

    (study,) = tune_here_json("submit", workload, "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 2, "wrong_result": 2}
    assert study["best"]["config"]["THREADS"] == 1
    assert "nothing that it printed matches '^17984 primes$'" in study["failures"][0]["message"]
