"""What the CUDA back end does beyond the contract, with the real NVRTC."""

import json
import os
import re
from dataclasses import replace
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import gpus
import pytest
from commands import tune, tune_json
from kernels import GOOD, write_workload

import tunefleet
from tunefleet.backends.gpu.nvrtc import Nvrtc
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.holding import take_device
from tunefleet.devices.worker.messages import WorkerSpec
from tunefleet.devices.worker.probe import probe
from tunefleet.inspection import target_device
from tunefleet.storage.store import Store

pytestmark = [pytest.mark.usefixtures("language"), pytest.mark.parametrize("language", ["cuda"], indirect=True)]

SOURCE = """
#include <cstdint>
#include <math.h>
#include <stdio.h>
__constant__ float weights[4];
extern __shared__ float tile[];
namespace demo {
template <class T, int SKIP> __global__ void partial(const T *__restrict__ x, T *sums) {
    tile[threadIdx.x] = weights[SKIP] * x[blockIdx.x * blockDim.x + threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0)
        for (uint32_t i = 0; i < blockDim.x; i++) sums[blockIdx.x] += tile[i];
}
}
extern "C" __global__ void total(int n, const float *sums, float *y) {
    float sum = 0;
    for (int i = 0; i < n / V; i++) sum += sums[i];
    *y = sum;
}
"""
WORKLOAD = """
arguments = [
    { name = "n", type = "int", value = "n" },
    { name = "x", type = "float", shape = ["n"], fill = { low = 0, high = 1 } },
    { name = "weights", type = "float", shape = [3], access = "constant" },
    { name = "sums", type = "float", shape = ["n // V"], access = "scratch", fill = 0 },
    { name = "y", type = "float", shape = [1], access = "out" },
]
kernel.source = "sum.cu"
problem = { n = 2048, which = 2 }
space.parameters.V = [32, 128, 2048]
check.reference = "sum.py:total"

[[launch]]
function = "demo::partial<float, {which}>"
arguments = ["x", "sums"]
grid = "n // V"
block = "V"
shared_bytes = "4 * V"

[[launch]]
function = "total"
arguments = ["n", "sums", "y"]
grid = 1
block = 1
"""
GREEDY = """volatile float *v = x; float r[100];
#pragma unroll
for (int i = 0; i < 100; i++) r[i] = v[i];
#pragma unroll
for (int i = 0; i < 100; i++) ((volatile float *)y)[i] = r[99 - i];"""
LOGGING_DRIVER = """
import os
from tunefleet.backends.gpu.cuda import CudaDriver

call = CudaDriver.call

def logged(self, name, *arguments):
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as log:
        print(os.getpid(), name, file=log)
    return call(self, name, *arguments)

CudaDriver.call = logged
"""


def write_sum(old="", new=""):
    assert old in WORKLOAD
    Path("sum.cu").write_text(SOURCE)
    Path("sum.py").write_text("def total(x, weights, which): return weights[which] * x.sum(dtype='float64')")
    Path("sum.toml").write_text(WORKLOAD.replace(old, new))
    return Path("sum.toml")


