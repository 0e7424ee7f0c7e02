"""Rows that a store could not take are kept on this machine, and arrive once."""

import contextlib
import errno
import os
import shutil
import signal
import stat
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
from commands import searched, wait_for, write_workload
from quick_jobs import running_quickly
from stores import PretendTransport, by_size, named, pretend, pretend_cluster, write_tiled

import tunefleet
from tunefleet.core.errors import StoreError
from tunefleet.devices.device import Node
from tunefleet.storage import claims, jobs, outbox, sender, writer
from tunefleet.storage.jobs import JobRecord, find_job, read_jobs
from tunefleet.storage.late_rows import send_late_rows
from tunefleet.storage.store import Store
from tunefleet.storage.volume import LocalVolume
from tunefleet.storage.writer import JobWriter

URL = "s3://results/store"


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr(writer, "FLUSH_S", 0.01)
    monkeypatch.setattr(writer, "HEARTBEAT_S", 0.05)
    return tmp_path / "state"


def kept(state, table="trials"):
    return [row for folder in state.glob("*/*/*") for row in Store(folder).rows(table)]


def measured(rows):
    return Counter((row["config"], row["phase"], row["finished_at"]) for row in rows)


def assert_no_key_twice(store):
    trials = store.rows("trials")
    assert len({(row["study"], row["trial"]) for row in trials}) == len(trials)
    search = [(row["study"], row["config"]) for row in trials if row["phase"] == "search"]
    assert len(set(search)) == len(search)
    assert max(Counter(row["study"] for row in store.rows("winners")).values(), default=1) == 1
    assert {row["job"] for row in trials} <= {row["job"] for row in store.rows("jobs")}


class Disk:
    """Lets the files under a folder fail as on a full disk. `room` is how many more writes succeed."""

    def __init__(self, monkeypatch, folder, error=None):
        self.room = None
        write = LocalVolume.write

        def failing(volume, *arguments):
            if self.room is not None and volume.root.is_relative_to(Path(folder).absolute()):
                if self.room == 0:
                    raise error or OSError(errno.ENOSPC, "No space left on device")
                self.room -= 1
            write(volume, *arguments)

        monkeypatch.setattr(LocalVolume, "write", failing)


@pytest.fixture
def stranded(tmp_path, monkeypatch):
    """A job that has finished, of whose rows the store has none."""
    disk = Disk(monkeypatch, "tune-results")

    def outcome(*arguments):
        disk.room = 0
        return by_size(*arguments)

    with monkeypatch.context() as patch, pytest.raises(StoreError) as failure:
        patch.setattr(writer, "FLUSH_S", 600)
        pretend(write_tiled(tmp_path), outcome)
    disk.room = None
    return str(failure.value)


def resume(*arguments, **options):
    with pretend_cluster(["alpha"], by_size):
        return tunefleet.resume(*arguments, **options)


def test_a_full_disk_says_where_the_rows_are_and_a_resume_sends_them(stranded, state):
    trials = kept(state)
    assert f"{len(trials) + 1} row(s)" in stranded and str(state) in stranded and "intact" not in stranded
    assert trials and not Store().rows("trials")
    assert "the store lacks rows" in tunefleet.status().notices[-1]
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o77 == 0 for path in [*state.iterdir(), *state.rglob("*.parquet")])

    for _ in range(2):
        result = tunefleet.resume()  # It has no workers, and needs none.
        assert result.state == "finished" and result.studies[0].best.config["TILE"] == 64 and not result.notices
        assert Store().rows("trials") == trials and len(Store().rows("winners")) == 1
    assert not list(state.rglob("*.parquet"))


@pytest.mark.parametrize("writes", range(4))
@pytest.mark.parametrize("is_resumed_elsewhere", [False, True])
def test_sending_may_be_cut_off_anywhere_and_overtaken_by_another_machine(
    stranded, state, monkeypatch, writes, is_resumed_elsewhere
):
    trials = kept(state)
    job = find_job(Store(), None).job
    disk = Disk(monkeypatch, "tune-results", KeyboardInterrupt())
    disk.room = writes
    with pytest.raises(KeyboardInterrupt):
        send_late_rows(Store(), job)
    disk.room = None
    assert find_job(Store(), job).state != "finished"
    if is_resumed_elsewhere:
        with monkeypatch.context() as patch:
            patch.setenv("TUNE_STATE_DIR", "elsewhere")
            resume()
        disk.room = 1
        with contextlib.suppress(KeyboardInterrupt):
            send_late_rows(Store(), job)
        disk.room = None
    before = Store().rows("trials")

    result = tunefleet.resume()
    assert (result.job, result.state) == (job, "finished")
    assert measured(Store().rows("trials")) == measured(trials) | measured(before)
    assert_no_key_twice(Store())
    assert not list(state.rglob("*.parquet"))
    for record in read_jobs(Store()):
        assert tunefleet.status(record.job).studies[0].best.config["TILE"] == 64


