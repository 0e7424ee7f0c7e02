import csv
import io
import json
import subprocess
from importlib.resources import files
from pathlib import Path

import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import tune, tune_here, tune_here_json
from stores import by_size, pretend, pretend_machine, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status

NASTY = 'a "*/ %s??/ \\ é\n#error'


def some_fail(device, problem, config):
    return (
        Result(Status.COMPILE_ERROR, "=HYPERLINK(1)\n@x") if config["TILE"] == 16 else by_size(device, problem, config)
    )


def test_the_header_agrees_with_the_lookup_and_keeps_names_as_text(tmp_path):
    path = write_tiled(tmp_path, "7 */ odd", values='["100%d"]')
    pretend(path, by_size, {"n": [64, 1024]}, devices=["alpha", NASTY])
    for device in ("alpha", NASTY):  # Each machine checks its own winners on other sizes, and stores that.
        with pretend_machine(device):
            tunefleet.export(path, format="header", device=device)
    assert not tune_here("export", path, "--output=tuned.h").stderr
    cases = [(device, n) for device in ("alpha", NASTY) for n in (16, 64, 100, 255, 257, 1024, 99_999)]
    calls = "".join(
        f"show({json.dumps(device, ensure_ascii=False)}, {n});".replace("??", "?\\?") for device, n in cases
    )
    Path("main.c").write_text(f"""#include "tuned.h"
        static void show(const char *device, int n) {{
            tuned_7____odd_choice c;
            if (!tuned_7____odd_choose(device, n, &c)) {{ puts("none"); return; }}
            printf("%d %lld %zu %zu %s\\n", c.exact, c.config.TILE,
                   c.launches[0].global[0], c.launches[0].local[0], c.options);
        }}
        int main(void) {{ {calls} show("other", 64); show("alpha", 3); return 0; }}""")
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c"], check=True)
    Path("kernel.c").write_text('#include "tuned.h"\nint tile = TILE;\n')
    subprocess.run(["cc", "-DTILE=4", "-DSTYLE=plain", "-fsyntax-only", "kernel.c"], check=True)
    choices = (tunefleet.best(path, {"n": n}, device=device, verify=False) for device, n in cases)
    expected = [
        f"{each.exact:d} {each.config['TILE']} {launch['global'][0]} {launch['local'][0]} {' '.join(each.options)}"
        for each in choices
        for launch in each.launches
    ]
    assert subprocess.check_output("./a.out", text=True).splitlines() == [*expected, "none", "none"]


@pytest.mark.parametrize("workload", ["gemm", "conv2d", "reduce-cl", "sliding-window"])
def test_the_header_of_a_built_in_workload_compiles(workload):
    pretend(workload, lambda *_: 1.0, budget=3)
    with pretend_machine("alpha"):
        tunefleet.export(workload, "tuned.h")
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "-x", "c", "tuned.h"], check=True)


@pytest.mark.slow
def test_tables_have_a_typed_column_for_each_parameter_and_spreadsheets_get_text(tmp_path):
    job = pretend(write_tiled(tmp_path, values='["plain", "-2+3"]'), some_fail, {"n": [256, 1024]})
    tunefleet.export(job, "all.parquet")
    table = pq.read_table("all.parquet")
    assert table == tunefleet.results("tiled") and table.num_rows == 16
    assert [table.schema.field(name).type for name in ("TILE", "STYLE", "n")] == [pa.int64(), pa.string(), pa.int64()]
    rows = list(csv.DictReader(io.StringIO(tune("export", "--format=csv", "--problem=n=256").stdout)))
    assert len(rows) == 8 and {row["STYLE"] for row in rows} == {"plain", "'-2+3"}
    assert {row["message"] for row in rows} == {"", "'=HYPERLINK(1)\n@x"}
    exported = tune_here_json("export", job.job)
    assert (len(exported["winners"]), exported["trials"][0]["config"]["TILE"]) == (2, 1)


@pytest.mark.parametrize(
    ("values", "kind"),
    [("[true, false]", "bool"), ("[0.5, 2]", "double"), ('[1, "x"]', "string"), ('["2020-01-01"]', "string")],
)
def test_column_types(tmp_path, values, kind):
    assert pretend(write_tiled(tmp_path, values=values), by_size) and tunefleet.results()["STYLE"].type == kind


def test_an_edit_leaves_stale_trials_out_of_a_workloads_export(tmp_path):
    first = pretend(path := write_tiled(tmp_path), by_size)
    (tmp_path / "tiled.cl").write_text("// edited")
    with pytest.warns(match="last edit"):
        assert json.loads(tunefleet.export())["winners"][0]["stale"]
    pretend(path, by_size, budget=3)
    assert [tunefleet.results(each).num_rows for each in (path, first)] == [3, 8]


