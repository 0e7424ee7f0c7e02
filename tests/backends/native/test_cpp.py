"""How a C++ function is named and called."""

import pytest
from native_calls import N, X, Y, call, failure, refusal, write

BODY = "{ for (int i = 0; i < (int)n; i++) y[i] = U * x[i]; }"
STRICT = 'flags = "-O1 -std=c++11 -Wall -Wextra -Wshadow -Wpedantic -Werror"'


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_template_parameter_may_have_the_name_of_ours(compiler):
    source = f"namespace demo {{ template <class T, int U> void scale(int n, const T *x, T *y) {BODY} }}"
    path = write("k.cpp", source, "demo::scale<float, {U}>", kernel=f'compiler = "{compiler}"\n{STRICT}')
    assert call(path, 3)["y"] == [3, 6, 9, 12]


@pytest.mark.parametrize(
    ("source", "function"),
    [
        (f"static void run(decltype(sizeof 0) n, const float *__restrict x, float *y) noexcept {BODY}", "run"),
        (f"struct K {{ static void run(const long &n, const float x[], float *y) {BODY} }};", "K::run"),
        (f'extern "C" void run2(short n, const float *const &x, float *y) {BODY}', "run{U}"),
        (f"void run(int n, const float (&x)[4], float (&y)[4]) {BODY}", "run"),
    ],
    ids=["size_t", "const reference", "extern C", "references to arrays"],
)
def test_a_function_is_called_as_a_program_would_call_it(source, function):
    assert call(write("k.cpp", source, function))["y"] == [2, 4, 6, 8]


def test_a_reference_to_a_result_takes_an_array():
    total = '{ name = "total", type = "float32", shape = [1], access = "out" }'
    source = "void run(const float *x, float &total) { total = x[1] + x[3]; }"
    assert call(write("k.cpp", source, arguments=[X, total]))["total"] == [6]


@pytest.mark.parametrize(
    ("parameters", "told"),
    [
        ("int n, const real *x, float *y", "arguments.x: this is declared as float32 array, but argument 2 of run (x)"),
        ("real n, const float *x, float *y", "arguments.n: this is declared as int32 scalar"),
        ("int n, float *y", "run(n, y) takes 2 arguments, but the workload gives 3: n, x, y"),
        ("int n, float *x, float *y, int step = 1", "run(n, x, y, step) takes 4"),
        ("int n, float **x, float *y", "arguments.x: argument 2 of run (x) is a"),
        ("int n, float *x, const float *y", "arguments.y: this is an output"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_by_name(parameters, told):
    assert told in refusal(write("k.cpp", f"using real = double; void run({parameters}) {{}}"))


@pytest.mark.parametrize(
    ("element", "wrong", "right"),
    [
        ("_Float16", "float32", "float16"),
        ("std::complex<double>", "float32", "complex128"),
        ("std::complex<float>", "float64", "float32"),
        ("__complex__ double", "float32", "complex128"),
        ("long double", "float64", "uint8"),
        ("char32_t", "float32", "uint32"),
        ("double __attribute__((vector_size(16)))", "float32", "float64"),
    ],
)
def test_an_array_of_a_less_usual_number_must_have_its_type(element, wrong, right):
    header = "#include <complex>" if "std::" in element else ""
    source = f"{header}\ntypedef {element} real; void run(const real *x, float *y) {{ *y = 7; }}"
    assert "arguments.x: this is" in refusal(write("k.cpp", source, arguments=[X.replace("float32", wrong), Y]))
    assert call(write("k.cpp", source, arguments=[X.replace("float32", right), Y]))["y"][0] == 7


def test_a_number_that_its_parameter_cannot_hold_is_refused():
    path = write("k.cpp", "void run(unsigned char n, float *x, float *y) {}", arguments=[N.replace("4", "300"), X, Y])
    assert "arguments.n: 300 does not fit" in refusal(path)


def test_a_missing_or_overloaded_function_is_named():
    assert "walk" in refusal(write("k.cpp", "void run() {}", "walk"))
    overloaded = "void run(int, float *, float *) {}\nvoid run(int, double *, double *) {}"
    assert "is overloaded" in refusal(write("k.cpp", overloaded))


def test_a_compile_error_has_the_users_file_and_line():
    result = failure(write("k.cpp", 'template <int U> void run() {\n static_assert(U > 2, "few"); }', "run<{U}>"))
    assert (result.status, result.bad_workload) == ("compile_error", False)
    assert result.extra["first_error"].startswith("k.cpp:2:")
