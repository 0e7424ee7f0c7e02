import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from folders import ROOT

pytestmark = pytest.mark.slow

PACKAGE = ("api", "cli", "reports", "cluster", "devices", "storage", "workloads", "search", "core", "backends")


def run(*command, code=0):
    env = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def copy(tmp_path):
    for folder in PACKAGE:
        shutil.copytree(ROOT / folder, tmp_path / "copy" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "copy")
    return tmp_path / "copy"


def test_the_wheel_runs_a_job_outside_the_checkout(copy, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", "dist", copy)
    shutil.rmtree(copy)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    (wheel,) = Path("dist").glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-deps", "--no-index", wheel)
    # A folder that a .pth file names has its own .pth files ignored, so an editable install there stays out of sight.
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run("venv/bin/python", "-c", "import tunefleet; print(tunefleet.__file__)").startswith(str(packages))

    job = json.loads(run("venv/bin/tune", "submit", "gemm", "--problem=m=40,n=40,k=40", "--budget=3", "--json"))
    assert job["studies"][0]["statuses"] == {"ok": 3}
    assert "saxpy.toml" in run("venv/bin/tunefleet", "init")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("planted", "complaint"),
    [
        ('from tunefleet.core.errors import suggest\n\nNUMBER: int = suggest("a", [])\n', "Incompatible types"),
        ("from tunefleet.cli.output import say\n\nsay()\n", "is not allowed to import tunefleet.cli"),
    ],
    ids=["type error", "upward import"],
)
def test_lint_finds_a_planted_fault(copy, planted, complaint):
    if (ROOT / ".mypy_cache").exists():  # From nothing, mypy takes up to a minute.
        shutil.copytree(ROOT / ".mypy_cache", copy / ".mypy_cache")
    (copy / "storage" / "planted.py").write_text(planted)
    assert complaint in run(ROOT / "scripts" / "lint", copy, code=1)
