"""Types, linked files and launches, which C, C++ and Fortran share."""

import platform
from pathlib import Path

import pytest
from native_calls import N, X, Y, call, failure, refusal, write

in_c_and_cpp = pytest.mark.parametrize("file", ["k.c", "k.cpp"])
BODY = '[types.Body]\nid = "int8"\nmass = "float64"'
ONE = '{ name = "one", type = "Body", value = { id = 3, mass = 1.5 } }'
ALL = '{ name = "all", type = "Body", shape = [2], access = "inout" }'


@in_c_and_cpp
def test_structs_vectors_complex_numbers_and_narrow_floats(file):
    source = """
    typedef struct { signed char id; double mass; } Body;
    typedef float float4 __attribute__((vector_size(16)));
    typedef struct { unsigned short bits; } bf16;
    void run(Body one, Body *all, float4 v, float4 *y, float _Complex z, float _Complex *zs, bf16 h, bf16 *hs,
             unsigned char q, unsigned char *qs) {
        all[1] = one; *y *= v; zs[1] *= z; hs[1] = h; qs[1] = q;
    }"""
    arguments = [ONE, ALL, '{ name = "v", type = "float32", value = [4, 3, 2, 1] }', Y]
    for name, kind, value in [("z", "complex64", [1, 2]), ("h", "bfloat16", 2.5), ("q", "float8_e4m3fn", -0.5)]:
        arguments.append(f'{{ name = "{name}", type = "{kind}", value = {value} }}')
        arguments.append(f'{{ name = "{name}s", type = "{kind}", shape = [2], access = "inout" }}')
    assert call(write(file, source, arguments=arguments, rest=BODY)) == {
        "all": [(1, 1.0), (3, 1.5)],
        "y": [4, 6, 6, 4],
        "zs": [1, 2 + 4j],
        "hs": [1, 2.5],
        "qs": [1, -0.5],
    }


@in_c_and_cpp
@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [("Small one, float *y", [ONE, Y]), ("Small *all", [ALL])],
    ids=["by value", "array"],
)
def test_a_struct_of_another_size_is_refused(file, parameters, arguments):
    source = f"typedef struct {{ char id; float mass; }} Small;\nvoid run({parameters}) {{}}"
    assert "16 bytes" in refusal(write(file, source, arguments=arguments, rest=BODY))


@in_c_and_cpp
@pytest.mark.parametrize("parameters", ["double _Complex *z", "float _Complex z[]"])
def test_complex_numbers_of_another_width_are_refused(file, parameters):
    kind = "complex64" if "double" in parameters else "complex128"
    z = f'{{ name = "z", type = "{kind}", shape = [2], access = "out" }}'
    assert "arguments.z" in refusal(write(file, f"void run({parameters}) {{}}", arguments=[z]))


def test_a_build_depends_on_the_compiler_of_a_linked_file_in_another_language(monkeypatch):
    Path("part.c").write_text("int part(void) { return PART; }")
    source = 'extern "C" int part();\nvoid run(float *y) { *y = part(); }'
    path = write("k.cpp", source, arguments=[Y], kernel='link = "part.c"')
    for value in (5, 6):
        monkeypatch.setenv("CC", f"cc -DPART={value}")
        assert call(path)["y"][0] == value


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its assembly is x86's")
def test_linked_files_are_built_in_their_own_languages_with_the_macros():
    files = {
        "kinds.f90": "module kinds\ninteger, parameter :: thousands = 1000 * U\nend module\n",
        "tens.c": "int tens(void) { int class = 10; return class * U; }",
        "hundreds.cpp": 'extern "C" int hundreds() { static int *p = new int(100); return *p * U; }',
        "ones.S": '.globl ones\nones: movl $(U), %eax\nret\n.section .note.GNU-stack,"",@progbits\n',
    }
    for name, text in files.items():
        Path(name).write_text(text)
    interfaces = "".join(f"integer function {name}() bind(C)\nend\n" for name in ("ones", "tens", "hundreds"))
    body = f"use kinds\ninterface\n{interfaces}end interface\nreal y(4)\ny = [ones(), tens(), hundreds(), thousands]"
    path = write("k.f90", f"subroutine run(y)\n{body}\nend\n", arguments=[Y], kernel=f"link = {list(files)}")
    assert call(path, 3)["y"] == [3, 30, 300, 3000]


@pytest.mark.parametrize("linked", ["part.c", "part.f90"])
def test_a_linked_file_may_not_redefine_a_parameter(linked):
    Path(linked).write_text("#undef U\n#define U 7\n")
    path = write("k.c", "void run(float *y) {}", arguments=[Y], kernel=f'link = "{linked}"')
    assert "defines U again" in refusal(path)


def test_c_calls_linked_fortran_and_an_error_there_names_that_file():
    Path("part.f90").write_text(
        "subroutine part(y) bind(C)\nreal y(4)\n!$omp parallel\ny = U\n!$omp end parallel\nend\n"
    )
    source = "void part(float *);\nvoid run(float *y) { part(y); }"
    path = write("k.c", source, arguments=[Y], kernel='link = "part.f90"\nflags = "-O1 -std=c99"')
    assert [call(path, u)["y"][0] for u in (2, 3)] == [2, 3]
    Path("part.f90").write_text("subroutine part(y)\ny = = 1\nend\n")
    assert failure(path).extra["first_error"].startswith("part.f90:2:")


STEP = {
    "k.c": "void run(int n, const float *x, float *y) { for (int i = 0; i < 4; i++) y[i] = GAIN * x[i] + n; }",
    "k.f90": "subroutine run(n, x, y)\nreal x(4), y(4)\ny = GAIN * x + n\nend\n",
}
STEP["k.cpp"] = STEP["k.c"].replace("int n", "long n")
LAUNCHES = """
[[launch]]
timed = false
defines = { GAIN = 10 }
swap = ["x", "y"]
[[launch]]
repeat = "U"
values = { n = "i + 1" }
defines = { GAIN = 2 }
swap = ["x", "y"]
"""


@pytest.mark.parametrize("file", STEP)
def test_launches_repeat_swap_and_have_their_own_values_and_macros(file):
    arguments = [N, X.replace("}", ', access = "inout" }'), Y.replace("out", "scratch")]
    arrays = call(write(file, STEP[file], arguments=arguments, rest=LAUNCHES))
    assert arrays["x"] == [2 * (2 * (10 * x + 4) + 1) + 2 for x in (1, 2, 3, 4)]
