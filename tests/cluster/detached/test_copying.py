"""How rows get from a head to a store: at the cost of what is new, and each once."""

import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas
import pytest
from stores import by_size, pretend, write_tiled

from tunefleet.cluster.detached import head_store, mirror
from tunefleet.cluster.detached.job_rows import Merger, held_in, rows_beyond
from tunefleet.cluster.detached.log_feed import Feed, read_after, read_feed
from tunefleet.storage.extras import JobExtra
from tunefleet.storage.jobs import JobRecord, job_table, read_job
from tunefleet.storage.kept_workloads import keep_beside_row, settings_of
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter


class LogOnHead:
    """`served` counts the bytes that readers have been given."""

    def __init__(self, messages):
        self.feed = Feed(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND))
        self.served = 0
        self.say(messages)

    def say(self, count):
        for _ in range(count):
            self.feed.say("trials", os.urandom(1000))

    def print(self, text):
        with open("log", "a") as file:
            file.write(text)

    def tail(self, lines):
        text = "".join(Path("log").read_text().splitlines(keepends=True)[-lines:])
        self.served += len(text)
        return text

    def numbers_after(self, known):
        self.served = 0
        return [message.number for message in read_after(known, self.tail).messages]


@pytest.mark.parametrize("known", [1, 500])
def test_a_look_costs_what_is_new_however_long_the_log_is(known):
    log = LogOnHead(known)
    assert log.numbers_after(known) == [] and log.served < 50
    log.say(3)
    assert log.numbers_after(known) == [known + 1, known + 2, known + 3] and log.served < 3 * 1500


def test_other_output_and_a_half_written_message_hide_nothing():
    log = LogOnHead(0)
    assert log.numbers_after(0) == []
    for _ in range(4):
        log.print("a library warns\n" * 20)
        log.say(2)
    log.print("\n@tunefleet 9 trials eJy")
    for known in range(9):
        assert log.numbers_after(known) == list(range(known + 1, 9))
    assert read_after(3, log.tail).count == 8


@pytest.fixture
def job(tmp_path):
    return pretend(write_tiled(tmp_path), by_size).job


def test_rows_are_added_once_whoever_brings_them_and_those_of_other_jobs_never(job, tmp_path):
    pretend(tmp_path / "tiled.toml", by_size, fresh=True)
    own = Store().read("trials", job=job)
    first, second = (Merger(Store("copy"), job) for _ in range(2))
    for merger, parts in [
        (first, [own[:2], own[1:3]]),
        (second, [own[:5]]),
        (first, [Store().read("trials")]),
        (second, [own]),
    ]:
        merger.add({"trials": parts, "winners": []})
    first.show()
    second.show()
    assert len(pandas.read_parquet("copy/trials")) == len(own)
    assert Store("copy").read("trials").sort_by("trial").equals(own.sort_by("trial"))


@pytest.mark.slow
def test_rows_for_a_bucket_go_into_the_bucket(job, minio):
    bucket = Store("s3://results/team")
    bucket.create()
    own = Store().read("trials", job=job)
    merger = Merger(bucket, job)
    for part in (own[:2], own, own):
        merger.add({"trials": [part], "winners": []})
    merger.show()
    assert bucket.read("trials").sort_by("trial").equals(own.sort_by("trial"))
    assert not Path("s3:").exists()


def test_a_head_sends_the_later_rows_only_to_a_store_that_has_all_earlier_ones(job):
    rows = Store().read("trials", job=job).sort_by("finished_at")
    for name, held, sent in [("empty", rows[:0], rows), ("behind", rows[:3], rows[3:]), ("gap", rows[1:3], rows)]:
        Store(name).write("trials", "held", held)
        assert rows_beyond(held_in(Store(name), job)["trials"], rows).equals(sent)


def with_own_strategy(**extra):
    return JobRecord("job-a", "workload", {"strategy_source": "class Mine: ..."}, [], {}, extra=JobExtra(**extra))


def write_row(store, record, is_heartbeat=False):
    store.create()
    if is_heartbeat:
        record = replace(record, **keep_beside_row(store, record))
    store.write("jobs", record.job, job_table(record))


def test_the_last_heartbeat_of_a_killed_head_does_not_cost_a_store_the_strategy(tmp_path, monkeypatch):
    def fetch(cluster, job, held, with_files):
        head_store.serve(LogOnHead(0).feed, job, held, None)
        return read_feed(Path("log").read_text()).messages

    monkeypatch.setenv("TUNE_HEAD_STORE", str(tmp_path / "head"))
    monkeypatch.setattr(mirror, "fetch", fetch)
    write_row(Store("head/job-a"), with_own_strategy(), is_heartbeat=True)
    write_row(Store(), with_own_strategy(mirrored=True))
    mirror.Mirror(Store(), "job-a").copy_store(SimpleNamespace(url="http://head"))
    copied = read_job(Store(), "job-a")
    assert copied.state == "dead"
    assert settings_of(Store(), copied)["strategy_source"] == "class Mine: ..."


def test_a_head_keeps_the_strategy_of_a_job_that_is_resumed_from_a_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_HEAD_STORE", str(tmp_path / "head"))
    write_row(Store("head/job-a"), replace(with_own_strategy(), state="cancelled"))
    write_row(Store("uploaded"), with_own_strategy(), is_heartbeat=True)
    record = read_job(Store("uploaded"), "job-a")
    with head_store.store_for_run(Store("uploaded"), record) as store:
        assert settings_of(store, record)["strategy_source"] == "class Mine: ..."


def test_a_job_that_starts_over_is_still_copied():
    JobWriter(Store(), with_own_strategy(mirrored=True)).close("running")
    assert read_job(Store(), "job-a").is_on_cluster
