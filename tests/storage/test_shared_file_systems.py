"""On a file system with no `flock`, and no `fsync` for folders."""

import errno
import fcntl
import os
import stat
from datetime import timedelta

import pytest
from stores import by_size, pretend, write_tiled

from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.probe import probe
from tunefleet.storage import claims, job_locks
from tunefleet.storage.jobs import JobRecord, find_job, job_table
from tunefleet.storage.store import Store
from tunefleet.storage.writer import JobWriter


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOLCK], ids=["lustre", "nfs"])
def _file_system(request, monkeypatch):
    fsync = os.fsync

    def no_flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    def fsync_of_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        fsync(descriptor)

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(os, "fsync", fsync_of_files)


def record():
    return JobRecord("job-a", "workload", {}, [], {})


def test_a_job_runs(tmp_path, monkeypatch):
    # The host's own locks lie on a local disk.
    monkeypatch.setattr("tunefleet.devices.host.locks._lock", lambda descriptor, wait: True)
    assert pretend(write_tiled(tmp_path), by_size).studies[0].best.config["TILE"] == 64


def test_a_live_job_has_one_writer_and_a_dead_one_is_taken_over(monkeypatch):
    store = Store()
    store.create()
    store.write("jobs", "job-a", job_table(record()))
    lock = store.volume.lock("job-a")
    assert find_job(store, None).state == "running" and store.volume.is_locked("job-a")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="still running"):
        patch.setattr(job_locks, "_SLACK_S", -claims.CLAIM_LASTS.total_seconds())
        JobWriter(store, record())
    monkeypatch.setattr(claims, "CLAIM_LASTS", timedelta(seconds=0.2))
    JobWriter(store, record()).close("finished")
    assert not lock.renew() and not store.volume.is_locked("job-a")


def test_the_cache_and_the_device_locks_name_their_variables():
    with pytest.raises(TuneError, match=r"has no locks\. Set TUNE_CACHE_DIR"):
        probe(["opencl"])
    with pytest.raises(TuneError, match=r"cannot be taken: .* Set TUNE_LOCK_DIR"):
        Claim("job").take(["core-0"], 1)
