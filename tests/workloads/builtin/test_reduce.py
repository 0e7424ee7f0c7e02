"""The reduce workloads. Exhaustive sweeps call the kernels directly, since a trial for each input would take hours."""

import itertools
import platform
import runpy
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from commands import tune
from direct import Call, call_opencl, joined_source
from folders import ROOT

import tunefleet
from tunefleet import load_workload
from tunefleet.devices.host.cpu import cpu_features
from tunefleet.search.strategies.ordered import shuffled
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space

FOLDER = ROOT / "workloads" / "builtin" / "reduce"
CROSS_COMPILER = "aarch64-linux-gnu-gcc"
EMULATOR = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
OPS = {"min": [0], "max": [1], "minmax": [0, 1]}
FLOAT_VALUES = ["mixed", "negative", "positive", "nan", "infinite"]
VALUES = {"float16": FLOAT_VALUES, "float32": FLOAT_VALUES, "uint8": ["mixed", "positive"]}
DECLARED = (
    *("reduce", "bits", "signed_bits", "extremes", "extremes_of", "merged", "minimum_of", "maximum_of"),
    *("vector", "signed_vector", "bits_vector", "vector_view", "accumulator", "element_at", "vector_at"),
    *("combined", "across_lanes", "scan_elements", "scan_vectors"),
)
make_input = runpy.run_path(str(FOLDER / "reference.py"))["make_input"]
load = cache(load_workload)

needs_arm = pytest.mark.skipif(
    not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR[0])), reason="needs an AArch64 gcc and qemu-user"
)

# Reads inputs, each after its length, puts them against a guard page, and writes what every kernel answers.
HARNESS = """
#include <stdio.h>
#include <sys/mman.h>
int main(void) {
    const size_t room = 1 << 16;
    char *start = mmap(0, 2 * room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + room, room, PROT_NONE)) return 1;
    for (unsigned n; fread(&n, sizeof n, 1, stdin);) {
        char *x = start + room - n * ITEM_SIZE;
        if (fread(x, ITEM_SIZE, n, stdin) != n) return 1;
        unsigned char results[sizeof kernels / sizeof *kernels][2 * ITEM_SIZE];
        memset(results, 0xAA, sizeof results);
        for (size_t k = 0; k < sizeof kernels / sizeof *kernels; k++) kernels[k](n, x, results[k]);
        fwrite(results, sizeof results, 1, stdout);
    }
}
"""


def instance_of(name, facts, **problem):
    return Instance(load(name), load(name).problem | problem, facts)


def configs_of(instance):
    return [config for config in shuffled(build_space(instance), 0) if not instance.lacks(config)]


def sweep_lengths(tile):
    return {*range(1, 2 * tile), *range(2 * tile, 9 * tile + 1, tile)}


@cache
def drawn(dtype, n, draws):
    rng = np.random.default_rng(n)
    return [make_input(n, dtype, values, rng) for values in VALUES[dtype] for _ in range(draws)]


def special_inputs(dtype):
    """Every pair of awkward values, with the second as the only one of its kind at the start, middle or end."""
    if dtype == "uint8":
        awkward = np.array([0, 1, 127, 128, 255], dtype)
    else:
        limits, unsigned = np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
        sizes = np.array([0, limits.smallest_subnormal, 1, limits.max, np.inf, np.nan], dtype).view(unsigned)
        sign = np.array(-0.0, dtype).view(unsigned)
        sizes = np.append(sizes, [sizes[4] + 1, sign - 1])  # the NaNs with the least and the most bits
        awkward = np.append(sizes, sizes | sign).view(dtype)
    for common, rare, place in itertools.product(awkward, awkward, (0, 33, 66)):
        x = np.full(67, common)
        x[place] = rare
        yield x


def extremes(inputs):
    with np.errstate(invalid="ignore"):
        return np.array([(x.min(), x.max()) for x in inputs])


