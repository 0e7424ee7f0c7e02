"""`format-1` is a store of that format, with pretend times. Never write it anew: it must keep opening."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import tune
from stores import by_size, pretend

import tunefleet
from tunefleet.storage.store import Store


@pytest.fixture(autouse=True)
def _store():
    shutil.copytree(Path(__file__).with_name("format-1"), "tune-results")


def test_it_opens_whole_and_its_winner_and_trials_still_count():
    (study,) = tunefleet.status().studies
    assert (study.statuses, study.best.config) == ({"ok": 6, "compile_error": 2}, {"TILE": 64, "STYLE": "plain"})
    assert tunefleet.best("tiled", device="alpha").exact and "32.50×" in tunefleet.report().read_text()
    Path("files").mkdir()
    for each in Store().rows("jobs")[0]["files"]:
        Path("files", each["name"]).write_bytes(each["content"])
    assert pretend("files/tiled.toml", by_size).studies[0].reused == 8


@pytest.mark.parametrize("command", [["status"], ["jobs"], ["export"], ["sql", "from trials, winners, jobs"]])
def test_damaged_and_newer_files_are_named_and_the_rest_stays_usable(command):
    for table in ("trials", "winners", "jobs"):
        Path(f"tune-results/{table}/torn.parquet").write_bytes(b"PAR1")
        newer = Store().read(table).replace_schema_metadata({"tunefleet.format": "2"})
        pq.write_table(newer, f"tune-results/{table}/newer.parquet")
    done = tune(*command)
    assert "tiled" in done.stdout
    assert all(words in done.stdout + done.stderr for words in ("torn.parquet is skipped", "it has format 2"))


def test_a_lookup_refuses_a_file_that_it_cannot_read_and_skips_one_that_is_not_ours():
    pq.write_table(Store().read("trials", ["job"]).replace_schema_metadata(), "tune-results/trials/notes.parquet")
    assert tunefleet.best("tiled", device="alpha").exact
    Path("tune-results/trials/torn.parquet").write_bytes(b"PAR1")
    done = tune("best", "tiled", "--device=alpha", code=1)
    assert not done.stdout and "torn.parquet cannot be read" in done.stderr
