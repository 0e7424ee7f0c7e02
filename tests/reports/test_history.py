import csv
import io
import json
import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import duckdb
import numpy as np
import pytest
from commands import tune_here, tune_here_json
from folders import ROOT
from repositories import commit, git
from stores import by_size, pretend, pretend_cluster, pretend_machine, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status
from tunefleet.devices.device import Device
from tunefleet.storage.sql import query
from tunefleet.storage.store import Store
from tunefleet.workloads.facts import DeviceFacts

FILES = ("tiled.toml", "tiled.cl", "tiled.py")
TEXT = "=1+1,'\"; <script>x</script>"


@pytest.fixture
def path(tmp_path):
    return write_tiled(tmp_path)


def edit(file="tiled.cl"):
    with open(file, "a") as opened:
        opened.write("\n")


def times(factor):
    return lambda *arguments: factor * by_size(*arguments)


def sql(text):
    return query(Store(), text, lambda _: lambda _: True).to_pylist()


def fails(tile):
    def outcome(device, problem, config):
        if config["TILE"] == tile:
            return Result(Status.WRONG_RESULT, "no")
        return by_size(device, problem, config)

    return outcome


@pytest.mark.slow
def test_a_month_of_nights_shows_its_one_slow_commit(path):
    """The machine varies by far more than a job's own interval, and is busy on one night."""
    noise = np.exp(np.random.default_rng(3).normal(0, 0.03, 30))
    noise[8] *= 1.5
    today = datetime.now(UTC)
    commits = []
    for night in range(30):
        if night in (5, 17, 24):
            edit("tiled.cl" if night == 17 else "tiled.py")
        commits.append(commit(*FILES))
        if night == 17:
            assert not any(entry.change for entry in tunefleet.history(path))
        with mock.patch("tunefleet.storage.rows.now", return_value=today - timedelta(days=29.5 - night)):
            pretend(path, times(noise[night] * (1.25 if night >= 17 else 1)), fresh=True)

    listed = tune_here_json("history", "tiled")
    assert [(entry["commit"], entry["dirty"]) for entry in listed] == [(each, False) for each in commits]
    (marked,) = [entry for entry in listed if entry["change"]]
    change = marked["change"]
    assert (marked["commit"], change["commit_before"]) == (commits[17], commits[16])
    assert (change["verdict"], change["files"]) == ("slower", ["tiled.cl"])
    assert change["ratio"] == pytest.approx(1.25, 0.04)
    assert tune_here_json("history", "tiled.toml", "--since=13d") == listed[17:]
    assert f"commit  {commits[17][:10]}, after {commits[16][:10]}" in tune_here("history", "tiled").stdout
    found = sql("SELECT commit, changed_files FROM history WHERE change = 'slower'")
    assert found == [{"commit": commits[17], "changed_files": ["tiled.cl"]}]
    page = tunefleet.report("tiled").read_text()
    assert re.search(rf"slower</span> on [\d-]+, at <code>{commits[17][:10]}</code>. Changed: <code>tiled.cl<", page)


def test_compare_names_the_commits_and_files_and_no_remote_is_stored(path):
    first = commit(*FILES)
    git("remote", "add", "origin", "https://me:secret@example.com/kernels")
    before = pretend(path, by_size)
    edit()
    second = commit(*FILES)
    edit("tiled.py")
    after = pretend(path, by_size)
    assert (before.commit, before.branch, before.dirty, after.dirty) == (first, "main", False, True)
    printed = tune_here("compare", before.job, after.job).stdout
    assert f"{first[:10]} -> {second[:10]}-dirty\nFiles that differ: tiled.cl, tiled.py\n" in printed
    assert "example.com" not in str(Store().rows("jobs"))


