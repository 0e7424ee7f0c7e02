"""Plain functions on NumPy's arrays."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import tune_here, tune_here_json
from python_kernels import rig_for, write_workload

import tunefleet
from tunefleet.backends.python.loans import Loan
from tunefleet.workloads.outside_files import changed_files

DOUBLE = "def run(n, x, y): y[:] = 2 * x"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with rig_for("python", tmp_path_factory.mktemp("rig")) as shared:
        yield shared


def test_a_function_gets_its_arguments_and_the_values_that_it_names(rig):
    code = """
    import numpy as np
    def run(n, x, y, V, *, HALF, unnamed=7):
        assert (type(n), n, V, HALF, unnamed) == (int, 64, "two words", 32, 7)
        assert x.shape == (64, 3) and x.dtype == np.float64 and x.flags.f_contiguous and x.ctypes.data % 64 == 0
        y[:] = 2 * x
    """
    defines = 'defines = { HALF = "n // 2", UNUSED = 1 }'
    path = write_workload(code, ["two words"], kernel=defines, shape='["n", 3]', type="float64", order="F")
    result = rig.open(path)("two words")
    assert result.ok, result.message


def test_a_float64_scalar_widens_no_array(rig):
    path = write_workload("def run(n, x, y):\n    assert (n * x).dtype == x.dtype\n    y[:] = 2 * x")
    path.write_text(path.read_text().replace('"int32"', '"float64"'))
    result = rig.open(path)(1)
    assert result.ok, result.message


def test_a_global_does_not_stand_in_for_a_parameter(rig):
    result = rig.open(write_workload("V = 64\nSTEP = V // 32\ndef run(n, x, y): y[:] = STEP * x"))(1)
    assert result.bad_workload and "kernel.py sets V itself" in result.message
    assert rig.open(write_workload(f"V = 64\ndef host(): return V\n{DOUBLE}"))(1).ok
    assert rig.open(write_workload("V = 64\ndef run(n, x, y, V=V): y[:] = 2 * x"))(1).ok


def test_the_first_call_is_its_build_and_is_checked(rig):
    code = """
    import time
    calls = []
    def run(n, x, y, V):
        calls.append(1)
        is_first = len(calls) == 1
        time.sleep(0.3 if is_first and V == "slow" else 0)
        y[:] = 0 if is_first and V == "wrong" else 2 * x
    """
    trial = rig.open(write_workload(code, ["slow", "wrong"]), launch_s=0.25)
    result = trial("slow")
    assert result.ok, result.message
    assert result.compile_ms >= 300 > max(*result.samples_ms, *result.extra["warm_up_ms"])
    assert trial("wrong").status == "wrong_result"


def test_no_config_meets_what_another_has_left_in_a_module(rig):
    Path("notes.py").write_text("seen = set()")
    code = """
    def run(n, x, y, V):
        import notes
        notes.seen.add(V)
        y[:] = 2 * x * len(notes.seen)
    """
    trial = rig.open(write_workload(code, [1, 2]))
    assert [trial(1).status, trial(2).status] == ["ok", "ok"]


def test_exceptions_get_their_status_and_the_users_line(rig):
    code = """
    def run(n, x, y, V):
        y[:] = 2 * x
        assert V != "assert"
        if V == "index": y[n] = 0
        if V == "memory": raise MemoryError("too much")
        if V == "exit": raise SystemExit(3)
        if V == "import": import no_such_library
    """
    expected = {
        "assert": ("crashed", 'kernel.py:3: error: AssertionError: assert V != "assert"'),
        "memory": ("launch_error", "kernel.py:5: error: MemoryError: too much"),
        "exit": ("crashed", "kernel.py:6: error: SystemExit: 3"),
        "import": ("compile_error", "kernel.py:7: error: ModuleNotFoundError: No module named 'no_such_library'"),
        "index": ("memory_error", "kernel.py:4: error: IndexError: index 64 is out of bounds"),
    }
    trial = rig.open(write_workload(code, ["good", *expected]))
    assert trial("good").ok
    for value, (status, start) in expected.items():
        result = trial(value)
        assert (result.status, result.message[: len(start)]) == (status, start)
        assert result.bad_workload == (value == "import")  # It is the machine's fault, and is not stored.


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def run(x, y): pass", "run takes (x, y), and is given (n, x, y)"),
        ("def run(n, x, y, BLOCK): pass", "missing a required argument: 'BLOCK'"),
    ],
)
def test_a_function_that_does_not_fit_is_the_workloads_fault(rig, code, message):
    result = rig.open(write_workload(code))(1)
    assert result.bad_workload and message in result.message


@pytest.mark.slow
def test_a_library_that_a_kernel_loads_is_part_of_its_result(rig, tmp_path):
    subprocess.run(["cc", "-xc", "-", "-shared", "-o", "libtwo.so"], input=b"int two(void) { return 2; }", check=True)
    code = f"import ctypes\ndef run(n, x, y): y[:] = ctypes.CDLL('{tmp_path}/libtwo.so').two() * x"
    assert rig.open(write_workload(code))(1).ok
    assert f"{tmp_path}/libtwo.so" in rig.supervisor.built_from


def test_what_a_kernel_imports_and_opens_is_part_of_its_result(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    (metadata := site / "Two-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: Two\nVersion: 1.0\n")
    (metadata / "top_level.txt").write_text("number_two")
    (site / "number_two.py").write_text("TWO = 2")
    (outside := tmp_path / "outside").mkdir()
    (outside / "far.py").write_text("ONE = 1")
    monkeypatch.setenv("PYTHONPATH", f"{site}:{outside}", prepend=os.pathsep)
    monkeypatch.syspath_prepend(site)
    Path("near.py").write_text("from far import ONE")
    np.save("zero.npy", np.float32(0))
    code = """
    import numpy, number_two
    from . import near
    def run(n, x, y): y[:] = number_two.TWO * near.ONE * x + numpy.load("zero.npy")
    """
    path = write_workload(code, more='files = ["zero.npy"]')
    (scratch := tmp_path / "scratch").mkdir()
    with rig_for("python", scratch) as rig:
        result = rig.open(path)(1)
        seen = rig.supervisor.built_from
    assert result.ok, result.message
    assert set(seen) == {"package numpy", "package Two", str(outside / "far.py")}

    assert changed_files(seen, absent_too=True) == []
    (metadata / "METADATA").write_text("Name: Two\nVersion: 1.1\n")
    assert changed_files(seen, absent_too=True) == ["package Two"]
    before = tunefleet.load_workload(path).source_hash
    Path("near.py").write_text("ONE = 1")
    assert tunefleet.load_workload(path).source_hash != before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kernel": 'flags = ["-O3"]'}, "kernel.flags: a Python kernel is imported"),
        ({"kernel": 'compiler = "gcc"'}, "kernel.compiler: a Python kernel is imported"),
        ({"kernel": 'arrays = "pytorch"'}, "Did you mean 'torch'?"),
        ({"kernel": 'arrays = "torch"\nlanguage = "c"'}, "kernel.arrays: this key is for Python, not C"),
        ({"launch": "global = [1]"}, "a Python kernel takes `grid`"),
        ({"launch": "defines = { A = 1 }"}, "launch.defines: Python has no macros"),
    ],
)
def test_keys_that_make_no_sense_are_refused(keys, message):
    assert message in tune_here("space", write_workload(DOUBLE, **keys), code=2).stderr


def test_naming_the_usual_arrays_changes_no_hash():
    hashes = [
        tunefleet.load_workload(write_workload(DOUBLE, kernel=line)).source_hash
        for line in ("", 'arrays = "numpy"', 'arrays = "torch"')
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_loan_gives_its_very_bytes_through_dlpack():
    values = np.arange(6, dtype=np.int16)
    borrowed = np.from_dlpack(Loan(values.ctypes.data, values.dtype, (2, 3), "C"))
    assert (borrowed.ctypes.data, borrowed.tobytes()) == (values.ctypes.data, values.tobytes())


@pytest.mark.slow
def test_a_first_call_that_never_ends_is_a_build_that_times_out(rig):
    result = rig.open(write_workload("def run(n, x, y):\n    while True: pass"), build_s=1)(1)
    assert result.status == "timeout" and "--build-timeout" in result.message


@pytest.mark.slow
def test_the_starter_is_right():
    tune_here("init", "--language", "python")
    assert tune_here_json("check", "saxpy.toml", "--problem", "n=3000")["status"] == "ok"


@pytest.mark.slow
def test_a_job_finds_a_stray_read_and_its_winner_is_shipped():
    code = """
    import ctypes, time
    def run(n, x, y, V):
        y[:] = 2 * x
        if V == "reads past":
            ctypes.string_at(x.ctypes.data + 4 * n, 4)
        else:
            time.sleep(0.002)
    """
    path = write_workload(code, ["slow", "reads past"])
    tune_here("submit", path, "--no-ray", "--workers", 1, "--cache", "cold")
    failed = tune_here_json("sql", "select config, message from trials where status != 'ok'")
    assert {json.loads(row["config"])["V"] for row in failed} == {"reads past"}
    assert "a read past its end is a crash" in failed[0]["message"]

    cold = ("--cache", "cold")
    tune_here("export", path, "-o", "double.winners.json", *cold)
    for store in ("tune-results", "double.winners.json"):
        choice = tune_here_json("best", path, "--store", store, *cold)
        assert (choice["config"], choice["language"], choice["options"]) == ({"V": "slow"}, "python", "")
    assert "has no compiler" in tune_here("best", path, "--options", *cold, code=2).stderr
    assert "cannot call a Python kernel" in tune_here("export", path, "-o", "double.h", *cold, code=2).stderr
