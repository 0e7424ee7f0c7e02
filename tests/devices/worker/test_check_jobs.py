"""Whole jobs whose data depends on the config, or whose check is a function, a kernel or turned off."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest
from clusters import shorten_waits
from commands import Running, searched, tune, tune_here, tune_here_json
from forms import TWICE, X, Y, write_form
from kernels import EACH, write_workload

pytestmark = pytest.mark.slow

HERE = ("--no-ray", "--workers", 1)
PADDED = '{ name = "x", type = "float", shape = ["n + PAD"], fill = "code.py:make" }'


@pytest.mark.parametrize("options", [HERE, ("--workers", 1)], ids=["here", "ray"])
def test_data_is_made_once_for_each_value_that_it_depends_on(options, monkeypatch):
    shorten_waits(monkeypatch, only_actors=True)
    code = f"""
def make(rng, n, PAD):
    values = rng.random(n)
    with open({str(Path("calls").absolute())!r}, "a") as calls:
        print(PAD, values[0], file=calls)
    assert PAD != 2, "no such padding"
    return np.pad(values, (PAD, 0))
"""
    bodies = {"GOOD": f"x += PAD; {TWICE}", "ALSO": f"{EACH} y[i] = x[i + PAD] * 2;", "IGNORES_PAD": TWICE}
    path = write_form(bodies, [PADDED, Y], code=code, space="PAD = [0, 1, 2]")
    (study,) = json.loads(tune("submit", path, *options, "--json").stdout)["studies"]
    assert study["statuses"] == {"ok": 5, "wrong_result": 1, "launch_error": 3}
    calls = Counter(Path("calls").read_text().splitlines())
    first_value = next(iter(calls)).split()[1]
    assert [calls[f"{pad} {first_value}"] for pad in range(3)] == [1, 1, 1]


def test_editing_verify_or_a_module_that_it_imports_from_outside_makes_results_stale(tmp_path_factory, monkeypatch):
    outside = tmp_path_factory.mktemp("outside") / "limits.py"
    outside.write_text("LIMIT = 1")
    monkeypatch.setenv("PYTHONPATH", str(outside.parent), prepend=os.pathsep)
    code = "from limits import LIMIT\ndef ok(x, y): return abs(y - 2 * x).max() < LIMIT"
    bodies = {"GOOD": TWICE, "ROUGH": f"{EACH} y[i] = 2 * x[i] + 0.25f;"}
    path = write_form(bodies, code=code, tables='[check]\nverify = "code.py:ok"')

    def statuses():
        return tune_here_json("submit", path, *HERE)["studies"][0]["statuses"]

    assert statuses() == {"ok": 2}
    outside.write_text("LIMIT = 0.125")
    assert statuses() == {"ok": 1, "wrong_result": 1}
    Path("code.py").write_text(code.replace("< LIMIT", "< 4 * LIMIT"))
    assert statuses() == {"ok": 2}


@pytest.mark.parametrize(
    ("file", "source", "sizes"),
    [
        ("plain.c", f"void plain(int n, float *x, float *y) {{ {TWICE} }}", ""),
        ("plain.cl", f"__kernel void plain(int n, __global float *x, __global float *y) {{ {TWICE} }}", ""),
        (
            "plain.cl",
            "__kernel void plain(int n, __global float *x, __global float *y) {\n"
            "y[get_global_id(0)] = 2 * x[get_global_id(0)]; }",
            'global = ["n"]',
        ),
    ],
    ids=["c", "the launch's sizes", "its own sizes"],
)
def test_a_plain_kernel_is_the_reference_for_an_opencl_kernel(file, source, sizes):
    path = write_workload(".", ["FIRST_HALF", "GOOD"], reference=None)
    Path(file).write_text(source)
    path.write_text(f'{path.read_text()}\n[check.kernel]\nsource = "{file}"\nfunction = "plain"\n{sizes}')
    (study,) = tune_here_json("submit", path, *HERE)["studies"]
    assert (study["statuses"], study["best"]["config"]) == ({"ok": 1, "wrong_result": 1}, {"V": "GOOD"})
    assert {row["verified"] for row in searched()} == {"reference"}


def test_unchecked_trials_say_so_and_serve_nothing_that_is_checked():
    bodies = {"GOOD": f"for (int again = 0; again < 2000; again++) {TWICE}", "NOTHING": "", "PAST": "y[n] = 0;"}
    path = write_form(bodies)
    job = tune_here_json("submit", path, *HERE, "--no-check")
    assert job["studies"][0]["statuses"] == {"ok": 2, "memory_error": 1}
    assert job["studies"][0]["best"]["config"] == {"V": "NOTHING"}
    assert {row["verified"] for row in searched()} == {"none"}

    guess = tune_here_json("best", path, "--no-verify")
    assert (guess["config"], guess["verified"]) == ({"V": "NOTHING"}, "none")
    assert tune_here_json("best", path)["config"] == {"V": "GOOD"}
    assert "with --no-check, and no unchecked config" in tune_here("export", path, "-o", "form.h", code=2).stderr
    tune_here("export", job["job"], "-o", "form.json")
    exported = json.loads(Path("form.json").read_text())
    assert {each["verified"] for each in exported["winners"] + exported["trials"]} == {"none"}
    tune_here("report", job["job"], "-o", "form.html")
    assert "Verified: none" in Path("form.html").read_text()
    (study,) = tune_here_json("submit", path, *HERE)["studies"]
    assert study["statuses"] == {"ok": 1, "wrong_result": 1, "memory_error": 1}
    assert tune_here_json("best", path, "--no-verify")["config"] == {"V": "GOOD"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([X, Y.replace("}", ", check = false }")], "every output has check = false"),
        ([X.replace('["n"]', '["n + PAD"]'), Y], "its shape depends on PAD"),
    ],
)
def test_what_nothing_could_judge_runs_only_unchecked(arguments, cause):
    path = write_form({"GOOD": TWICE}, arguments, space="PAD = [0, 1]")
    assert cause in tune_here("submit", path, *HERE, code=2).stderr
    assert cause in tune_here("check", path, code=2).stderr
    tune_here("check", path, "--no-check")


def test_an_unchecked_job_resumes_unchecked():
    path = write_form({"GOOD": TWICE, "NOTHING": ""}, space='W = "range(10000)"')
    with Running("submit", path, *HERE, "--no-check", "--budget", 40, "--strategy", "random") as running:
        running.until(searched)
        running.process.send_signal(signal.SIGINT)
        running.process.wait()
    (study,) = tune_here_json("resume", searched()[0]["job"])["studies"]
    assert (study["statuses"], study["best"]["verified"]) == ({"ok": 40}, "none")