def test_a_new_job_builds_on_the_rows_that_another_has_left(stranded, tmp_path):
    assert pretend(tmp_path / "tiled.toml", by_size).studies[0].reused == 8


def test_a_damaged_unsent_file_is_measured_again(stranded, state):
    (winners,) = state.rglob("winners/*.parquet")
    winners.write_bytes(b"torn")
    result = resume()
    assert result.studies[0].best and str(winners.parents[1]) in result.notices[-1]
    assert_no_key_twice(Store())


def test_rows_that_can_be_kept_nowhere_are_said_to_be_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_S", 600)
    disk = Disk(monkeypatch, tmp_path)
    job = JobWriter(Store(), JobRecord("job-a", "workload", {}, [], {}))
    job.add("trials", {"trial": 0})
    disk.room = 0
    with pytest.raises(StoreError, match=r"Up to 1 row\(s\) are lost"):
        job.close("finished")


def test_an_outbox_lies_outside_the_cache_and_never_where_others_can_write(tmp_path, monkeypatch):
    for name in ("TUNE_STATE_DIR", "TUNE_HEAD_STORE", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(outbox, "_SPARE_DISK", str(tmp_path / "spare"))
    home = tmp_path / ".local/state/tunefleet/unsent"
    first = outbox.new_outbox(Store().volume, "job-a-1")
    first.write("jobs", "job-a", jobs.job_table(JobRecord("job-a", "workload", {}, [], {})))
    assert first.folder.is_relative_to(home) and len(outbox.outboxes_for(Store().volume)) == 1
    home.chmod(0o777)
    assert not outbox.outboxes_for(Store().volume)
    assert outbox.new_outbox(Store().volume, "job-a-2").folder.is_relative_to(tmp_path / "spare")
    monkeypatch.setenv("TUNE_HEAD_STORE", "volume")
    assert outbox.new_outbox(Store().volume, "job-a-3").folder.is_relative_to(tmp_path / "volume")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outage", "stop"),
    [(signal.SIGSTOP, signal.SIGTERM), (signal.SIGKILL, signal.SIGTERM), (signal.SIGSTOP, signal.SIGKILL)],
    ids=["frozen", "down", "killed"],
)
def test_a_job_that_is_stopped_in_an_outage_loses_nothing(minio, tmp_path, state, monkeypatch, outage, stop):
    monkeypatch.setenv("TUNE_CACHE_DIR", str(tmp_path / "cache"))
    command = ("submit", write_workload(tmp_path, 10**5), "--budget=all", "--workers=1", "--store", URL, "--no-ray")
    with running_quickly(*command) as run:
        run.until(lambda: searched(URL))
        minio.server.signal(outage)
        assert any("Unsent rows are kept in" in line for line in run.process.stderr)
        count = len(kept(state))
        run.until(lambda: len(kept(state)) > count)
        run.process.send_signal(stop)
        began = time.monotonic()
        said = run.finish(1 if stop == signal.SIGTERM else -stop).stderr
        # Arrow holds a call for a minute. The rest is room for a busy machine.
        assert time.monotonic() - began < 30
    assert stop == signal.SIGKILL or "the store lacks its last state" in said
    trials = kept(state)
    shutil.rmtree(tmp_path / "cache")
    minio.server.kill()
    minio.start()
    with running_quickly("resume", "--store", URL, dead_after_s=2) as run:
        run.until(lambda: any(row["finished_at"] > trials[-1]["finished_at"] for row in searched(URL)))
        run.process.terminate()
        run.finish(130)
    stored = Store(URL).rows("trials")
    assert measured(trials) <= measured(stored)
    assert sorted(row["trial"] for row in stored) == list(range(len(stored)))
    assert not list(state.rglob("*.parquet"))


