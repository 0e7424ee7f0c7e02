"""The drop-in for `triton.autotune`, in Triton's interpreter. Without Triton and PyTorch, these skip.

They need a process in which Triton has not been imported for a GPU.
"""

import inspect
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import tune_here
from folders import ROOT

import tunefleet
from tunefleet.storage.store import Store

pytestmark = pytest.mark.slow

with pytest.MonkeyPatch.context() as patch:
    patch.setenv("TRITON_INTERPRET", "1")  # Triton's own functions are made as it is imported.
    tl = pytest.importorskip("triton.language")  # `triton` alone would find this folder.
    torch = pytest.importorskip("torch")
    triton = pytest.importorskip("triton")
    drop_in = pytest.importorskip("tunefleet.triton")

    @triton.jit
    def twice(value):
        return 2 * value


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")


def statuses():
    rows = Store("tune-results").rows("trials", ["config", "status"], phase="search")
    return {json.loads(row["config"])["CONFIG"].partition(" num_")[0]: row["status"] for row in rows}


def test_it_is_tritons_class_and_takes_tritons_arguments_in_their_order():
    ours = [(each.name, each.default) for each in inspect.signature(drop_in.autotune).parameters.values()]
    theirs = [(each.name, each.default) for each in inspect.signature(triton.autotune).parameters.values()]
    assert ours[: len(theirs)] == theirs
    assert issubclass(drop_in.Autotuner, triton.runtime.Autotuner)


def test_bad_configs_lose_and_the_callers_tensors_are_touched_once(monkeypatch):
    def kernel(x, y, index, steps, bias, n, BLOCK: tl.constexpr, FAULT: tl.constexpr, EVEN: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.static_assert(not EVEN)
        value = tl.load(x + 2 * at, mask=at < n)
        tl.store(x + 2 * at, twice(value), mask=at < n)
        tl.store(y + at, value + tl.load(steps), mask=at < (n - 1 if FAULT == "short" else n))
        tl.store(index + at, at + 1, mask=at < (n - 1 if FAULT == "index" else n))
        if FAULT == "input":
            tl.store(steps, 5)

    def config(block, fault="", pre_hook=lambda arguments: time.sleep(0.1)):
        return triton.Config({"BLOCK": block, "FAULT": fault}, pre_hook=pre_hook)

    def tuned():
        configs = [config(48), config(32, "exit", lambda arguments: os._exit(1)), config(64), config(8), config(16)]
        configs += [config(128, fault, None) for fault in ("short", "index", "input", "")]
        pruning = {"early_config_prune": lambda configs, given, **_: [c for c in configs if c.kwargs["BLOCK"] != 16]}
        heuristics = triton.heuristics({"EVEN": lambda arguments: arguments["n"] % arguments["BLOCK"] == 0})
        return drop_in.autotune(configs, ["n"], pruning, restore_value=["x"])(heuristics(triton.jit(kernel)))

    def launch(autotuner):
        whole = torch.arange(81.0)
        x = whole[1::2]
        y, index = x + 3, torch.arange(1, 41)  # They hold the answer already, as memory that is used again does.
        autotuner[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, index, torch.tensor([3]), None, n=40)
        assert whole.tolist() == [value * (1 + value % 2) for value in range(81)]
        assert autotuner.best_config.kwargs == {"BLOCK": 128, "FAULT": ""}

    with pytest.warns(UserWarning, match="end in (wrong_result|memory_error)"):
        launch(tuned())
    assert statuses() == {
        "BLOCK=48 FAULT=''": "crashed",
        "BLOCK=32 FAULT='exit'": "crashed",
        "BLOCK=64 FAULT=''": "ok",
        "BLOCK=8 FAULT=''": "crashed",
        "BLOCK=128 FAULT='short'": "wrong_result",
        "BLOCK=128 FAULT='index'": "wrong_result",
        "BLOCK=128 FAULT='input'": "memory_error",
        "BLOCK=128 FAULT=''": "ok",
    }
    monkeypatch.setenv("TUNE_MODE", "require")
    launch(tuned())


def test_an_accumulator_ends_as_it_does_with_tritons_own(monkeypatch):
    def add_up(x, total, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(total, tl.sum(tl.load(x + at, mask=at < n, other=0).to(tl.float32)))

    def totals(autotune, n=100):
        configs = [triton.Config({"BLOCK": block}) for block in (64, 128)]
        tuned = autotune(configs, ["n"], reset_to_zero=["total"], do_bench=lambda call, quantiles: [1.0])
        kernel = tuned(triton.jit(add_up))
        total = torch.tensor([7.0])
        for _ in range(2):
            kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](torch.ones(n, dtype=torch.float16), total, n)
            yield total.item()

    assert list(totals(drop_in.autotune)) == list(totals(triton.autotune)) == [100, 200]
    monkeypatch.setenv("TUNE_MODE", "lookup")
    assert list(totals(drop_in.autotune, 90)) == [90, 180]
    assert len(Store("tune-results").rows("jobs", ["job"])) == 1


def test_the_users_hooks_prepare_the_copies_and_leave_the_callers_tensors_alone():
    events = []

    def reset(arguments, reset_only=False):
        events.append(("pre", arguments["total"] is total, reset_only))
        arguments["total"].zero_()

    def spoil(arguments, exception):
        events.append(("post", arguments["total"] is total, exception))
        arguments["total"].fill_(1e30)

    @drop_in.autotune([triton.Config({"BLOCK": block}) for block in (64, 32)], [], pre_hook=reset, post_hook=spoil)
    @triton.jit
    def add_up(x, total, BLOCK: tl.constexpr):
        tl.atomic_add(total, tl.sum(tl.load(x + tl.arange(0, BLOCK))))

    total = torch.tensor([1e30])  # No config could change this.
    with pytest.warns(UserWarning, match="end in wrong_result"):
        add_up[(1,)](torch.ones(64), total)
    assert total.item() == 64
    assert statuses() == {"BLOCK=64": "ok", "BLOCK=32": "wrong_result"}
    assert events == [("pre", False, False), ("post", False, None), ("pre", True, True)]


def test_a_first_config_that_forgets_an_output_does_not_win():
    @drop_in.autotune([triton.Config({"HOW": how}) for how in range(3)], [])
    @triton.jit
    def both(x, y, z, HOW: tl.constexpr):
        tl.store(y, tl.load(x) + 1)
        if HOW > 0:
            tl.store(z, tl.load(x) + 2)

    with pytest.raises(tunefleet.TuneError, match=r"(?s)both has no winner.*z: 1 of 1 elements were never written"):
        both[(1,)](torch.ones(1), torch.tensor([2.0]), torch.tensor([3.0]))


def test_tensors_within_a_tuple_are_refused_by_name():
    @drop_in.autotune([triton.Config({"BLOCK": block}) for block in (1, 2)], [])
    @triton.jit
    def first_of(pair, y, BLOCK: tl.constexpr):
        tl.store(y, tl.load(pair[0]))

    with pytest.raises(tunefleet.InputError, match="first_of: the argument pair cannot be sent"):
        first_of[(1,)]((torch.ones(1), torch.ones(1)), torch.ones(1))


def test_the_example_rejects_its_short_block_and_then_runs_from_a_winners_file():
    example = str(ROOT / "examples/triton/softmax.py")
    first = subprocess.check_output([sys.executable, example], text=True)
    assert statuses() == {"BLOCK=256": "wrong_result", "BLOCK=1024": "ok", "BLOCK=4096": "ok"}
    tune_here("export", "softmax_rows", "-o", "softmax_rows.winners.json")
    Path("tune-results").rename("gone")
    program = f"import runpy, sys; runpy.run_path({example!r}); assert not {{'ray', 'pyarrow'}} & set(sys.modules)"
    variables = {"TUNE_STORE": "softmax_rows.winners.json", "TUNE_MODE": "require"}
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables, text=True) == first


