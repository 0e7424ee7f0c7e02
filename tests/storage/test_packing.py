"""`merge` and `compact` lose no row and leave none twice, wherever they are killed."""

import itertools
import os
import random
import shutil
import stat
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import tune, tune_json
from stores import by_size, pretend, write_tiled

import tunefleet
from tunefleet.storage import compacting, packs, volume
from tunefleet.storage.access import OWNER
from tunefleet.storage.jobs import JobRecord, find_job, job_table
from tunefleet.storage.kept_workloads import workload_of
from tunefleet.storage.live_rows import LiveRows
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Store
from tunefleet.storage.volume import LocalVolume
from tunefleet.storage.writer import JobWriter

HERE = Path(__file__).parent
KILLED_AT = """
import itertools, os, sys, tunefleet
from tunefleet.storage.volume import LocalVolume
steps = itertools.count()
for name in ("write", "delete"):
    def step(*arguments, real=getattr(LocalVolume, name)):
        if next(steps) == int(sys.argv[1]):
            os.kill(os.getpid(), 9)
        real(*arguments)
    setattr(LocalVolume, name, step)
tunefleet.merge("source", store="store")
tunefleet.compact(store="store")
"""


def add_job(location, day, workload="k", state="finished"):
    store = Store(location)
    store.create()
    moment = datetime(2026, 1, day, tzinfo=UTC)
    job = f"{moment:%Y%m%d-%H%M%S}-{day:06x}"
    store.write("jobs", job, job_table(JobRecord(job, workload, {}, [], {}, state, started_at=moment)))
    identity = {"job": job, "study": f"{job}-0", "workload": workload}
    for part in range(2):
        numbers = range(3 * part, 3 * part + 3)
        rows = [identity | {"trial": trial, "finished_at": moment + timedelta(seconds=trial)} for trial in numbers]
        store.write_rows("trials", f"{job}-abcdef-{part:05}", rows)
    store.write_rows("winners", f"{job}-abcdef-00000", [identity | {"finished_at": moment}])
    return job


def as_others_see(location):
    frames = {table: pandas.read_parquet(f"{location}/{table}") for table in SCHEMAS}
    return {
        table: sorted(
            frame.to_json(
                orient="records", lines=True, date_format="iso", date_unit="us", default_handler=repr
            ).splitlines()
        )
        for table, frame in frames.items()
    }


def as_we_see(location):
    return {table: sorted(map(repr, Store(location).rows(table))) for table in SCHEMAS}


@pytest.fixture
def month(monkeypatch):
    monkeypatch.setitem(packs.PACK_ROWS, "trials", 10)
    for day in range(1, 6):
        add_job("source", day, "k" if day < 5 else "other")
    return as_others_see("source")


class Killed(BaseException):
    pass


def killed_at(step, monkeypatch, action):
    """Return whether the action was stopped before this many writes and deletions."""
    steps = itertools.count()

    def counted(real):
        def change(*arguments):
            if next(steps) == step:
                raise Killed
            real(*arguments)

        return change

    with monkeypatch.context() as patch:
        for name in ("write", "delete"):
            patch.setattr(LocalVolume, name, counted(getattr(LocalVolume, name)))
        try:
            action()
        except Killed:
            return True
    return False


@pytest.mark.parametrize("step", random.Random(0).sample(range(26), 7))
def test_a_compaction_that_is_stopped(month, monkeypatch, step):
    shutil.copytree("source", "store")
    assert killed_at(step, monkeypatch, lambda: tunefleet.compact(store="store"))
    assert as_we_see("store") == as_we_see("source")
    tunefleet.compact(store="store")
    assert as_others_see("store") == month
    assert not killed_at(0, monkeypatch, lambda: tunefleet.compact(store="store"))


@pytest.mark.parametrize("step", random.Random(0).sample(range(10), 4))
def test_a_merge_that_is_stopped(month, monkeypatch, step):
    assert killed_at(step, monkeypatch, lambda: tunefleet.merge("source", store="store"))
    tunefleet.merge("source", store="store")
    assert as_others_see("store") == month
    assert not killed_at(0, monkeypatch, lambda: tunefleet.merge("source", store="store"))


@pytest.mark.slow
def test_a_real_kill_at_seeded_points(month):
    add_job("store", 9)
    wanted = {table: sorted(rows + month[table]) for table, rows in as_others_see("store").items()}
    for step in random.Random(1).choices(range(4), k=4):
        subprocess.run([sys.executable, "-c", KILLED_AT, str(step)])
    subprocess.run([sys.executable, "-c", KILLED_AT, "-1"], check=True)
    assert as_others_see("store") == wanted


