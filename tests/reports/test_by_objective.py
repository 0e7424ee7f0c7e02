"""Exports, history, SQL and the report under objectives. Larger tiles are faster and less exact."""

import json
import re
from importlib.resources import files
from pathlib import Path

import duckdb
import jsonschema
import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import tune_here, tune_here_json
from folders import ROOT
from stores import pretend, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status
from tunefleet.reports.foreign_metrics import Measurement, metrics_of
from tunefleet.reports.page.scales import Scale

ERRORS = {1: 0, 4: 1e-9, 16: 1e-3, 64: 0.5}


def trade(device, problem, config):
    tile = config["TILE"]
    time_ms = 64 / tile * (1 if config["STYLE"] == "plain" else 1.5)
    samples = tuple(time_ms * (1 + number % 5 / 1000) for number in range(20))
    metrics = {"max_error": ERRORS[tile], "energy_j": abs(tile - 15) * (1 if config["STYLE"] == "plain" else 2)}
    return Result(Status.OK, samples_ms=samples, compile_ms=1.0, wall_ms=2.0, extra={"metrics": metrics})


@pytest.fixture
def path(tmp_path):
    return write_tiled(tmp_path)


def add(path, text):
    path.write_text(f"{path.read_text()}\n{text}\n")


def winners(*arguments, **options):
    exported = json.loads(tunefleet.export(*arguments, **options))["winners"]
    return [(won["objective"], won["config"]["TILE"], won["stale"]) for won in exported]


def table_after(heading, page):
    body = page.partition(heading)[2].partition("<tbody>")[2].partition("</tbody>")[0]
    return [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in body.split("</tr>")[:-1]]


@pytest.mark.slow
def test_the_winners_of_two_objectives_are_never_taken_for_each_other(path):
    exact = pretend(path, trade, minimise="max_error")
    with pytest.warns(match="not been tuned to minimise time_ms.* --minimise max_error"):
        assert winners(path) == []
    for_error, for_time = ("minimise max_error", 1, False), ("minimise time_ms", 64, False)
    pretend(path, trade)
    assert winners(path) == [for_time] and winners(exact) == [for_error]
    assert tune_here_json("export", path, "--minimize", "max_error")["winners"][0]["metrics"]["max_error"] == 0
    assert winners(path, all_versions=True) == [for_error, for_time]
    assert "no metric 'eror'" in tune_here("export", path, "--minimise", "eror", code=2).stderr

    history = tunefleet.history(path)
    assert [(entry.objective, entry.change) for entry in history] == [(for_error[0], None), (for_time[0], None)]
    assert "to minimise max_error" in tune_here("history", path).stdout
    question = "SELECT objective, (config->>'TILE')::int AS tile FROM current_winners ORDER BY 1"
    assert [tuple(row.values()) for row in tune_here_json("sql", question)] == [for_error[:2], for_time[:2]]
    with duckdb.connect() as engine:
        for table in ("trials", "winners", "jobs"):
            engine.execute(f"CREATE VIEW {table} AS FROM 'tune-results/{table}/*.parquet'")
        engine.execute(re.search(r"```sql\n(.*?)```", (ROOT / "docs/history.md").read_text(), re.DOTALL)[1])
        assert engine.sql(question).fetchall() == [for_error[:2], for_time[:2]]


def test_tables_have_a_formula_that_is_newer_than_their_trials_and_t4_keeps_the_objectives(path):
    pretend(path, trade)
    add(path, 'metrics = { digits = "1 / max_error", time = "TILE" }')
    digits = {row["TILE"]: row["digits"] for row in tunefleet.results(path).to_pylist()}
    assert digits == pytest.approx({1: None, 4: 1e9, 16: 1e3, 64: 2})
    tunefleet.export(path, "a.space.parquet")
    names = pq.read_schema("a.space.parquet").names
    assert names[2] == "time_ms" and {"max_error", "digits", "bytes_per_s"} < set(names[3:])

    with pytest.warns(match="not been tuned to maximise digits"):
        tunefleet.export(path, "a.t4.json", maximise="digits", minimise="time_ms")
    written = json.loads(Path("a.t4.json").read_text())
    schema = files("kernel_tuner") / "schema/T4/1.0.0/results-schema.json"
    jsonschema.validate(written, json.loads(schema.read_text()))
    imported = tunefleet.import_results("a.t4.json", store="other")
    again = json.loads(tunefleet.export(imported.job, format="t4", store="other"))
    for before, after in zip(written["results"], again["results"], strict=True):
        assert before["objectives"] == after["objectives"] == ["digits", "time"]
        assert sorted(map(str, before["measurements"])) == sorted(map(str, after["measurements"]))
    assert pq.read_table("other/metrics")["name"].to_pylist().count("digits") == 6