@pytest.fixture
def driver_calls(tmp_path, monkeypatch):
    """Return a function that gives the process and the name of each call into the driver since it was last asked."""
    (tmp_path / "sitecustomize.py").write_text(LOGGING_DRIVER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (log := tmp_path / "calls").touch()

    def take():
        calls = [tuple(line.split()) for line in log.read_text().splitlines()]
        log.write_text("")
        return calls

    return take


def test_templates_constants_shared_memory_and_two_launches(rig):
    trial = rig.open(write_sum())
    for block in (32, 128):
        result = trial(block)
        assert result.ok, result.message
        metrics = result.extra["metrics"]
        assert (metrics["shared_bytes"], metrics["spill_bytes"]) == (4 * block, 0)
        assert 0 < metrics["registers"] < 64
        assert metrics["gpu_mhz"] > 0


def test_shared_memory_beyond_48_kib_is_asked_for(rig):
    assert rig.open(write_sum('"4 * V"', '"60_000"'))(32).ok


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("demo::partial", "demo::partail", 'has no member "partail"'),
        (
            "shape = [3]",
            "shape = [5]",
            "arguments.weights: it has 20 bytes, and the kernel's variable of that name has room for 16",
        ),
        ('["n", "sums", "y"]', '["sums", "y"]', "total(n, sums, y) takes 3 arguments"),
        ('["n", "sums", "y"]', '["sums", "n", "y"]', "The kernel's order is n, sums, y"),
        ('type = "int"', 'type = "long"', "arguments.n: this is declared as int64 scalar"),
        ('"weights", type = "float"', '"weights", type = "int"', "variable of that name holds float"),
        ("<float,", "<double,", "argument 1 of demo::partial<double, 2> (x) is double array"),
    ],
)
def test_a_mismatch_with_the_source_is_the_workloads_fault(rig, old, new, message):
    result = rig.open(write_sum(old, new))(32)
    assert result.bad_workload
    assert message in result.message


def test_a_constant_that_the_source_lacks_is_the_workloads_fault(rig):
    path = write_sum()
    Path("sum.cu").write_text(SOURCE.replace("weights", "factors"))
    result = rig.open(path)(32)
    assert result.bad_workload
    assert "the variable weights" in result.message


@pytest.mark.slow
def test_what_cannot_launch_is_refused_without_a_call_into_the_driver(new_rig, tmp_path, driver_calls):
    bodies = {
        "GOOD": GOOD,
        "GREEDY": GREEDY,
        "DYNAMIC": GOOD,
        "WIDE": GOOD,
        "STATIC": "__shared__ float s[20000]; s[n] = *x; __syncthreads(); *y = s[n / 2];",
    }
    path = write_workload(tmp_path, bodies, "cuda")
    sizes = """local = ["1024 if V == 'GREEDY' else 2048 if V == 'WIDE' else 1"]
    shared_bytes = "10**6 if V == 'DYNAMIC' else 0" """
    path.write_text(path.read_text().replace("local = [1]", sizes))
    with new_rig() as rig:
        trial = rig.open(path)
        assert trial("GOOD").ok
        assert driver_calls()
        greedy, dynamic, wide, static = map(trial, ["GREEDY", "DYNAMIC", "WIDE", "STATIC"])
        assert driver_calls() == []
    assert [each.status for each in (greedy, dynamic, wide, static)] == ["launch_error"] * 3 + ["compile_error"]
    assert f"needs {greedy.extra['metrics']['registers']} registers a thread" in greedy.message
    assert "1,000,000 bytes of shared memory" in dynamic.message
    assert "blocks of 2,048 threads" in wide.message
    assert "too much shared data" in static.message


def test_a_launch_that_the_driver_refuses_costs_no_child(rig, tmp_path):
    path = write_workload(tmp_path, ["GOOD", "ALSO_GOOD"], "cuda")
    sizes = "grid = [1, \"70_000 if V == 'ALSO_GOOD' else 1\"]\nblock = 1"
    path.write_text(path.read_text().replace("global = [1]\nlocal = [1]", sizes))
    trial = rig.open(path)
    child = rig.supervisor.start()
    result = trial("ALSO_GOOD")
    assert result.status == "launch_error"
    assert "grid [1, 70000], block [1, 1]" in result.message
    assert trial("GOOD").ok
    assert rig.supervisor.start() is child