def test_a_store_copied_by_hand_onto_its_compacted_self_has_each_row_once(month):
    shutil.copytree("source", "store")
    tunefleet.compact(store="store")
    shutil.copytree("source", "store", dirs_exist_ok=True)
    assert as_we_see("store") == as_we_see("source")
    assert tunefleet.compact(store="store").repeats == 5 * (6 + 1 + 1)
    assert as_others_see("store") == month


def test_a_later_state_replaces_an_earlier_one_and_never_the_reverse():
    job = add_job("early", 1, state="interrupted")
    add_job("late", 1)
    for sources in (["early", "late"], ["late", "early"]):
        shutil.rmtree("store", ignore_errors=True)
        tunefleet.merge(sources, store="store")
        assert as_others_see("store") == as_others_see("late")
        assert find_job(Store("store"), job).state == "finished"


def test_a_running_job_is_left_alone_and_one_that_can_be_resumed_keeps_one_row(month):
    resumable = add_job("source", 7, state="interrupted")
    store = Store("source")
    running = JobWriter(store, JobRecord("20260108-000000-aaaaaa", "k", {}, [], {}))
    store.write_rows("trials", f"{running.record.job}-abcdef-00000", [{"job": running.record.job, "workload": "k"}])
    tunefleet.compact(store="source")
    assert list(Path("source/trials").glob(f"{running.record.job}-*"))
    running.close("finished")
    JobWriter(store, find_job(store, resumable)).close("finished")
    assert sorted(pandas.read_parquet("source/jobs")["state"]) == ["finished"] * 7


def test_a_reader_whose_files_go_meanwhile_still_gets_every_row(month, monkeypatch):
    store = Store("source")
    real_open = store.volume.open

    def open_after_compaction(name):
        monkeypatch.setattr(store.volume, "open", real_open)
        tunefleet.compact(store="source")
        return real_open(name)

    monkeypatch.setattr(store.volume, "open", open_after_compaction)
    assert (len(store.rows("trials")), store.warnings()) == (30, [])


def add_hidden_row(live, job, trial):
    row = {"job": job, "study": job, "workload": "k", "trial": trial, "finished_at": datetime.now(UTC)}
    live.add("trials", pa.Table.from_pylist([row], SCHEMAS["trials"]))
    live.flush()


def test_a_read_ends_although_a_running_job_shows_its_rows_during_each_pass(month, monkeypatch):
    job = "20260108-000000-aaaaaa"
    live = LiveRows(Store("source"), f"{job}-abcdef")
    add_hidden_row(live, job, 0)
    store = Store("source")
    real_read = store.read_files
    passes = []

    def slow_read(*arguments):
        passes.append(arguments)
        assert len(passes) < 3
        live.show()
        add_hidden_row(live, job, len(passes))
        return real_read(*arguments)

    monkeypatch.setattr(store, "read_files", slow_read)
    assert (len(store.rows("trials")), store.warnings()) == (31, [])
    live.close()


def test_the_hidden_file_of_a_job_that_begins_during_a_compaction_is_left_alone(month, monkeypatch):
    store = Store("source")
    job = "20260108-000000-aaaaaa"
    states = compacting.job_states(store)
    monkeypatch.setattr(compacting, "job_states", lambda _: states)
    running = JobWriter(store, JobRecord(job, "k", {}, [], {}))
    live = LiveRows(store, f"{job}-abcdef")
    add_hidden_row(live, job, 0)
    tunefleet.compact(store="source")
    assert not list(Path("source/trials").glob(f"{job}-*"))
    live.close()
    running.close("finished")


def test_damage_that_one_thread_meets_is_not_forgotten_by_another(month):
    next(Path("source/trials").glob("20260101*")).write_bytes(b"torn")
    store = Store("source")
    other = threading.Thread(target=store.rows, args=["trials"])

    def read_meanwhile():
        if not other.ident:
            other.start()
            other.join(0.3)

    store.steadily("jobs", read_meanwhile)
    other.join()
    assert len(store.damaged) == 1


@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_compacted_rows_keep_their_readers(month, umask):
    for path in Path("source").rglob("*.parquet"):
        path.chmod(0o644)
    Path("source/winners/mine").mkdir(0o700)
    private = next(Path("source/winners").glob("20260102*"))
    private.rename(f"source/winners/mine/{private.name}")
    usual = os.umask(umask)
    try:
        tunefleet.compact(store="source")
    finally:
        os.umask(usual)
    found = [(pq.read_metadata(path).num_rows, path.stat().st_mode & 0o777) for path in Path("source").glob("w*/pack*")]
    assert sorted(found) == [(1, 0o600), (1, 0o644), (3, 0o644)]


