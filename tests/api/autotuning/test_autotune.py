"""Programs that use `tunefleet.autotune`, from their first call to a winners file."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from commands import tune_here

import tunefleet
from tunefleet.storage.store import Store

pytestmark = pytest.mark.slow


def jobs():
    return len(Store("tune-results").rows("jobs", ["job"]))


def update(n, alpha, x, total, y, HOW):
    """`quick` wins by far. `short` would, but it is right only on an output that holds the answer already."""
    if HOW == "crash":
        os._exit(3)
    if HOW == "slow":
        time.sleep(0.02)
    total += alpha * x
    end = n - 1 if HOW == "short" or (n == 7 and HOW == "quick") else n
    y[:end] = x[:end] + 1
    return "returned"


def tuned_update(**options):
    parameters = {"HOW": ["slow", "short", "crash", "quick"]}
    return tunefleet.autotune(parameters, "n", outputs="y", in_place="total", **options)(update)


def run_update(tuned, n):
    x = np.random.default_rng(n).random(n)
    total = np.full(n, 10.0)
    y = x + 1
    assert tuned(n, 2.0, x, total, y=y) == "returned"
    np.testing.assert_array_equal(total, 10 + 2 * x)
    return x


def test_a_key_is_tuned_once_on_copies_and_each_mode_then_does_as_it_says(monkeypatch):
    tuned = tuned_update()
    with pytest.warns(UserWarning, match="end in wrong_result. HOW=short"):
        x = run_update(tuned, 100)
    assert tuned.best_config == {"HOW": "quick"}
    stored = [file.read_bytes() for file in Path("tune-results").rglob("*") if file.is_file()]
    assert stored and not any(x[:2].tobytes() in content for content in stored)

    monkeypatch.setenv("TUNE_MODE", "require")
    again = tuned_update()
    run_update(again, 100)
    assert again.best_config == {"HOW": "quick"}
    with pytest.raises(tunefleet.TuneError, match=r"TUNE_MODE is require, but tune-results has no winner .* n=50;"):
        run_update(again, 50)
    with pytest.raises(tunefleet.TuneError, match="has no winner of update, as it is now"):
        run_update(tuned_update(rtol=0.1), 100)

    monkeypatch.setenv("TUNE_MODE", "lookup")
    for n, config in {50: "quick", 7: "slow"}.items():
        run_update(again, n)
        assert again.best_config == {"HOW": config}
    checks = Store("tune-results").rows("trials", ["status"], phase="verify")
    run_update(tuned_update(), 7)
    assert Store("tune-results").rows("trials", ["status"], phase="verify") == checks
    assert sorted(row["status"] for row in checks) == ["ok", "ok", "wrong_result"]
    assert jobs() == 1


def shift(a, b, strides, HOW):
    """`backward` is wrong only because `b` overlaps `a`, and the first config is wrong altogether."""
    assert (a.strides, b.strides, b.ctypes.data - a.ctypes.data, a.ctypes.data % 16) == strides
    columns = range(a.shape[1])
    if HOW == "forward":
        time.sleep(0.002)
    for column in {"forward": columns, "backward": columns[::-1], "none": []}[HOW]:
        b[:, column] = 2 * a[:, column]


def test_overlapping_column_major_views_reach_the_function_and_the_reference_as_they_are():
    whole = np.asfortranarray(np.random.default_rng(0).random((12, 6)))
    a, b = whole[1::2, 1:], whole[1::2, :-1]
    expected = whole.copy()
    expected[1::2, :-1] = 2 * a
    parameters = {"HOW": ["none", "backward", "forward"]}
    tuned = tunefleet.autotune(parameters, outputs="b", reference=lambda a: 2 * a)(shift)
    with pytest.warns(UserWarning, match="wrong_result"):
        tuned(a, b, ((16, 96), (16, 96), -96, a.ctypes.data % 16))
    assert tuned.best_config == {"HOW": "forward"}
    np.testing.assert_array_equal(whole, expected)


def doubled(x, y, PART):
    y[:PART] = 2 * x[:PART]
    y[PART:] = 0


def test_a_first_config_that_the_others_outvote_gives_no_winner_and_leaves_the_arrays_alone(monkeypatch):
    tuned = tunefleet.autotune({"PART": [10, 100, 200, 300]}, outputs="y")(doubled)
    y = np.ones(50)
    with pytest.raises(tunefleet.TuneError, match=r"(?s)doubled has no winner.*reference"):
        tuned(np.arange(50.0), y)
    monkeypatch.setenv("TUNE_MODE", "lookup")
    with pytest.raises(tunefleet.TuneError, match=r"(?s)no config can be checked.*reference"):
        tuned(np.arange(50.0), y)
    assert (y == 1).all()


@pytest.mark.parametrize("dtype", [float, int])
def test_a_warm_up_on_zeros_lets_no_wrong_config_win(dtype):
    def twice(x, y, FACTOR):
        time.sleep(0.003 * (FACTOR == 2))
        y[:] = FACTOR * x

    tuned = tunefleet.autotune({"FACTOR": [3, 2]}, outputs="y", reference=lambda x: 2 * x)(twice)
    with pytest.raises(tunefleet.InputError, match="its inputs are all zeros"):
        tuned(np.zeros(64, dtype), np.empty(64, dtype))
    with pytest.warns(UserWarning, match="FACTOR=3"):
        tuned(np.ones(64, dtype), np.empty(64, dtype))
    assert tuned.best_config == {"FACTOR": 2}


@pytest.mark.slow
def test_configs_that_a_reference_passes_on_ones_must_agree_on_other_values():
    def power(x, y, POWER):
        time.sleep(0.003 * (POWER == 2))
        y[:] = x**POWER

    tuned = tunefleet.autotune({"POWER": [2, 3]}, outputs="y", reference=lambda x: x * x)(power)
    with pytest.raises(tunefleet.TuneError, match="Tune on inputs that are not constant"):
        tuned(np.ones(64), np.empty(64))


def test_floats_are_still_drawn_where_the_first_config_runs_on_no_other_integers():
    def twice(x, rows, y, FACTOR):
        time.sleep(0.003 * (FACTOR == 2))
        y[:] = FACTOR * x[rows]

    tuned = tunefleet.autotune({"FACTOR": [2, 3]}, outputs="y")(twice)
    with pytest.warns(UserWarning, match="on random inputs in place of the constant ones"):
        tuned(np.zeros(1), np.zeros(64, int), np.empty(64))
    assert tuned.best_config == {"FACTOR": 2}


def test_a_winner_is_stale_once_a_file_that_the_reference_reads_has_changed():
    def times(x, y, FACTOR):
        y[:] = FACTOR * x

    def winner():
        tuned = tunefleet.autotune({"FACTOR": [2, 3]}, outputs="y", reference=lambda x: np.load("factor.npy") * x)(
            times
        )
        tuned(np.arange(64.0), np.empty(64))
        return tuned.best_config["FACTOR"]

    for count, factor in enumerate([2, 3], 1):
        np.save("factor.npy", factor)
        with pytest.warns(UserWarning, match="wrong_result"):
            assert winner() == factor
        assert (winner(), jobs()) == (factor, count)


def test_state_shows_on_integers_and_in_a_module_of_the_program(monkeypatch):
    Path("memo.py").write_text("kept = {}")
    monkeypatch.syspath_prepend(".")

    def twice(x, y, KEEPS):
        import memo

        time.sleep(0.003 * (not KEEPS))
        y[:] = memo.kept.setdefault(len(x), 2 * x) if KEEPS else 2 * x

    tuned = tunefleet.autotune({"KEEPS": [0, 1]}, outputs="y")(twice)
    with pytest.warns(UserWarning, match="it keeps state"):
        tuned(np.arange(64), np.arange(64))
    assert tuned.best_config == {"KEEPS": 0}


SCRIPT = """
import json, os, sys
import numpy as np
import tunefleet
import helpers

