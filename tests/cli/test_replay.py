from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import searched, tune, tune_here, tune_here_json, write_workload
from folders import ROOT

import tunefleet
from tunefleet.storage.recorded import read_recording

EXAMPLE = ROOT / "examples/optuna_strategy.py"
BACKWARDS = """
import tunefleet

class Backwards(tunefleet.Strategy):
    def __init__(self, space, seed):
        super().__init__(space, seed)
        self.left = list(space)

    def propose(self):
        return self.left.pop() if self.left else None

class Strays(tunefleet.Strategy):
    def propose(self):
        return {"V": -1}

class Stuck(tunefleet.Strategy):
    def propose(self):
        return self.space[0]

class Breaks(tunefleet.Strategy):
    def propose(self):
        return 1 / 0
"""


@pytest.fixture(autouse=True)
def _files(_own_folder):
    Path("mine.py").write_text(BACKWARDS)
    times = [None if value == 3 else 1.0 + abs(value - 25) for value in range(30)]
    pq.write_table(pa.table({"V": range(30), "KIND": ["a", "b"] * 15, "time_ms": times}), "s.parquet")


def test_replay_reports_the_mean_fraction():
    report = tune_here_json("replay", "s.parquet", "--strategy", "exhaustive", "--budget", 23, "--seeds", 2)
    assert (report["budget"], report["seeds"], report["mean_fraction"]) == (23, 2, 0.25)


def test_a_warm_start_is_used():
    cold = tunefleet.replay("s.parquet", budget=2, seeds=4)
    warm = tunefleet.replay("s.parquet", budget=2, seeds=4, in_flight=2, warm_start=["s.parquet"])
    assert cold.mean_fraction < warm.mean_fraction == 1


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"V": [1]}, "and then time_ms"),
        ({"V": [1, None], "time_ms": [1.0, 2.0]}, "V has rows with no value"),
        ({"V": [[1]], "time_ms": [1.0]}, "cannot hold list"),
        ({"V": [1, 2], "time_ms": [0.0, float("nan")]}, "no row has a time"),
        ({"V": [1], "time_ms": [1.0], "status": ["run_failed"]}, "no row has a time"),
    ],
)
def test_a_bad_recording_is_refused_with_its_cause(table, cause):
    pq.write_table(pa.table(table), "bad.parquet")
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.replay("bad.parquet")


@pytest.mark.slow
def test_a_flipped_bit_anywhere_in_a_recording_gives_a_result_or_our_own_error():
    whole, refused = Path("s.parquet").read_bytes(), 0
    for position in range(len(whole)):
        flipped = bytes([whole[position] ^ 1 << position % 8])
        Path("bad.parquet").write_bytes(whole[:position] + flipped + whole[position + 1 :])
        try:
            assert len(read_recording("bad.parquet").times_ms) <= 30
        except tunefleet.InputError as error:
            refused += "bad.parquet" in str(error)
    assert refused > len(whole) / 4


def test_strings_in_another_encoding_give_the_same_recording():
    encodings = {"use_dictionary": False, "column_encoding": {"KIND": "DELTA_BYTE_ARRAY"}}
    pq.write_table(pq.read_table("s.parquet"), "delta.parquet", **encodings)
    assert read_recording("delta.parquet").times_ms == read_recording("s.parquet").times_ms


@pytest.mark.parametrize(("name", "cause"), [("mine.py", "not a Parquet file"), ("none.parquet", "cannot be read")])
def test_other_files_are_refused(name, cause):
    assert cause in tune_here("replay", name, code=2).stderr


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        ("mine.py:Strays", "not in the space"),
        ("mine.py:Breaks", r"ZeroDivisionError at mine.py:\d+"),
        ("mine.py:Backward", "Backwards"),
        ("mine.py", "name the class"),
        ("lost.py:X", "cannot be read"),
        ("no_such_module:X", "No module named"),
    ],
)
def test_a_mistake_in_a_users_strategy_is_named(strategy, cause):
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.replay("s.parquet", strategy)


def test_a_strategy_that_only_repeats_itself_ends():
    assert tunefleet.replay("s.parquet", "mine.py:Stuck", seeds=1).mean_fraction == 1 / 26


@pytest.mark.slow
def test_a_users_strategy_steers_a_real_job():
    tune("submit", write_workload(".", 9), "--strategy", "mine.py:Backwards", "--budget", 3, "--no-ray", "--workers", 1)
    assert [row["config"] for row in searched()] == ['{"V": 0}', '{"V": 8}', '{"V": 7}']


def test_a_class_can_be_given_from_python():
    class Knows(tunefleet.Strategy):
        def propose(self):
            return {"V": 25.0, "KIND": "b"}

    assert tunefleet.replay("s.parquet", Knows, budget=1, seeds=1).mean_fraction == 1


def test_the_optuna_example_covers_a_space():
    pytest.importorskip("optuna")
    assert tunefleet.replay("s.parquet", f"{EXAMPLE}:Tpe", budget=None, seeds=1, in_flight=3).mean_fraction == 1


def write_builds(times_ms, compile_ms):
    table = {"V": range(len(times_ms)), "time_ms": times_ms, "compile_ms": compile_ms}
    pq.write_table(pa.table(table), "builds.parquet")


def test_an_auto_budget_says_how_long_the_searches_were():
    pq.write_table(pa.table({"V": range(200), "time_ms": [1.0] * 200}), "flat.parquet")
    report = tune_here_json("replay", "flat.parquet", "--budget", "auto", "--seeds", 2)
    assert (report["budget"], report["evaluations"], len(report["curve"])) == ("auto", [24, 24], 24)
    assert "after 24 to 24 evaluations" in tune_here("replay", "flat.parquet", "--budget", "auto", "--seeds", 1).stdout


