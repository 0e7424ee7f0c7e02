import contextlib
import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas
import psutil
import pytest
from clusters import ACTOR, CHILD
from commands import PATIENCE_S, TUNE, Running, is_alive, searched, tune_json, wait_for, write_workload

from tunefleet.cluster.ray.environment import private_environment
from tunefleet.devices.worker.probe import probe


@contextlib.contextmanager
def bare_machine():
    """Yield an environment with an empty home and temporary folder, and none of a sandbox's settings for Ray."""
    # pytest's own folders are too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "XDG_", "AWS_"))}
        yield kept | {"HOME": home, "TMPDIR": temporary}


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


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
        affinities = [
            {cpu for child in actor.children() if CHILD in child.cmdline() for cpu in child.cpu_affinity()}
            for actor in run.descendants(ACTOR)
        ]
        listeners = []
        for process in run.descendants():
            with contextlib.suppress(psutil.Error):
                listeners += [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"]
        result = json.loads(run.finish().stdout)
        return SimpleNamespace(
            store=store,
            result=result,
            affinities=affinities,
            listeners=listeners,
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
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-s", "64", "-o", "trace"]
    with bare_machine() as env:
        command = [*trace, *TUNE, "submit", write_workload(tmp_path), "--budget=1"]
        subprocess.run(command, env=env, check=True, timeout=PATIENCE_S)
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', Path("trace").read_text()))
    assert addresses and all(map(is_loopback, addresses)), addresses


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


@pytest.mark.slow
def test_an_actor_is_killed_while_its_child_spins(tmp_path):
    # The first config spins: a later one would be pruned after a second.
    workload = write_workload(tmp_path, 3, "while (V == 0) ((volatile __global float *)y)[i] = 0;")
    with Running("submit", workload, "--workers=1", "--strategy=exhaustive", "--timeout=10") as run:
        (actor,) = run.until(lambda: run.descendants(ACTOR))
        (child,) = run.until(lambda: [each for each in actor.children() if each.cpu_times().user > 2])
        actor.kill()
        wait_for(lambda: not is_alive(child))
        assert "died and is being replaced" in run.finish().stderr
    assert sorted((json.loads(row["config"])["V"], row["status"]) for row in searched()) == [
        (0, "timeout"),
        (1, "ok"),
        (2, "ok"),
    ]


@pytest.mark.slow
def test_doctor_starts_an_actor():
    findings = tune_json("doctor")["findings"]
    assert [each["level"] for each in findings if each["subject"] == "Ray"] == ["ok"]
