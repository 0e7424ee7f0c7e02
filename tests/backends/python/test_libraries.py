"""Numba, PyTorch and Triton. `scripts/check-platforms triton` installs the last two."""

import shutil
from importlib.metadata import distributions
from pathlib import Path

import gpus
import pytest
from commands import tune_here, tune_here_json
from folders import ROOT
from python_kernels import rig_for, write_workload

pytestmark = pytest.mark.slow


def needs(*libraries):
    """They are sought and not imported, since only the child may do that."""
    missing = [name for name in libraries if not any(distributions(name=name))]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


@pytest.fixture(autouse=True)
def _own_triton_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))


NUMBA = """
from numba import cuda, njit

@cuda.jit
def run(n, x, y, V):
    i = cuda.grid(1)
    if i < n // V:
        y[i] = 2 * x[i]

@njit
def untyped(n, x, y):
    y[0] = "text"
"""

TRITON = """
import triton
import triton.language as tl

@triton.heuristics({"IS_WHOLE": lambda named: named["n"] % 16 == 0})
@triton.jit
def run(n, x, y, V: tl.constexpr, factor, IS_WHOLE: tl.constexpr):
    at = tl.program_id(0) * V + tl.arange(0, V)
    inside = at < n if V < 128 else at <= n
    tl.store(y + at, factor * tl.load(x + at, mask=inside), mask=inside)
"""


def triton_workload(values=(16, 128, 24), **keys):
    keys = {"launch": 'grid = ["ceil_div(n, V)"]', "kernel": "defines.factor = 2.0"} | keys
    return write_workload(TRITON, values, **keys)


