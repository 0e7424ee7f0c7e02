"""Whole jobs and lookups with objectives, on a series for exp whose error falls with each term."""

import shlex
from pathlib import Path

import pytest
import python_kernels
from commands import tune_here, tune_here_json
from programs import write_script
from stores import pretend, pretend_machine, write_tiled

import tunefleet
from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.results import Result, Status
from tunefleet.workloads.aims import aimed
from tunefleet.workloads.readers.load import load_workload

HERE = {"ray": False, "workers": 1}
KERNEL = """
void series(int n, const float *x, volatile float *y) {
    for (int repeat = 0; repeat < REPEATS; repeat++)
        for (int i = 0; i < n; i++) {
            float term = 1, sum = 1;
            for (int k = 1; k <= TERMS; k++) sum += term *= x[i] / k;
            y[i] = sum;
        }
}
"""
WORKLOAD = """
problem = { n = 500 }
arguments = [
    { name = "n", type = "int", value = "n" },
    { name = "x", type = "float", shape = "n", fill = { low = 0, high = 1 } },
    { name = "y", type = "float", shape = "n", access = "out" },
]
check = { reference = "exact.py:exp", atol = 0.3 }
work = { elements = "n" }
kernel = { source = "series.c", function = "series", defines.REPEATS = "4 ** TERMS // 16 * WASTE" }
space.parameters = { TERMS = [4, 2, 6], WASTE = [4, 1] }
"""


def write(more=""):
    Path("series.c").write_text(KERNEL)
    Path("exact.py").write_text("import numpy\ndef exp(x):\n    return numpy.exp(x.astype(float))\n")
    Path("series.toml").write_text(WORKLOAD + more)
    return "series.toml"


@pytest.mark.slow
def test_one_front_answers_many_questions():
    path = write('metrics = { thrift = "-TERMS * WASTE" }')
    printed = tune_here("submit", path, "--no-ray", "--workers", 1, "--minimize", "time_ms,max_error").stdout
    (study,) = tunefleet.status().studies
    assert [placed["config"] for placed in study.front] == [{"TERMS": terms, "WASTE": 1} for terms in (2, 4, 6)]
    assert study.best.config == study.front[0]["config"] and study.best.metrics["thrift"] == -2
    assert "The front" in printed and "--minimise time_ms --minimise max_error" in printed

    choice = tune_here_json("best", path, "--require", "max_error < 0.05", "--exact")
    assert choice["config"] == {"TERMS": 4, "WASTE": 1} and 0.005 < choice["metrics"]["max_error"] < 0.01
    tune_here("export", path, "--require", "max_error < 0.05", "-o", "point.winners.json")
    shipped = tunefleet.best(store="point.winners.json")
    assert (shipped.config, shipped.exact) == (choice["config"], True)
    assert "has some for" in tune_here("export", path, "--maximise", "thrift", "-o", "x.h", code=2).stderr
    choice = tunefleet.best(path, maximise="thrift", require="TERMS > 4")
    assert (choice.config, choice.exact, choice.verified) == ({"TERMS": 6, "WASTE": 1}, False, True)
    refused = tune_here("best", path, "--require", "max_error < 1e-9", "--options", code=1)
    assert not refused.stdout and "does not meet" in refused.stderr

    # The objective that is typed first decides, and no trial is made again.
    job = tune_here_json("submit", path, "--no-ray", "--workers", 1, "--maximise", "thrift", "--minimise", "max_error")
    assert (job["studies"][0]["trials"], job["studies"][0]["best"]["config"]) == (0, {"TERMS": 2, "WASTE": 1})


