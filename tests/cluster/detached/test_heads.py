"""Jobs behind the Jobs URL of a real head. Each test is a story, since a head is slow to start."""

import contextlib
import os
import shutil
import socket
import threading
from pathlib import Path

import kernels
import pytest
from commands import Running, searched, tune_here, tune_here_json, wait_for

import tunefleet
from tunefleet.cluster.detached.jobs_api import JobsApi
from tunefleet.storage.jobs import find_job
from tunefleet.storage.store import Store

pytestmark = pytest.mark.slow

SECRET = "nobody_else_may_read_this"
OPTIONS = ("--strategy=exhaustive", "--workers=1", "--timeout=600")


class Tunnel:
    """Passes connections on to a server, as SSH would. `carried` counts the bytes that come back."""

    def __init__(self, url):
        self.is_up = True
        self.carried = 0
        self._port = int(url.rpartition(":")[2])
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._server.accept()[0]
                try:
                    behind = socket.create_connection(("127.0.0.1", self._port))
                except ConnectionRefusedError:
                    client.close()
                    continue
                for way in ((client, behind, False), (behind, client, True)):
                    threading.Thread(target=self._pump, args=way, daemon=True).start()

    def _pump(self, source, target, is_answer):
        with contextlib.suppress(OSError), source:
            while (data := source.recv(1 << 16)) and self.is_up:
                self.carried += is_answer * len(data)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()


def write_gated(folder, configs=12, gate=8):
    """Write a workload whose job stops at one config, until there is a file named `go`. Its source is private."""
    wait = f'int access(const char *, int), usleep(unsigned); while (access("{folder}/go", 0)) usleep(50000);'
    bodies = {f"V{number}": f"{kernels.GOOD} if (n < 0) *y = {number}; /* {SECRET} */" for number in range(configs)}
    for number in range(gate):  # These are wrong, since a best time would have the config that waits pruned.
        bodies[f"V{number}"] += f" *y = {1000 + number};"
    bodies[f"V{gate}"] += wait
    path = kernels.write_workload(folder, bodies, "c")
    for source in folder.glob("*.c"):
        source.chmod(0o600)
    return path


def on_head(job):
    return Store(Path(os.environ["TUNE_HEAD_STORE"], job))


def all_rows(store, job):
    trials = store.read("trials", job=job).sort_by([("finished_at", "ascending"), ("trial", "ascending")])
    return trials.to_pylist() + store.rows("winners", job=job)


def running_on(cluster):
    return [each.run for each in JobsApi(cluster.url).submissions() if not each.ending]