@pytest.mark.slow
def test_labels_stay_text_and_filter(path, monkeypatch):
    monkeypatch.setenv("TUNE_LABELS", "run=nightly, note=none,")
    with pretend_cluster(["alpha"], by_size):
        labelled = tune_here_json("submit", path, "--budget=all", "--label", f"note={TEXT}")["job"]
    pretend(path, by_size, fresh=True)
    labels = {"run": "nightly", "note": TEXT}
    wanted = ("--label", f"note={TEXT}", "--label=run=nightly")
    for command in (["jobs"], ["history", "tiled"]):
        assert [(each["job"], each["labels"]) for each in tune_here_json(*command, *wanted)] == [(labelled, labels)]
        assert tune_here_json(*command, "--label=run=weekly") == []
    exported = tune_here_json("export", "tiled", *wanted)
    assert {each["job"] for each in exported["trials"] + exported["winners"]} == {labelled}
    rows = csv.DictReader(io.StringIO(tune_here("export", "--format=csv", *wanted).stdout))
    assert [json.loads(row["labels"]) for row in rows] == [labels] * 8
    assert "no trials of tiled with run=weekly" in tune_here("export", "--label=run=weekly", code=2).stderr
    assert "\"'=1+1," in tune_here("sql", "--csv", "SELECT labels->>'note' FROM history").stdout
    page = tunefleet.report(labelled).read_text()
    assert "&lt;script&gt;x" in page and "<script>x" not in page


@pytest.mark.parametrize("labels", [["a"], ["=1"], ["a=1", "a=2"], ["a=" + "x" * 1001], ["a=\udcff"]])
def test_a_bad_label_is_refused_before_anything_is_stored(path, labels):
    done = tune_here("submit", path, *[f"--label={label}" for label in labels], code=2)
    assert done.stderr.startswith("error: --label: ") and not Path("tune-results").exists()


@pytest.mark.parametrize("since", ["30", "soon", "", "1e99d"])
def test_a_bad_since_is_refused(since):
    assert "such as 30d" in tune_here("history", "gemm", "--since", since, code=2).stderr


def test_a_resume_keeps_the_labels_and_the_commit(path, monkeypatch):
    def interrupt(progress):
        raise KeyboardInterrupt

    first = commit(*FILES)
    assert pretend(path, by_size, labels={"run": "first"}, on_progress=interrupt).state == "interrupted"
    commit(*FILES)
    monkeypatch.setenv("TUNE_LABELS", "run=second")
    with pretend_cluster(["alpha"], by_size):
        tunefleet.resume()
    assert [(entry.commit, entry.labels) for entry in tunefleet.history(path)] == [(first, {"run": "first"})]


def test_an_import_gathers_labels(path):
    tunefleet.export(pretend(path, by_size, store="theirs"), "theirs.t4.json")
    tune_here("import", "theirs.t4.json", "--label=from=ktt")
    tune_here("import", "theirs.t4.json", "--label=year=2024")
    assert [each["labels"] for each in tune_here_json("jobs")] == [{"from": "ktt", "year": "2024"}]
    assert tune_here_json("history", "tiled") == []
    assert tunefleet.results("tiled", all_versions=True, labels={"from": "ktt"}).num_rows == 8


def test_a_store_of_format_1_has_a_history_without_commits():
    shutil.copytree(ROOT / "tests/storage/format-1", "tune-results")
    (entry,) = tunefleet.history("tiled")
    assert (entry.commit, entry.labels, entry.config) == (None, {}, {"STYLE": "plain", "TILE": 64})
    assert sql("SELECT study, commit, latest FROM current_winners") == [
        {"study": entry.study, "commit": None, "latest": True}
    ]
    assert set(tunefleet.results("tiled", all_versions=True)["source_hash"].to_pylist()) == {entry.source_hash}


@pytest.mark.slow
def test_a_namesake_is_no_change_and_a_new_checkout_goes_on_with_the_history(tmp_path):
    for folder, factor in (("one/a", 1), ("one/b", 5), ("two/a", 2)):
        Path(folder).mkdir(parents=True)
        git("init", folder=folder[:3])
        path = write_tiled(tmp_path / folder)
        with open(f"{folder}/tiled.cl", "a") as kernel:
            kernel.write(f"// {factor}")
        pretend(path, times(factor))
    changes = [entry.change and round(entry.change.ratio) for entry in tunefleet.history("tiled")]
    assert changes == [None, None, 2]
    assert [len(tunefleet.history(f"{folder}/tiled.toml")) for folder in ("one/a", "one/b")] == [2, 1]


