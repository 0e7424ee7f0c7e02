"""A language is an entry in the table and a back end. Nothing else in the product needs to hear of it."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from commands import tune, tune_json
from folders import ROOT

from tunefleet.workloads.languages import BUILT_IN

EXAMPLE = ROOT / "examples/plugin"
LACKING = """
from tunefleet.testing import Language
LACKING = Language("lacking", "Lacking", (".lacking",), "call", "no_such_driver:Backend", "Buy the driver.")
"""


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Installs the example, and a language that lacks its driver, as pip would."""
    site = tmp_path / "site"
    (metadata := site / "formula-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: formula\nVersion: 1.0\n")
    ((group, points),) = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"].items()
    lines = [f"{name} = {point}" for name, point in (points | {"lacking": "lacking:LACKING"}).items()]
    (metadata / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
    (site / "lacking.py").write_text(LACKING)
    shutil.copy(EXAMPLE / "tunefleet_formula.py", site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    for name in ("cube.toml", "cube.formula", "test_contract.py"):
        shutil.copy(EXAMPLE / name, tmp_path)


@pytest.mark.slow
def test_the_plug_in_passes_the_contract_and_is_tuned_and_looked_up(plug_in):
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "test_contract.py"], capture_output=True, text=True)
    assert done.returncode == 0 and "16 passed" in done.stdout, done.stdout
    job = tune_json("submit", "cube.toml", "--no-ray", "--workers", "1")
    assert job["studies"][0]["statuses"] == {"ok": 3}
    choice = tune_json("best", "cube.toml")
    assert (choice["language"], choice["device"], choice["exact"]) == ("formula", "Interpreter", True)


@pytest.mark.slow
def test_a_back_end_that_cannot_be_imported_says_what_to_install(plug_in):
    Path("cube.formula").rename("cube.lacking")
    Path("cube.toml").write_text(Path("cube.toml").read_text().replace(".formula", ".lacking"))
    message = tune("submit", "cube.toml", "--no-ray", code=1).stderr
    assert "no Lacking device works here" in message
    assert "no_such_driver" in message
    assert "Buy the driver." in message


def test_an_unknown_language_is_refused_with_the_nearest(plug_in):
    Path("cube.toml").write_text(Path("cube.toml").read_text().replace("[kernel]", '[kernel]\nlanguage = "Formla"'))
    message = tune("space", "cube.toml", code=2).stderr
    assert "kernel.language: there is no language 'formla'. Did you mean 'formula'?" in message


def test_energy_is_refused_for_a_back_end_that_cannot_be_metered(plug_in):
    assert "cannot repeat its launches" in tune("submit", "cube.toml", "--minimise", "energy_j", code=2).stderr


def names_a_language(node):
    """Whether code compares something that is called a language with a constant, or spells a name that is unique."""
    if isinstance(node, ast.Compare) and "language" in ast.unparse(node).lower():
        return any(isinstance(part, ast.Constant) and part.value in BUILT_IN for part in ast.walk(node))
    return isinstance(node, ast.Constant) and node.value in BUILT_IN.keys() - {"c", "python"}  # That is a format too.


def test_only_the_table_and_the_back_ends_name_a_language():
    # A T1 file's GlobalSizeType has values that are called after languages.
    # PyTorch calls the place of a tensor "cuda".
    allowed = {
        "api/autotuning/arrays.py",
        "workloads/languages.py",
        "workloads/readers/t1_kernel.py",
        "workloads/readers/t1_tables.py",
    }
    folders = ("api", "cli", "reports", "cluster", "devices", "storage", "workloads", "search", "core")
    naming = {
        str(path.relative_to(ROOT))
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        if any(map(names_a_language, ast.walk(ast.parse(path.read_text()))))
    }
    assert "workloads/languages.py" in naming
    assert not naming - allowed