def test_t4_meets_its_schema_and_comes_back_and_a_space_replays(tmp_path):
    pretend(write_tiled(tmp_path), some_fail, {"n": [256, 1024]})
    assert "--problem and --device" in tune_here("export", "-o", "a.t4.json", code=2).stderr
    for name in ("a.t4.json", "a.space.parquet"):
        tunefleet.export(None, name, problem={"n": 1024})
    schema = files("kernel_tuner") / "schema/T4/1.0.0/results-schema.json"
    jsonschema.validate(json.loads(Path("a.t4.json").read_text()), json.loads(schema.read_text()))
    back = tunefleet.import_results("a.t4.json", store="other")
    assert (back.workload, back.problem, back.added, back.failed) == ("tiled", {"n": 1024}, 8, 2)
    replayed = tunefleet.replay("a.space.parquet", "random", budget=8, seeds=1)
    assert (replayed.size, replayed.optimum_ms, replayed.mean_fraction) == (8, back.best_ms, 1)


def test_sql(tmp_path):
    assert tune_here_json("sql", "select count(*) as n from trials") == [{"n": 0}]
    pretend(write_tiled(tmp_path), some_fail)
    query = "select status, sum(1) as n, 'nan'::double as x, max(w.finished_at) from TRIALS join winners w"
    rows = tune_here_json("sql", query + " using (study) where phase = 'search' group by 1 order by 1")
    assert [(row["status"], row["n"], row["x"]) for row in rows] == [("compile_error", 2, None), ("ok", 6, None)]
    assert "nonsense" in tune_here("sql", "select nonsense from jobs", code=2).stderr


@pytest.mark.slow
def test_compare_finds_a_slowdown_and_can_fail_on_it(tmp_path):
    path = write_tiled(tmp_path)
    before, same = (pretend(path, by_size, fresh=True) for _ in range(2))

    def changed(device, problem, config):
        return some_fail("alpha", problem, config) if config["TILE"] == 16 else 1.2 * by_size("alpha", problem, config)

    after = pretend(path, changed, devices=["alpha with a new driver"])
    (study,) = tunefleet.compare(before, after).studies
    assert [each.verdict for each in (study.best, study.default, study.overall)] == ["slower"] * 3
    assert 1.19 < study.best.low <= 1.2 + 1e-9 and 1.2 - 1e-9 <= study.best.high < 1.21
    assert (study.common, len(study.newly_failing)) == (6, 2)
    assert "+20.0%" in tune_here("compare", before.job, after.job, "--threshold=10%", code=1).stdout
    assert not tunefleet.compare(before, after).regressions(0.25)
    assert not tunefleet.compare(after, before).regressions(0)
    assert tunefleet.compare(before, same).studies[0].best.verdict == "same"


def test_compare_calls_one_measurement_the_same_however_noisy_it_was(tmp_path):
    def noisy(offset):
        samples = tuple(offset + number / 10 for number in range(20))
        return lambda *_: Result(Status.OK, samples_ms=samples, compile_ms=1.0, wall_ms=2.0)

    job = pretend(path := write_tiled(tmp_path), noisy(1.0))
    reused = pretend(path, noisy(1.0))
    measured_again = pretend(path, noisy(1.001), fresh=True)
    verdicts = [tunefleet.compare(job, other).studies[0].best.verdict for other in (job, reused, measured_again)]
    assert verdicts == ["same", "same", "unclear"]


def test_an_output_may_not_replace_a_source_or_misname_a_report(tmp_path):
    path = write_tiled(tmp_path)
    pretend(path, by_size)
    before = path.read_bytes()
    with pytest.raises(tunefleet.InputError, match="one of the workload's own files"):
        tunefleet.export(path, path, format="json")
    for name in (path, "report.pdf"):
        with pytest.raises(tunefleet.InputError, match=r"must end in \.html"):
            tunefleet.report(path.stem, name)
    assert path.read_bytes() == before


def test_a_report_names_a_damaged_file_of_the_store(tmp_path):
    job = pretend(write_tiled(tmp_path), by_size)
    Path(job.store, "trials", "torn.parquet").write_bytes(b"PAR1")
    with pytest.warns(UserWarning, match="torn.parquet is skipped"):
        tunefleet.report(job)


@pytest.mark.parametrize(("output", "form"), [(None, "c"), ("tuned.h", "h"), ("tuned.txt", None)])
def test_an_unknown_format_is_refused_with_the_known_ones(output, form):
    with pytest.raises(tunefleet.InputError, match=r"--format: .* Known: csv, header, json"):
        tunefleet.export(output=output, format=form)