def assert_answers(got, expected, inputs, variant):
    with np.errstate(invalid="ignore"):
        wrong = np.flatnonzero(((got != expected) & ~(np.isnan(got) & np.isnan(expected))).any(axis=1))
    assert not wrong.size, f"{variant}, n={inputs[wrong[0]].size}: {got[wrong[0]]} is not {expected[wrong[0]]}"


def harness_source(plans):
    source = joined_source(load("reduce"), [plan.defines for plan in plans], DECLARED)
    kernels = ", ".join(f"reduce_{number}" for number in range(len(plans)))
    return source + f"void (*kernels[])(size_t, const void *, void *) = {{{kernels}}};\n" + HARNESS


def sweep_c(compiler, dtype, features, chosen=lambda op, config: True, draws=15, emulator=(), run=True):
    variants = {}
    for op in OPS:
        instance = instance_of("reduce", DeviceFacts("cpu", features=features), op=op, dtype=dtype)
        for config in configs_of(instance):
            if chosen(op, config):
                variants.setdefault(config["ISA"], []).append((op, config, instance.plan(config)))
    assert variants
    for group in variants.values():
        plans = [plan for _, _, plan in group]
        flags = [*plans[0].flags, "-Wall", "-Wextra", "-Werror", f"-DITEM_SIZE={np.dtype(dtype).itemsize}"]
        Path("sweep.c").write_text(harness_source(plans))
        subprocess.run([compiler, *flags, "sweep.c", "-o", "sweep"], check=True)
        if not run:
            continue
        lengths = set().union(*(sweep_lengths(int(p.defines["TILE"]) * int(p.defines["LANES"])) for p in plans))
        inputs = [*(x for n in sorted(lengths) for x in drawn(dtype, n, draws)), *special_inputs(dtype)]
        data = b"".join(np.uint32(x.size).tobytes() + x.tobytes() for x in inputs)
        output = subprocess.run([*emulator, "./sweep"], input=data, stdout=subprocess.PIPE, check=True).stdout
        results, expected = np.frombuffer(output, dtype).reshape(len(inputs), len(group), 2), extremes(inputs)
        for number, (op, config, _) in enumerate(group):
            assert_answers(results[:, number, : len(OPS[op])], expected[:, OPS[op]], inputs, (op, config))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", VALUES)
def test_each_instruction_set_passes_the_sweeps(dtype):
    sweep_c("cc", dtype, cpu_features(), lambda _, config: (config["TILE"], config["ACCUMULATORS"]) == (4, 2), draws=2)


@pytest.mark.heavy
@pytest.mark.slow
@pytest.mark.parametrize("dtype", VALUES)
def test_every_variant_passes_the_sweeps(dtype):
    sweep_c("cc", dtype, cpu_features())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.parametrize("dtype", VALUES)
def test_clang_builds_correct_kernels(dtype):
    sweep_c("clang", dtype, cpu_features(), lambda _, config: config["ACCUMULATORS"] == 3, draws=2)


@pytest.mark.slow
@needs_arm
@pytest.mark.parametrize("dtype", VALUES)
def test_every_neon_variant_passes_the_sweeps(dtype):
    sweep_c(CROSS_COMPILER, dtype, ("neon",), lambda _, config: config["ISA"] == "NEON", emulator=EMULATOR)


@pytest.mark.heavy
@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
@pytest.mark.parametrize("dtype", VALUES)
def test_every_avx512_variant_compiles(dtype):
    sweep_c("cc", dtype, ("avx512bw",), lambda _, config: config["ISA"] == "AVX512", run=False)


@pytest.mark.slow
@needs_arm
@pytest.mark.parametrize("config", ["ISA=SCALAR", "ISA=NEON,TILE=2,ACCUMULATORS=2"])
def test_tune_check_sweeps_under_emulation(config, monkeypatch):
    monkeypatch.setenv("CC", CROSS_COMPILER)
    monkeypatch.setenv("TUNE_C_EMULATOR", " ".join(EMULATOR))
    tune("check", "reduce", "--config", config, "--problem", "dtype=float16", "--sweep", "n=7..17")