@pytest.mark.slow
def test_another_tuners_energy_guides_a_job_for_energy(path):
    entries = {
        f"{tile},{style}": {
            "TILE": tile,
            "STYLE": style,
            "time": 1,
            "nvml_energy": tile,
            "GFLOP/s": 7,
            "strategy_time": 3,
        }
        for tile in ERRORS
        for style in ("plain", "fancy")
    }
    header = {"device_name": "GPU", "kernel_name": "tiled", "problem_size": 1024, "tune_params_keys": ["TILE", "STYLE"]}
    Path("cache.json").write_text(json.dumps(header | {"cache": entries}))
    imported = tunefleet.import_results("cache.json")
    trials = json.loads(tunefleet.export(imported.job))["trials"]
    assert trials[-1]["metrics"] == {"nvml_energy": 64, "energy_j": 64, "GFLOP_per_s": 7}
    with pytest.raises(tunefleet.InputError, match="Did you mean 'GFLOP_per_s'"):
        tunefleet.report(imported.job, maximise="GFLOPs_per_s")
    (study,) = pretend(path, trade, strategy="guided", minimise="energy_j").studies
    assert "GPU | imported" in study.learned_from[0]["source"]


@pytest.mark.parametrize(
    ("given", "metrics"),
    [
        ([("Energy", "250", "mJ"), ("L2 hit %", -0.5, "")], {"Energy": 250, "energy_j": 0.25, "L2_hit": -0.5}),
        ([("cpu", 1, "J"), ("énergie (gpu)", 2, "J")], {"cpu": 1, "énergie_gpu": 2}),
        (
            [("a b", 0), ("a-b", 1), ("time_ms", 2), ("9", 3)],
            {"a_b": 0, "metric_a_b": 1, "metric_time_ms": 2, "metric_9": 3},
        ),
        ([("a", float("nan")), ("b", 1e20), ("c", True), ("d", [1]), ("e", "fast"), (None, 1)], {}),
    ],
)
def test_only_numbers_are_imported_and_none_under_a_doubtful_name(given, metrics):
    assert metrics_of(Measurement(*each) for each in given) == metrics


@pytest.mark.slow
def test_the_report_lists_the_front_and_ranks_by_any_objective(path):
    add(path, 'metrics = { digits = "1 / max_error", thrift = "15 - TILE" }')
    pretend(path, trade, minimise=["time_ms", "max_error"])
    page = tunefleet.report().read_text()
    front = table_after("<h2>The front", page)
    assert [row[2:] for row in front] == [
        ["0.5", "64", "plain", ""],
        ["0.001", "16", "plain", ""],
        ["1e-09", "4", "plain", ""],
        ["0", "1", "plain", "default"],
    ]
    assert "As the final measured" in page and ">default</text>" in page.partition("<h2>The search")[0]

    tune_here("report", "--maximise", "digits", "--require", "thrift < 10")
    page = Path("report.html").read_text()
    rows = table_after("8 best of 8", page)
    assert [row[0] for row in rows[::2]] == ["1,000", "2", "1e+09", ""]
    assert "does not meet" in rows[4][-1] and rows[6][-1] == "it has no digits"
    assert "2 correct config(s) have no digits" in page and "<h2>The front" not in page

    page = tunefleet.report(maximise="thrift", minimise=["energy_j", "time_ms"]).read_text()
    assert [row[1] for row in table_after("<h2>The front", page)] == ["14", "11", "-1", "-49"]
    assert "No final has confirmed" in page and page.count("is better)") == 6


@pytest.mark.parametrize(
    ("values", "kind"),
    [([0, 0], "linear"), ([-3, 5], "linear"), ([1e-9, 1], "log"), ([0, 1e-9, 1], "symlog"), ([-1e9, -1], "symlog")],
)
def test_a_scale_has_room_for_every_value(values, kind):
    values = np.array(values, float)
    scale = Scale.of("gain", values)
    assert scale.kind == kind and np.histogram(values, scale.bins(values, 40))[0].sum() == len(values)
