"""The dataset `metrics` has each trial's metrics once, wherever the trials go."""

import contextlib
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow as pa
import pytest

import tunefleet
from tunefleet.cluster.detached.job_rows import Merger
from tunefleet.storage.jobs import JobRecord, find_job, job_table
from tunefleet.storage.late_rows import send_late_rows
from tunefleet.storage.live_rows import LiveRows
from tunefleet.storage.outbox import new_outbox
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.sql import query
from tunefleet.storage.store import Store
from tunefleet.storage.volume import LocalVolume
from tunefleet.storage.writer import JobWriter

JOB = "20260108-000000-aaaaaa"
KILLED = f"""
import os, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from test_metrics import *
live = LiveRows(Store(), JOB + "-abcdef")
live.add("trials", trials(0, 1))
live.flush()
os.kill(os.getpid(), 9)
"""


def trial(number):
    row = {"job": JOB, "study": JOB, "workload": "k", "trial": number, "time_ms": 1.5, "bytes_per_s": 2e9}
    metrics = {"gain": -number, "registers": 2**70}
    return row | {"finished_at": datetime(2026, 1, 8, 0, 0, number, tzinfo=UTC), "extra": to_json({"metrics": metrics})}


def trials(*numbers):
    return pa.Table.from_pylist(list(map(trial, numbers)), SCHEMAS["trials"])


def expected(*numbers):
    alike = [("bytes_per_s", 2e9), ("registers", 2.0**70), ("time_ms", 1.5)]
    return sorted((number, *pair) for number in numbers for pair in [("gain", -number), *alike])


def seen(store="tune-results"):
    return sorted(polars.read_parquet(f"{store}/metrics/**/*.parquet").select("trial", "name", "value").rows())


def record():
    return JobRecord(JOB, "k", {}, [], {})


def run_job(*numbers, store=None):
    writer = JobWriter(Store(store), record())
    for number in numbers:
        writer.add("trials", trial(number))
    writer.close("finished")


def test_every_engine_reads_the_same_typed_rows_and_a_failure_has_none():
    Store().create()
    assert seen() == []
    run_job(0, 1)
    Store().write_rows("trials", "failed", [{"job": JOB, "study": JOB, "trial": 2, "extra": "{}"}])
    text = "SELECT trial, name, value FROM {} ORDER BY ALL"
    frame = pandas.read_parquet("tune-results/metrics")
    ours = query(Store(), text.format("metrics"), lambda _: lambda _: True)
    assert seen() == expected(0, 1) and frame["value"].dtype == "float64"
    assert sorted(zip(frame["trial"], frame["name"], frame["value"], strict=True)) == expected(0, 1)
    assert duckdb.sql(text.format("'tune-results/metrics/*.parquet'")).fetchall() == expected(0, 1)
    assert [tuple(row.values()) for row in ours.to_pylist()] == expected(0, 1)


def test_a_mirror_brings_them_once():
    Store().create()
    merger = Merger(Store(), JOB)
    for rows in (trials(0, 1), trials(1, 2)):
        merger.add({"trials": [rows], "winners": []})
    assert seen() == []
    merger.show()
    assert seen() == expected(0, 1, 2)


@pytest.mark.slow
def test_those_of_a_killed_job_show_by_themselves():
    Store().create()
    subprocess.run([sys.executable, "-c", KILLED])
    deadline = time.monotonic() + 30
    while not seen() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert seen() == expected(0, 1)


def test_a_resume_mends_those_that_a_power_cut_has_left_behind_their_trials():
    store = Store()
    live = LiveRows(store, f"{JOB}-abcdef")
    live.add("trials", trials(0))
    live.flush()
    (hidden,) = store.names("trials")
    store.volume.write(hidden, Path(store.location, store.write_alone("trials", "x", trials(0, 1))).read_bytes())
    store.volume.delete("trials/x.of-k.parquet")
    run_job(2)
    live.close()
    assert seen() == expected(0, 1, 2)


def test_an_outbox_also_mends_a_part_that_was_half_sent(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_STATE_DIR", str(tmp_path / "state"))
    run_job()
    store = Store()
    outbox = new_outbox(store.volume, f"{JOB}-abcdef")
    outbox.write("jobs", JOB, job_table(find_job(store, JOB)))
    for number in (0, 1):
        outbox.write("trials", f"{JOB}-abcdef-{number:05}", trials(number))
    outbox.release()
    store.write_alone("trials", f"{JOB}-abcdef-00000", trials(0))
    send_late_rows(store, JOB)
    assert seen() == expected(0, 1)


@pytest.mark.parametrize("action", [lambda: tunefleet.merge("source"), tunefleet.compact], ids=["merge", "compact"])
def test_packing_may_be_stopped_at_each_step_that_concerns_them(monkeypatch, action):
    run_job(0, 1, store="source")
    real = {name: getattr(LocalVolume, name) for name in ("write", "delete")}
    for method, folder in [("write", "metrics/pack"), ("delete", "metrics/"), ("delete", "trials/")]:

        def stop(volume, name, *arguments, method=method, folder=folder):
            if name.startswith(folder):
                raise KeyboardInterrupt
            real[method](volume, name, *arguments)

        shutil.rmtree("tune-results", ignore_errors=True)
        if action is tunefleet.compact:
            shutil.copytree("source", "tune-results")
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(LocalVolume, method, stop)
            action()
        action()
        assert seen() == expected(0, 1)


def test_compact_mends_what_an_earlier_version_has_written_or_compacted():
    run_job(0, 1)
    Path("tune-results/metrics/mine.parquet").write_bytes(Path("tune-results/metrics/schema.parquet").read_bytes())
    next(Path("tune-results/trials").glob("2026*")).rename("tune-results/trials/pack-20260109-a.of-k.parquet")
    tunefleet.compact()
    assert seen() == expected(0, 1) and Path("tune-results/metrics/mine.parquet").exists()

    shutil.rmtree("tune-results/metrics")
    assert query(Store(), "FROM metrics", lambda _: lambda _: True).num_rows == 8
    tunefleet.compact()
    assert seen() == expected(0, 1)


@pytest.mark.slow
def test_a_bucket_has_them_before_and_after_compaction(minio):
    url = "s3://results/metrics"
    run_job(0, 1, store=url)
    store = Store(url)
    store.write_alone("trials", f"{JOB}-abcdef-00009", trials(2))
    for numbers in ((0, 1), (0, 1, 2)):
        frames = [polars.read_parquet(store.volume.open(name).read()) for name in store.names("metrics")]
        assert sorted(polars.concat(frames).select("trial", "name", "value").rows()) == expected(*numbers)
        tunefleet.compact(store=url)
