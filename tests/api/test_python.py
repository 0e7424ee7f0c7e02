import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from clusters import Tree
from commands import tune_here
from folders import ROOT
from kernels import dataset_of

import tunefleet
from tunefleet.cluster.ray.environment import private_environment
from tunefleet.workloads.instance import Instance

EXAMPLES = ROOT / "examples"
SCRIPT = """
import numpy as np, tunefleet
x, seen = np.arange(100, dtype="f"), []
source = "void f(int n, float a, const float *x, float *y) { while (n--) y[n] += a * x[n] + (V == 2); }"
workload = tunefleet.build_workload(
    source, "f", {"n": 100, "a": 2.0, "x": x, "y": x.copy()}, {"V": range(3)}, in_place="y",
    reference=lambda a, x, y: y + a * x,
)
for _ in range(2):
    job = tunefleet.submit(workload, on_progress=seen.append, fresh=True, workers=1, ray=RAY)
    assert job.studies[0].statuses == {"ok": 2, "wrong_result": 1} and seen[-1].studies[0].done == 3
assert sorted(tunefleet.results(job)["V"].to_pylist()) == [0, 1, 2] and tunefleet.best(workload).exact
print("done")
"""


def test_each_public_name_can_be_listed_and_imported_and_no_module_hides_it():
    imported = {}
    exec("from tunefleet import *", imported)
    assert {"submit", "Strategy"} < imported.keys() - {"__builtins__"} == set(tunefleet.__all__) == set(dir(tunefleet))
    modules = {module.name for module in pkgutil.iter_modules(tunefleet.__path__)}
    folders = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert "lookup" in modules and "reports" in folders and (modules | folders).isdisjoint(tunefleet.__all__)


@pytest.mark.slow
def test_a_script_with_no_main_guard_tunes_twice():
    Path("script.py").write_text(SCRIPT.replace("RAY", "False"))
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "done\n"


@pytest.mark.slow
def test_in_a_notebook_that_has_started_ray(tmp_path):
    start = "from tunefleet.cluster.ray.start import *; start_private_ray(Path.home())"
    cells = [
        start,
        SCRIPT.replace("RAY", "True"),
        "assert ray.get(ray.remote(lambda: 7).remote()) == 7; ray.shutdown()",
    ]
    Path("notebook.py").write_text(
        "from jupyter_client.manager import start_new_kernel\n"
        "manager, client = start_new_kernel()\n"
        f"print([client.execute_interactive(cell, timeout=200)['content']['status'] for cell in {cells!r}])\n"
        "manager.shutdown_kernel()\n"
    )
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        notebook = Tree(
            [sys.executable, "notebook.py"], env=private_environment(Path(home), tmp_path), stdout=subprocess.PIPE
        )
        try:
            assert notebook.process.communicate(timeout=300)[0].endswith("done\n['ok', 'ok', 'ok']\n")
        finally:
            notebook.kill()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"outputs": "z"}, "no argument 'z'"),
        ({"outputs": ()}, "no result to check"),
        ({"arguments": {"y": [1, 2]}}, "is a list"),
        ({"reference": lambda w: w}, "asks for 'w'"),
        ({"parameters": {"V": [None]}}, "NoneType"),
        ({"arguments": {"y": {"type": "int", "shape": [1]}}, "reference": lambda: 1}, "plain `def`"),
    ],
)
def test_mistakes_in_building_are_named(changes, cause):
    given = {"arguments": {"y": np.zeros(2)}, "parameters": {}, "outputs": "y"} | changes
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.build_workload("", "f", **given)


@pytest.mark.slow
def test_the_application_example_tunes_once_and_then_looks_up():
    for n, tuned in ((300, 256), (1024, 1024)):
        printed = subprocess.check_output([sys.executable, EXAMPLES / "application/transpose.py", str(n)], text=True)
        assert printed.endswith(f"tuned for {{'n': {tuned}}}; correct: True\n")
    assert len(os.listdir("tune-results/jobs")) == 2