def test_the_wall_clock_charges_builds_and_launches():
    # The first config is timed thoroughly, in 8 launches. The second fails. The third is hopeless, and gets one.
    write_builds([100.0, None, 2000.0], [1000.0, 500.0, 3000.0])
    options = ["replay", "builds.parquet", "--strategy", "exhaustive", "--seeds", 1, "--wall-clock"]
    report = tune_here_json(*options)
    assert report["timeline"][0] == pytest.approx([1 + 0.8, 1])
    assert report["mean_seconds"] == pytest.approx(1.8 + 0.5 + 3 + 2)
    assert tune_here_json(*options, "--compile-cores", 2)["mean_seconds"] == pytest.approx(1.8 + 3 + 2)
    assert "7.3 simulated seconds" in tune_here(*options).stdout


@pytest.mark.parametrize(
    ("file", "options", "cause"),
    [
        ("s.parquet", {"wall_clock": True}, "needs a column compile_ms"),
        ("builds.parquet", {"wall_clock": True}, "compile_ms cannot be -1"),
        ("s.parquet", {"compile_cores": 2}, "only with --wall-clock"),
        ("s.parquet", {"wall_clock": True, "compile_cores": 0}, "from 1 to"),
        ("s.parquet", {"budget": "some"}, "not 'some'"),
    ],
)
def test_what_cannot_be_replayed_is_refused(file, options, cause):
    write_builds([1.0, 2.0], [5.0, -1.0])
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.replay(file, **options)


def write_metrics():
    """The front of time and gain is the rows 1, 2 and 4. The last two have no gain that counts."""
    table = {
        "V": range(7),
        "time_ms": [9.0, 1.0, 3.0, 5.0, 4.0, 2.0, None],
        "status": ["ok"] * 7,
        "gain": [-9.0, -4.0, -2.0, -6.0, 0.0, None, 7.0],
    }
    pq.write_table(pa.table(table), "m.parquet")


def replay_in_order(*options):
    write_metrics()
    return tune_here_json("replay", "m.parquet", "--strategy", "exhaustive", "--seeds", 1, *options)


def test_a_metric_is_scored_from_its_median_to_its_best():
    report = replay_in_order("--maximise", "gain")
    assert report["curve"] == [0, 0, 0.5, 0.5, 1, 1, 1]
    assert (report["objective"], report["front"]) == ("maximise gain", [{"gain": 0}])
    assert "optimum has gain=0" in tune_here("replay", "m.parquet", "--maximise", "gain").stdout


def test_several_goals_are_scored_by_hypervolume():
    report = replay_in_order("--minimise", "time_ms", "--maximise", "gain")
    # The volume ends a tenth beyond the front, at 4.3 ms and a gain of -4.4.
    areas = [0, 3.3 * 0.4, 3.3 * 0.4 + 1.3 * 2, 3.3 * 0.4 + 1.3 * 2 + 0.3 * 2]
    assert report["curve"] == pytest.approx([areas[step] / areas[3] for step in (0, 1, 2, 2, 3, 3, 3)])
    assert [list(point.values()) for point in report["front"]] == [[1, -4], [3, -2], [4, 0]]
    shown = tune_here("replay", "m.parquet", "--minimise", "time_ms", "--maximise", "gain").stdout
    assert "front of time_ms and gain has 3 point(s)" in shown


def test_only_rows_that_meet_the_requirements_are_scored():
    report = replay_in_order("--require", "gain > -3 or V == 0")
    assert report["optimum_ms"] == 3
    assert report["curve"] == pytest.approx([1 / 3, 1 / 3, 1, 1, 1, 1, 1])


def test_a_warm_start_advises_by_the_first_goal():
    pq.write_table(pa.table({"V": range(30), "time_ms": range(1, 31), "gain": range(-29, 1)}), "m.parquet")
    assert tunefleet.replay("m.parquet", budget=1, seeds=2, warm_start=["m.parquet"], maximise="gain").fractions == [
        1,
        1,
    ]


def test_the_wall_clock_cuts_nothing_short_under_another_goal():
    write_builds([100.0, 2000.0], [0.0, 0.0])
    result = tunefleet.replay("builds.parquet", "exhaustive", seeds=1, wall_clock=True, maximise="time_ms")
    assert result.mean_seconds == pytest.approx(8 * 0.1 + 3 * 2)


def test_a_users_strategy_is_told_the_objective_and_all_losses():
    heard = []

    class Listens(tunefleet.Strategy):
        def propose(self):
            return {"V": 1}

        def weigh(self, config, outcome):
            heard.append((str(self.objective), outcome.losses))

    write_metrics()
    tunefleet.replay("m.parquet", Listens, budget=1, seeds=1, maximise="gain", minimise="time_ms")
    assert heard == [("maximise gain, minimise time_ms", (4, 1))]


@pytest.mark.parametrize(
    ("aims", "cause"),
    [
        ({"minimise": "V"}, "no metric 'V'. Its metrics are: time_ms, gain"),
        ({"maximise": "status"}, "no metric 'status'"),
        ({"require": "gian > 0"}, "unknown name 'gian'"),
        ({"require": "gain > 0"}, "no row has all the metrics and meets the requirements"),
        ({"maximise": "gain", "warm_start": ["s.parquet"]}, "s.parquet has no metric 'gain'"),
    ],
)
def test_an_objective_that_the_file_cannot_serve_is_refused(aims, cause):
    write_metrics()
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.replay("m.parquet", **aims)
