"""What whole jobs and lookups make of named compilers, linked files and Fortran."""

import os
from pathlib import Path

import pytest
from commands import tune, tune_here, tune_here_json
from native_calls import N, X, Y, write

pytestmark = pytest.mark.slow

TWICE = "void run(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = 2 * x[i]; }"
REFERENCE = '[check]\nreference = "reference.py:twice"'


@pytest.fixture(autouse=True)
def _reference(_own_folder):
    Path("reference.py").write_text("def twice(x): return {'y': 2 * x}")


def submit(path, *options):
    (study,) = tune_here_json("submit", path, "--no-ray", "--workers", 1, *options)["studies"]
    return study


def is_stale(path):
    return tune_here_json("best", path, "--no-verify")["stale"]


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_a_winner_depends_on_the_compiler_that_it_names_and_a_missing_one_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second:{os.environ['PATH']}")
    path = write("k.cpp", TWICE, kernel='compiler = "cxx{U}"', rest=REFERENCE)
    script(tmp_path / "second/cxx2", 'exec g++ "$@"')
    study = submit(path)
    assert study["statuses"] == {"ok": 1, "unsupported": 1}
    assert "the compiler cxx3 is not installed" in study["failures"][0]["message"]
    assert "| any compiler |" in study["device_class"]
    assert not is_stale(path)

    script(tmp_path / "second/cxx3", 'exec g++ "$@"')
    assert submit(path)["statuses"] == {"ok": 1}

    for name in ("cxx2", "cxx3"):
        script(tmp_path / "second" / name, 'exec g++ -fno-builtin "$@"')
    assert is_stale(path)
    assert submit(path)["statuses"] == {"ok": 2}
    assert not is_stale(path)

    for name in ("cxx2", "cxx3"):
        script(tmp_path / "first" / name, 'exec clang++ "$@"')
    assert is_stale(path)


def test_a_winner_depends_on_a_linked_file():
    Path("two.c").write_text("float two(void) { return 2; }")
    source = "float two(void);\n" + TWICE.replace("2 *", "two() *")
    path = write("k.c", source, kernel='link = "two.c"', rest=REFERENCE)
    assert submit(path)["statuses"] == {"ok": 2}
    assert tune_here_json("best", path)["link"] == [str(Path("two.c").resolve())]
    Path("two.c").write_text("float two(void) { return 3; }")
    assert is_stale(path)
    assert tune_here("best", path, code=1).stdout == ""


@pytest.mark.parametrize(
    ("fault", "status", "told"),
    [
        ("y(2:n) = 2 * x(2:n)", "wrong_result", "never written"),
        ("y(1:n) = 2 * x(1:n)\ny(n + 1) = 0", "memory_error", "past its end"),
        ("y(1:n) = 2 * x(1:n)\nx(1) = 7", "memory_error", "x: the input was changed"),
    ],
)
def test_fortran_has_poison_guards_and_unchanged_inputs(fault, status, told):
    path = write("k.f90", f"subroutine run(n, x, y)\nreal x(*), y(*)\n{fault}\nend\n", rest=REFERENCE)
    report = tune_here_json("check", path, code=1)
    assert told in report["message"]
    assert report["status"] == status, report["message"]


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_set_up_is_not_timed_and_runs_before_every_timed_launch(cache):
    source = """
    #include <stdlib.h>
    #include <unistd.h>
    void pack(const float *x, float *t) { usleep(50000); for (int i = 0; i < 4; i++) t[i] = x[i]; }
    void run(int n, float *t, float *y) {
        if (t[0] == 9 && !n) abort();
        for (int i = 2 * n; i < 2 * n + 2; i++) y[i] = 2 * t[i], t[i] = 9;
    }"""
    launches = """
    [[launch]]
    function = "pack"
    arguments = ["x", "t"]
    timed = false
    [[launch]]
    arguments = ["n", "t", "y"]
    repeat = 2
    values = { n = "i" }
    """
    scratch = '{ name = "t", type = "float32", shape = [4], access = "scratch" }'
    path = write("k.c", source, arguments=[N, X, scratch, Y], rest=launches + REFERENCE)
    report = tune_here_json("check", path, "--cache", cache)
    assert min(report["samples_ms"]) < 50


def test_without_a_fortran_compiler_the_mend_is_named(monkeypatch):
    monkeypatch.setenv("FC", "no-such-fortran")
    path = write("k.f90", "subroutine run(n, x, y)\nend\n", rest=REFERENCE)
    assert "apt-get install gfortran" in tune("check", path, code=1).stderr
    lines = tune("doctor", "--no-ray").stdout.splitlines()
    assert [line.split()[0] for line in lines if "Fortran" in line or "C++ on" in line] == ["ok", "note"]


def test_a_config_that_ran_out_of_memory_is_tried_again(monkeypatch):
    greedy = '{ if (U == 3 && getenv("SHORT")) char *volatile room = new char[1L << 60];'
    path = write("k.cpp", f"#include <stdlib.h>\n{TWICE.replace('{', greedy, 1)}", rest=REFERENCE)
    monkeypatch.setenv("SHORT", "1")
    assert submit(path)["statuses"] == {"ok": 1, "crashed": 1}
    monkeypatch.delenv("SHORT")
    assert set(submit(path)["statuses"]) == {"ok"}
