import fcntl
import os
import platform
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import wait_for

from tunefleet.core.errors import InputError, StoreError
from tunefleet.storage import jobs, live_rows, writer
from tunefleet.storage.jobs import JobRecord, find_job, job_table, read_jobs
from tunefleet.storage.kept_workloads import keep_files, kept_content
from tunefleet.storage.schemas import FORMAT_KEY, SCHEMAS
from tunefleet.storage.store import Store, split_by
from tunefleet.storage.writer import JobWriter
from tunefleet.workloads.bundle import Bundle


def write_job(store, record):
    store.write("jobs", record.job, job_table(record))


def record(job="job-a", files=()):
    return JobRecord(job, "workload", {}, list(files), {})


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_S", 0.002)
    return Store("store")


@pytest.mark.parametrize("table", SCHEMAS)
def test_an_empty_store_opens_with_its_columns(store, table):
    store.create()
    assert list(pandas.read_parquet(f"store/{table}")) == SCHEMAS[table].names
    assert duckdb.sql(f"from 'store/{table}/**/*.parquet'").columns == SCHEMAS[table].names


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.parquet")}


def test_other_engines_read_beside_a_job_and_no_file_that_they_see_changes(store, monkeypatch):
    readers = [
        lambda: list(pandas.read_parquet("store/trials")["trial"]),
        lambda: polars.read_parquet("store/trials/**/*.parquet")["trial"].to_list(),
        lambda: [trial for (trial,) in duckdb.sql("select trial from 'store/trials/**/*.parquet'").fetchall()],
    ]
    monkeypatch.setattr(live_rows, "SEGMENT_ROWS", 10)
    job = JobWriter(store, record())
    seen = {}
    try:
        for number in range(45):
            job.add("trials", {"workload": "a kernel", "trial": number, "message": os.urandom(50).hex()})
            trials = readers[number % 3]()
            assert sorted(trials) == list(range(len(trials)))
            assert seen.items() <= (seen := files_in("store/trials")).items()
    finally:
        job.close("finished")
    assert [sorted(read()) for read in readers] == [list(range(45))] * 3
    assert all(name.endswith(".of-a_kernel.parquet") for name in files_in("store/trials").keys() - {"schema.parquet"})
    groups = [pq.read_metadata(path).to_dict()["row_groups"] for path in Path("store").rglob("*.parquet")]
    assert all(len(of_file) <= 1 and all(group["num_rows"] for group in of_file) for of_file in groups)


def test_we_see_a_row_at_once_and_others_soon_although_no_more_come(store, monkeypatch):
    monkeypatch.setattr(writer, "HEARTBEAT_S", 0.01)
    job = JobWriter(store, record())
    job.add("trials", {"trial": 0})
    wait_for(lambda: store.rows("trials"))
    assert pandas.read_parquet("store/trials").empty
    monkeypatch.setattr(live_rows, "SHOW_S", 0)
    wait_for(lambda: len(pandas.read_parquet("store/trials")))
    job.close("finished")


KILLED = """
import os, time
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter
JobWriter(Store("store"), JobRecord("job-a", "workload", {}, [], {})).add("trials", {"trial": 7})
while not Store("store").rows("trials"):
    time.sleep(0.02)
os.kill(os.getpid(), 9)
"""


def test_the_rows_of_a_killed_job_show_by_themselves():
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -9
    wait_for(lambda: list(pandas.read_parquet("store/trials")["trial"]) == [7])


def test_those_that_a_power_cut_has_left_hidden_show_on_resume(store):
    store.write_rows("trials", "job-a-123456-00000", [{"trial": 7}])
    Path("store/.live").mkdir()
    Path("store/trials").rename("store/.live/trials")
    assert store.rows("trials", ["trial"]) == [{"trial": 7}]
    JobWriter(store, record()).close("finished")
    assert list(pandas.read_parquet("store/trials")["trial"]) == [7]


def test_a_job_has_one_writer_and_jobs_share_a_store(store):
    first, other = JobWriter(store, record()), JobWriter(store, record("job-b"))
    with pytest.raises(InputError, match="still running"):
        JobWriter(store, record())
    first.close("interrupted")
    assert [each.state for each in read_jobs(store)] == ["interrupted", "running"]
    other.close("finished")