def covering_sample(instance):
    """A build takes long, so the sample only has every value of every parameter."""
    sample = []
    covered = set()
    for config in configs_of(instance):
        if set(config.items()) - covered:
            sample.append(config)
            covered |= set(config.items())
    return sample


def opencl_calls(facts, dtype, op, config):
    tile = config["GROUP_SIZE"] * config["TILE"] * config["LANES"]
    # Large tiles have too many lengths. A stride that is odd still meets every remainder of a vector.
    stride = tile // 64 | 1
    lengths = [n for n in sorted(sweep_lengths(tile)) if n % stride == 0 or (n + 1) % tile <= 2 or n < 18]
    plans = {n: instance_of("reduce-cl", facts, op=op, dtype=dtype, n=n).plan(config) for n in [*lengths, 67]}
    for x in [*(x for n in lengths for x in drawn(dtype, n, 1)), *special_inputs(dtype)]:
        plan = plans[x.size]
        outputs = {"result": np.ones(len(OPS[op]), dtype), "partials": np.zeros(plan.elements["partials"], dtype)}
        yield Call(plan, {"x": x}, outputs)


@pytest.mark.heavy
@pytest.mark.slow
@pytest.mark.parametrize("dtype", VALUES)
def test_opencl_variants_pass_the_sweeps(dtype, opencl_device):
    facts = DeviceFacts("cpu", name=opencl_device.facts.name, compute_units=1, max_work_group_size=256)
    sweeps = []
    for style in ("cpu", "gpu"):
        sample = covering_sample(instance_of("reduce-cl", facts, dtype=dtype, style=style))
        for op, config in zip(itertools.cycle(OPS), sample):
            sweeps.append((op, config, list(opencl_calls(facts, dtype, op, config))))

    all_calls = [call for _, _, calls in sweeps for call in calls]
    outputs = iter(call_opencl(all_calls, DECLARED, guard_bytes=4096))

    for op, config, calls in sweeps:
        inputs = [call.inputs["x"] for call in calls]
        results = np.array([next(outputs)["result"] for _ in calls])
        assert_answers(results, extremes(inputs)[:, OPS[op]], inputs, (op, config))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "lengths"), [("reduce", "n=1..3"), ("reduce-cl", "n=128..130")])
def test_the_default_passes_tune_check(name, lengths):
    tune("check", name, "--problem", "dtype=float16", "--problem", "values=negative", "--sweep", lengths)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("reduce", {"dtype": "float16", "op": "max", "values": "infinite"}),
        ("reduce-cl", {"dtype": "float16", "op": "minmax", "values": "negative"}),
    ],
)
def test_a_job_finds_a_winner(name, problem):
    (study,) = tunefleet.submit(name, {"n": 1001, **problem}, budget=2, ray=False, workers=1).studies
    assert set(study.statuses) <= {"ok", "unsupported"}
    assert len(study.top) == 2


@pytest.mark.parametrize("name", ["reduce", "reduce-cl"])
@pytest.mark.parametrize(
    "problem", [{"n": 0}, {"op": "sum"}, {"dtype": "int8"}, {"dtype": "uint8", "values": "nan"}], ids=str
)
def test_invalid_problems_are_refused(name, problem):
    with pytest.raises(tunefleet.TuneError, match="problem_constraints"):
        instance_of(name, None, **problem)


@pytest.mark.parametrize("dtype", VALUES)
def test_inputs_have_one_of_each_extreme_and_it_lands_anywhere(dtype):
    rng = np.random.default_rng(0)
    long = make_input(100_000, dtype, "mixed", rng)
    assert (long == long.min()).sum() == (long == long.max()).sum() == 1
    for values in VALUES[dtype]:
        inputs = np.array([make_input(9, dtype, values, rng) for _ in range(300)])
        assert set(inputs.argmin(axis=1)) == set(inputs.argmax(axis=1)) == set(range(9))
        assert (inputs < 0).all() == (values == "negative")
        assert values != "positive" or (inputs > 0).all()
        assert np.isnan(inputs).sum() == 300 * (values == "nan")
