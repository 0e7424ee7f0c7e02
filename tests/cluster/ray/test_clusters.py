"""Jobs on a head and workers that are real Ray nodes. Each test is a story, since a cluster is slow to start."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gpus
import kernels
import pytest
from clusters import ACTOR, CHILD, is_loopback, listening_addresses, shorten_waits
from commands import Running, searched, tune, tune_here_json, tune_json, wait_for, write_workload
from programs import write_script

import tunefleet
from tunefleet.storage.jobs import find_job, job_table
from tunefleet.storage.store import Store

pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")]


def assert_whole(count, store="tune-results"):
    rows = searched(store)
    assert len({(row["study"], row["config"]) for row in rows}) == len(rows) == count
    assert {row["status"] for row in rows} == {"ok"}
    return rows


def only_oclgrind(folder):
    """Return the environment of a node whose only OpenCL driver is Oclgrind."""
    libraries = list(Path("/usr/lib").rglob("liboclgrind-rt-icd.so"))
    if not libraries:
        pytest.skip("needs oclgrind")
    (folder / "oclgrind.icd").write_text(str(libraries[0]))
    return {"OCL_ICD_VENDORS": str(folder / "oclgrind.icd")}


def assert_bad_tokens_and_addresses_are_refused(cluster):
    def refusal(address, **token):
        without_token = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_TOKEN"}
        return tune("devices", f"--address={address}", code=2, env=without_token | token).stderr

    for address in (cluster.url, cluster.address):
        assert "needs a token" in refusal(address)
        stderr = refusal(address, RAY_AUTH_TOKEN="f" * 32)
        assert "refuses the token" in stderr and "f" * 32 not in stderr
    assert "no Ray head answers" in tune("devices", "--address", cluster.url.removeprefix("http://"), code=2).stderr
    assert "no Ray Jobs server" in tune("devices", f"--address=http://{cluster.address}", code=2).stderr


def test_a_job_is_handed_over_followed_from_elsewhere_cancelled_and_resumed(new_cluster, token, tmp_path):
    cluster = new_cluster()
    cluster.add("--label=zone=a")
    cluster.add("--label=zone=b", **only_oclgrind(tmp_path))
    url = f"--address={cluster.url}"
    listed = [each for each in tune_json("devices", url) if each["language"] == "opencl"]
    assert {(each["labels"]["zone"], each["driver"][:4], each["workers"]) for each in listed} == {
        ("a", "PoCL", 1),
        ("b", "Oclg", 1),
    }

    workload = write_workload(tmp_path, 10**5)
    assert "no device matches" in tune("submit", workload, url, "--device=zone=c", code=2).stderr
    done = tune("submit", workload, url, "--detach", "--budget=all", "--strategy=random", "--time=10m")
    job = done.stdout.strip()
    assert re.search(r"Results go to \S+tune-results on this machine", done.stderr)
    for path in tmp_path.glob("twice.*"):
        path.unlink()
    refused, running = tune_here_json("jobs", url, "--store=elsewhere")
    assert (refused["state"], running["state"], running["job"]) == ("failed", "running", job)
    wait_for(lambda: [study.trials > 1 for study in tunefleet.status(job).studies] == [True, True])

    cancelled = tune_here_json("cancel", job[-6:], url, "--store=elsewhere")
    kept = sum(study["trials"] for study in cancelled["studies"])
    assert cancelled["state"] == "cancelled" and kept
    assert tune_json("status")["state"] == "cancelled"
    assert_whole(kept)

    on_head = Store(Path(os.environ["TUNE_HEAD_STORE"], job))
    record = find_job(on_head, job)
    record.settings["time_s"] = record.extra.searched_s + 5  # So that the resumed search is short.
    on_head.write("jobs", job, job_table(record))
    tune("resume", "--detach")
    # While the job uses up its time:
    listeners = listening_addresses(process for node in cluster.nodes for process in node.members())
    assert listeners and all(map(is_loopback, listeners))
    assert_bad_tokens_and_addresses_are_refused(cluster)
    result = tune_json("status", "--watch")
    assert {study["device_class"].split(" | ")[1][:4] for study in result["studies"] if study["best"]["final"]} == {
        "PoCL",
        "Oclg",
    }
    assert len({row["node"] for row in assert_whole(len(searched()))}) == 2
    log = tune("logs").stdout
    assert log.count(" search V=") == len(searched()) and log.count(" winner ") == 2
    assert token not in log + json.dumps([Store().rows(table) for table in ("jobs", "trials")], default=repr)


def test_a_job_through_the_jobs_api_writes_to_a_shared_store(minio, new_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_POWERCAP_DIR", str(tmp_path / "no-counters"))
    cluster = new_cluster()
    cluster.add()
    workload = write_workload(tmp_path, 3)
    where = ("--address", cluster.url, "--store=s3://results/a")
    done = tune("submit", workload, *where)
    assert "Results go to the shared store s3://results/a" in done.stderr and "Winner" in done.stdout
    assert_whole(3, "s3://results/a")
    assert (
        tune_json("status", Store("s3://results/a").rows("jobs")[0]["job"], "--address", cluster.url)["store"]
        == "s3://results/a"
    )
    assert not Path("tune-results").exists()

    tune("submit", workload, "--minimise=energy_j", *where, code=1)
    refused = tune_json("jobs", *where)[-1]["job"]
    assert "energy" in tune("status", refused, *where, code=1).stderr


def test_nodes_join_die_and_freeze_and_then_the_head_is_lost(new_cluster, tmp_path, monkeypatch):
    shorten_waits(monkeypatch, actor_silence_s=4, head_silence_s=6)
    cluster = new_cluster(jobs=False)
    first = cluster.add()

    def workers():
        return {row["worker"] for row in searched()}

    with Running("submit", write_workload(tmp_path, 10**5), "--budget=all", "--address", cluster.address) as run:
        run.until(searched)
        second = cluster.add()
        run.until(lambda: len(workers()) >= 2)
        pinned = [{cpu for child in node.members(CHILD) for cpu in child.cpu_affinity()} for node in (first, second)]
        assert all(pinned) and not pinned[0] & pinned[1]
        first.kill()
        second.signal(signal.SIGSTOP)
        run.until(lambda: "did not answer" in " ".join(tunefleet.status().notices))
        known = workers()
        second.signal(signal.SIGCONT)
        run.until(lambda: workers() - known)
        cluster.head.kill()
        second.kill()
        stderr = run.finish(1).stderr
    assert "does not answer" in stderr and "tune resume" in stderr
    assert_whole(before := len(searched()))
    with Running("resume", "--no-ray") as run:
        run.until(lambda: len(searched()) > before)
        assert tune_json("cancel")["state"] == "cancelled"
        run.finish(130)
    assert_whole(len(searched()))


@pytest.mark.parametrize("ray", ["private", "cluster"])
def test_large_arguments_reach_an_actor_and_leave_no_files(new_cluster, tmp_path, monkeypatch, ray):
    options = []
    if ray == "cluster":
        cluster = new_cluster(jobs=False)
        cluster.add()
        options = ["--address", cluster.address]
    shorten_waits(monkeypatch, only_actors=True)
    bodies = {"GOOD": kernels.GOOD, "ONE_IS_OFF": f"{kernels.GOOD} y[n - 2] += 0.01f;"}
    path = kernels.write_workload(tmp_path, bodies, "c")
    path.write_text(path.read_text().replace("n = 1000", "n = 2_200_001"))
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    tune("submit", path, "--workers=1", *options, env=os.environ | {"TMPDIR": str(temporary)})
    assert sorted(row["status"] for row in searched()) == ["ok", "wrong_result"]
    assert len(Store(None).rows("winners")) == 1
    wait_for(lambda: not list(temporary.rglob("*.npy")))


def test_each_actor_takes_the_gpu_that_ray_granted_and_two_jobs_never_share_one(new_cluster, tmp_path, monkeypatch):
    shorten_waits(monkeypatch, usual_start_s=5)
    cluster = new_cluster(jobs=False)
    node = cluster.add("--gpus=2", "--cpus=0", TUNE_LOGICAL_GPUS="3")
    command = ("submit", write_workload(tmp_path, 10**5), "--address", cluster.address, "--budget=all")

    def masks():
        return sorted(child.environ()["CUDA_VISIBLE_DEVICES"] for child in node.members(CHILD))

    with Running(*command, "--device=logical-1", "--store=first") as first:
        first.until(lambda: searched("first"))
        assert masks() == ["1"]
        with Running(*command) as second:
            second.until(lambda: searched() and "in use by another job" in " ".join(tunefleet.status().notices))
            assert masks() == ["0", "1"] and len({row["worker"] for row in searched()}) == 1
            first.process.kill()
            second.until(lambda: len({row["worker"] for row in searched()}) == 2)
            assert masks() == ["0", "1"]
    assert {(row["device"], row["study"]) for row in searched()} == {("Logical GPU", searched()[0]["study"])}
    wait_for(lambda: not node.members(ACTOR))


def test_a_config_that_takes_down_its_actor_is_blamed_and_its_neighbours_are_not(monkeypatch):
    shorten_waits(monkeypatch, only_actors=True)
    Path("killer.c").write_text("""
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        static int parent_of(int pid) {
            char path[64];
            sprintf(path, "/proc/%d/stat", pid);
            return fscanf(fopen(path, "r"), "%*d %*s %*c %d", &pid) == 1 ? pid : getpid();
        }
        void run(int *y) { *y = 1; if (V == 4) kill(parent_of(parent_of(getppid())), SIGKILL), pause(); }""")
    Path("killer.toml").write_text("""
        kernel = { source = "killer.c", function = "run" }
        space.parameters.V = "range(8)"
        arguments = [{ name = "y", type = "int", shape = [1], access = "out" }]""")
    (study,) = tune_json("submit", "killer.toml", "--workers=1", "--strategy=exhaustive")["studies"]
    assert study["statuses"] == {"ok": 7, "crashed": 1} and study["failures"][0]["config"] == {"V": 4}


@pytest.mark.skipif(not shutil.which("ip") or os.getuid() != 0, reason="needs root and iproute2")
def test_a_node_in_another_network_namespace_is_cut_off_and_returns(token, tmp_path, monkeypatch):
    shorten_waits(monkeypatch, actor_silence_s=4, job_silence_s=8)
    script = [sys.executable, Path(__file__).with_name("partition.py"), write_workload(tmp_path, 10**5)]
    done = subprocess.run(["unshare", "--net", *script], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len({row["worker"] for row in assert_whole(len(searched()))}) >= 3


@gpus.needs_standin
def test_a_cuda_job_on_two_gpu_nodes(new_cluster, cuda, tmp_path):
    cluster = new_cluster(jobs=False)
    # Both nodes are on this host and share its locks, so each is given another of its GPUs.
    for gpu in "01":
        cluster.add("--gpus=1", "--cpus=0", STANDIN_GPUS="2", CUDA_VISIBLE_DEVICES=gpu)
    bodies = {f"V{number}": f"{kernels.GOOD} if (n < 0) *y = {number};" for number in range(12)}
    path = kernels.write_workload(tmp_path, bodies | {"NULL_WRITE": kernels.BODIES["NULL_WRITE"]}, "cuda")
    path.write_text(path.read_text().replace("parameters = {", "parameters = { UNUSED = [0, 1, 2, 3],"))
    job = tunefleet.submit(path, address=cluster.address, strategy="exhaustive")
    assert job.studies[0].statuses == {"ok": 48, "memory_error": 4}
    rows = Store().rows("trials", phase="search", status="ok")
    assert len({row["node"] for row in rows}) == 2
    timers = {row["config"]: row["node"] for row in rows}
    twins = [(row["node"], json.loads(row["extra"]).get("twin_of")) for row in rows]
    assert any(timers[json.dumps(of, sort_keys=True)] != node for node, of in twins if of), "nodes share their times"
    assert job.studies[0].best.final


def test_a_command_travels_to_a_cluster_and_sees_only_the_gpu_that_ray_granted(new_cluster):
    cluster = new_cluster()
    cluster.add("--gpus=2", TUNE_LOGICAL_GPUS="2")
    write_script("bench", "echo gpu $CUDA_VISIBLE_DEVICES took $((900 - 200 * $1))")
    options = ["-p", "T=1..3", "--expect", "gpu 1 ", "--metric", r"time_ms=took (\S+)", "--device=logical-1", "--json"]
    job = json.loads(tune("command", *options, f"--address={cluster.url}", "--", "./bench", "{T}").stdout)
    assert job["studies"][0]["best"]["config"] == {"T": 3}
    assert_whole(3)
