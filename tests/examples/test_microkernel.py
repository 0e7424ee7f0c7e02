import shutil
from pathlib import Path

import pytest
from commands import tune_here, tune_here_json
from folders import ROOT

_FAULT = """
#if defined __clang__
    if (MR == 4 && NR == 16) c[0] = 0;
#endif
}

template <int MR, int NR>
static void gemm"""


@pytest.mark.slow
def test_it_tunes_a_config_that_one_compiler_gets_wrong_is_caught_and_the_winner_can_be_built():
    shutil.copytree(ROOT / "examples/microkernel", ".", dirs_exist_ok=True)
    kernel = Path("gemm.cpp")
    kernel.write_text(kernel.read_text().replace("\n}\n\ntemplate <int MR, int NR>\nstatic void gemm", _FAULT))

    (study,) = tune_here_json("submit", "gemm.toml", "--no-ray", "--workers", 1)["studies"]
    wrong = {"MR": 4, "NR": 16, "CXX": "clang++"}
    assert study["statuses"] == {"ok": 7, "wrong_result": 1}
    assert [failure["config"] for failure in study["failures"]] == [wrong]

    choice = tune_here_json("best", "gemm.toml")
    mr, nr, compiler = map(choice["config"].get, ["MR", "NR", "CXX"])
    assert choice["exact"] and choice["config"] != wrong
    assert (choice["compiler"], choice["sources"]) == (compiler, [str(kernel.resolve())])
    assert [launch["function"] for launch in choice["launches"]] == [f"pack<{nr}>", f"ukernel_{mr}x{nr}"]
    assert choice["arrays"]["packed"]["shape"] == [-(-100 // nr), 64, nr]

    tune_here("export", "gemm.toml", "-o", "gemm.h")
    header = Path("gemm.h").read_text()
    assert f'compiler = "{compiler}"' in header and f'function = "ukernel_{mr}x{nr}"' in header