@pytest.mark.slow
@pytest.mark.parametrize("command", [("submit", "gemm", "--no-ray"), ("resume",)], ids=["submit", "resume"])
def test_a_command_that_waits_for_a_frozen_server_hears_sigterm(minio, command):
    minio.server.signal(signal.SIGSTOP)
    with running_quickly(*command, "--store", URL) as run:
        run.until(lambda: psutil.Process(run.process.pid).net_connections())
        run.process.terminate()
        began = time.monotonic()
        run.finish(130)
        assert time.monotonic() - began < 30


@pytest.mark.slow
def test_a_job_that_finishes_while_its_key_is_refused_sends_its_winner_later(minio, tmp_path, state, monkeypatch):
    monkeypatch.setattr(sender, "OUTAGE_S", 0)
    monkeypatch.setattr(claims, "CLAIM_LASTS", timedelta(seconds=2))
    key = os.environ["AWS_SECRET_ACCESS_KEY"]
    notices = []

    def outcome(*arguments):
        if minio.environment["AWS_SECRET_ACCESS_KEY"] == key:
            minio.server.kill()
            minio.environment["AWS_SECRET_ACCESS_KEY"] = "another-secret-key"
            minio.start()
        return by_size(*arguments)

    with pytest.raises(StoreError, match="The job has finished, but the store lacks"):
        pretend(write_tiled(tmp_path), outcome, store=URL, on_progress=lambda now: notices.extend(now.notices))
    assert any("Unsent rows are kept in" in notice for notice in notices)
    trials = kept(state)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret-key")
    result = tunefleet.resume(store=URL + "/")
    assert result.state == "finished" and result.studies[0].best.config["TILE"] == 64
    assert Store(URL).rows("trials") == trials


@pytest.mark.slow
def test_a_device_class_that_joins_in_an_outage_is_tuned_after_it(minio, tmp_path, monkeypatch):
    transports = []
    start = PretendTransport.start
    monkeypatch.setattr(PretendTransport, "start", lambda self, spec: (transports.append(self), start(self, spec)))
    steps = iter(["outage"])

    def outcome(*arguments):
        if next(steps, None) == "outage":
            minio.server.kill()
            transports[0].news.put(Node("late", "late", "late", 2, (named("beta"),)))
        return by_size(*arguments)

    def on_progress(now):
        is_idle = all(study.stage == "done" for study in now.studies)
        is_outage_known = any("Unsent rows" in notice for notice in now.notices)
        if is_idle and is_outage_known and minio.server.process.poll() is not None:
            minio.start()

    result = pretend(write_tiled(tmp_path), outcome, store=URL, on_progress=on_progress)
    assert [study.best.config["TILE"] for study in result.studies] == [64, 4]
    assert any("taking rows again" in notice for notice in result.notices)
    assert_no_key_twice(Store(URL))


@pytest.mark.slow
def test_a_run_that_was_cut_off_and_taken_over_hands_in_its_rows(minio, monkeypatch):
    def start():
        record = JobRecord("job-a", "workload", {}, [], {})
        record.new_run()
        return JobWriter(Store(URL), record)

    def trial_zero(config):
        return {"job": "job-a", "study": "job-a-1", "trial": 0, "config": config, "finished_at": jobs.now()}

    def refuse(*_):
        raise OSError("no route to host")

    monkeypatch.setattr(claims, "CLAIM_LASTS", timedelta(seconds=2))
    first = start()
    with monkeypatch.context() as patch:
        patch.setattr(first._store.volume._calls, "make", refuse)
        first.add("trials", trial_zero("first"))
        second = start()
        second.add("trials", trial_zero("second"))
    with pytest.raises(StoreError, match="resumed elsewhere"):
        wait_for(first.check)
    with pytest.raises(StoreError, match="as a job of their own"):
        first.close("failed")
    assert find_job(Store(URL), "job-a").state == "running"
    second.close("finished")
    assert sorted(row["config"] for row in Store(URL).rows("trials")) == ["first", "second"]
    assert_no_key_twice(Store(URL))


@pytest.mark.slow
def test_a_job_on_s3_needs_no_local_disk_until_the_server_fails(minio, tmp_path, state):
    state.write_text("not a folder")
    assert pretend(write_tiled(tmp_path), by_size, store=URL).state == "finished"


@pytest.mark.slow
def test_a_summary_that_cannot_be_read_does_not_look_like_a_lost_job(minio, tmp_path, monkeypatch):
    close = JobWriter.close
    monkeypatch.setattr(JobWriter, "close", lambda *arguments: (close(*arguments), minio.server.kill()))
    with pytest.raises(StoreError, match="The job is finished, and all its rows were stored"):
        pretend(write_tiled(tmp_path), by_size, store=URL)
