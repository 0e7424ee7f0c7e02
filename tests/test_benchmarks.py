"""The benchmarks reach into the package, and are too slow to run here. These keep them in step with it."""

import ast
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import gpus
import kernels
import pytest
from folders import ROOT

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
def test_what_a_script_imports_from_the_package_or_another_script_exists(script, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    ours = {"tunefleet", *(each.stem for each in BENCHMARKS.glob("*.py"))}
    missing = []
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in ours:
            module = importlib.import_module(node.module)
            missing += [f"{node.module}.{alias.name}" for alias in node.names if not hasattr(module, alias.name)]
    assert missing == []


@pytest.mark.slow
def test_the_scripts_that_drive_a_coordinator_or_a_worker_themselves_run(tmp_path):
    subprocess.run([sys.executable, "-c", SMALL_RUNS, tmp_path / "store"], cwd=BENCHMARKS, check=True)


def benchmark(script, *options):
    return subprocess.run([sys.executable, BENCHMARKS / script, *options], capture_output=True, text=True)


@pytest.mark.slow
@gpus.needs_standin
def test_no_speed_is_reported_from_the_stand_in(cuda):
    done = benchmark("gpu_speed.py", "reduce-cuda")
    assert done.returncode == 1
    assert done.stdout == ""
    assert "say nothing of speed" in done.stderr


def test_a_missed_target_is_marked_and_ends_in_failure(monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    targets = importlib.import_module("targets").Targets()
    targets.judge("Speed", 0.9, least=0.85)
    targets.judge("Time", 1.03, least=0.98, most=1.02)
    with pytest.raises(SystemExit, match=r"^Missed: Time$"):
        targets.exit_if_missed()
    assert capsys.readouterr().out.splitlines() == [
        "Speed: 0.900 (target: at least 0.85) met",
        "Time: 1.030 (target: 0.98 to 1.02) MISSED",
    ]


@pytest.mark.slow
@gpus.needs_standin
@pytest.mark.skipif((ROOT / ".whl").exists(), reason="the script would install another machine's wheels")
def test_the_acceptance_script_rehearses_its_benchmarks_and_shows_no_figure(cuda):
    command = [ROOT / "scripts/gpu-acceptance", "--rehearse", "out", "reduce", "peer"]
    done = subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Share of the copy's bandwidth: rehearsed" in done.stdout
    assert "GB/s" not in done.stdout
    assert re.findall(r"^ok +(\w+)", Path("out/summary").read_text(), re.MULTILINE) == ["reduce", "peer"]
    assert "GROUP_SIZE" in Path("out/reduce.csv").read_text()


@pytest.mark.slow
def test_builds_that_fail_are_not_timed(tmp_path):
    workload = kernels.write_workload(tmp_path, ["SYNTAX", "GOOD"], "cuda")
    done = benchmark("nvrtc_builds.py", workload, "--configs=2")
    if "two physical cores" in done.stderr:
        pytest.skip(done.stderr)
    assert done.returncode == 1
    assert "Only 1 of 2 configs were built" in done.stderr
    assert done.stdout == ""
