import pytest
from commands import tune_json
from kernels import BODIES, write_workload


def message(path, *edits, file=None):
    for old, new in edits:
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    return tune_json("check", path, code=1)["message"]


@pytest.mark.slow
def test_swapped_arguments_of_one_type(language, tmp_path):
    path = write_workload(tmp_path, ["GOOD"], language)
    (source,) = tmp_path.glob("kernel.*")
    said = message(path, ("float *x, GLOBAL float *y", "float *y, GLOBAL float *x"), file=source)
    assert "run takes (n, y, x), and is given (n, x, y)" in said


@pytest.mark.slow
def test_an_output_that_is_left_partly_unwritten(tmp_path):
    assert 'use access = "inout" and fill = 0' in message(write_workload(tmp_path, ["FIRST_HALF"], "c"))


@pytest.mark.slow
def test_random_indices(tmp_path):
    path = write_workload(tmp_path, {"GATHER": "for (int i = 0; i < n; i++) y[i] = ((int *)x)[((int *)x)[i]];"}, "c")
    path.write_text(path.read_text().replace('"x", type = "float"', '"x", type = "int"'))
    assert "x holds random integers" in message(path, ("GLOBAL float *x", "int *x"), file=tmp_path / "kernel.c")


@pytest.mark.slow
@pytest.mark.parametrize("mended", [False, True])
def test_a_parameter_in_gccs_unroll_pragma(tmp_path, monkeypatch, mended):
    monkeypatch.setenv("CC", "gcc")
    pragma = "enum { steps = V };\n#pragma GCC unroll steps" if mended else "#pragma GCC unroll V"
    checked = tune_json(
        "check", write_workload(tmp_path, {"A": f"{pragma}\n{BODIES['GOOD']}"}, "c"), code=int(not mended)
    )
    assert ("Add `enum { steps = V };`" in checked["message"]) != mended