@pytest.mark.slow
def test_a_winner_answers_only_its_own_objective():
    path = write('metrics = { size = "TERMS * WASTE" }\nobjective = { maximise = "size" }')
    largest = {"TERMS": 6, "WASTE": 4}
    assert tunefleet.submit(path, **HERE).studies[0].best.config == largest
    assert (tunefleet.best(path).config, tunefleet.best(path).exact) == (largest, True)
    (winner,) = tune_here_json("sql", "select config from current_winners")
    assert winner["config"] == '{"TERMS": 6, "WASTE": 4}'

    write('metrics = { size = "TERMS * WASTE" }')
    for_time = tunefleet.best(path)
    assert (for_time.source, for_time.exact) == ("default", False) and "only to maximise size" in for_time.note
    assert tunefleet.best(path, maximise="size", exact=True).config == largest

    write('metrics = { size = "-TERMS * WASTE" }\nobjective = { maximise = "size" }')
    assert not tunefleet.best(path).exact and tunefleet.best(path).config != largest


@pytest.mark.slow
def test_another_size_gets_only_a_config_that_meets_the_requirements_there():
    path = write('objective = { require = "max_error * n < 10" }')
    assert tunefleet.submit(path, **HERE).studies[0].best.config == {"TERMS": 4, "WASTE": 1}
    assert tunefleet.best(path, {"n": 5000}).config["TERMS"] == 6
    with pytest.raises(TuneError, match="meets the requirements"):
        tunefleet.best(path, {"n": 100_000})

    tunefleet.export(path, "series.winners.json")
    write('objective = { require = "max_error < 1e-9" }')
    gated = tunefleet.gate(path, "series.winners.json").configs[0]
    assert gated.verdict == "wrong" and 'does not meet "max_error < 1e-9"' in gated.message


@pytest.mark.slow
def test_a_resumed_job_keeps_its_objective():
    def interrupt(progress):
        raise KeyboardInterrupt

    stopped = tunefleet.submit(write(), minimise="max_error", on_progress=interrupt, **HERE)
    assert stopped.state == "interrupted"
    assert tunefleet.resume(stopped.job).studies[0].best.config["TERMS"] == 6


@pytest.mark.slow
def test_a_lucky_reading_of_a_check_does_not_win():
    """V=2 scores best in a config's first check, which is all that the search sees, and worse ever after."""
    code = """
    calls = []
    def run(n, x, y, V):
        calls.append(V)
        y[:] = 2 * x
        y[0] = {1: 5, 2: 9 if len(calls) < 3 else 1}[V]
    """
    path = python_kernels.write_workload(code, [2, 1], more='check.verify = "score.py:score"')
    Path("score.py").write_text("def score(x, y):\n    assert y[1] == 2 * x[1]\n    return {'score': float(y[0])}")
    best = tunefleet.submit(path, maximise="score", **HERE).studies[0].best
    assert (best.config, best.metrics["score"], best.default_metrics["score"]) == ({"V": 1}, 5, 1)


@pytest.mark.slow
def test_a_command_with_no_file_is_looked_up_by_its_jobs_objective():
    write_script("bench", 'echo "ok score $1"')
    options = ["-p", "V=1,2", "--expect", "ok", "--metric", r"score=score (\d)", "--no-ray", "--workers", 1]
    tune_here("command", *options, "--maximise", "score", "--require", "time_ms < 9000", "--", "./bench", "{V}")
    assert tune_here_json("best", "bench-command", "--exact")["config"] == {"V": 2}

    tune_here("command", *options, "--maximise", "score", "--no-check", "--", "./bench", "{V}")
    refused = tune_here("best", "bench-command", code=1)
    assert not refused.stdout and "--no-check" in refused.stderr
    assert tune_here_json("best", "bench-command", "--no-verify")["config"] == {"V": 2}


@pytest.mark.slow
def test_a_check_of_an_exported_winner_does_not_miss_a_limit_on_time():
    path = write('objective = { require = ["time_ms < 9000", "max_error < 0.05"] }')
    tunefleet.submit(path, budget=1, **HERE)
    with pytest.warns(UserWarning, match="no check there shows that they meet the requirements"):
        tunefleet.export(path, "series.winners.json")
    assert tunefleet.best(path, store="series.winners.json", verify=True).verified