@pytest.mark.slow
def test_a_sticky_error_or_a_hang_costs_one_trial_and_one_child(new_rig, tmp_path, driver_calls):
    faults = {
        "STRAY": "x[(size_t)n << 30] = 1;",
        "MISALIGNED": "*(float4 *)(y + 1 + (n >> 30)) = *(float4 *)x;",
        "TRAP": "if (n) __trap();",
        "ENDLESS": "while (n) *(volatile float *)y = 1;",
    }
    # Bodies that differ, so that none is another's twin.
    goods = {f"AFTER_{name}": f"{GOOD} if (n < 0) *y = {number};" for number, name in enumerate(faults)}
    with new_rig() as rig:
        trial = rig.open(write_workload(tmp_path, {"GOOD": GOOD} | faults | goods, "cuda"), launch_s=0.5)
        assert trial("GOOD").ok
        driver_calls()
        statuses = []
        for name in faults:
            statuses.append(trial(name).status)
            assert trial(f"AFTER_{name}").ok
            assert [call for _, call in driver_calls()].count("start") == 1
    assert statuses == ["memory_error", "memory_error", "crashed", "timeout"]


@pytest.mark.slow
def test_a_loop_unroll_factor_of_zero_leaves_the_loop_to_the_compiler(tmp_path):
    path = write_workload(tmp_path, {"A": f"\n#pragma unroll loop_unroll_factor_i\n{GOOD}"}, "cuda")
    path.write_text(path.read_text().replace("parameters = {", "parameters = { loop_unroll_factor_i = [0, 4],"))
    for factor in (0, 4):
        checked = tune_json("check", path, "--config", f"loop_unroll_factor_i={factor}", "--target", "sm_80")
        assert (checked["status"], checked["log"]) == ("built", "")


@pytest.mark.slow
def test_a_target_needs_no_driver(monkeypatch, driver_calls):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    built = tune_json("check", write_sum(), "--target", "sm_90", "--config", "V=128")
    assert (built["status"], built["shared_bytes"], built["spill_bytes"]) == ("built", 512, 0)
    assert built["registers"] > 0
    Path("sum.cu").write_text(SOURCE.replace("float sum = 0", "float sum = = 0"))
    failed = tune_json("check", "sum.toml", "--target", "sm_90", code=1)
    assert (failed["status"], failed["registers"]) == ("compile_error", None)
    assert "sum.cu:16:" in failed["message"]
    assert "such as sm_80" in tune("check", "sum.toml", "--target", "gfx942", code=2).stderr
    assert driver_calls() == []


@pytest.mark.slow
def test_a_job_times_twins_once_and_builds_where_no_driver_is_started(driver_calls):
    path = write_sum("space.parameters.V =", "space.parameters.UNUSED = [0, 1, 2]\nspace.parameters.V =")
    job = tunefleet.submit(path, ray=False, workers=1, cache="cold")
    assert job.studies[0].statuses == {"ok": 6, "launch_error": 3}
    rows = Store().rows("trials", phase="search", status="ok")
    originals = {row["config"]: row for row in rows if "twin_of" not in row["extra"]}
    assert sorted(json.loads(config)["V"] for config in originals) == [32, 128]
    for row in rows:
        if twin_of := json.loads(row["extra"]).get("twin_of"):
            assert row["samples_ms"] == originals[json.dumps(twin_of, sort_keys=True)]["samples_ms"]
            assert f"V={twin_of['V']}" in row["message"]
    assert {row["config"] for row in Store().rows("trials", phase="final")} <= originals.keys()
    calls = driver_calls()
    assert len({process for process, _ in calls}) == 2, "the probe and the measuring child"
    assert "queue_fill" in {name for _, name in calls}, "the cache is overwritten"
    assert tunefleet.best(path, cache="cold").exact


@pytest.mark.slow
def test_a_twin_can_win_once_its_original_has_left_the_space():
    path = write_sum("space.parameters.V = [32, 128, 2048]", "space.parameters = { V = [32, 128], UNUSED = [0, 1] }")
    first = tunefleet.submit(path, ray=False, workers=1, strategy="exhaustive")
    path.write_text(path.read_text().replace("UNUSED = [0, 1]", "UNUSED = [1]"))
    second = tunefleet.submit(path, ray=False, workers=1)
    assert Store().rows("trials", job=second.job, phase="search") == []
    assert second.studies[0].best.config["UNUSED"] == 1
    if not gpus.IS_REAL:  # The stand-in's times repeat exactly.
        assert second.studies[0].best.config["V"] == first.studies[0].best.config["V"]


