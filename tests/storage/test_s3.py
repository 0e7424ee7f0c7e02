"""The store's guarantees, on a real MinIO server."""

import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pandas
import pytest
from commands import searched, tune, tune_json, write_workload
from quick_jobs import running_quickly
from stores import by_size, pretend, write_tiled

from tunefleet.core.errors import InputError, StoreError
from tunefleet.storage import claims
from tunefleet.storage.jobs import find_job
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter

URL = "s3://results/a folder"


@pytest.mark.parametrize("url", ["s3://me:secret@bucket", "s3://", "s3://bucket?endpoint=x", "gs://bucket"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(InputError, match="--store") as refusal:
        Store(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("variables", "options", "region"),
    [
        ({}, "", "eu-west-1"),
        ({"AWS_PROFILE": "other"}, "", "ap-south-1"),
        ({"AWS_REGION": "us-west-2"}, "&region=sa-east-1", "sa-east-1"),
        ({"AWS_REGION": "us-west-2"}, "", "us-west-2"),
        ({"AWS_CONFIG_FILE": "missing"}, "", "us-east-1"),
    ],
)
@pytest.mark.slow
def test_the_region_is_the_urls_the_environments_or_the_profiles(tmp_path, variables, options, region):
    (tmp_path / "config").write_text("[default]\nregion = eu-west-1\n[profile other]\nregion = ap-south-1\n")
    url = f"s3://results?endpoint_override=127.0.0.1:9{options}"
    program = f"from tunefleet.storage.store import Store; print(Store({url!r}).volume.files.region)"
    environment = os.environ | {"HOME": str(tmp_path), "AWS_CONFIG_FILE": "config"} | variables
    # The SDK reads its config file once in a process.
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == region


@pytest.mark.slow
def test_an_outage_and_a_killed_driver_lose_and_repeat_nothing(minio, tmp_path):
    command = ("--store", URL, "--no-ray")
    with running_quickly("submit", write_workload(tmp_path, 10**5), "--budget=all", "--workers=1", *command) as run:
        run.until(lambda: searched(URL))
        assert "still running" in tune("resume", *command, code=2).stderr
        minio.server.kill()
        time.sleep(4)  # This outlasts the retries of Arrow's own client.
        minio.start()
        before = len(searched(URL))
        run.until(lambda: len(searched(URL)) > before)
    numbers = sorted(row["trial"] for row in Store(URL).rows("trials"))
    assert numbers == list(range(len(numbers)))

    with running_quickly("resume", *command, dead_after_s=2) as run:
        run.until(lambda: len(Store(URL).rows("trials")) > len(numbers))
        cancelled = tune_json("cancel", "--store", URL)
        run.finish(130)
    assert cancelled["studies"][0]["trials"] == len(searched(URL)) == len({row["config"] for row in searched(URL)})
    volume = Store(URL).volume
    assert len(pandas.read_parquet(f"{volume.root}/trials", filesystem=volume.files)) == len(Store(URL).rows("trials"))


@pytest.mark.slow
def test_a_resume_waits_for_the_claim_that_a_dead_job_renewed_last(minio, monkeypatch, tmp_path):
    job = pretend(write_tiled(tmp_path), by_size, store=URL)
    monkeypatch.setattr(claims, "CLAIM_LASTS", timedelta(seconds=3))
    store = Store(URL)
    assert store.volume.lock(job.job)
    JobWriter(store, find_job(store, job.job)).close("cancelled")
    assert find_job(store, job.job).state == "cancelled"


@pytest.mark.slow
def test_one_contender_gets_the_lock_and_a_holder_that_was_cut_off_learns_so(minio, monkeypatch):
    volume, held = Store(URL).volume, []

    def contend():
        held.extend(filter(None, [volume.lock("job") or volume.lock("job") or volume.lock("job")]))

    for thread in (threads := [threading.Thread(target=contend) for _ in range(4)]):
        thread.start()
    for thread in threads:
        thread.join()
    (first,) = held or [volume.lock("job")]
    assert first.renew() and not volume.lock("job")
    monkeypatch.setattr(claims, "CLAIM_LASTS", timedelta(seconds=-5))
    assert volume.lock("job") and not first.renew()


@pytest.mark.slow
def test_a_missing_bucket_a_wrong_key_and_a_dead_server_are_errors_not_empty_stores(minio, monkeypatch):
    with pytest.raises(StoreError, match="there is no bucket 'missing'"):
        Store("s3://missing/a").create()
    Store(URL).create()
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="cannot be read"):
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        Store(URL).rows("trials")
    minio.server.signal(signal.SIGKILL)
    with pytest.raises(StoreError, match="cannot be read"):
        Store(URL).rows("trials")