def has_secret(folder):
    return any(SECRET.encode() in path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_new_heads_serve_and_resume_what_a_killed_head_had_measured(new_cluster, tmp_path, monkeypatch):
    def new_head():
        cluster = new_cluster()
        monkeypatch.setenv("TUNE_ADDRESS", cluster.url)
        return cluster

    cluster = new_head()
    cluster.add()
    job = tune_here("submit", write_gated(tmp_path), *OPTIONS, "--detach", "--label=run=nightly").stdout.strip()
    shutil.copytree("tune-results", "stale")
    wait_for(lambda: searched(on_head(job).location))
    cluster.close()
    measured = all_rows(on_head(job), job)
    assert len(Store().rows("trials")) < len(measured) and tunefleet.status().state == "unreachable"

    cluster = new_head()
    cluster.add()
    assert tunefleet.status().state == "dead" and all_rows(Store(), job) == measured
    for store in ("listed", "asked"):
        shutil.copytree("tune-results", store)
    Path("go").touch()
    tune_here("resume", "--detach")
    wait_for(lambda: not running_on(cluster))
    cluster.close()
    measured = all_rows(on_head(job), job)
    assert not Store().rows("winners")

    new_head()
    for store in ("tune-results", "elsewhere"):
        assert [each["job"] for each in tune_here_json("jobs", "--label=run=nightly", "--store", store)] == [job]
    assert [(each["state"], each["trials"], each["winners"]) for each in tune_here_json("jobs")] == [
        ("finished", 12, 1)
    ]
    assert len({row["config"] for row in searched()}) == 12
    assert tunefleet.resume(store="stale").state == "finished"
    assert tune_here_json("jobs", "--store=listed")[0]["state"] == tunefleet.status(store="asked").state == "finished"
    log = tune_here("logs", job[-6:], "--store=new").stdout
    assert (log.count(" search "), log.count(" winner ")) == (12, 1)
    for store in ("tune-results", "stale", "listed", "asked", "new"):
        assert all_rows(Store(store), job) == measured
    assert has_secret("tune-results") and not has_secret("new")
    assert Path(on_head(job).location).stat().st_mode & 0o077 == 0

    monkeypatch.setenv("LOGNAME", "another-user")
    monkeypatch.setenv("TUNE_STORE", "theirs")
    assert tunefleet.status(job).studies[0].best.final and not Path("theirs").exists()


def test_a_job_behind_a_tunnel_that_drops_runs_once_and_is_cancelled_later(new_cluster, tmp_path, monkeypatch):
    cluster = new_cluster()
    cluster.add()
    workload = write_gated(tmp_path)
    with contextlib.closing(Tunnel(cluster.url)) as tunnel:
        job = tune_here("submit", workload, *OPTIONS, "--detach", "--address", tunnel.url).stdout.strip()
        wait_for(lambda: tunefleet.status().studies and searched())

        def a_look_costs_far_less_than_the_log():
            tunnel.carried = 0
            assert tunefleet.status().state == "running"
            return tunnel.carried < len(JobsApi(cluster.url).log(find_job(Store(), job).run)) / 3

        wait_for(a_look_costs_far_less_than_the_log)

        theirs = tunefleet.submit(
            workload, address=cluster.url, store="theirs", detach=True, timeout_s=600, labels={"by": "them"}
        ).job
        monkeypatch.setenv("TUNE_ADDRESS", cluster.url)
        assert (tunefleet.cancel().job, tunefleet.status(store="theirs").state) == (job, "running")
        assert tunefleet.cancel(store="theirs").state == "cancelled"
        assert [each["job"] for each in tune_here_json("jobs")] == [job, theirs]
        assert [each["job"] for each in tune_here_json("jobs", "--label=by=them")] == [theirs]
        assert {row["job"] for table in ("jobs", "trials") for row in Store().rows(table)} == {job}
        monkeypatch.delenv("TUNE_ADDRESS")

        # From here on, this is another machine than the head.
        monkeypatch.setenv("TUNE_LOCK_DIR", str(tmp_path / "locks"))
        shutil.copytree("tune-results", "copy")
        resume = ("resume", "--detach", "--address")
        other_spelling = tunnel.url.replace("127.0.0.1", "localhost")
        with Running(*resume, tunnel.url) as first, Running(*resume, other_spelling) as second:
            assert sorted([first.process.wait(), second.process.wait()]) == [0, 2]
        assert "still running" in tune_here("resume", "--no-ray", "--store=copy", code=2).stderr
        (run,) = running_on(cluster)

        tunnel.is_up = False
        assert tunefleet.status().state == "unreachable"
        assert "--force" in tune_here("resume", "--no-ray", code=1).stderr
        tune_here("resume", "--no-ray", "--force", "--detach")
        tunnel.is_up = True
        cancelled = tune_here("cancel")
        assert f"Its run {run} was still going" in cancelled.stderr and "cancelled after" in cancelled.stdout
    assert not running_on(cluster) and not find_job(Store(), job).extra.abandoned
    ours = all_rows(Store(), job)
    assert all(ours.count(row) == 1 for row in all_rows(on_head(job), job))


def test_a_head_that_keeps_nothing_refuses_a_detached_job_and_runs_one_that_is_followed(
    new_cluster, tmp_path, monkeypatch
):
    monkeypatch.setenv("TUNE_HEAD_STORE", "")
    cluster = new_cluster()
    cluster.add()
    command = ("submit", kernels.write_workload(tmp_path, {"GOOD": kernels.GOOD}, "c"), "--address", cluster.url)
    refusal = tune_here(*command, "--detach", code=2).stderr
    assert all(way in refusal for way in ("TUNE_HEAD_STORE", "--store s3://", "Leave out --detach"))
    assert not Store().rows("jobs")
    assert tune_here_json(*command)["studies"][0]["best"]["final"]


def test_a_job_whose_shared_store_is_away_is_not_dead_can_be_ended_and_loses_nothing(
    minio, new_cluster, tmp_path, monkeypatch
):
    with contextlib.closing(Tunnel(minio.environment["AWS_ENDPOINT_URL"])) as heads_way:
        with monkeypatch.context() as of_head:
            of_head.setenv("AWS_ENDPOINT_URL", heads_way.url)
            cluster = new_cluster()
        cluster.add()
        monkeypatch.setenv("TUNE_STORE", "s3://results/team")
        workload = write_gated(tmp_path)
        job = tunefleet.submit(workload, address=cluster.url, detach=True, strategy="exhaustive", timeout_s=600).job

        heads_way.is_up = False
        wait_for(lambda: "cannot reach the store" in "".join(tunefleet.status().notices))
        assert tunefleet.status().state == tune_here_json("jobs")[0]["state"] == "running"
        assert "still running" in tune_here("resume", "--no-ray", code=2).stderr

        minio.server.kill()
        assert "has been asked to end" in tune_here("cancel", job, "--address", cluster.url, code=1).stderr
        wait_for(lambda: not running_on(cluster))
        minio.start()
        ended = tunefleet.status()
        assert ended.state == "cancelled" and "They are kept in" in ended.message

        heads_way.is_up = True
        Path("go").touch()
        assert tunefleet.resume().studies[0].best.final
    assert len({row["config"] for row in searched("s3://results/team")}) == len(searched("s3://results/team")) == 12
