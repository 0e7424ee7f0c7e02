import itertools
import platform
import runpy
import shutil
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from direct import assert_right_on_opencl, joined_source
from folders import ROOT

import tunefleet
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import local_device
from tunefleet.search.messages import Effort
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

pytestmark = pytest.mark.usefixtures("unpinned")

WORKLOAD = tunefleet.load_workload("convert")
TWIN = tunefleet.load_workload("convert-cl")
REFERENCE = ROOT / "workloads/builtin/convert/reference.py"
KINDS = ("mixed", "negative", "positive")
CROSS_COMPILER = "aarch64-linux-gnu-gcc"
EMULATOR = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")

# Reads problems with their inputs and answers. It runs every kernel with the arrays in the three places that a trial
# uses: against the guard page after them, against the one before them, and no more aligned than their elements.
HARNESS = r"""
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char *guarded_page(size_t page) {
    char *start = mmap(0, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + page, page, PROT_READ | PROT_WRITE)) _exit(1);
    return start + page;
}

int main(void) {
    const size_t page = sysconf(_SC_PAGESIZE);
    char *x = guarded_page(page), *y = guarded_page(page), right_x[page], right_y[page];
    int problems = 0;
    for (struct { int n, zero_point; float scale; } p; fread(&p, sizeof p, 1, stdin); problems++) {
        char input[p.n], answer[4 * p.n];
        if (!fread(input, sizeof input, 1, stdin) || !fread(answer, sizeof answer, 1, stdin)) return 1;
        const size_t x_places[] = {page - sizeof input, 0, 1}, y_places[] = {page - sizeof answer, 0, 4};
        for (int place = 0; place < 3; place++) {
            memcpy((char *)memset(right_x, 0x55, page) + x_places[place], input, sizeof input);
            memcpy((char *)memset(right_y, 0xFF, page) + y_places[place], answer, sizeof answer);
            for (size_t k = 0; k < sizeof kernels / sizeof *kernels; k++) {
                memcpy(x, right_x, page);
                memset(y, 0xFF, page);
                kernels[k](p.n, (int8_t *)(x + x_places[place]), (float *)(y + y_places[place]), p.zero_point, p.scale);
                if (memcmp(x, right_x, page) || memcmp(y, right_y, page))
                    printf("config %zu is wrong for n=%d in place %d\n", k, p.n, place);
            }
        }
    }
    printf("%d problems", problems);
}
"""


def lengths(tile):
    return [*range(1, 2 * tile), *range(2 * tile, 10 * tile, tile)]


def of_length(instance, n):
    """Each length gets its own zero point and kind of input."""
    return instance.resized({"n": n, "zero_point": (1, -128, 127, -5)[n % 4], "scale": 0.3, "values": KINDS[n % 3]})


def runnable(instance):
    return [config for config in build_space(instance) if not instance.lacks(config)]


def run_trials(workload, device, wanted, sizes):
    """Require the wanted configs to pass a trial at each size, and return them."""
    instance = Instance(workload, dict(workload.problem), device.facts)
    default, _ = default_config(instance, build_space(instance))
    configs = list(filter(wanted, runnable(instance)))
    with closing(SingleWorker(device, TimeLimits(), print)) as worker:
        for config, n in itertools.product(configs, sizes):
            result = worker.evaluate(of_length(instance, n), config, default, n, Effort.VERIFY)
            assert result.ok, (config, n, result.message)
    return configs


def by_instruction_set(configs):
    groups = {}
    for config in configs:
        groups.setdefault(config["ISA"], []).append(config)
    return groups.values()


def build(compiler, instance, configs):
    """Build the harness, as `sweep`, around configs of one instruction set."""
    plans = [instance.plan(config) for config in configs]
    source = joined_source(WORKLOAD, [plan.defines for plan in plans], ["convert", "convert_lanes"])
    kernels = ", ".join(f"convert_{number}" for number in range(len(plans)))
    table = f"void (*kernels[])(size_t, const int8_t *, float *, int8_t, float) = {{{kernels}}};\n"
    Path("sweep.c").write_text(source + table + HARNESS)
    subprocess.run([compiler, "-Werror", *plans[0].flags, "sweep.c", "-o", "sweep"], check=True)


