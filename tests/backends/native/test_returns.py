"""A native function's value as a metric."""

from pathlib import Path

import pytest
from commands import tune_here_json
from native_calls import readings, refusal, write

import tunefleet
from tunefleet.core.errors import InputError
from tunefleet.workloads.readers.load import load_workload

RETURNS = 'returns = "steps"'
C = "typedef {kind} result; result run(int n, const float *x, float *y) {{ y[0] = 0; return {value}; }}"
FORTRAN = """
{head}
  integer :: n
  real :: x(n), y(n)
  {body}
end
"""
IN_MODULE = "module m\ncontains\n{} {}\nend module\n"


def c(kind, value=""):
    return C.format(kind=kind, value=value)


def fortran(head, body="", in_module=False):
    text = FORTRAN.format(head=head, body=body)
    return IN_MODULE.format(text.rstrip(), "function" if "function" in head else "subroutine") if in_module else text


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("file", "source", "value"),
    [
        ("k.c", c("float", "x[1] / 8 + U"), 2.25),
        slow("k.c", c("long", "-(1L << 40) * U"), -(2**41)),
        slow("k.c", c("unsigned char", "100 * U"), 200),
        ("k.cpp", c("short", "-n * U"), -8),
        slow("k.cpp", c("long double", "x[2] / U"), 1.5),
        ("k.f90", fortran("integer(8) function run(n, x, y)", "run = -n * U"), -8),
        slow("k.f90", fortran("real function run(n, x, y)", "run = x(3) / U"), 1.5),
        slow("k.f90", fortran("function run(n, x, y) result(r)", "real(8) :: r\nr = x(3) / U", in_module=True), 1.5),
    ],
)
def test_the_value_is_read_in_the_functions_own_type(file, source, value):
    assert readings(write(file, source, kernel=RETURNS)) == {"steps": [value]}


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("k.c", c("void")),
        slow("k.c", c("float *", "y")),
        slow("k.c", c("float _Complex", "1")),
        slow("k.cpp", c("void")),
        slow("k.cpp", c("float *", "y")),
        slow("k.f90", fortran("subroutine run(n, x, y)")),
        slow("k.f90", fortran("subroutine run(n, x, y)", in_module=True)),
        slow("k.f90", fortran("complex function run(n, x, y)", "run = 1", in_module=True)),
    ],
)
def test_a_function_that_returns_no_number_is_refused(file, source):
    assert refusal(write(file, source, kernel=RETURNS)).endswith(
        "kernel.returns: run returns no integer or real number"
    )


def test_the_last_timed_launch_gives_it_and_a_value_that_is_not_finite_is_missing():
    source = c("double", "U / (U - 2.0)") + "void other(int n, const float *x, float *y) {}"
    launches = '[[launch]]\nfunction = "other"\n[[launch]]\n[[launch]]\nfunction = "other"\ntimed = false'
    path = write("k.c", source, kernel=RETURNS, rest=launches)
    assert readings(path, u=3) == {"steps": [3]}
    assert readings(path, u=2) == {}


@pytest.mark.parametrize(
    ("file", "name", "cause"),
    [
        ("k.cl", "steps", "this key is for C, C.. and Fortran, not OpenCL"),
        ("k.py", "steps", "this key is for C, C.. and Fortran, not Python"),
        ("k.c", "time_ms", "the name time_ms is taken"),
        ("k.c", "U", "the name U is taken"),
    ],
)
def test_another_language_or_a_taken_name_is_refused(file, name, cause):
    with pytest.raises(InputError, match=f"kernel.returns: {cause}"):
        load_workload(write(file, "", kernel=f'returns = "{name}"'))


@pytest.mark.slow
def test_a_job_tunes_for_it():
    source = "int run(int n, const float *x, float *y) { while (n--) y[n] = x[n]; return 10 * U; }"
    path = write("k.c", source, kernel=RETURNS)
    Path("kernel.toml").write_text(path.read_text() + '[objective]\nmaximise = "steps"')
    (study,) = tunefleet.submit(path, ray=False, workers=1).studies
    assert (study.best.config, study.best.metrics["steps"]) == ({"U": 3}, 30)
    assert tune_here_json("check", path)["metrics"]["steps"] == 20
