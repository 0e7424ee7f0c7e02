"""Jobs where Ray is missing, or is not the Ray that we know."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from clusters import assert_addresses_loopback_only, bare_machine, trace_job
from commands import PATIENCE_S, TUNE, searched, write_workload

from tunefleet.cluster.ray.environment import private_environment

SHORTCUTS = r"\b(start_api_server|start_monitor|start_log_monitor|get_dashboard_dependency_error)\b"
START = """
import pathlib, socket, ray
from tunefleet.cluster.ray.start import start_private_ray
servers = []
{stand_in}
start_private_ray(pathlib.Path.cwd())
"""


@pytest.fixture
def tune_without_ray(tmp_path):
    """Run tunefleet in an environment that has links to all installed packages but Ray."""
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.fullmatch(r"ray([-.].*)?", entry.name):
            (packages / entry.name).symlink_to(entry)
    python = tmp_path / "venv/bin/python"
    assert subprocess.run([python, "-c", "import ray"], capture_output=True).returncode == 1

    def run(*arguments, code=0):
        done = subprocess.run([python, *TUNE[1:], *arguments], capture_output=True, text=True, timeout=PATIENCE_S)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.slow
def test_no_ray_needs_no_ray(tune_without_ray, tmp_path):
    done = tune_without_ray("submit", write_workload(tmp_path, 2), "--workers=1", "--no-ray", "--json")
    assert json.loads(done.stdout)["studies"][0]["statuses"] == {"ok": 2}


@pytest.mark.parametrize("command", ["submit twice.toml", "devices --address=127.0.0.1:1"])
def test_what_needs_ray_says_that_it_is_missing(tune_without_ray, tmp_path, command):
    write_workload(tmp_path)
    stderr = tune_without_ray(*command.split(), code=1).stderr
    assert "Ray is not installed" in stderr and "--no-ray" in stderr


def link_ray_without_shortcuts(folder):
    """Make a Ray in which every private name that saves us time has changed."""
    copy = shutil.copytree(distribution("ray").locate_file("ray"), folder / "ray", copy_function=os.symlink)
    renamed = set()
    for file in copy.rglob("*.py"):
        text = file.read_text(errors="replace")
        if names := re.findall(SHORTCUTS, text):
            renamed.update(names)
            file.unlink()  # It is a link to the real one.
            file.write_text(re.sub(SHORTCUTS, r"\1_renamed", text))
    assert len(renamed) == 4


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_ray_without_our_shortcuts_runs_a_job_and_addresses_nothing_but_loopback(tmp_path):
    link_ray_without_shortcuts(tmp_path / "packages")
    with bare_machine() as env:
        env["PYTHONPATH"] = str(tmp_path / "packages")
        trace = trace_job(write_workload(tmp_path), env)
    assert "dashboard.py" in trace
    assert_addresses_loopback_only(trace)
    assert [row["status"] for row in searched()] == ["ok"]


def refusal_of(stand_in, tmp_path, inside=()):
    """Start a private Ray, parts of which `stand_in` replaces. Return the last line of the error."""
    command = [*inside, sys.executable, "-c", START.format(stand_in=stand_in)]
    env = private_environment(tmp_path, tmp_path)
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 1
    return done.stderr.splitlines()[-1]


def test_a_ray_that_would_take_an_outward_address_is_not_started(tmp_path):
    stand_in = "ray.util.get_node_ip_address = lambda: '192.0.2.1'; ray.init = None"
    assert re.search(r"TuneError: .* loopback.* 192\.0\.2\.1.* --no-ray", refusal_of(stand_in, tmp_path))


@pytest.mark.skipif(os.getuid() != 0, reason="needs root for a network namespace with no way out")
def test_a_ray_that_listens_on_every_address_is_refused(tmp_path):
    stand_in = "ray.init = lambda **_: servers.append(socket.create_server(('0.0.0.0', 0)))"
    refusal = refusal_of(stand_in, tmp_path, inside=["unshare", "--net"])
    assert re.search(r"TuneError: .* loopback.* 0\.0\.0\.0.* --no-ray", refusal)