def test_new_files_show_where_a_folders_time_never_changes(month, monkeypatch):
    monkeypatch.setattr(volume, "stamp_of", lambda path: "always the same")
    monkeypatch.setattr(volume, "_has_rested", lambda path: True)
    own, other = Store("source"), Store("source")
    assert len(own.rows("trials")) == len(other.rows("trials")) == 30
    live = LiveRows(own, "20260108-000000-aaaaaa-abcdef")
    add_hidden_row(live, "20260108-000000-aaaaaa", 0)
    assert len(own.rows("trials")) == 31
    live.close()
    assert len(own.rows("trials")) == 31
    monkeypatch.setattr("time.monotonic", lambda now=time.monotonic: now() + 6)
    assert len(other.rows("trials")) == 31


def test_a_merge_names_a_damaged_file_of_the_store_that_it_adds_to(month):
    shutil.copytree("source", "store")
    damaged = next(Path("store/trials").glob("20260101*"))
    damaged.write_bytes(b"torn")
    assert list(tunefleet.merge("source", store="store").skipped) == [str(damaged)]


@pytest.mark.slow
def test_a_damaged_file_is_named_and_kept_and_a_private_one_stays_private(month):
    damaged = next(Path("source/trials").glob("20260101*"))
    damaged.write_bytes(damaged.read_bytes()[:-20])
    Store("source").volume.write("files/abc.user-0", b"secret", OWNER)
    next(Path("source/winners").glob("20260102*")).chmod(0o600)
    for command in (["merge", "source", "--store=store"], ["compact", "--store=source"]):
        assert f"{damaged.name} was left out" in tune(*command, code=1).stderr
    assert damaged.exists() and len(Store("store").rows("trials")) == 27
    assert stat.S_IMODE(Path("store/files/abc.user-0").stat().st_mode) == 0o600
    assert [
        pq.read_metadata(path).num_rows for path in Path("source/winners").iterdir() if not path.stat().st_mode & 0o77
    ] == [1]


@pytest.mark.parametrize("sources", [["missing"], ["./store"], [""]])
def test_a_source_that_is_no_other_store_is_refused(sources):
    add_job("store", 1)
    with pytest.raises(tunefleet.InputError):
        tunefleet.merge(sources, store="store")


def test_released_stores_merge_and_compact_whole_and_without_empty_row_groups():
    names = ["format-1", "format-1-c", "format-1-hashes"]
    for name in names:
        shutil.copytree(HERE / name, "store", dirs_exist_ok=True)
    before = as_we_see("store")
    jobs = tune_json("jobs", "--store=store")
    tunefleet.merge([HERE / name for name in names], store="merged")
    tunefleet.compact(store="store")
    assert as_we_see("store") == as_we_see("merged") == before
    assert tune_json("jobs", "--store=store") == jobs
    groups = [
        group for path in Path("store").rglob("*.parquet") for group in pq.read_metadata(path).to_dict()["row_groups"]
    ]
    assert all(group["num_rows"] for group in groups)


@pytest.mark.slow
def test_to_s3_and_back(month, minio):
    url = "s3://results/team"
    assert tunefleet.merge("source", store=url).trials == 30
    add_job(url, 9)
    assert tunefleet.merge("source", store=url).trials == 0
    done = tunefleet.compact(store=url)
    assert done.files_after < done.files_before
    assert tunefleet.merge(url, store="source").jobs == 1
    assert as_we_see("source") == as_we_see(url)


def test_sources_that_a_private_folder_has_protected_stay_private_in_a_merged_store(tmp_path):
    Path("home").mkdir(mode=0o700)
    job = pretend(write_tiled(tmp_path / "home"), by_size, store="home/results").job
    assert all(file["content"] for file in find_job(Store("home/results"), job).files)
    tunefleet.merge("home/results", store="store")
    merged = find_job(Store("store"), job)
    assert not any(file["content"] for file in merged.files)
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("store/files").iterdir()} == {0o600}
    assert workload_of(Store("store"), merged).name == "tiled"
    assert not any(asdict(tunefleet.merge("home/results", store="store")).values())


def test_a_file_that_two_stores_have_imported_is_merged_once(tmp_path):
    pretend(workload := write_tiled(tmp_path), by_size)
    tunefleet.export(workload, "tiled.t4.json")
    for store in ("one", "two"):
        trials = tunefleet.import_results("tiled.t4.json", workload="theirs", store=store).trials
    tunefleet.merge("two", store="one")
    assert [len(pandas.read_parquet(f"one/{table}")) for table in ("jobs", "trials")] == [1, trials]
