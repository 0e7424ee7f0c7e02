"""Which job a command means, and that it gets one run, where no cluster answers."""

import shutil
from datetime import timedelta

import pytest
from clusters import free_port
from commands import searched, tune_here, tune_here_json
from stores import by_size, pretend, pretend_cluster, write_tiled

import tunefleet
from tunefleet.cluster.detached.resuming import turn_to_resume
from tunefleet.storage import jobs
from tunefleet.storage.jobs import find_job, job_table
from tunefleet.storage.store import Store


def interrupt(progress):
    raise KeyboardInterrupt


@pytest.fixture
def job(tmp_path):
    result = pretend(write_tiled(tmp_path), by_size, on_progress=interrupt)
    assert result.state == "interrupted"
    return result.job


def resume(**options):
    with pretend_cluster(["alpha"], by_size):
        return tunefleet.resume(**options)


def rewrite(job, **extra):
    record = find_job(Store(), job)
    if extra.get("mirrored"):
        record.state = "running"
        record.finished_at = None
    record.extra = record.extra.model_copy(update=extra)
    Store().write("jobs", job, job_table(record))


@pytest.mark.parametrize("command", ["status", "logs", "cancel", "resume"])
def test_no_id_never_means_a_job_of_the_cluster(command, monkeypatch):
    monkeypatch.setenv("TUNE_ADDRESS", f"http://127.0.0.1:{free_port()}")
    assert "the store tune-results has no jobs" in tune_here(command, code=2).stderr


def test_no_id_passes_over_a_job_that_was_only_fetched_and_an_empty_id_means_none(job, tmp_path):
    fetched = pretend(tmp_path / "tiled.toml", by_size).job
    rewrite(fetched, fetched=True)
    assert tunefleet.status().job == tunefleet.cancel().job == job
    rewrite(job, fetched=True)
    assert tunefleet.status().job == fetched
    for change in (tunefleet.cancel, tunefleet.resume):
        with pytest.raises(tunefleet.InputError, match="Give an id"):
            change()
        with pytest.raises(tunefleet.InputError, match="id is empty"):
            change("")


def test_no_id_never_ends_or_resumes_another_users_job_in_a_shared_store(job, monkeypatch):
    monkeypatch.setenv("LOGNAME", "another-user")
    assert tunefleet.status().job == job
    for change in (tunefleet.cancel, resume):
        with pytest.raises(tunefleet.InputError, match=f"{job}, is .*Give an id"):
            change()
    assert resume(job=job).state == "finished"


def test_a_job_that_cannot_be_reached_is_not_dead_and_is_resumed_only_by_force(job, monkeypatch):
    url = f"http://127.0.0.1:{free_port()}"
    rewrite(job, mirrored=True, cluster=url)
    monkeypatch.setattr(jobs, "DEAD_AFTER", timedelta(0))
    assert tunefleet.status().state == tune_here_json("jobs")[0]["state"] == "unreachable"
    assert tune_here_json("jobs", "--address", url)[0]["state"] == "unreachable"
    logs = tune_here("logs")
    assert "job: dead" not in logs.stdout and "only what has arrived" in logs.stderr
    assert "has not been cancelled" in tune_here("cancel", code=1).stderr
    assert f"tune resume {job} --force" in tune_here("resume", "--no-ray", code=1).stderr
    assert resume(force=True).state == "finished"
    assert f"left on the cluster at {url}" in tune_here("status").stderr


@pytest.mark.parametrize(("store", "refusal"), [("tune-results", "still running"), ("copy", "from another store")])
def test_a_job_that_runs_is_resumed_neither_from_its_store_nor_from_a_copy(job, store, refusal):
    shutil.copytree("tune-results", "copy")
    refusals = []

    def resume_again(progress):
        if not refusals:
            with pytest.raises(tunefleet.InputError) as refusal:
                resume(store=store, force=True)
            refusals.append(refusal)

    assert resume(on_progress=resume_again).state == "finished"
    assert refusal in str(refusals[0].value)
    assert len(searched()) == len({row["config"] for row in searched()})


def test_of_two_resumes_that_have_both_found_a_job_ended_the_slower_is_refused(job):
    ended = find_job(Store(), job)
    resume(on_progress=interrupt)
    with (
        pytest.raises(tunefleet.InputError, match="resumed by another command"),
        turn_to_resume(Store(), job, ended.run),
    ):
        pass
