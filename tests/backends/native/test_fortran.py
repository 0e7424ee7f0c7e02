"""How a Fortran subroutine is found and called."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from native_calls import X, Y, call, failure, refusal, write

EXPLICIT = "integer :: n\nreal :: x(n), y(n)\ny = U * x"
BY_VALUE = EXPLICIT.replace("integer", "integer, value")
ASSUMED = "integer :: n\nreal :: x(:), y(:)\ny = U * x"
TOTAL = '{ name = "total", type = "float32", shape = [1], access = "out" }'


def subroutine(body, dummies="n, x, y", binding=""):
    return f"subroutine run({dummies}) {binding}\n{body}\nend subroutine\n"


def module(text, declarations=""):
    return f"module m\n{declarations}\ncontains\n{text}end module\n"


@pytest.mark.parametrize(
    ("source", "function"),
    [
        (subroutine(EXPLICIT), "RUN"),
        (subroutine(BY_VALUE, binding="bind(C)"), "run"),
        (subroutine(BY_VALUE, binding='bind(C, name="for_c")'), "for_c"),
        (subroutine(BY_VALUE, binding='bind(C, name="for_c")'), "run"),
        (module(subroutine(BY_VALUE)), "m::run"),
        (module(subroutine(ASSUMED)), "run"),
        (module(subroutine(BY_VALUE, binding="bind(C)"), "private"), "run"),
        (module(f"function run(n, x, y)\n{EXPLICIT}\nrun = 1\nend function\n"), "run"),
        ("! Built from src/*.f90, and it's in C:\\\n" + subroutine(EXPLICIT), "run"),
    ],
    ids=["plain", "bind", "binding name", "own name", "value", "assumed shape", "private bind", "function", "comment"],
)
def test_each_kind_of_subroutine_is_called(source, function):
    assert call(write("k.f90", source, function))["y"] == [2, 4, 6, 8]


def test_the_users_flags_do_not_upset_the_call():
    flags = 'flags = "-O1 -std=f95 -Wall -Werror -fimplicit-none -fno-underscoring"'
    assert call(write("k.f90", subroutine(EXPLICIT), kernel=flags))["y"] == [2, 4, 6, 8]


def test_an_array_may_be_taken_as_a_c_pointer():
    body = "use iso_c_binding\ntype(c_ptr), value :: p\nreal :: y(:)\nreal, pointer :: x(:)\n"
    body += "call c_f_pointer(p, x, [4])\ny = U * x"
    assert call(write("k.f90", module(subroutine(body, "p, y")), arguments=[X, Y]))["y"] == [2, 4, 6, 8]


def test_fixed_form_with_an_included_file():
    Path("sizes.inc").write_text("      INTEGER N\n      REAL X(N), Y(N)\n")
    lines = ["SUBROUTINE RUN(N, X, Y)", "INCLUDE 'sizes.inc'", "DO 10 I = 1, N"]
    source = "C     SEE SRC/*.F\n" + "".join(f"      {line}\n" for line in lines)
    path = write("k.f", source + "   10 Y(I) = U\n     &  * X(I)\n      END\n")
    assert call(path)["y"] == [2, 4, 6, 8]
    Path("sizes.inc").write_text("      INTEGER N\n      REAL X(N), Y(N)\n      Y = 0\n      N = 2\n")
    assert call(path)["y"] == [2, 4, 0, 0]


def test_a_parameter_after_two_slashes_makes_a_build_of_its_own():
    path = write("k.f90", subroutine("real :: x(n), y(n)\ny = len('a' // repeat('b', U))"))
    assert [call(path, u)["y"][0] for u in (2, 3)] == [3, 4]


@pytest.mark.parametrize(("order", "expected"), [("F", [2, 3, 2, 3]), ("C", [3, 2, 2, 4])])
def test_a_row_major_array_is_seen_transposed(order, expected):
    x = f'{{ name = "x", type = "float32", shape = [2, 3], order = "{order}" }}'
    body = "real :: x(:, :), y(:)\ny = [real(shape(x)), x(2, 1), x(1, 2)]"
    assert call(write("k.f90", module(subroutine(body, "x, y")), arguments=[x, Y]))["y"] == expected


@pytest.mark.parametrize("wrap", [str, module])
def test_a_scalar_result_an_array_of_one_and_an_absent_optional(wrap):
    arguments = [X.replace("[4]", "[1]"), TOTAL, '{ name = "bias", type = "float32", null = true }']
    arguments.append('{ name = "gain", type = "float32", null = true }')
    body = "real :: x(1), total\nreal, optional :: bias(4), gain\n"
    body += "total = merge(0., 7 * x(1), present(bias) .or. present(gain))"
    path = write("k.f90", wrap(subroutine(body, "x, total, bias, gain")), arguments=arguments)
    assert call(path)["total"] == [7]


def test_derived_types_from_another_module():
    types = "module kinds\ntype, bind(C) :: body\nreal :: mass\ninteger :: id\nend type\nend module\n"
    body = "use kinds\ntype(body), value :: one\ntype(body) :: all(:)\nall%mass = one%mass\nall%id = one%id * all%id"
    arguments = [
        '{ name = "one", type = "Body", value = { mass = 1.5, id = 3 } }',
        '{ name = "all", type = "Body", shape = [2], access = "inout" }',
    ]
    fields = '[types.Body]\nmass = "float32"\nid = "int32"'
    path = write("k.f90", types + module(subroutine(body, "one, all")), arguments=arguments, rest=fields)
    assert call(path)["all"] == [(1.5, 3), (1.5, 6)]
    path.write_text(path.read_text().replace("int32", "int64"))
    assert "16 bytes" in refusal(path)


@pytest.mark.parametrize(
    ("source", "told"),
    [
        (subroutine(EXPLICIT.replace("real", "real(8)")), "x is declared as float32, but run takes x as float64"),
        (module(subroutine(EXPLICIT.replace("real", "real(8)"))), "passed REAL(4) to REAL(8)"),
        (subroutine("", "n, x"), "it takes 2 arguments, not 3"),
        (module(subroutine("real :: x(n)", "n, x")), "it takes 2 arguments, not 3"),
        (module(subroutine(EXPLICIT), "private"), "private"),
        (module(subroutine("real :: x, y(n)")), "Rank mismatch"),
        (subroutine("real :: x(4), y(4)\ninteger :: n(4)"), "n is declared as a scalar"),
        (subroutine(ASSUMED), "Put it in a module"),
        (subroutine(ASSUMED, binding="bind(C)"), "Put it in a module"),
        (subroutine(EXPLICIT).replace("run", "walk"), "no such subroutine"),
    ],
    ids=[
        "type",
        "type in module",
        "count",
        "count in module",
        "private",
        "rank in module",
        "rank",
        "assumed shape",
        "descriptor",
        "name",
    ],
)
def test_a_call_that_cannot_be_made_is_refused(source, told):
    message = refusal(write("k.f90", source))
    assert told in message and "run(n, x, y)" in message


def test_a_compile_error_has_the_users_file_and_line():
    result = failure(write("k.f90", subroutine("real :: x(n), y(n)\ny = = x")))
    assert (result.status, result.bad_workload) == ("compile_error", False)
    assert result.extra["first_error"].startswith("k.f90:3:")


def test_a_flag_that_widens_reals_hides_no_wrong_type():
    path = write("k.f90", module(subroutine(EXPLICIT)), kernel='flags = "-freal-4-real-8"')
    assert "REAL(4) to REAL(8)" in refusal(path)


def test_a_built_module_is_found_in_an_absolute_folder_and_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", tempfile.mkdtemp(dir=tmp_path))  # What lies there never counts.
    (far := tmp_path / "far").mkdir()
    path = write("k.f90", subroutine(f"use far\n{EXPLICIT} * F"), kernel=f'flags = "-I{far}"')
    for factor in (1, 5):
        (far / "far.f90").write_text(f"module far\ninteger, parameter :: F = {factor}\nend module\n")
        subprocess.run(["gfortran", "-c", "far.f90"], cwd=far, check=True)
        assert call(path)["y"][0] == 2 * factor