def test_a_jobs_lock_is_a_flock_that_other_versions_hold_too_and_that_askers_share(store):
    store.create()
    write_job(store, record())
    Path("store/.locks").mkdir()
    with open("store/.locks/job-a", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert find_job(store, None).state == "running"
        with pytest.raises(InputError, match="still running"):
            JobWriter(store, record())
        fcntl.flock(file, fcntl.LOCK_SH)  # As another `tune status` holds it.
        assert find_job(store, None).state == "dead"


def test_a_row_that_cannot_be_stored_stops_the_job(store):
    job = JobWriter(store, record())
    job.add("trials", {"trial": "not a number"})
    with pytest.raises(StoreError, match="cannot be written"):
        wait_for(job.check)
    job.close("failed")


def test_a_job_on_another_host_is_dead_once_its_heartbeat_is_old(store, monkeypatch):
    write_job(store, record())
    assert find_job(store, None).state == "dead"
    monkeypatch.setattr(platform, "node", lambda: "elsewhere")
    assert find_job(store, None).state == "running"
    monkeypatch.setattr(jobs, "DEAD_AFTER", timedelta(0))
    assert find_job(store, None).state == "dead"


def test_a_job_is_found_by_either_end_of_its_id(store):
    for job in ("2030-abc", "2031-abd"):
        write_job(store, record(job))
    assert [find_job(store, typed).job for typed in ("2030", "abc", None)] == ["2030-abc", "2030-abc", "2031-abd"]
    with pytest.raises(InputError, match="several jobs"):
        find_job(store, "203")


def test_small_and_large_files_come_back(store):
    def kept_files():
        job = find_job(store, None)
        return {file["name"]: kept_content(store, job.job, file) for file in job.files}

    files = {"a.cl": b"kernel", "x.npy": os.urandom(1 << 20)}
    write_job(store, record(files=keep_files(store, Bundle(files))))
    assert kept_files() == files
    (large := max(Path("store/files").iterdir(), key=os.path.getsize)).write_bytes(files["x.npy"][::-1])
    with pytest.raises(StoreError, match=f"{large.with_suffix('')} is missing or damaged"):
        kept_files()
    keep_files(store, Bundle(files))
    assert kept_files() == files


def test_unreadable_files_are_named_and_the_rest_is_used(store):
    rows = pa.Table.from_pylist([{"job": "a"}], SCHEMAS["trials"])
    store.write("trials", "good", rows)
    Path("store/trials/torn.parquet").write_bytes(b"PAR1")
    pq.write_table(rows.replace_schema_metadata({FORMAT_KEY: "99"}), "store/trials/newer.parquet")
    assert store.rows("trials", ["job"]) == [{"job": "a"}]
    newer, torn = store.warnings()
    assert "upgrade tunefleet" in newer and "torn.parquet" in torn


@pytest.mark.slow
def test_a_flipped_bit_anywhere_in_a_file_is_named_or_changes_nothing(store):
    store.write_rows("winners", "one", [{"job": "a", "config": '{"TILE": 16}', "time_ms": 1.5}])
    path, rows, unnoticed = Path("store/winners/one.parquet"), store.rows("winners", job="a"), 0
    whole = path.read_bytes()
    for position in range(0, len(whole), 3):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :])
        found = (opened := Store("store")).rows("winners", job="a")
        assert found == ([] if opened.warnings() else rows)
        unnoticed += bool(found)
    assert unnoticed <= 6  # Those in the checksum's own mark.


def test_a_file_that_another_tool_has_rewritten_stays_usable(store):
    store.write_rows("trials", "two", [{"job": "a"}, {"job": "b"}])
    pq.write_table(pq.ParquetFile(path := "store/trials/two.parquet").read()[1:], path)
    assert (store.rows("trials", ["job"]), store.warnings()) == ([{"job": "b"}], [])


def test_split_by_keeps_the_order_of_groups_and_of_their_rows():
    keys = [(f"a{number * 37 % 200}", f"b{number % 2}") for number in range(600)]
    table = pa.table({"a": [a for a, _ in keys], "b": [b for _, b in keys], "n": range(600)})
    groups = split_by(table, "a", "b")
    assert list(groups) == list(dict.fromkeys(keys))
    assert groups[keys[5]]["n"].to_pylist() == [5, 205, 405] and split_by(table[:0], "a") == {}