@pytest.mark.slow
def test_the_c_example_is_built_with_its_winner(tmp_path):
    shutil.copytree(EXAMPLES / "c", tmp_path, dirs_exist_ok=True)
    winner = tunefleet.submit("dot.toml", ray=False).studies[0].best.config
    Path("options").write_text(tune_here("best", "dot.toml", "--options").stdout)
    subprocess.run(["cc", "@options", "main.c", "dot.c"], check=True)
    assert subprocess.check_output("./a.out", text=True) == f"12288, with {winner['SUMS']} sums\n"


@pytest.mark.slow
def test_options_with_spaces_reach_an_opencl_compiler_in_a_trial_and_in_a_program():
    source = "__kernel void f(__global int *y) { y[0] = sizeof(WIDE) + sizeof(NARROW); }"
    workload = tunefleet.build_workload(
        source,
        "f",
        {"y": np.zeros(1, np.int32)},
        {"WIDE": ["unsigned long"]},
        outputs="y",
        reference=lambda: [10],
        global_size=1,
        flags="-DNARROW='unsigned short'",
    )
    assert tunefleet.submit(workload, ray=False).studies[0].statuses == {"ok": 1}
    choice = tunefleet.best(workload)
    assert choice.as_json()["options"] == "'-DWIDE=unsigned long' '-DNARROW=unsigned short'"
    program = f"""import pyopencl as cl
devices = [each for platform in cl.get_platforms() for each in platform.get_devices()]
device = next(each for each in devices if each.name.strip() == {choice.device!r})
print(cl.Program(cl.Context([device]), {source!r}).build({choice.options!r}).kernel_names)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "f\n"


def test_a_reference_that_is_kept_as_text_has_the_names_that_it_uses():
    scale = 3

    def reference(n, times=scale):
        return sum(np.ones(n).T * scale for _ in range(times))

    arguments = {"y": {"type": np.float32, "shape": ["n"]}}
    workload = tunefleet.build_workload("", "f", arguments, {}, outputs="y", problem={"n": 2}, reference=reference)
    assert dataset_of(Instance(workload, {"n": 3}), 0).expected["y"].tolist() == [9] * 3


def build(arguments, source="void f(float *x, float *y) {}", **options):
    return tunefleet.build_workload(source, "f", arguments, {"V": [1]}, **{"outputs": "y"} | options)


SQUARE = np.ones((4, 4), "f")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x": SQUARE.T, "y": SQUARE.copy()}, "argument x is column-major"),
        ({"x": SQUARE, "y": SQUARE.copy()[:, ::2]}, "argument y is a strided view"),
        ({"x": SQUARE[:3], "y": SQUARE[2:]}, "x and y share memory"),
        ({"x": 1j, "y": SQUARE}, r"np\.complex64\(x\)"),
    ],
)
def test_values_that_would_not_reach_the_kernel_as_they_are_are_refused_by_name(arguments, cause):
    with pytest.raises(tunefleet.InputError, match=cause):
        build(arguments)


def test_a_float_reaches_a_double_whole_or_is_refused():
    source = "typedef double real; void f(real x, double *y) { *y = x; }"
    with pytest.raises(tunefleet.TuneError, match=r"arguments\.x: .* np\.float64\(0\.1\)"):
        tunefleet.best(build({"x": 0.1, "y": np.zeros(1)}, source))
    assert tunefleet.best(
        build({"x": np.float64(0.1), "y": np.zeros(1)}, source, reference=lambda x: x, rtol=0)
    ).verified


def test_a_complex_scalar_reaches_the_kernel():
    source, turn = "void f(float _Complex x, float _Complex *y) { *y = 2 * x; }", np.complex64(0.6 + 0.8j)
    assert tunefleet.best(build({"x": turn, "y": np.zeros(1, "F")}, source, reference=lambda x: 2 * x)).verified


def test_constants_that_are_not_finite_reach_the_reference():
    low, turn, half = -np.inf, complex(1, np.nan), np.float32(np.inf)

    def reference():
        return [low, turn.imag, half]

    workload = build({"y": {"type": "float32", "shape": 3}}, reference=reference)
    np.testing.assert_equal(dataset_of(Instance(workload, {}), 0).expected["y"], [-np.inf, np.nan, np.inf])
