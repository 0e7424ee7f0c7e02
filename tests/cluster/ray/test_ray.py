import json
import os
import shutil
import signal
import socketserver
import threading
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas
import psutil
import pytest
from clusters import (
    ACTOR,
    CHILD,
    assert_addresses_loopback_only,
    bare_machine,
    is_loopback,
    listening_addresses,
    shorten_waits,
    trace_job,
)
from commands import Running, is_alive, searched, tune, tune_json, wait_for, write_workload

from tunefleet.cluster.ray.environment import private_environment
from tunefleet.devices.worker.probe import probe


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    if probe().cores < 2:
        pytest.skip("needs two cores")
    folder = tmp_path_factory.mktemp("ray")
    store, workload = folder / "tune-results", write_workload(folder, cold=True)
    with (
        bare_machine() as env,
        Running("submit", workload, "--budget=9", "--workers=2", "--device=cpu", "--json", env=env, cwd=folder) as run,
    ):
        run.until(lambda: len({row["worker"] for row in searched(store)}) == 2)
        # An audit may have begun, whose further child borrows all the job's cores.
        affinities = [
            min((set(child.cpu_affinity()) for child in actor.children() if CHILD in child.cmdline()), key=len)
            for actor in run.descendants(ACTOR)
        ]
        listeners = listening_addresses(run.descendants())
        (raylet,) = run.descendants("raylet/raylet")
        servers = sorted(process.name() for process in raylet.parent().children())
        raylet_command = " ".join(raylet.cmdline())
        result = json.loads(run.finish().stdout)
        return SimpleNamespace(
            store=store,
            result=result,
            affinities=affinities,
            listeners=listeners,
            servers=servers,
            raylet_command=raylet_command,
            survivors=run.survivors(),
            litter=os.listdir(env["HOME"]) + os.listdir(env["TMPDIR"]),
        )


def test_a_job_on_ray(job):
    """One test, since every test process that asks for the job runs it again."""
    (study,) = job.result["studies"]
    assert (job.result["state"], study["trials"], study["statuses"]) == ("finished", 9, {"ok": 9})
    assert study["best"]["final"]
    assert len({row["config"] for row in searched(job.store)}) == 9

    first, second = job.affinities
    assert first and second and not first & second
    assert job.listeners and all(map(is_loopback, job.listeners))
    assert (job.survivors, job.litter) == ([], [])

    # If either of these fails, `skip_needless_processes` has lost its effect on this Ray.
    assert job.servers == ["gcs_server", "raylet"]
    assert "--minimal" in job.raylet_command

    for table in ("trials", "winners", "jobs"):
        frame = pandas.read_parquet(job.store / table)
        assert set(frame["job"]) == {job.result["job"]}
        assert duckdb.sql(f"select count(*) from '{job.store}/{table}/**/*.parquet'").fetchall() == [(len(frame),)]


def test_ray_gets_a_private_environment_whatever_the_user_has_set(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    env = private_environment(tmp_path, tmp_path)
    assert "RAY_ADDRESS" not in env
    assert env["RAY_USAGE_STATS_ENABLED"] == env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert Path(env["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}"
    assert env["RAY_AUTH_TOKEN"] != private_environment(tmp_path, tmp_path)["RAY_AUTH_TOKEN"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_ray_addresses_nothing_but_loopback(tmp_path):
    with bare_machine() as env:
        assert_addresses_loopback_only(trace_job(write_workload(tmp_path), env))


@pytest.mark.slow
def test_sigkill_leaves_nothing_behind(tmp_path):
    with bare_machine() as env, Running("submit", write_workload(tmp_path), "--workers=1", env=env) as run:
        run.until(searched)
        assert run.descendants("raylet") and os.listdir(env["TMPDIR"])
        run.process.kill()
        wait_for(lambda: not run.survivors())
        assert os.listdir(env["TMPDIR"]) == []


@pytest.mark.slow
def test_ctrl_c_while_ray_starts(tmp_path):
    with bare_machine() as env, Running("submit", write_workload(tmp_path), env=env) as run:
        run.until(lambda: run.descendants("gcs_server"))
        run.process.send_signal(signal.SIGINT)
        run.finish(130)
        wait_for(lambda: not run.survivors() and not os.listdir(env["TMPDIR"]))


def is_spinning(process):
    """PoCL runs kernels on threads of its own, which do little else."""
    try:
        return any(thread.id != process.pid and thread.user_time > 0.3 for thread in process.threads())
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_an_actor_is_killed_while_its_child_spins(tmp_path, monkeypatch):
    shorten_waits(monkeypatch, only_actors=True)
    # The first config spins: a later one would be pruned after a second.
    workload = write_workload(tmp_path, 3, "while (V == 0) ((volatile __global float *)y)[i] = 0;")
    with Running("submit", workload, "--workers=1", "--strategy=exhaustive", "--timeout=3") as run:
        (actor,) = run.until(lambda: run.descendants(ACTOR))
        (child,) = run.until(lambda: [child for child in actor.children() if is_spinning(child)])
        actor.kill()
        wait_for(lambda: not is_alive(child))
        assert "died and is being replaced" in run.finish().stderr
    assert sorted((json.loads(row["config"])["V"], row["status"]) for row in searched()) == [
        (0, "timeout"),
        (1, "ok"),
        (2, "ok"),
    ]


def test_a_machine_that_is_not_let_into_a_cluster_is_told_of_the_jobs_url(monkeypatch):
    class Head(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(bytes(9))  # It greets as gRPC does, and never answers.

    shorten_waits(monkeypatch, join_s=0.5)
    with socketserver.TCPServer(("127.0.0.1", 0), Head) as head:
        threading.Thread(target=head.handle_request, daemon=True).start()
        stderr = tune("devices", f"--address=127.0.0.1:{head.server_address[1]}", code=2).stderr
    assert "not one of that cluster's nodes" in stderr and "http://127.0.0.1:8265" in stderr


@pytest.mark.slow
def test_doctor_starts_an_actor():
    findings = tune_json("doctor")["findings"]
    assert [each["level"] for each in findings if each["subject"] == "Ray"] == ["ok"]
