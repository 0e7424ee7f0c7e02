"""What a command opens follows from its question, and the outlines that decide it are only a cache."""

import shutil
from pathlib import Path

import pytest
from stores import by_size, pretend, pretend_machine, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.storage.store import Store
from tunefleet.storage.volume import LocalVolume


@pytest.fixture
def workload(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("tunefleet.storage.store.FEW_FILES", 2)
    pretend(path := write_tiled(tmp_path), by_size)
    with pretend_machine("alpha"):
        yield path


def add_copies(numbers, other_workload):
    store = Store()
    real = min(store.rows("jobs"), key=lambda row: row["job"].startswith("2025"))["job"]
    for table in ("jobs", "trials", "winners"):
        rows = store.rows(table, job=real)
        for number in numbers:
            job = f"20250101-{number:06}-abcdef"
            new = {"job": job, "study": f"{job}-0", "problem": f'{{"n": {2048 + 64 * number}}}', "fingerprint": job}
            new |= {"workload": "other"} if other_workload else {}
            store.write_rows(table, job, [{key: new.get(key, value) for key, value in row.items()} for row in rows])


def files_opened(monkeypatch, action):
    opened = []
    real_open = LocalVolume.open
    with monkeypatch.context() as patch:
        patch.setattr(LocalVolume, "open", lambda self, name: (opened.append(name), real_open(self, name))[1])
        action()
    return {name for name in opened if "/2025" in name}


def test_other_workloads_files_are_never_opened(workload, monkeypatch):
    def use():
        assert tunefleet.best(workload).exact and not tunefleet.best(workload, {"n": 512}).exact
        assert tunefleet.status().studies[0].best
        pretend(workload, by_size, {"n": 256}, strategy="guided")

    add_copies(range(5), other_workload=True)
    assert files_opened(monkeypatch, use) == set()


def test_of_other_sizes_files_few_are_opened_once_they_are_outlined(workload, monkeypatch):
    def use():
        assert tunefleet.best(workload).exact
        assert tunefleet.status().studies[0].best
        pretend(workload, by_size, budget=1)

    add_copies(range(10), other_workload=False)
    use()
    assert len(files_opened(monkeypatch, use)) <= 1


@pytest.mark.parametrize("outlines", ["kept", "damaged"])
def test_rows_that_are_copied_in_or_taken_out_by_hand_count_at_once(workload, outlines):
    add_copies(range(4), other_workload=False)
    winner = tunefleet.best(workload).config
    pretend(workload, lambda _, __, config: Result(Status.WRONG_RESULT) if config == winner else 1, store="theirs")
    for table in ("jobs", "trials"):
        shutil.copytree(f"theirs/{table}", f"tune-results/{table}/from them")
    if outlines == "damaged":
        for note in cache_folder().glob("notes/*.bin"):
            note.write_bytes(note.read_bytes()[:-50])
    assert tunefleet.best(workload).config != winner
    shutil.rmtree(Path("tune-results/trials/from them"))
    assert tunefleet.best(workload).config == winner


def test_a_file_that_a_head_gets_anew_for_each_run_is_outlined_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_CACHE_DIR", str(tmp_path / "cache"))
    Store().create()
    for status in ("ok", "wrong_result"):
        Store().write_rows("trials", "earlier", [{"job": "other", "workload": "k", "status": status}])
        assert Store().outline("trials", workload="k")["status"].to_pylist() == [status]
