import json
import os
import resource
import signal
from pathlib import Path

import pandas
import pytest
from commands import Running, searched, tune, tune_json, wait_for, write_workload

import tunefleet
from tunefleet.storage.jobs import read_jobs
from tunefleet.storage.store import Store


def states():
    return [record.state for record in read_jobs(Store())]


@pytest.mark.slow
def test_budget_is_exact_with_more_workers_than_cores(tmp_path):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    arguments = ("--budget=5", "--workers=4", "--device=cpu", "--no-ray")
    done = tune("submit", write_workload(tmp_path), *arguments, preexec_fn=lambda: os.sched_setaffinity(0, cpus))
    assert "warning: 4 workers share" in done.stderr
    assert len(searched()) == len({row["config"] for row in searched()}) == 5


@pytest.mark.slow
def test_each_problem_is_a_study_and_a_small_space_ends_the_search(tmp_path):
    job = tune_json("submit", write_workload(tmp_path, 2), "--problem", "n=32,64", "--no-ray")
    assert [(study["problem"]["n"], study["trials"]) for study in job["studies"]] == [(32, 2), (64, 2)]
    assert len(Store().rows("winners")) == 2


@pytest.mark.slow
def test_time_ends_the_search(tmp_path):
    job = tunefleet.submit(write_workload(tmp_path, cold=True), budget=None, time_s=1, workers=1, ray=False)
    assert job.state == "finished"
    assert 0 < job.studies[0].trials < 1000
    assert job.studies[0].best.final


@pytest.mark.slow
def test_stored_trials_are_built_on_until_an_edit(tmp_path):
    workload = write_workload(tmp_path)

    def submit(**options):
        job = tunefleet.submit(workload, budget=2, workers=1, ray=False, strategy="random", **options)
        configs = {row["config"] for row in searched() if row["job"] == job.job}
        assert len(configs) == 2
        return configs, job.studies[0].reused, " ".join(job.notices)

    first, _, _ = submit()
    second, reused, notices = submit()
    assert reused == 2 and not first & second and "building on 2" in notices
    assert submit(fresh=True)[:2] == (first, 0)
    write_workload(tmp_path, fault="// edited")
    configs, reused, notices = submit()
    assert (configs, reused) == (first, 0) and "stale" in notices


@pytest.mark.slow
def test_ctrl_c_shows_the_best_so_far(tmp_path):
    with Running("submit", write_workload(tmp_path), "--budget=all", "--no-ray") as run:
        run.until(searched)
        run.process.send_signal(signal.SIGINT)
        stdout = run.finish(130).stdout
        wait_for(lambda: not run.survivors())
    assert "Best so far: V=" in stdout and "Next: tune resume" in stdout
    assert states() == ["interrupted"]


@pytest.mark.slow
def test_a_killed_job_is_resumed_once_and_repeats_nothing(tmp_path):
    workload = write_workload(tmp_path, cold=True)
    with Running("submit", workload, "--budget=8", "--workers=1", "--no-ray") as run:
        run.until(searched)
    before = searched()
    assert states() == ["dead"] and len(before) < 8
    for path in tmp_path.glob("twice.*"):
        path.unlink()

    with Running("resume", "--json") as run:
        run.until(lambda: states() == ["running"])
        run.process.send_signal(signal.SIGSTOP)
        assert "still running" in tune("resume", code=2).stderr
        run.process.send_signal(signal.SIGCONT)
        job = json.loads(run.finish().stdout)
    after = searched()
    assert (job["state"], job["studies"][0]["trials"]) == ("finished", 8)
    assert len({row["config"] for row in after}) == len({row["trial"] for row in after}) == 8
    assert all(row in after for row in before)
    assert tunefleet.resume().state == "finished" and len(searched()) == 8


@pytest.mark.slow
def test_a_second_job_waits_for_the_core_and_says_so(tmp_path):
    cpu = min(os.sched_getaffinity(0))
    command = ("submit", write_workload(tmp_path), "--device=cpu", "--no-ray")
    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, [cpu])}
    with Running(*command, "--budget=all", "--store=first", **one_core) as first:
        first.until(lambda: searched("first"))
        with Running(*command, "--budget=1", **one_core) as second:
            second.until(lambda: states() and "in use by another job" in " ".join(tunefleet.status().notices))
            assert searched() == []
            first.process.kill()
            assert "in use by another job" in second.finish().stderr
    assert len(searched()) == 1


@pytest.mark.slow
def test_a_full_disk_stops_the_job_and_leaves_the_store_readable(tmp_path):
    with Running("submit", write_workload(tmp_path), "--budget=all", "--workers=1", "--no-ray") as run:
        stored = run.until(searched)
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
        stderr = run.finish(1).stderr
    assert "the store tune-results cannot be written: File too large" in stderr
    assert f"tune resume {stored[0]['job']}" in stderr
    assert len(pandas.read_parquet("tune-results/trials")) >= len(stored)
    assert len(pandas.read_parquet("tune-results/jobs")) == 1
    assert os.listdir("tune-results/.tmp") == []


def test_an_unwritable_store_is_named(tmp_path):
    Path("file").touch()  # Permissions would not stop root.
    done = tune("submit", write_workload(tmp_path), "--store=file/store", code=1)
    assert "the store file/store cannot be written" in done.stderr
