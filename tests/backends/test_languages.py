"""A language is an entry in the table and a back end. Nothing else in the product needs to hear of it."""

import ast
import os
import shutil
from pathlib import Path

import pytest
from commands import tune, tune_json
from folders import ROOT
from kernels import searched

from tunefleet.workloads.languages import BUILT_IN

WORKLOAD = """
arguments = [
    { name = "x", type = "float", shape = [1000] },
    { name = "y", type = "float", shape = [1000], access = "out" },
]
kernel = { source = "double.formula", function = "double" }
space.parameters.V = ["2 * x", "x + x", "3 * x", "x +", "x; x[0] = 1", "x; __import__('os').abort()"]
"""


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Installs formula.py as a package's entry points would."""
    site = tmp_path / "site"
    (metadata := site / "formula-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: formula\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[tunefleet.backends]\nformula = formula:FORMULA\nlacking = formula:LACKING\n"
    )
    shutil.copy(Path(__file__).with_name("formula.py"), site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    Path("double.formula").write_text("y[:] = {V}")
    Path("double.toml").write_text(WORKLOAD)


@pytest.mark.slow
def test_a_plugged_in_language_is_tuned_checked_and_looked_up(plug_in):
    job = tune_json("submit", "double.toml", "--no-ray", "--workers", "1", "--strategy", "exhaustive")
    statuses = [row["status"] for row in searched(None, job["job"]).values()]
    assert statuses == ["ok", "ok", "wrong_result", "compile_error", "memory_error", "crashed"]
    choice = tune_json("best", "double.toml")
    assert (choice["language"], choice["device"], choice["exact"]) == ("formula", "Interpreter", True)
    assert choice["config"]["V"] in ("2 * x", "x + x")


def test_a_back_end_that_cannot_be_imported_says_what_to_install(plug_in):
    Path("double.formula").rename("double.lacking")
    Path("double.toml").write_text(WORKLOAD.replace(".formula", ".lacking"))
    message = tune("submit", "double.toml", "--no-ray", code=1).stderr
    assert "no Lacking device works here" in message
    assert "no_such_driver" in message
    assert "Buy the driver." in message


def test_an_unknown_language_is_refused_with_the_nearest(plug_in):
    Path("double.toml").write_text(WORKLOAD.replace("kernel = {", 'kernel = { language = "Formla",'))
    message = tune("space", "double.toml", code=2).stderr
    assert "kernel.language: there is no language 'formla'. Did you mean 'formula'?" in message


def names_a_language(node):
    """Whether code compares something that is called a language with a constant, or spells a name that is unique."""
    if isinstance(node, ast.Compare) and "language" in ast.unparse(node).lower():
        return any(isinstance(part, ast.Constant) and part.value in BUILT_IN for part in ast.walk(node))
    return isinstance(node, ast.Constant) and node.value in BUILT_IN.keys() - {"c", "python"}  # That is a format too.


def test_only_the_table_and_the_back_ends_name_a_language():
    # A T1 file's GlobalSizeType has values that are called after languages.
    allowed = {"workloads/languages.py", "workloads/readers/t1_kernel.py", "workloads/readers/t1_tables.py"}
    folders = ("api", "cli", "reports", "cluster", "devices", "storage", "workloads", "search", "core")
    naming = {
        str(path.relative_to(ROOT))
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        if any(map(names_a_language, ast.walk(ast.parse(path.read_text()))))
    }
    assert "workloads/languages.py" in naming
    assert not naming - allowed
