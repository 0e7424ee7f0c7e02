"""What is HIP's own. The contract and CUDA's tests cover what the two share.

Tests that take `target` build with the stand-in. They also build with the real hipRTC if TUNE_TEST_ROCM names a
ROCm's folder, as in `scripts/check-platforms hip`.
"""

import ctypes.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gpus
import pytest
from commands import tune_here, tune_here_json
from folders import ROOT
from kernels import write_workload

import tunefleet
from tunefleet.devices.worker.probe import probe
from tunefleet.storage.store import Store

ROCM = os.environ.get("TUNE_TEST_ROCM")
needs_rocm = pytest.mark.skipif(not ROCM, reason="needs a real hipRTC, in TUNE_TEST_ROCM")
REAL_TARGETS = [pytest.param(arch, marks=needs_rocm) for arch in ("gfx90a", "gfx942")]
on_real_targets = pytest.mark.parametrize("target", REAL_TARGETS, indirect=True)
on_hip = pytest.mark.parametrize("language", ["hip"], indirect=True)

SOURCE = """#include <hip/hip_runtime.h>
#include <cstdint>
__constant__ float weights[4];
extern __shared__ float tile[];
namespace demo {
template <class T, int WHICH> __global__ void __launch_bounds__(128) flip(const T *__restrict__ x, T *y) {
    __shared__ float weight;
    const uint64_t i = blockIdx.x * V + threadIdx.x;
    if (threadIdx.x == 0) weight = weights[WHICH];
    tile[threadIdx.x] = x[i];
    __syncthreads();
    y[i] = weight * tile[threadIdx.x ^ 1];
}
}
"""
WORKLOAD = """
arguments = [
    { name = "x", type = "float", shape = [512] },
    { name = "weights", type = "float", shape = [3], access = "constant" },
    { name = "y", type = "float", shape = [512], access = "out" },
]
kernel = { source = "flip.hip", function = "demo::flip<float, {which}>" }
problem.which = 2
space.parameters = { V = [64, 128, 256], UNUSED = [0, 1] }
launch = { grid = "512 // V", block = "V", shared_bytes = "4 * V" }
check.reference = "flip.py:flip"
"""
DIGESTS = """
import sys
from tunefleet.backends.gpu.hiprtc import Hiprtc

for head in sys.argv[3:]:
    binary = Hiprtc().compile(f"{head}\\n{sys.argv[2]}", sys.argv[1], ["run<1>", "run<2>", "&table"], [])
    print(binary.code_digest or sys.exit(binary.log))
"""
CACHE_BYTES = """
from tunefleet.backends.gpu.hip import HipDriver

driver = HipDriver()
driver.select(0)
print(driver.cache_bytes())
"""


def write_flip(old="", new=""):
    assert old in WORKLOAD + SOURCE
    Path("flip.hip").write_text(SOURCE.replace(old, new))
    Path("flip.py").write_text("def flip(x, weights, which): return weights[which] * x.reshape(-1, 2)[:, ::-1].ravel()")
    Path("flip.toml").write_text(WORKLOAD.replace(old, new))
    return Path("flip.toml")


