"""A job on one machine begins with local workers, and goes on with actors if it lasts."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from clusters import ACTOR, shorten_waits
from commands import Running, searched, write_workload

from tunefleet.cluster.ray.late import LateRay
from tunefleet.storage.store import Store

FIRST_LEASE = """
import json, sys
from tunefleet.cli.app import main
from tunefleet.cluster.pool.local import LocalTransport
from tunefleet.cluster.ray.transport import RayTransport
from tunefleet.devices.worker.child_process import ChildProcess
from tunefleet.search.messages import Lease

children, loaded = [], []
post, start = LocalTransport.post, ChildProcess.__init__

def noting_post(self, worker, message):
    if isinstance(message, Lease):
        loaded.append({"children": len(children), "modules": sorted({"ray", "scipy", "pandas"} & set(sys.modules))})
    post(self, worker, message)

LocalTransport.post = noting_post
ChildProcess.__init__ = lambda *arguments: children.append(start(*arguments))
RayTransport.__init__ = None
try:
    main()
finally:
    json.dump(loaded[0], open("first.json", "w"))
"""

NOTING_KERNEL = """
#include <stdio.h>
#include <unistd.h>
void run(int *y) {{
    static int launches;
    *y = 1;
    if (launches++) return;
    FILE *notes = fopen("{folder}/launched", "a");
    fprintf(notes, "%d\\n", V);
    fclose(notes);
    if (!access("{folder}/slow", F_OK)) usleep(500000);
}}
"""


@pytest.mark.slow
def test_a_short_job_measures_in_the_child_that_probed_and_loads_nothing_heavy_first(tmp_path):
    arguments = ["submit", write_workload(tmp_path, 2), "--workers=1", "--device=cpu"]
    subprocess.run([sys.executable, "-c", FIRST_LEASE, *arguments], check=True)
    assert json.loads(Path("first.json").read_text()) == {"children": 1, "modules": []}


def test_a_ray_whose_folder_cannot_be_made_does_not_end_the_job(monkeypatch):
    shorten_waits(monkeypatch, only_actors=False)
    monkeypatch.setattr("tunefleet.cluster.ray.transport._new_ray_folder", Mock(side_effect=OSError("disk full")))
    transport = LateRay(SimpleNamespace(news=None))
    transport.start_ray()
    assert transport.failure == "disk full" and not transport.is_up


@pytest.fixture
def long_job(tmp_path, monkeypatch):
    """Its trials are slow until the file `slow` is removed."""
    shorten_waits(monkeypatch, work_before_ray_s=0.5, work_worth_ray_s=1)
    Path("slow").touch()
    Path("k.c").write_text(NOTING_KERNEL.format(folder=tmp_path))
    Path("k.toml").write_text("""
        kernel = { source = "k.c", function = "run" }
        space.parameters.V = "range(120)"
        arguments = [{ name = "y", type = "int", shape = [1], access = "out" }]""")
    return "submit", "k.toml", "--budget=all", "--strategy=random", "--workers=1"


@pytest.mark.slow
def test_a_long_job_moves_to_an_actor_with_no_trial_lost_or_repeated_and_back_if_ray_dies(long_job):
    with Running(*long_job) as run:
        run.until(lambda: len({row["worker"] for row in searched()}) == 2)
        assert run.descendants(ACTOR)
        launched = Path("launched").read_text().split()
        (raylet,) = run.descendants("raylet/raylet")
        raylet.parent().kill()
        Path("slow").unlink()
        assert "goes on with local workers" in run.finish().stderr
    assert sorted(json.loads(row["config"])["V"] for row in searched()) == list(range(120))
    repeated = {value for value in launched if launched.count(value) > 1}
    assert repeated <= {"0"} | {
        str(json.loads(row["config"])["V"]) for row in Store(None).rows("trials", phase="control")
    }


@pytest.mark.slow
def test_a_ray_that_does_not_start_costs_the_job_nothing(long_job, tmp_path, monkeypatch):
    Path("packages/ray").mkdir(parents=True)
    Path("packages/ray/__init__.py").write_text("1 / 0")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    with Running(*long_job) as run:
        run.until(lambda: "Ray has failed: ZeroDivisionError" in str(Store(None).rows("jobs", ["extra"])))
        Path("slow").unlink()
        run.finish()
    assert len(searched()) == 120
