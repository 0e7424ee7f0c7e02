import contextlib
import gzip
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from commands import tune_here_json
from folders import SHARED
from hypothesis import given, settings
from hypothesis import strategies as st
from mangling import VALUES, mangled_json
from stores import by_size, pretend, write_tiled

import tunefleet
from tunefleet.core import limits
from tunefleet.reports.foreign_results import read_results

SAMPLES = SHARED / "formats"
HEAD = '{"device_name": "GPU", "kernel_name": "tiled", "problem_size": 1024, '
HEAD += '"tune_params_keys": ["TILE", "STYLE"], "cache": {\n'
ENTRIES = [
    f'"{tile},{style}": {{"TILE": {tile}, "STYLE": "{style}", "time": {64 / tile}, '
    '"times": [1, 2], "timestamp": "2024-04-20 03:41:57 UTC"},\n'
    for tile in (1, 4, 16)
    for style in ("plain", "a,b")
] + ['"64,old": {"TILE": 64, "STYLE": "old", "time": "CompilationFailedConfig"},\n']
ENTRIES += ['"64,new": {"TILE": 64, "STYLE": "new", "__error__": "RuntimeFailedConfig"},\n']
OPEN_CACHE = HEAD + "".join(ENTRIES)
T4 = json.dumps(
    {
        "results": [
            {
                "configuration": {"A": 1},
                "times": {"compilation_time": 2000, "runtimes": [400]},
                "invalidity": "correct",
                "correctness": 1,
                "measurements": [{"name": "TotalDuration", "value": 500, "unit": "Microseconds"}],
            }
        ]
    }
)
UNITS = st.sampled_from(["", "J", "mJ", "W", "ms"])
KERNEL_TUNER = """
import numpy, kernel_tuner, kernel_tuner.file_utils
source = 'extern "C" float f(float *y) { static_assert(FITS, "local memory limit exceeded"); return V; }'
space = {"V": [1, 2, 4], "S": ["a", "b"], "FITS": [1, 0]}
results, _ = kernel_tuner.tune_kernel("f", source, 1, [numpy.zeros(1, "f")], space, lang="C", cache="f.cache.json")
kernel_tuner.file_utils.store_output_file("f.t4.json", results, space)
"""
"""The C function returns its own time. Kernel Tuner goes on after a failed build only if the error has these words."""


