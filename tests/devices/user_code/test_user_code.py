"""A workload's Python code runs in a child, from its own files, and cannot stop a job."""

import os
from contextlib import closing
from pathlib import Path

import pytest
from kernels import dataset_of, write_workload
from stores import pretend

import tunefleet
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.storage.store import Store
from tunefleet.workloads.dataset import Draw
from tunefleet.workloads.instance import Instance


def with_reference(folder, text, first_lines=""):
    path = write_workload(folder, ["GOOD"], "c")
    path.write_text(first_lines + path.read_text())
    Path(folder, "reference.py").write_text(text)
    return path


def factor_of(path):
    workload = tunefleet.load_workload(path)
    data = dataset_of(Instance(workload, {"n": 1}), 0)
    return round(float(data.expected["y"][0] / data.inputs["x"][0]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("ctypes.string_at(0)", "died of SIGSEGV"),
        ("os._exit(3)", "exited with status 3"),
        ("time.sleep(1000)", r"took more than 2 s \(--build-timeout\)"),
    ],
)
def test_code_that_crashes_or_hangs_is_named_and_the_next_call_works(tmp_path, body, cause):
    path = with_reference(tmp_path, f"import ctypes, os, time\ndef answer(x): return {body} if x.size == 5 else x")
    with closing(DataMaker(tunefleet.load_workload(path), 2)) as maker:
        with pytest.raises(tunefleet.InputError, match=f"reference.py:answer {cause}.* for n=5"):
            maker.make(Draw({"n": 5}, 0)).result()
        assert maker.make(Draw({"n": 6}, 0)).result().expected["y"].size == 6


@pytest.mark.slow
def test_a_reference_that_fails_on_one_problem_ends_only_that_study(tmp_path):
    path = with_reference(
        tmp_path, "import ctypes\ndef answer(x): return ctypes.string_at(0) if x.size == 50 else 2 * x"
    )
    job = tunefleet.submit(path, {"n": [40, 50]}, ray=False, workers=1)
    assert [bool(each.best) for each in job.studies] == [True, False] and "SIGSEGV" in job.studies[1].message


def test_the_reference_is_tried_on_the_edge_sizes_before_the_search(tmp_path):
    path = with_reference(tmp_path, "def answer(x): return x + 0 * x[3]")
    path.write_text(path.read_text() + "sizes = { n = [7, 2] }")
    with pytest.raises(tunefleet.InputError, match=r"IndexError.*at n=2, of check\.sizes"):
        pretend(path, lambda *_: 1.0)
    assert not Store().rows("trials")


def test_open_gets_the_listed_file_wherever_the_command_runs_and_refuses_an_unlisted_one():
    text = "def answer(x): return float(open('factor.txt').read()) * x"
    Path("factor.txt").write_text("3")
    with pytest.raises(tunefleet.InputError, match=r"'factor\.txt'\n.*listed in `files`"):
        factor_of(with_reference(".", text))
    path = with_reference("w", text, 'files = "factor.txt"')
    Path("w/factor.txt").write_text("5")
    assert factor_of(path) == 5


@pytest.mark.parametrize(
    "line",
    ["from helpers import FACTOR", "from .helpers.inner.maths import FACTOR", "from helpers.inner import FACTOR"],
)
def test_packages_with_relative_imports(line):
    Path("helpers/inner").mkdir(parents=True)
    Path("helpers/__init__.py").write_text("from .inner import FACTOR")
    Path("helpers/seven.py").write_text("SEVEN = 7")
    Path("helpers/inner/__init__.py").write_text("from . import maths\nFACTOR = maths.FACTOR")
    Path("helpers/inner/maths.py").write_text("from ..seven import SEVEN as FACTOR")
    assert factor_of(with_reference(".", f"{line}\ndef answer(x): return FACTOR * x")) == 7


@pytest.mark.parametrize("folder", ["'lib'", "str(Path(__file__).parent.parent / 'lib')"])
def test_a_module_in_a_folder_that_the_code_puts_on_the_path(folder):
    path = with_reference(".", "")
    for name in ("lib", "v1.2"):
        Path(name).mkdir()
    Path("lib/far.py").write_text("THREE = 3")
    Path("v1.2/near.py").write_text("TWO = 2")
    lines = ["import sys", "from pathlib import Path", f"sys.path.insert(0, {folder})", "from far import THREE"]
    Path("v1.2/r.py").write_text("\n".join([*lines, "from .near import TWO", "def answer(x): return TWO * THREE * x"]))
    path.write_text(path.read_text().replace("reference.py", "v1.2/r.py"))
    assert factor_of(path) == 6


def test_the_code_runs_in_another_process(tmp_path):
    assert (
        factor_of(with_reference(tmp_path, "import os\ndef answer(x): return os.getppid() % 1000 * x"))
        == os.getpid() % 1000
    )