def output_of(script, *arguments):
    """A process can load only one ROCm, so the tests' own loads none."""
    return subprocess.run([sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, check=True).stdout.split()


@pytest.fixture(params=["stand-in", *REAL_TARGETS])
def target(request, gpu_driver, monkeypatch):
    if request.param == "stand-in":
        with gpu_driver("hip"):
            yield "gfx942:sramecc+:xnack-"
    else:
        monkeypatch.setenv("ROCM_PATH", ROCM)
        yield request.param


def test_a_template_with_a_constant_is_built_and_has_metrics(target):
    built = tune_here_json("check", write_flip(), "--target", target, "--config", "V=128")
    assert (built["status"], built["log"], built["spill_bytes"]) == ("built", "", 0)
    assert 0 < built["registers"] < 32
    assert 4 + 512 <= built["shared_bytes"] <= 16 + 512


def test_a_compile_error_names_the_users_line(target):
    failed = tune_here_json("check", write_flip("= x[i]", "= = x[i]"), "--target", target, code=1)
    assert failed["status"] == "compile_error"
    assert re.match(r"flip.hip:10:\d+: error: expected", failed["message"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("demo::flip", "demo::flop", "function: the source must define demo::flop<float, 2>"),
        ('name = "weights"', 'name = "factors"', "the variable factors"),
        ("<float,", "<double,", "argument 1 of demo::flip<double, 2> (x) is double array"),
        ("#include <cstdint>", "#include <cstdint>\n#define V 32", "defines V again"),
    ],
)
def test_a_mismatch_with_the_source_is_the_workloads_fault(target, old, new, message):
    path = write_flip(old, new)
    Path("flip.py").write_text("def flip(x): return x")
    assert message in tune_here("check", path, "--target", target, code=2).stderr


def test_only_the_same_code_has_the_same_digest(target):
    source = """__constant__ int table[2] = {1, ENTRY};
    __device__ int first, second;
    __device__ int *pointer = &POINTEE;
    template <int N> __global__ void run(int *x) { *x = N * FACTOR * table[*x] + *pointer + first - second; }"""
    usual = "#define ENTRY 2\n#define FACTOR 3\n#define POINTEE first"
    same = [usual, usual + "\n#define UNUSED"]
    others = [usual.replace("2", "4"), usual.replace("3", "5")]
    if ROCM and os.environ.get("ROCM_PATH") == ROCM:
        same *= 4  # The real hipRTC lays out its own variables by chance.
        others.append(usual.replace("first", "second"))  # This changes only a relocation.
    digests = output_of(DIGESTS, target, source, *same, *others)
    assert len(set(digests[: len(same)])) == 1
    assert len(set(digests)) == 1 + len(others)


@on_real_targets
def test_the_standard_headers_and_half_agree_with_what_hiprtc_has_built_in(target):
    headers = ["hip/hip_fp16.h", *os.listdir(ROOT / "backends/gpu/headers")]
    uses = """__global__ void uses(__half *h, std::int64_t *i, uint8_t *b, float *x) {
        assert(x != NULL);
        if constexpr (sizeof *i == 8) *h = std::sqrt(*x) + INFINITY + FLT_MAX + INT_MAX;
        *b = __shfl_down_sync(~0ull, int(*b), 1);
    }"""
    path = write_flip("#include <cstdint>", "".join(f"#include <{header}>\n" for header in headers) + uses)
    assert tune_here_json("check", path, "--target", target)["status"] == "built"


@on_real_targets
def test_spills_are_counted(target):
    greedy = """float r[200];
    _Pragma("unroll") for (int j = 0; j < 200; j++) r[j] = ((volatile float *)x)[i + j];
    _Pragma("unroll") for (int j = 0; j < 200; j++) ((volatile float *)y)[i + j] = r[199 - j];
    __syncthreads();"""
    path = write_flip("__syncthreads();", greedy)
    Path("flip.hip").write_text(Path("flip.hip").read_text().replace("(128)", "(1024)"))
    built = tune_here_json("check", path, "--target", target)
    assert built["registers"] <= 128
    assert built["spill_bytes"] >= 4 * (200 - 128)


@needs_rocm
@pytest.mark.parametrize("arch", ["gfx999", "gfx1100:xnack-"])
def test_an_architecture_that_hiprtc_does_not_know_is_named(arch, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", ROCM)
    failed = tune_here_json("check", write_flip(), "--target", arch, code=1)
    assert re.fullmatch(rf"error: hipRTC \d+\.\d+\S* does not know the architecture {arch}", failed["message"])


def cuda_workloads():
    t1_files = (ROOT / "tests/workloads/readers/t1").glob("*.json")
    yield from ROOT.glob("workloads/builtin/*/*-cuda.toml")
    yield from (path for path in t1_files if '"Language": "CUDA"' in path.read_text())


@on_real_targets
@pytest.mark.parametrize("original", sorted(cuda_workloads()), ids=lambda path: path.name)
def test_the_cuda_kernels_build_as_hip(target, original):
    copy = Path(shutil.copytree(original.parent, "copy")) / original.name
    text = original.read_text().replace('"Language": "CUDA"', '"Language": "HIP"')
    text = text.replace("[kernel]", '[kernel]\nlanguage = "hip"')
    # A port must also spell its flags as clang does, and mark its helpers, which only NVRTC can do without.
    copy.write_text(text.replace("--use_fast_math", "-ffast-math"))
    for source in copy.parent.glob("*.cu"):
        source.write_text(source.read_text().replace("\ninline ", "\n__device__ inline "))
    built = tune_here_json("check", copy, "--target", target)
    assert built["status"] == "built"
    assert built["registers"] > 0


@on_hip
@pytest.mark.slow
def test_a_job_times_twins_once_and_refuses_blocks_beyond_the_launch_bounds(language):
    job = tunefleet.submit(write_flip(), ray=False, workers=1, cache="cold")
    assert job.studies[0].statuses == {"ok": 4, "launch_error": 2}
    rows = Store().rows("trials", phase="search")
    assert len([row for row in rows if "twin_of" in row["extra"]]) == 2
    refusals = {row["message"] for row in rows if row["status"] == "launch_error"}
    assert refusals == {"demo::flip<float, 2> has __launch_bounds__ that allow blocks of 128 threads and not of 256"}


@pytest.mark.slow
@on_hip
def test_shared_memory_beyond_48_kib_needs_no_asking(rig):
    path = write_flip('"4 * V"', '"60_000"')
    path.write_text(path.read_text().replace(", UNUSED = [0, 1]", ""))
    result = rig.open(path)(64)
    assert result.ok, result.message


@pytest.mark.slow
@on_hip
@gpus.needs_standin
def test_a_fault_that_ends_the_process_costs_one_trial(new_rig, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_HIP_ABORTS", "1")
    with new_rig() as rig:
        trial = rig.open(write_workload(tmp_path, ["GOOD", "NULL_WRITE"], "hip"))
        results = [trial(name) for name in ("GOOD", "NULL_WRITE", "GOOD")]
    assert [result.status for result in results] == ["ok", "crashed", "ok"]
    assert "Memory access fault" in results[1].message


@on_hip
@gpus.needs_standin
def test_a_device_has_amds_facts_and_keeps_its_uid_when_others_are_hidden(language, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "2")
    first, second = probe(["hip"]).devices
    assert (first.facts.vendor, first.facts.arch) == ("AMD", "gfx90a:sramecc+:xnack-")
    assert (first.facts.max_work_group_size, first.facts.local_mem_size) == (1024, 64 << 10)
    assert (first.facts.compute_units, first.facts.warp_size) == (2, 32)
    assert re.fullmatch(r"pci-0000:\w\w:00", first.uid)
    assert first.uid != second.uid
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert probe(["hip"]).devices == (second,)


@on_hip
@gpus.needs_standin
@pytest.mark.parametrize(("arch", "mebibytes"), [("gfx90a", 1), ("gfx942:xnack-", 256), ("gfx1100", 128)])
def test_the_cache_to_overwrite_is_the_infinity_cache_where_there_is_one(language, monkeypatch, arch, mebibytes):
    monkeypatch.setenv("STANDIN_HIP_ARCH", arch)
    assert int(*output_of(CACHE_BYTES)) == mebibytes << 20


@pytest.mark.skipif(os.path.exists("/opt/rocm") or bool(ctypes.util.find_library("amdhip64")), reason="ROCm is here")
def test_without_rocm_a_workload_says_what_to_install(monkeypatch):
    monkeypatch.delenv("ROCM_PATH", raising=False)
    with pytest.raises(tunefleet.TuneError, match=r"(?s)libamdhip64.so is not found.*tunefleet\[hip\]"):
        tunefleet.submit(write_flip(), ray=False)
    assert "Install ROCm 6" in tune_here("check", "flip.toml", "--target", "gfx942", code=1).stderr


def test_a_broken_rocm_is_named(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so.6").write_text("not a library")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    (device,) = probe(["hip"]).devices
    assert f"{tmp_path}/lib/libamdhip64.so.6 cannot be loaded" in device.fault


@needs_rocm
@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="an AMD GPU is here")
def test_the_real_runtime_has_all_our_calls_and_finds_no_gpu(monkeypatch):
    monkeypatch.setenv("ROCM_PATH", ROCM)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{ROCM}/lib")  # conda-forge's build needs its own libstdc++.
    (device,) = probe(["hip"]).devices
    assert device.fault == "hipErrorNoDevice"
