"""The benchmarks reach into the package, and are too slow to run here. These keep them in step with it."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"

SMALL_RUNS = """
import sys

import audit, measuring, scaling

assert audit.StudyState._audit

trials_per_s, busy_share = scaling.simulate(sys.argv[1], "random", trials=50, workers=4, mean_s=0.5)
assert trials_per_s > 0 and busy_share > 0

instance, device = measuring.instance_here("kernels/smooth.toml")
config = {"block_size_x": 8, "TILE": 1, "STRIDED": 0, "UNROLL": 0}
(time_ms,) = measuring.long_measurement(instance, device, [config], rounds=1)
assert time_ms > 0
"""


@pytest.mark.parametrize("script", sorted(BENCHMARKS.glob("*.py")), ids=lambda script: script.name)
def test_what_a_script_imports_from_the_package_exists(script):
    missing = []
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tunefleet"):
            module = importlib.import_module(node.module)
            missing += [f"{node.module}.{alias.name}" for alias in node.names if not hasattr(module, alias.name)]
    assert missing == []


def test_the_scripts_that_drive_a_coordinator_or_a_worker_themselves_run(tmp_path):
    subprocess.run([sys.executable, "-c", SMALL_RUNS, tmp_path / "store"], cwd=BENCHMARKS, check=True)