@pytest.fixture(scope="module")
def kernel_tuners_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel_tuner")
    subprocess.run([sys.executable, "-W", "ignore", "-c", KERNEL_TUNER], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("kind", ["cache", "t4"])
def test_the_published_samples(kind):
    path = SAMPLES / f"convolution-a100.{kind}.json.gz"
    if not path.exists():
        pytest.skip(f"needs Kernel Tuner's published {path.name} in {SAMPLES}")
    done = tunefleet.import_results(path)
    assert (done.added, done.failed, round(done.best_ms, 4)) == (4362, 161, 0.5536)
    assert tunefleet.status(done.job).studies[0].trials == 4362


@pytest.mark.parametrize("kind", ["cache", "t4"])
@pytest.mark.parametrize(("ending", "pack"), [("json", bytes), ("json.gz", gzip.compress)])
def test_a_file_that_kernel_tuner_has_just_written_imports_whole(kernel_tuners_files, kind, ending, pack):
    path = Path(f"f.{kind}.{ending}")
    path.write_bytes(pack((kernel_tuners_files / f"f.{kind}.json").read_bytes()))
    done = tune_here_json("import", path)
    assert (done["added"], done["failed"], done["best_ms"], done["cut_short"]) == (12, 6, 1, False)
    assert tunefleet.status(done["job"]).studies[0].trials == 12
    correct = [row for row in tunefleet.results("f").to_pylist() if row["status"] == "ok"]
    assert sorted((row["V"], row["time_ms"]) for row in correct)[::2] == [(1, 1), (2, 2), (4, 4)]


def test_a_growing_cache_adds_only_what_is_new_and_guides_a_job(tmp_path):
    Path("live.json").write_text(HEAD + "".join(ENTRIES[:5]) + ENTRIES[5][:30])
    Path("whole.json.gz").write_bytes(gzip.compress((OPEN_CACHE[:-2] + "}\n}").encode("utf-16")))
    first, second, third = map(tunefleet.import_results, ["live.json", "whole.json.gz", "whole.json.gz"])
    assert [(each.added, each.cut_short) for each in (first, second, third)] == [(5, True), (3, False), (0, False)]
    assert tunefleet.status(third.job).studies[0].statuses == {"ok": 6, "compile_error": 1, "launch_error": 1}
    (study,) = pretend(write_tiled(tmp_path), by_size, strategy="guided").studies
    assert study.reused == 0 and "GPU | imported" in study.learned_from[0]["source"]


def trials_of(text):
    Path("file.json").write_text(text)
    return read_results("file.json").trials


def t4_entry(number):
    """Return an entry that has objects, braces in a string, and numbers that JSON lacks before its time."""
    entry = {
        "configuration": {"A": number, "B": "}]}"},
        "invalidity": "correct",
        "times": {"runtimes": [math.nan, -math.inf, 3]},
        "measurements": [{"name": "time", "value": 125 + number}],
    }
    return json.dumps(entry)


@pytest.mark.parametrize(
    ("head", "entries", "tail"),
    [
        (HEAD, [entry.removesuffix(",\n") for entry in ENTRIES], "}\n}"),
        ('{"metadata": {"a": {}}, "results": [', list(map(t4_entry, range(3))), "]}"),
        ('{"results": [', list(map(t4_entry, range(2))), '], "metadata": {"a": [{}], "b": "c"}}'),
    ],
    ids=["cache", "t4", "t4 with its metadata last"],
)
def test_a_file_cut_anywhere_gives_its_whole_entries(head, entries, tail):
    text = head + ",\n".join(entries) + tail
    trials = trials_of(text)
    assert len(trials) == len(entries)
    entry_ends = [text.index(entry) + len(entry) for entry in entries]
    for end in range(1, len(text)):
        whole = sum(entry_end <= end for entry_end in entry_ends)
        Path("cut.json").write_text(text[:end])
        if whole:
            results = read_results("cut.json")
            assert results.cut_short and results.trials == trials[:whole], text[:end]
        else:
            with pytest.raises(tunefleet.InputError, match="holds no results"):
                tunefleet.import_results("cut.json")


def test_a_gzip_file_that_is_cut_short_gives_its_whole_entries_and_a_damaged_one_is_named():
    packed = gzip.compress(OPEN_CACHE.encode())
    Path("cut.json").write_bytes(packed[:-14])
    assert 0 < len(read_results("cut.json").trials) <= len(ENTRIES)
    Path("bad.json").write_bytes(packed[:-8] + bytes(8))
    with pytest.raises(tunefleet.InputError, match="damaged gzip file"):
        read_results("bad.json")


@pytest.mark.parametrize("ending", ["", "}\n}\n", "\0\0\0", "}}\n\x1a"])
def test_a_cache_may_be_left_open_or_closed_by_hand(ending):
    assert len(trials_of(OPEN_CACHE + ending)) == len(ENTRIES)


@pytest.mark.parametrize("mark", ["Infinity", "1e+20", "3.4028234663852886e+38"])
def test_times_that_are_not_finite_or_mark_a_failure_are_failures(mark):
    trials = trials_of(OPEN_CACHE.replace("64.0", "NaN").replace("16.0", mark))
    assert [trial.time_ms for trial in trials[:6]] == [None, None, None, None, 4, 4]
    assert {trial.status for trial in trials[:4]} == {"launch_error"}


def test_units_apply_to_all_times():
    Path("ktt.json").write_text(T4.replace('"A": 1', '"A": "1", "B": 2.0'))
    (trial,) = read_results("ktt.json").trials
    assert repr(trial.config) == "{'A': 1, 'B': 2}"
    assert (trial.time_ms, trial.samples_ms, trial.compile_ms) == (0.5, [0.4], 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OPEN_CACHE.replace('"time": 16.0', '"time": oops', 1), "line 4"),
        (OPEN_CACHE.replace("},\n", "}\n", 1), "not valid JSON.* line 3"),
        (HEAD + ENTRIES[0] + ENTRIES[1][:30] + "\n" + ENTRIES[2], "not valid JSON"),
        (T4 + T4, "not valid JSON: trailing"),
        (OPEN_CACHE.replace('"TILE": 4, ', "", 1), "entry 3 .* 'TILE' is missing"),
        (T4.replace("Microseconds", "fortnights"), "unknown unit"),
        (f'{{"results": [{T4[13:-2]}, {T4[13:-2].replace("A", "B")}]}}', "entry 2 .* has the parameter 'A'"),
        ('{"Results": []}', "KTT"),
        ('{"results": [{}, this is never read', "entry 1 .* empty"),
        ("", "not valid JSON"),
        ("TILE,time\n4,1.5\n", "T4 results and Kernel Tuner caches are JSON"),
    ],
)
def test_damage_is_named_and_nothing_is_stored(text, cause):
    Path("bad.json").write_text(text)
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.import_results("bad.json")
    assert not Path("tune-results").exists()