def sweep_c(compiler, instance, configs, dataset_of, emulator=()):
    for group in by_instruction_set(configs):
        build(compiler, instance, group)
        sizes = sorted({n for config in group for n in lengths(config["TILE"])})
        data = b""
        for n in sizes:
            sized = of_length(instance, n)
            dataset = dataset_of(sized, n)
            data += struct.pack("iif", n, sized.problem["zero_point"], sized.problem["scale"])
            data += dataset.inputs["x"].tobytes() + dataset.expected["y"].tobytes()
        printed = subprocess.check_output([*emulator, "./sweep"], input=data)
        assert printed.decode() == f"{len(sizes)} problems", group


@pytest.fixture(scope="module")
def c_device():
    return local_device(WORKLOAD, [], 1)


def test_the_reference_gives_the_specified_values():
    convert = runpy.run_path(str(REFERENCE))["convert"]
    assert convert(np.array([-128, 0, 1, 127], np.int8), 1, 0.25)["y"].tolist() == [-32.25, -0.25, 0, 31.5]


@pytest.mark.slow
def test_each_instruction_set_is_exact_on_ragged_lengths(c_device):
    def wanted(config):
        return config["TILE"] in (3, 32) and not config["STREAM"]

    assert run_trials(WORKLOAD, c_device, wanted, [1, 31, 75])


@pytest.mark.slow
def test_what_the_processor_lacks_is_unsupported_and_costs_no_budget():
    job = tunefleet.submit("convert", budget=2, strategy="random", seed=1, ray=False, workers=1)
    (study,) = job.studies
    assert study.statuses["ok"] == 2
    assert set(study.statuses) == {"ok", "unsupported"}
    assert study.best.rates["bytes_per_s"] == pytest.approx(5 * study.best.rates["elements_per_s"])


@pytest.mark.slow
def test_every_native_variant_passes_the_length_sweep(c_device, dataset_of):
    instance = Instance(WORKLOAD, dict(WORKLOAD.problem), c_device.facts)
    configs = runnable(instance)
    assert len(configs) >= 8
    sweep_c("cc", instance, configs, dataset_of)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(EMULATOR[0]), reason="needs qemu-user and gcc-aarch64-linux-gnu")
def test_neon_passes_the_length_sweep_under_an_emulator(monkeypatch, dataset_of):
    monkeypatch.setenv("CC", CROSS_COMPILER)
    monkeypatch.setenv("TUNE_C_EMULATOR", " ".join(EMULATOR))
    instance = Instance(WORKLOAD, dict(WORKLOAD.problem), local_device(WORKLOAD, [], 1).facts)
    configs = [config for config in runnable(instance) if config["ISA"] == "neon"]
    assert len(configs) == 4
    sweep_c(CROSS_COMPILER, instance, configs, dataset_of, EMULATOR)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_x86_variant_compiles(compiler):
    if platform.machine() != "x86_64" or not shutil.which(compiler):
        pytest.skip(f"needs {compiler} on x86-64")
    instance = Instance(WORKLOAD, dict(WORKLOAD.problem))
    x86 = [config for config in build_space(instance) if config["ISA"] != "neon"]
    sample = [config for config in x86 if config["ISA"] == "avx512f" or config["TILE"] == 24]
    for group in by_instruction_set(sample):
        build(compiler, instance, group)


@pytest.mark.slow
def test_the_opencl_twin_passes_the_length_sweep(opencl_device, dataset_of):
    instance = Instance(TWIN, dict(TWIN.problem), opencl_device.facts)
    configs = [config for config in runnable(instance) if config["STEPS"] == 4 and config["GROUP"] < 256]
    assert len(configs) == 12
    cases = []
    for config in configs:
        span = config["WIDTH"] * config["STEPS"] * config["GROUP"]
        for n in [*lengths(config["WIDTH"]), span + 1, 2 * span - 1, 2 * span]:
            sized = of_length(instance, n)
            cases.append((sized.plan(config), dataset_of(sized, n)))
    assert_right_on_opencl(cases, ["convert", "bytes", "floats"], rtol=0)


@pytest.mark.slow
def test_the_opencl_twin_is_exact(opencl_device):
    chosen = {"WIDTH": 8, "STEPS": 4, "GROUP": 64, "INTERLEAVED": True}
    assert run_trials(TWIN, opencl_device, lambda config: config == chosen, [1, 9, 2047, 4100])
