"""A check must be able to fail, and the kernel must be the one that the workload describes."""

import json
import shutil

import pytest
from kernels import EACH, GOOD, head_of, write_workload

import tunefleet
from tunefleet.devices.worker.cases import UnanswerableError

c_only = pytest.mark.parametrize("language", ["c"], indirect=True)


@c_only
@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        (GOOD, {"reference": "np.nan * x"}, "every expected value is NaN"),
        (GOOD, {"reference": "x * (x > 2)"}, "the answer is the constant"),
        (f"{EACH} y[i] = 1;", {"reference": None}, "the answer is the constant 1.0"),
        (GOOD, {"reference": "x.astype(float) * 1e300"}, "for y does not fit its type, float32"),
        (GOOD, {"reference": "y", "access": "inout"}, "expected to be unchanged"),
        (GOOD, {"reference": "np.nextafter(y, x)", "access": "inout"}, "would pass untouched"),
    ],
)
def test_an_answer_that_wrong_work_would_match_is_refused(rig, tmp_path, body, options, cause):
    with pytest.raises((UnanswerableError, tunefleet.InputError), match=cause):
        rig.open(write_workload(tmp_path, {"A": body}, "c", **options), must_tell=True)("A")


@c_only
def test_a_constant_answer_from_constant_inputs_is_the_users_own_choice(rig, tmp_path):
    assert rig.open(write_workload(tmp_path, ["GOOD"], "c", fill=3), must_tell=True)("GOOD").ok


@c_only
def test_the_tolerance_follows_a_small_change(rig, tmp_path):
    bodies = {
        "ALL": f"{EACH} y[i] -= 1e-5f * x[i];",
        "IN_STEPS": f"{EACH} for (volatile int k = 0; k < 4; k++) y[i] -= 0.25e-5f * x[i];",
        "MOST": "for (int i = 8; i < n; i++) y[i] -= 1e-5f * x[i];",
        "HALF": f"{EACH} y[i] -= 0.5e-5f * x[i];",
    }
    trial = rig.open(write_workload(tmp_path, bodies, "c", reference="y - 1e-5 * x", access="inout"), must_tell=True)
    assert [trial(name).status for name in bodies] == ["ok", "ok", "wrong_result", "wrong_result"]


@pytest.mark.parametrize(
    ("values", "lines", "is_refused"),
    [
        ("[7]", "#define V 4", True),
        ("[7]", "#undef V\n#define V 4", True),
        ('["a"]', "#undef V\n#define V b", True),
        ("[7]", "#ifndef V\n#define V 4\n#endif", False),
        ("[7]", "#undef V\n#define V 4\n#undef V", True),
        ("[7]", "#undef V", False),
    ],
)
def test_a_source_may_not_redefine_a_parameter(rig, language, tmp_path, values, lines, is_refused):
    path = write_workload(tmp_path, ["GOOD"], language)
    path.write_text(path.read_text().replace('["GOOD"]', values))
    (source,) = tmp_path.glob("kernel.*")
    source.write_text(source.read_text().replace("#if V == GOOD", f"{lines}\n#if 1"))
    result = rig.open(path)(json.loads(values)[0])
    assert (result.ok, "defines V again" in result.message) == (not is_refused, is_refused)


def first_result(rig, tmp_path, language, start, parameters, value=3):
    """The workload gives an int32 and two arrays of float32."""
    path = write_workload(tmp_path, {"A": ""}, language)
    path.write_text(path.read_text().replace('value = "n"', f"value = {value}"))
    (source,) = tmp_path.glob("kernel.*")
    source.write_text(f"{start}\n{head_of(language)} void run({parameters}) {{ }}")
    rig.open(path)
    return rig.thorough("A")


@pytest.mark.parametrize(
    ("start", "parameters", "named"),
    [
        ("typedef float real;", "real n, GLOBAL real *x, GLOBAL real *y", "arguments.n"),
        ("typedef short inner; typedef inner real;", "int n, GLOBAL const real *x, GLOBAL float *y", "arguments.x"),
        ("#define REAL int", "int n, GLOBAL float *x, GLOBAL REAL *y", "arguments.y"),
        ("typedef float real; typedef int count;", "count n, GLOBAL const real *x, GLOBAL real *y", None),
        ("typedef unsigned int bits;", "int n, GLOBAL const bits *x, GLOBAL bits *y", None),
        ("typedef struct { float a, b; } pair;", "int n, GLOBAL pair *x, GLOBAL void *y", None),
    ],
)
def test_a_typedef_or_a_macro_hides_no_wrong_type(rig, language, tmp_path, start, parameters, named):
    result = first_result(rig, tmp_path, language, start, parameters)
    assert result.bad_workload == bool(named) and (named or "never written") in result.message


@c_only
@pytest.mark.parametrize(("element", "is_refused"), [("double", True), ("float", False)])
def test_a_typedef_of_a_vector_counts_as_its_elements(rig, tmp_path, element, is_refused):
    start = f"typedef {element} wide __attribute__((vector_size(32)));"
    assert first_result(rig, tmp_path, "c", start, "int n, wide *x, float *y").bad_workload == is_refused


@pytest.mark.slow
@c_only
@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_clang_too_tells_what_a_typedef_is(new_rig, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "clang -w")
    with new_rig() as rig:
        for parameters, named in [("real n, float *x, float *y", "n"), ("int n, real *x, float *y", "x")]:
            assert f"arguments.{named}" in first_result(rig, tmp_path, "c", "typedef double real;", parameters).message


@pytest.mark.parametrize("language", ["opencl"], indirect=True)
def test_an_image_is_refused_by_name(rig, tmp_path):
    result = first_result(rig, tmp_path, "opencl", "", "int n, __read_only image2d_t x, GLOBAL float *y")
    assert result.bad_workload and "arguments.x: argument 2 of run (x) is image2d_t" in result.message