def test_without_the_extra_a_workload_says_what_to_install(monkeypatch):
    def not_installed(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("tunefleet.devices.worker.probe.version", not_installed)
    with pytest.raises(tunefleet.TuneError, match=r"(?s)cuda-bindings is not installed.*tunefleet\[cuda\]"):
        tunefleet.submit(write_sum(), ray=False)


@pytest.mark.parametrize(
    ("flags", "headers"),
    [(["-std=c++11"], []), ([], ["cuda/std/cstdint", "cuda/std/limits", "cuda_runtime.h", "cuda_bf16.h"])],
)
def test_cs_headers_go_with_an_old_dialect_and_with_cudas_own(flags, headers):
    includes = "".join(f"#include <{name}>\n" for name in ["cstdint", "cmath", "cfloat", "climits", "cstdio", *headers])
    source = (
        includes
        + """constexpr float low = -INFINITY;
    __global__ void k(float *x, std::int64_t n) { x[n] = std::log2(*x) * FLT_MAX * LONG_MAX + low + NAN; }"""
    )
    binary = Nvrtc().compile(source, "sm_80", ["k"], flags)
    assert binary.image, binary.log
    assert "INT" not in binary.log


def time_of_a_good_config(new_rig, tmp_path):
    with new_rig() as rig:
        return rig.open(write_workload(tmp_path, ["GOOD"], "cuda"))("GOOD")


@pytest.mark.slow
@gpus.needs_standin
def test_neither_the_hosts_delays_nor_a_passing_throttle_are_timed(new_rig, tmp_path, monkeypatch):
    plain = time_of_a_good_config(new_rig, tmp_path)
    monkeypatch.setenv("STANDIN_HOST_DELAY_US", "500")
    monkeypatch.setenv("STANDIN_THROTTLE", "thermal:3")
    disturbed = time_of_a_good_config(new_rig, tmp_path)
    assert disturbed.extra["warm_up_ms"][0] > 0.5, "the checked launch is not held"
    assert set(disturbed.samples_ms) == {plain.time_ms}
    assert (disturbed.extra["metrics"]["gpu_mhz"], disturbed.extra["throttle_reasons"]) == (1000, [])


@gpus.needs_standin
@pytest.mark.parametrize(("throttle", "reason"), [("power", "power cap"), ("thermal", "software thermal slowdown")])
def test_a_lasting_throttle_is_stored_with_its_clock(new_rig, tmp_path, monkeypatch, throttle, reason):
    monkeypatch.setenv("STANDIN_THROTTLE", throttle)
    result = time_of_a_good_config(new_rig, tmp_path)
    assert (result.extra["metrics"]["gpu_mhz"], result.extra["throttle_reasons"]) == (500, [reason])


@pytest.mark.slow
@gpus.needs_standin
def test_a_job_waits_for_a_gpu_that_another_language_holds(tmp_path):
    (gpu,) = probe(["cuda"]).devices
    other = Claim("another job")
    assert take_device(WorkerSpec("other", "another job", "local", (replace(gpu, language="opencl"),)), other)

    def release_when_it_waits(progress):
        if "GPUs are in use" in " ".join(progress.notices) and not waited:
            assert not progress.studies[0].done
            other.release()
            waited.append(True)

    waited = []
    job = tunefleet.submit(write_workload(tmp_path, ["GOOD"], "cuda"), ray=False, on_progress=release_when_it_waits)
    assert waited and job.state == "finished"


@pytest.mark.slow
@gpus.needs_standin
def test_a_private_ray_gives_each_of_two_gpus_a_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "2")
    monkeypatch.setenv("STANDIN_LOG", str(log := tmp_path / "launches"))
    bodies = {f"V{number}": f"{GOOD} if (n < 0) *y = {number};" for number in range(16)}
    job = tunefleet.submit(write_workload(tmp_path, bodies, "cuda"))
    assert job.studies[0].statuses == {"ok": 16}
    assert set(re.findall(r"launch \d+ (\d) _Z3run", log.read_text())) == {"0", "1"}