def test_a_mangled_file_gives_results_or_our_own_error(tmp_path):
    @given(st.data())
    def check(data):
        (tmp_path / "x.json").write_text(
            data.draw(mangled_json(data.draw(st.sampled_from([OPEN_CACHE[:-2] + "}}", T4]))))
        )
        with contextlib.suppress(tunefleet.InputError):
            assert all(each.time_ms is None or each.time_ms > 0 for each in read_results(tmp_path / "x.json").trials)

    check()


def write_t4(measurements, objectives, runtimes):
    listed = [{"name": name, "value": value, "unit": unit} for name, value, unit in measurements]
    entry = {"configuration": {"A": 1}, "invalidity": "correct", "times": {"runtimes": runtimes}}
    Path("t4.json").write_text(json.dumps({"results": [entry | {"measurements": listed, "objectives": objectives}]}))
    return "t4.json"


@pytest.mark.parametrize(
    ("measurements", "objectives", "time_ms"),
    [
        ([("setup", 9, "s"), ("Runtime", 500, "us"), ("energy", 3, "J")], ["energy", "runtime"], 0.5),
        ([("Runtime", 500, "us")], "Runtime", 0.5),
        ([("GFLOP/s", 70, "")], ["GFLOP/s"], 400),
    ],
)
def test_a_time_of_another_name_is_read_where_it_is_beyond_doubt(measurements, objectives, time_ms):
    (trial,) = read_results(write_t4(measurements, objectives, [400])).trials
    assert (trial.status, trial.time_ms) == ("ok", time_ms)


@pytest.mark.parametrize(
    ("measurements", "objectives", "runtimes"),
    [
        ([("runtime", 500, "")], ["runtime"], []),
        ([("runtime", 500, "")], ["runtime"], [0]),
        ([("runtime", 500, "us")], [], [400]),
        ([("runtime", 500, "us")], ["time"], []),
        ([("build", 9, "s"), ("runtime", 500, "us")], ["build", "runtime"], [400]),
    ],
)
def test_a_time_that_is_in_doubt_is_refused_with_the_names_that_there_are(measurements, objectives, runtimes):
    with pytest.raises(tunefleet.InputError, match=r"entry 1 .* no measurement is named 'time'.*'runtime'"):
        tunefleet.import_results(write_t4(measurements, objectives, runtimes))
    assert not Path("tune-results").exists()


@pytest.mark.parametrize(
    ("names", "refusal"),
    [
        ([f"m{number}" for number in range(limits.ENTRIES + 1)], "at most 1,000 parameters, and as many metrics"),
        (["m" * (limits.KEY_CHARACTERS + 1)], "entry 1 .* more than 200 characters"),
        (["m"] * 20_000, "entry 1 .* 'm' is given too often"),
    ],
    ids=["many", "long", "repeated"],
)
def test_metrics_past_a_limit_are_refused(names, refusal):
    with pytest.raises(tunefleet.InputError, match=refusal):
        read_results(write_t4([(name, 1, "") for name in names], [], [1]))


def test_any_measurements_become_metrics_with_plain_names_or_our_own_error():
    @settings(max_examples=100)
    @given(st.lists(st.tuples(st.text(max_size=5) | VALUES, st.floats(-1e9, 1e9) | VALUES, UNITS | VALUES), max_size=4))
    def check(measurements):
        with contextlib.suppress(tunefleet.InputError):
            (trial,) = read_results(write_t4([*measurements, ("time", 1, "ms")], [], [])).trials
            numbers = [value for name, value, _ in measurements if name is not None and type(value) is float]
            assert {value for value in numbers if abs(value) < 1e9} <= set(trial.metrics.values())
            assert all(name.isidentifier() and math.isfinite(value) for name, value in trial.metrics.items())

    check()


def test_metrics_come_back_from_an_export_as_they_were_imported():
    first = tunefleet.import_results(write_t4([("time", 2, "ms"), ("L2 hit %", 0.5, ""), ("E", 250, "mJ")], [], []))
    tunefleet.export(first.job, "again.t4.json")
    assert read_results("again.t4.json").trials[0].metrics == {"L2_hit": 0.5, "E": 250, "energy_j": 0.25}


def test_a_workload_file_gives_its_name_from_home_too_and_a_missing_one_is_no_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_tiled(tmp_path, "mine")
    Path("t4.json").write_text(T4)
    assert tunefleet.import_results("t4.json", workload="~/tiled.toml").workload == "mine"
    assert tunefleet.results("~/tiled.toml").num_rows == 1
    with pytest.raises(tunefleet.InputError, match="neither a workload file"):
        tunefleet.import_results("t4.json", workload="tilde.toml")