def test_the_comparison_with_tritons_own_can_be_rehearsed():
    command = [sys.executable, ROOT / "benchmarks/gpu_autotune.py", "--rehearse"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert len([line for line in lines if line.endswith(": rehearsed")]) == 10


COMPILING = """
import pathlib, sys
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from tunefleet.autotuning.parcel import Parcel

FACTOR = tl.constexpr(3)

@triton.jit
def scaled(value):
    return value * FACTOR

@triton.jit(do_not_specialize=["n"])
def kernel(x, n, BLOCK: tl.constexpr, KIND: tl.constexpr = tl.float16):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, scaled(tl.load(x + at, mask=at < n).to(KIND)), mask=at < n)

def instructions(function):
    types = {"x": "*fp32", "n": "i32", "BLOCK": "constexpr", "KIND": "constexpr"}
    source = triton.compiler.ASTSource(function, types, {"BLOCK": 128, "KIND": function.params[3].default})
    ptx = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"].partition(".file")[0]
    return [line for line in ptx.splitlines() if line.endswith(";")]

parcel = Parcel()
code = parcel.code_for(kernel, "kernel")
for name, text in parcel.files.items():
    pathlib.Path(name).write_text(text)
exec(f"{parcel.take_imports()}sent = {code}")
assert sent.fn is not kernel.fn and sent.params[1].do_not_specialize
assert instructions(sent) == instructions(kernel) and "f16" in str(instructions(sent))
"""


def test_a_kernel_that_was_sent_compiles_to_the_same_code_for_sm_90(tmp_path):
    Path("compiling.py").write_text(COMPILING)
    variables = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    subprocess.run([sys.executable, "compiling.py"], env=os.environ | variables, check=True)