def test_a_target_has_its_architectures_shared_memory():
    workload = tunefleet.load_workload(write_sum())
    sizes = [target_device(workload, arch).facts.local_mem_size for arch in ("sm_61", "sm_80", "sm_90a")]
    assert sizes == [49_152, 166_912, 232_448]


@pytest.mark.parametrize(
    ("parameter", "refusal"),
    [
        ("const __nv_bfloat16 *x", "is ushort array"),
        ("double4 *x", "is double4 array"),
        ("const double (*x)[4]", "is double array"),
        ("float **x", "a pointer to a pointer, which tunefleet cannot pass"),
        ("const volatile float (*x)[2][2]", None),
    ],
)
def test_no_kind_of_pointer_hides_a_wrong_type(rig, tmp_path, parameter, refusal):
    path = write_workload(tmp_path, {"A": ""}, "cuda")
    source = f"struct __nv_bfloat16; __global__ void run(int n, {parameter}, float *y) {{}}"
    path.with_name("kernel.cu").write_text(source)
    result = rig.open(path)("A")
    assert result.bad_workload == bool(refusal)
    assert (refusal or "never written") in result.message


def test_a_kernel_may_not_change_its_constant_argument(rig):
    path = write_sum()
    changing = SOURCE.replace("__constant__", "__device__").replace("*y = sum;", "*y = sum; weights[0] = 9;")
    Path("sum.cu").write_text(changing)
    result = rig.open(path)(32)
    assert result.status == "memory_error"
    assert "weights: the input was changed" in result.message


@pytest.mark.parametrize(
    "flags", ["--pre-include=more/a.h", "--include-path more -include=a.h", "-I=more --pre-include a.h"]
)
def test_a_header_counts_however_a_flag_names_it(rig, flags):
    path = write_sum("kernel.source", f'kernel.flags = "{flags}"\nkernel.source')
    Path("sum.cu").write_text(SOURCE.replace("float sum = 0", "float sum = START"))
    Path("more").mkdir()
    statuses = []
    for start in (0, 1000):
        Path("more/a.h").write_text(f"#define START {start}")
        statuses.append(rig.open(path)(32).status)
    assert statuses == ["ok", "wrong_result"]


def test_a_header_from_outside_counts(rig, tmp_path):
    path = write_sum("kernel.source", 'kernel.flags = "{FOLDER}"\nkernel.source')
    path.write_text(path.read_text().replace("which = 2", f'which = 2, FOLDER = "-I{tmp_path}/far"'))
    Path("sum.cu").write_text("#include <a.h>\n" + SOURCE.replace("float sum = 0", "float sum = START"))
    Path("far").mkdir()
    Path("far/a.h").write_text('#include "b.h"')
    statuses = []
    for start in (0, 1000):
        Path("far/b.h").write_text(f"#define START {start}")
        statuses.append(rig.open(path)(32).status)
    assert statuses == ["ok", "wrong_result"]


@gpus.needs_standin
def test_a_stall_in_the_checked_launch_does_not_become_a_configs_time(new_rig, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_HOST_DELAY_US", "11000")
    with new_rig() as rig:
        trial = rig.open(write_workload(tmp_path, {"GOOD": GOOD, "OTHER": f"{GOOD} if (n < 0) *y = 1;"}, "cuda"))
        good, other = trial("GOOD"), trial("OTHER")
    assert other.extra["warm_up_ms"][0] > 20
    assert other.time_ms < 1.1 * good.time_ms


def test_a_parameter_that_is_also_a_templates_gets_a_hint(rig):
    path = write_sum()
    Path("sum.cu").write_text(SOURCE.replace("SKIP", "V"))
    assert "V is a parameter, and so a macro" in rig.open(path)(32).message
