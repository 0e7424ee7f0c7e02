"""`format-1-c` has jobs whose rows name no hashes and no outside files, from a compiler that was called gcc.

Never write it anew. Its times are pretend ones.
"""

import shutil
from pathlib import Path

import pytest
from stores import pretend, pretend_cluster, pretend_machine

import tunefleet
from tunefleet.core.results import Result, Status
from tunefleet.devices.device import Device
from tunefleet.storage.store import Store
from tunefleet.workloads.facts import DeviceFacts

DEVICE = Device("c", "host", "cc (Some Linux 12.2.0-1) 12.2.0", DeviceFacts(name="alpha"))


def outcome(device, problem, config):
    return 4 / config["V"]


@pytest.fixture(autouse=True)
def checks():
    shutil.copytree(Path(__file__).with_name("format-1-c"), "tune-results")
    for file in (each for row in Store().rows("jobs") for each in row["files"]):
        Path(file["name"]).write_bytes(file["content"])
    with pretend_machine(DEVICE) as run:
        yield run


def test_where_nothing_was_missing_the_winner_is_exact_and_the_trials_are_reused(checks):
    Path("plain.toml").write_text(Path("plain.toml").read_text().replace("3]", "3, 4]"))
    assert (tunefleet.best("plain.toml").exact, checks) == (True, [])
    study = pretend("plain.toml", outcome, devices=[DEVICE]).studies[0]
    assert (study.reused, study.trials, tunefleet.best("plain.toml").config) == (3, 1, {"V": 4})


@pytest.mark.parametrize("name", ["open", "named"])
def test_where_something_may_be_missing_the_winner_is_exact_once_it_has_passed_a_check(name, checks):
    assert [tunefleet.best(f"{name}.toml").exact for _ in range(2)] == [True, True]
    assert checks == [({"n": 64}, {"V": 3})]


def test_such_a_winner_gives_way_if_it_fails():
    with pretend_machine(DEVICE, lambda _, __, config: Result(Status.WRONG_RESULT) if config["V"] == 3 else 1):
        choice = tunefleet.best("open.toml")
    assert (choice.config, choice.exact) == ({"V": 2}, False)


def test_a_job_resumes_as_the_same_study_although_its_hash_and_its_class_are_now_spelt_otherwise():
    (before,) = tunefleet.status().studies
    with pretend_cluster([DEVICE], outcome):
        job = tunefleet.resume()
    (after,) = job.studies
    assert (job.state, after.study, after.trials, after.best.config) == ("finished", before.study, 3, {"V": 3})
    assert 0 < before.trials < 3
