"""A job's `extra` is read and written through typed records, which other versions' rows must survive."""

import json
import os
import shutil
from pathlib import Path

import pytest
from stores import by_size, pretend, pretend_cluster, write_tiled

import tunefleet
from tunefleet.cluster.progress import StudyProgress, WorkerProgress
from tunefleet.devices.device import Device
from tunefleet.storage.extras import JobExtra, LookupSources
from tunefleet.storage.jobs import find_job, job_record, job_table
from tunefleet.storage.store import Store
from tunefleet.workloads.facts import DeviceFacts

HERE = Path(__file__).parent
DEVICE = Device("c", "host", "cc (Some Linux 12.2.0-1) 12.2.0", DeviceFacts(name="alpha"))


def unknown_keys(extra):
    return [key for record in [extra, *extra.studies] for key in record.model_extra]


def stored_extra(job):
    (row,) = Store().rows("jobs", job=job)
    return json.loads(row["extra"])


@pytest.mark.parametrize("name", ["format-1", "format-1-c", "format-1-hashes"])
def test_released_rows_are_read_whole_and_written_back_as_they_were(name):
    rows = Store(HERE / name).rows("jobs")
    assert rows
    for row in rows:
        record = job_record(row)
        assert unknown_keys(record.extra) == []
        assert job_table(record)["extra"][0].as_py() == row["extra"]


def test_keys_that_a_released_row_lacks_have_defaults():
    extra = find_job(Store(HERE / "format-1"), None).extra
    assert (extra.entry, extra.studies[0].leaders[0]["config"]) == ("tiled.toml", {"TILE": 64, "STYLE": "plain"})
    assert (extra.source_hash, extra.edge_sizes, extra.depends) == ("", [], {})
    assert (extra.cluster, extra.mirrored, extra.imported) == (None, False, False)


def test_a_new_job_writes_the_released_keys_and_those_of_its_sources(tmp_path):
    (row,) = Store(HERE / "format-1").rows("jobs")
    released = json.loads(row["extra"])
    new = stored_extra(pretend(write_tiled(tmp_path), by_size).job)
    added = {"source_hash", "entry_hash", "edge_sizes", "labels", "commit", "branch", "dirty", "owner"}
    assert new.keys() - {"depends"} == released.keys() | added
    assert new["studies"][0].keys() == released["studies"][0].keys() | {"stop_reason"}
    assert new["progress"].keys() == released["progress"].keys()


def test_a_resume_keeps_unknown_keys_and_drops_what_held_only_for_the_last_run():
    shutil.copytree(HERE / "format-1-c", "tune-results")
    job = find_job(Store(), None).job
    before = stored_extra(job) | {"objective": {"goal": "energy"}, "cluster": "http://head:8265"}
    before["studies"][0]["front"] = [1, 2.0]
    (row,) = Store().rows("jobs", job=job)
    Store().write_rows("jobs", job, [row | {"extra": json.dumps(before)}])
    with pretend_cluster([DEVICE], lambda device, problem, config: 4 / config["V"]):
        assert tunefleet.resume().state == "finished"
    after = stored_extra(job)
    (study,) = after["studies"]
    assert (after["objective"], study["front"], study["stage"]) == ({"goal": "energy"}, [1, 2.0], "done")
    assert "cluster" not in after and after["run"] != before["run"]


def test_values_keep_their_spelling():
    text = json.dumps({"default": {"A": 2, "B": 2.0, "C": "2", "D": True, "E": 1, "F": 2**70}})
    assert json.dumps(LookupSources.from_json(text).as_json()) == text


def test_a_path_need_not_be_utf_8():
    path = os.fsdecode(b"/caf\xe9/k.toml")
    stored = json.dumps(JobExtra(path=path, notices=[path]).as_json())
    assert JobExtra.from_json(stored).as_json() == {"path": path, "notices": [path]}


def test_a_follower_gets_the_progress_that_a_released_job_left():
    shutil.copytree(HERE / "format-1-c", "tune-results")
    seen = []
    tunefleet.status(wait=True, on_progress=seen.append)
    (progress,) = seen
    assert progress.studies == (StudyProgress({"n": 128}, "alpha", "search", 1, 3, {"ok": 1}, {"V": 1}, 4.008, 4.008),)
    assert (progress.workers, progress.notices) == ((WorkerProgress("node0/0", "search", (0,), 1, {"V": 2}),), ())