with open("starts", "a") as file:
    file.write("x")

@tunefleet.autotune({"BLOCK": [64, 65, 66, 4096]}, ["n"], outputs=["y"], constraints="BLOCK <= n", store=sys.argv[1])
def scale(n, x, y, BLOCK):
    for start in range(0, n, BLOCK):
        y[start : start + BLOCK] = helpers.twice(x[start : start + BLOCK])

winners = []
for n in map(int, sys.argv[2:]):
    x = np.arange(n, dtype=np.float32)
    y = np.empty_like(x)
    scale(n, x, y)
    assert (y == 2 * x).all()
    winners.append(scale.best_config["BLOCK"])
print(json.dumps([winners, sorted({"ray", "pyarrow", "pydantic", "triton", "torch"} & set(sys.modules))]))
"""


def start(*arguments, **variables):
    command = [sys.executable, "-B", "script.py", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def outcome(process):
    printed, errors = process.communicate()
    return json.loads(printed) if process.returncode == 0 else errors.decode()


def test_ranks_tune_once_between_them_and_a_winners_file_then_serves_until_an_edit():
    Path("script.py").write_text(SCRIPT)
    Path("helpers.py").write_text("def twice(x):\n    return 2 * x\n")
    ranks = [start("scale.winners.json", 1000, 65) for _ in range(3)]
    first, *others = [outcome(rank)[0] for rank in ranks]
    assert others == [first, first] and first[0] in (64, 65, 66) and first[1] in (64, 65)
    assert jobs() == 2
    assert Path("starts").read_text() == "xxx"

    tune_here("export", "scale", "-o", "scale.winners.json")
    Path("tune-results").rename("gone")
    entries = json.loads(Path("scale.winners.json").read_text())["entries"]
    assert {entry["problem"]["n"]: entry["config"]["BLOCK"] for entry in entries} == {1000: first[0], 65: first[1]}
    assert outcome(start("scale.winners.json", 1000, 65, TUNE_MODE="require")) == [first, []]
    assert outcome(start("scale.winners.json", 900, TUNE_MODE="lookup"))[0] == first[:1]
    assert not Path("tune-results").exists()

    Path("helpers.py").write_text("def twice(x):\n    return x + x\n")
    assert "scale.winners.json has no winner of scale" in outcome(
        start("scale.winners.json", 1000, TUNE_MODE="require")
    )


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell

cells = [
    "import numpy as np, tunefleet\\nOFFSET = 3",
    "%xmode Plain\\n@tunefleet.autotune({'K': [1, 2]}, in_place='x')\\ndef add(x, K):\\n    x += OFFSET",
    "x = np.arange(4)\\nadd(x)\\nprint(x)",
]
for cell in cells:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""


def test_it_works_in_a_notebook(tmp_path):
    environment = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    printed = subprocess.check_output([sys.executable, "-c", NOTEBOOK], env=environment, text=True)
    assert printed.splitlines()[-1] == "[3 4 5 6]"
    assert jobs() == 1


def test_a_config_that_ignores_strides_loses():
    def double(x, w, y, HOW):
        def seen(name, array):
            whole = np.lib.stride_tricks.as_strided(array, (2 * len(array) - 1,), (array.itemsize,))
            return whole if name == HOW else array

        if HOW == "right":
            time.sleep(0.005)
        seen("scales", x)[:] *= 2
        seen("clears", y)[:] = 0
        y += w + seen("sums", w).sum() + seen("searches", w).max()

    parameters = {"HOW": ["right", "scales", "clears", "sums", "searches"]}
    tuned = tunefleet.autotune(parameters, outputs="y", in_place="x")(double)
    x, y = np.arange(1.0, 65), np.ones(64)
    with pytest.warns(UserWarning, match="end in wrong_result"):
        tuned(x[::2], np.arange(64)[::2], y[::2])
    trials = Store("tune-results").rows("trials", ["config", "status"], phase="search")
    assert [json.loads(row["config"])["HOW"] for row in trials if row["status"] == "ok"] == ["right"]
    assert x[1::2].tolist() == list(range(2, 65, 2))
    assert y[1::2].tolist() == [1] * 32
