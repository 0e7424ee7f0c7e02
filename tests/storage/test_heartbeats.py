import os

import duckdb
import pandas
import pytest
from commands import wait_for

from tunefleet.storage import writer
from tunefleet.storage.access import EVERYONE
from tunefleet.storage.jobs import JobRecord, find_job
from tunefleet.storage.kept_workloads import keep_files, kept_content, settings_of
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter
from tunefleet.workloads.bundle import Bundle


@pytest.mark.parametrize("location", ["store", pytest.param("s3://results/store", marks=pytest.mark.slow)])
def test_a_heartbeat_writes_no_file_again_and_the_last_row_has_them(location, request, monkeypatch):
    if location != "store":
        request.getfixturevalue("minio")
    monkeypatch.setattr(writer, "FLUSH_S", 0.01)
    monkeypatch.setattr(writer, "HEARTBEAT_S", 0.01)
    monkeypatch.setattr("tunefleet.storage.kept_workloads._readers", lambda *_: EVERYONE)
    store = Store(location)
    files = {f"{number}.h": os.urandom(200_000) for number in range(3)}
    settings = {"strategy_source": os.urandom(100_000).hex()}
    job = JobWriter(store, JobRecord("job-a", "workload", settings, keep_files(store, Bundle(files)), {}))
    sizes = []
    write = store.volume.write
    monkeypatch.setattr(
        store.volume, "write", lambda name, data, *more: (sizes.append(len(data)), write(name, data, *more))
    )
    try:
        wait_for(lambda: len(sizes) > 6)
        assert max(sizes) < 20_000
        running = find_job(store, None)  # This is all that a resume has after SIGKILL.
        assert files.items() <= {file["name"]: kept_content(store, "job-a", file) for file in running.files}.items()
        assert settings_of(store, running) == settings
        if location == "store":
            assert list(pandas.read_parquet("store/jobs")["state"]) == ["running"]
            assert duckdb.sql("SELECT job FROM 'store/jobs/**/*.parquet'").fetchall() == [("job-a",)]
    finally:
        job.close("finished")
    ended = find_job(store, None)
    assert {file["name"]: file["content"] for file in ended.files} == files and ended.settings == settings