@needs("numba")
def test_numbas_simulator_runs_a_kernel_and_its_compiler_names_a_line(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    path = write_workload(NUMBA, [1, 2], launch="grid = [2]\nblock = [32]")
    with rig_for("python-gpu", tmp_path_factory.mktemp("rig")) as rig:
        trial = rig.open(path)
        assert [trial(1).status, trial(2).status] == ["ok", "wrong_result"]
        assert "needs a [launch] table with `grid`" in rig.open(write_workload(NUMBA))(1).message

        path.write_text(path.read_text().replace('"run"', '"untyped"'))
        result = rig.open(path)(1)
        assert result.status == "compile_error"
        assert result.message.startswith("kernel.py:11: error: TypingError")

        path = write_workload("def run(n, x, y): pass", launch="grid = [1]")
        assert "run is no @triton.jit or @cuda.jit kernel" in rig.open(path)(1).message


@needs("torch")
@pytest.mark.parametrize(("type", "order"), [("float32", "C"), ("bfloat16", "F")])
def test_pytorch_gets_the_guarded_buffers(tmp_path_factory, type, order):
    code = f"""
    import torch
    def run(n, x, y, V):
        assert (x.dtype, x.shape, x.stride()) == (torch.{type}, (64, 3), {(3, 1) if order == "C" else (1, 64)})
        torch.mul(x, 2, out=y)
        if V == 2:
            x[0, 0] = 7
    """
    path = write_workload(code, [1, 2], kernel='arrays = "torch"', shape='["n", 3]', type=type, order=order)
    with rig_for("python-torch", tmp_path_factory.mktemp("rig")) as rig:
        trial = rig.open(path)
        result = trial(1)
        assert result.ok, result.message
        assert "x: the input was changed, first at element 0" in trial(2).message
        assert "package torch" in rig.supervisor.built_from


@needs("torch", "triton")
def test_tritons_interpreter_is_a_device_of_its_own(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    path = triton_workload([16, 128])
    (study,) = tune_here_json("submit", path, "--no-ray", "--workers", 1)["studies"]
    assert study["statuses"] == {"ok": 1, "memory_error": 1}
    choice = tune_here_json("best", path)
    assert "Triton's interpreter" in choice["device_class"]
    assert (choice["config"], choice["language"], choice["launches"][0]["grid"]) == ({"V": 16}, "python", [4])


@needs("triton")
@gpus.needs_standin
def test_tritons_binaries_are_tuned_on_the_standin(cuda):
    path = triton_workload(more="space.parameters.num_warps = [1, 64]")
    job = tune_here_json("submit", path, "--no-ray", "--strategy", "exhaustive")
    (study,) = job["studies"]
    assert study["statuses"] == {"ok": 1, "memory_error": 1, "launch_error": 2, "compile_error": 2}
    messages = {failure["status"]: failure["message"] for failure in study["failures"]}
    assert messages["launch_error"] == "run has blocks of 2,048 threads, and the device allows 1,024"
    assert messages["compile_error"].startswith("kernel.py:7: error: CompilationError")
    tune_here("export", path, "-o", "double.winners.json")
    choice = tune_here_json("best", "--store", "double.winners.json")
    assert (choice["config"], choice["language"]) == ({"V": 16, "num_warps": 1}, "python")


@needs("triton")
@gpus.needs_standin
def test_a_scalar_that_triton_compiles_in_is_not_passed(cuda):
    assert tune_here_json("check", triton_workload(), "--problem", "n=1")["status"] == "ok"


@needs("torch", "triton")
@pytest.mark.parametrize("is_interpreted", [False, True])
def test_tritons_error_names_the_line_in_an_indented_callee(monkeypatch, is_interpreted):
    if is_interpreted:
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    code = """
    import triton
    import triton.language as tl

    if True:
        @triton.jit
        def places(V: tl.constexpr):
            return tl.arange(0, V)

    @triton.jit
    def run(n, x, y, V: tl.constexpr):
        tl.store(y + places(V), 0.0)
    """
    target = [] if is_interpreted else ["--target", "sm_90"]
    checked = tune_here_json("check", write_workload(code, [24], launch="grid = [1]"), *target, code=1)
    assert checked["message"].startswith("kernel.py:7: error: ")


@needs("triton")
@gpus.needs_standin
def test_configs_with_the_same_code_are_twins_and_clusters_are_unsupported(cuda, tmp_path_factory):
    options = (
        'defines = { factor = 2.0, num_stages = "V % 10", num_ctas = "1 + V // 100", WIDTH = "16 << V // 10 % 10" }'
    )
    source = TRITON.replace("V", "WIDTH")
    path = write_workload(source, [1, 2, 11, 100], kernel=options, launch="grid = [4]")
    with rig_for("python-gpu", tmp_path_factory.mktemp("rig")) as rig:
        trial = rig.open(path)
        first, twin, other = (trial(value).extra["identity"] for value in (1, 2, 11))
        assert first == twin != other
        assert trial(100).status == "unsupported"


@needs("triton")
def test_the_example_is_built_with_no_gpu_and_with_the_hints_of_a_launch():
    shutil.copytree(ROOT / "examples/triton", ".", dirs_exist_ok=True)
    aligned, odd = (
        tune_here_json("check", "matmul.toml", "--target", "sm_90", "--problem", f"n={n}") for n in (2048, 2047)
    )
    assert (aligned["status"], aligned["spill_bytes"]) == ("built", 0)
    assert aligned["registers"] > 0
    assert aligned["shared_bytes"] > odd["shared_bytes"]  # Only aligned loads are done ahead, in several stages.
    assert tune_here_json("check", "matmul.toml", "--target", "gfx942")["registers"] > 0


@needs("torch", "triton")
def test_the_example_is_right_in_the_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert tune_here_json("check", ROOT / "examples/triton/matmul.toml", "--problem", "n=70")["status"] == "ok"


@needs("triton")
def test_what_triton_cannot_take_is_refused():
    def refusal(path):
        return tune_here("check", path, "--target", "sm_90", code=2).stderr

    assert "tune the parameter num_warps" in refusal(triton_workload(launch="grid = [1]\nblock = [32]"))
    path = triton_workload()
    tuned = "@triton.autotune([triton.Config({})], [])\n@triton.heuristics"
    Path("kernel.py").write_text(TRITON.replace("@triton.heuristics", tuned))
    assert "Remove @triton.autotune" in refusal(path)