@pytest.mark.slow
def test_exports_of_all_versions_of_a_cache_mode_and_of_a_job_that_only_ran_a_final(path):
    first = commit(*FILES)
    pretend(path, by_size)
    only_final = pretend(path, by_size)
    assert only_final.studies[0].trials == 0
    exported = json.loads(tunefleet.export(only_final))
    assert {each["phase"] for each in exported["trials"]} == {"final"} and len(exported["winners"]) == 1
    pretend(path, fails(64), fresh=True, cache="cold")
    edit()
    second = commit(*FILES)
    pretend(path, by_size)

    def summary(**options):
        rows = tunefleet.results(path, **options).to_pylist()
        return sorted({(row["commit"] == second, row["cache"], row["status"]) for row in rows if row["TILE"] == 64})

    assert summary() == [(True, "warm", "ok")]
    assert summary(all_versions=True) == [(False, "warm", "wrong_result"), (True, "warm", "ok")]
    assert summary(all_versions=True, cache="cold") == [(False, "cold", "wrong_result")]
    winners = tune_here_json("export", path, "--all-versions")["winners"]
    assert [(each["commit"], each["stale"]) for each in winners] == [(second, False)]
    statuses = [(entry.commit, entry.status) for entry in tunefleet.history(path)]
    assert statuses == [(first, "wrong_result"), (first, "wrong_result"), (first, "ok"), (second, "ok")]
    assert "holds one version" in tune_here("export", "--all-versions", "-o", "k.h", code=2).stderr


def in_plain_duckdb(text):
    views = re.search(r"```sql\n(.*?)```", (ROOT / "docs/history.md").read_text(), re.DOTALL)[1]
    with duckdb.connect() as connection:
        for table in ("trials", "winners", "jobs"):
            connection.execute(f"CREATE VIEW {table} AS FROM 'tune-results/{table}/**/*.parquet'")
        connection.execute(views)
        return connection.sql(text).to_arrow_table().to_pylist()


def prefers(tile, gain):
    return lambda device, problem, config: 1 / gain if config == {"TILE": tile, "STYLE": "plain"} else 1.0


@pytest.mark.slow
def test_current_winners_agree_with_lookups_for_each_version_and_with_the_sql_of_the_docs(path):
    device = Device("opencl", "0", "PoCL 3.1, LLVM 15.0.6", DeviceFacts(name="alpha"))
    versions = []

    def tune(outcome, **options):
        pretend(path, outcome, devices=[device], fresh=True, labels={"version": str(len(versions))}, **options)

    def new_version():
        versions.append(Path("tiled.cl").read_text())
        edit()
        commit(*FILES)

    tune(prefers(64, 4))
    tune(prefers(16, 2))  # It has timed both.
    tune(prefers(4, 2), cache="cold")
    new_version()
    tune(prefers(64, 4))
    tune(prefers(4, 2), budget=4)  # It has not, so the larger gain counts.
    new_version()
    tune(prefers(16, 2))
    tune(prefers(64, 4))
    with pretend_machine(device, fails(64)):
        tunefleet.best(path, verify=True)
    new_version()
    tune(prefers(4, 2))
    new_version()

    looked_up = []
    for text, cache in [(versions[0], "cold"), *[(text, "warm") for text in versions]]:
        Path("tiled.cl").write_text(text)
        choice = tune_here_json("best", path, "--device=alpha", "--cache", cache)
        assert choice["exact"]
        looked_up.append({name: choice[name] for name in ("job", "study", "source_hash")})
    chosen = "SELECT job, study, source_hash FROM current_winners {} ORDER BY cache, finished_at"
    assert sql(chosen.format("")) == looked_up
    assert sql(chosen.format("WHERE latest")) == looked_up[-1:]
    tiles = sql("SELECT config->>'TILE' AS tile, compiler FROM current_winners ORDER BY cache, finished_at")
    assert tiles == [{"tile": tile, "compiler": "LLVM 15.0.6"} for tile in ("4", "16", "64", "16", "4")]
    for view in ("history", "current_winners"):
        columns = "study, config, time_ms, cache, commit, labels->>'version' AS version, driver, compiler"
        text = f"SELECT {columns} FROM {view} ORDER BY study"
        assert in_plain_duckdb(text) == sql(text)


@pytest.mark.slow
def test_the_number_of_reads_does_not_grow_with_the_versions(path):
    def reads():
        with mock.patch.object(Store, "read", autospec=True, side_effect=Store.read) as read:
            sql("FROM history, current_winners")
            tunefleet.export(path, all_versions=True)
        return read.call_count

    counts = []
    for _ in range(3):
        edit()
        pretend(path, by_size)
        pretend(path, fails(64), fresh=True)
        counts.append(reads())
    assert counts[1] == counts[2]
