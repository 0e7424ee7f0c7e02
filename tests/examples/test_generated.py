import runpy
import shutil
from pathlib import Path

import pytest
from commands import tune_here, tune_here_json
from folders import ROOT

import tunefleet

EXAMPLE = ROOT / "examples/generated"
source = runpy.run_path(str(EXAMPLE / "make.py"))["source"]


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new, 1))


def submit(workload):
    (study,) = tune_here_json("submit", workload, "--no-ray", "--workers", 1)["studies"]
    return study


@pytest.mark.slow
def test_generated_source_tunes_and_depends_on_all_that_the_generator_reads(monkeypatch):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    edit("make.py", "from pathlib", "import os\nfrom pathlib")
    edit("make.py", "range(UNROLL)]", "range(min(UNROLL, int(os.environ.get('MOST', 3))))]")

    study = submit("generated.toml")
    assert study["statuses"] == {"ok": 4, "wrong_result": 2}
    assert [failure["config"]["UNROLL"] for failure in study["failures"]] == [4]
    winner = study["best"]["config"]
    assert tune_here("best", "generated.toml", "--source").stdout == source(**winner, degree=9)
    assert (
        f"void poly_{winner['SCHEME']}_u{winner['UNROLL']}("
        in tunefleet.export("generated.toml", format="header").decode()
    )

    monkeypatch.setenv("MOST", "4")
    assert tunefleet.best("generated.toml", verify=False).stale


@pytest.mark.slow
def test_a_family_of_files_tunes_and_need_not_have_one_for_each_config():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    edit("family/poly-horner-u4.c", "y[i + 3] = (c[0]", "y[i + 3] = (c[1]")
    Path("family/poly-other-u1.c").write_text("no parameter names this")

    study = submit("family.toml")
    assert study["statuses"] == {"unsupported": 3, "ok": 2, "wrong_result": 1}
    choice = tunefleet.best("family.toml")
    assert choice.exact and choice.sources == [
        str(Path("family/poly-{SCHEME}-u{UNROLL}.c".format(**choice.config)).resolve())
    ]

    Path("family/poly-other-u1.c").unlink()
    assert tunefleet.best("family.toml").exact
    edit("family/poly-split-u2.c", "int i = 0", "int i = 0 * n")
    assert tunefleet.best("family.toml", verify=False).stale


def test_the_family_is_what_the_generator_writes():
    files = {path.name: path.read_text() for path in EXAMPLE.glob("family/*")}
    wanted = [("horner", 1), ("horner", 4), ("split", 2)]
    assert files == {f"poly-{scheme}-u{unroll}.c": source(scheme, unroll, 3) for scheme, unroll in wanted}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return None", "must return the source as text"),
        ("import random; return f'// {random.random()}'", "two calls gave different texts"),
        ("raise KeyError('no such scheme')", "KeyError at line 2"),
    ],
)
def test_a_bad_generator_is_refused_by_name(body, cause):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    Path("make.py").write_text(f"def source(UNROLL):\n    {body}\n")
    assert cause in tune_here("check", "generated.toml", code=2).stderr