def fancy_is_rough(device, problem, config):
    is_fancy = "fancy" in config.values()
    samples_ms = (sum(value for value in config.values() if isinstance(value, int)) / (1 + 9 * is_fancy),) * 20
    return Result(Status.OK, samples_ms=samples_ms, extra={"metrics": {"max_error": 0.1 if is_fancy else 0.01}})


@pytest.mark.slow
def test_a_front_still_answers_exactly_after_a_search_for_time(tmp_path):
    path = write_tiled(tmp_path)
    pretend(path, fancy_is_rough, minimise="time_ms,max_error")
    pretend(path, fancy_is_rough)
    with pretend_machine("alpha") as checks:
        choice = tunefleet.best(path, require="max_error < 0.5")
        assert choice.exact and "fancy" in choice.config.values() and not checks
        with pytest.raises(TuneError, match='does not meet "max_error < '):
            tunefleet.best(path, require="max_error < 0.001", verify=False)


def test_a_stored_check_with_no_metrics_is_run_again_for_a_requirement(tmp_path):
    path = write_tiled(tmp_path)
    pretend(path, fancy_is_rough, budget=1)
    with pretend_machine("alpha"):
        tunefleet.best(path, {"n": 512})
    with pretend_machine("alpha", fancy_is_rough) as checks:
        for _ in range(2):
            assert tunefleet.best(path, {"n": 512}, require="max_error < 0.05").verified
    assert len(checks) == 1


def test_the_suggested_lookup_undoes_the_files_objective_as_the_job_did(tmp_path):
    path = Path(write_tiled(tmp_path))
    path.write_text('objective = { minimise = "max_error", require = "max_error < 0.05" }\n' + path.read_text())
    job = pretend(path, fancy_is_rough, minimise="time_ms", require="")
    words = shlex.split(tune_here("status").stdout.partition("Next: tune")[2])
    with pretend_machine("alpha"):
        choice = tune_here_json(*words, "--exact")
    assert choice["config"] == job.studies[0].best.config and "fancy" in choice["config"].values()


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ('objective = { minimise = "max_eror" }', "no metric 'max_eror'. Did you mean 'max_error'"),
        ('objective = { minimise = "registers" }', "no metric 'registers'"),
        ('objective = { minimise = "TERMS" }', "TERMS is not a metric"),
        ('objective = { minimise = "time_ms * 2" }', "Name a formula under"),
        ('objective = { minimise = "time_ms", maximize = "time_ms" }', "time_ms is an objective twice"),
        ('objective = { require = "eror < 1" }', "unknown name 'eror'"),
        ('objective = { minimum = "time_ms" }', "objective.minimum: unknown key"),
        ('objective = "time_ms"', "objective: expected a table"),
        ('metrics = { a = "b", b = "a" }', "depend on each other"),
        ('metrics = { time_ms = "1" }', "the name time_ms is taken"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(more, words):
    with pytest.raises(InputError, match=words):
        load_workload(write(more))


def test_an_objective_makes_no_trial_stale_and_is_known_by_its_meaning():
    plain = load_workload(write())
    one = load_workload(write('[objective]\nMaximize = "elements_per_s"\nrequire = "0<max_error<1e-3"'))
    assert one.source_hash == plain.source_hash and plain.objective_key == ""
    other = aimed(plain, {"maximise": ["elements_per_s"], "require": ["max_error < 0.001", "0 < max_error"]})
    assert one.objective_key == other.objective_key != ""
    assert aimed(one, {"minimise": "time_ms", "require": []}).objective_key == ""
    assert "require" in aimed(one, {"minimise": "time_ms"}).objective_key


def test_an_objective_that_needs_the_check_names_the_option_that_turned_it_off():
    with pytest.raises(InputError, match="With --no-check there is no max_error"):
        tunefleet.submit(write('objective = { require = "max_error < 1" }'), check=False)
