import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import tune, tune_json
from folders import ROOT
from hypothesis import given
from kernels import dataset_of
from mangling import mangled_json

import tunefleet
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

EXAMPLE = (ROOT / "examples/t1/add.t1.json").read_text()


def variant(edit):
    shutil.copy(ROOT / "examples/t1/add.cl", ".")
    document = json.loads(EXAMPLE)
    edit(document, document["KernelSpecification"])
    Path("add.json").write_text(json.dumps(document))
    return tunefleet.load_workload("add.json")


@pytest.mark.parametrize(
    ("name", "size", "product", "cause"),
    [
        ("gemm_milo", 116_928, 663_552, "unknown name 'block_size_x'"),
        ("hotspot_milo", 82_984, 4_440_000, "not CUDA"),
        ("convolution_milo", 4362, 10_240, "not CUDA"),
        ("coulomb2d", 14_784, 16_128, "no file 'CoulombSum2d.cl'"),
    ],
)
def test_the_published_samples_have_their_spaces_and_say_why_they_cannot_run(name, size, product, cause):
    if not (path := ROOT.parent / "shared" / "formats" / f"{name}.t1.json").exists():
        pytest.skip("needs the sample files")
    space = tune_json("space", path)
    assert (space["size"], space["product"]) == (size, product)
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.submit(path)


@pytest.mark.slow
def test_the_example_runs_with_its_own_budget_and_reference():
    (study,) = tune_json("submit", ROOT / "examples/t1/add.t1.json", "--no-ray")["studies"]
    assert (study["statuses"], study["best"]["verified"], study["default"]) == (
        {"ok": 6},
        "reference",
        {"GROUP": 8, "ITEMS": 1},
    )


@pytest.mark.parametrize(("method", "code"), [("SideBySideComparison", 0), ("AbsoluteDifference", 1)])
def test_a_threshold_bounds_each_error_or_their_sum_and_unchecked_arrays_may_change(method, code):
    def edit(document, kernel):
        kernel["ReferenceArguments"][0] |= {
            "DataSource": "2 * i + 3.25",
            "ValidationThreshold": 0.5,
            "ValidationMethod": method,
        }
        kernel["Arguments"][1]["AccessType"] = "ReadWrite"

    variant(edit)
    Path("add.cl").write_text(
        Path("add.cl").read_text().replace("const float *b", "float *b").replace("b[i];", "b[i]++;")
    )
    assert ("errors sum to" in tune("check", "add.json", code=code).stdout) == bool(code)


def test_an_output_with_no_reference_is_compared_with_the_default_configs():
    def edit(document, kernel):
        kernel["Arguments"][1]["AccessType"] = "ReadWrite"

    variant(edit)
    source = Path("add.cl").read_text().replace("const float *b", "float *b")
    Path("add.cl").write_text(source.replace("b[i];", "b[i], b[i] += ITEMS;"))
    assert "b: 65,536 of 65,536 elements differ" in tune("check", "add.json", "--config=ITEMS=4", code=1).stdout


def test_kernel_tuners_dialect():
    def edit(document, kernel):
        document["Budget"] = [{"Type": "ConfigurationFraction", "BudgetValue": 0.5}]
        kernel |= {
            "ProblemSize": [1000],
            "GridDivX": ["GROUP", "ITEMS"],
            "CompilerOptions": ["-std=c++11"],
            "ReferenceArguments": [],
        }
        kernel["Arguments"][0] |= {"Size": "ProblemSize[0] + max(ITEMS)", "FillType": "Random", "Type": "float2"}

    instance = Instance(variant(edit), {})
    plan, a = instance.plan({"GROUP": 16, "ITEMS": 4}), dataset_of(instance, 0).inputs["a"]
    assert (plan.launches[0].global_size, plan.launches[0].local_size, plan.flags) == ((256,), (16,), ())
    assert a.size == 2016 and a.min() < -2 and plan.defines["kernel_tuner"] == "1"
    assert instance.workload.budget.fraction == 0.5


def test_ktts_fills_and_sizes_in_groups():
    np.arange(65536, dtype=np.float32).tofile("b.bin")

    def edit(document, kernel):
        kernel |= {"GlobalSizeType": "CUDA", "GlobalSize": {"X": "5"}}
        kernel["Arguments"][0] |= {"FillType": "Random", "FillValue": 40, "RandomSeed": 1}
        kernel["Arguments"][1] |= {"FillType": "BinaryRaw", "DataSource": "b.bin"}

    instance = Instance(variant(edit), {})
    first, second = (dataset_of(instance, seed).inputs for seed in (0, 1))
    assert 0 <= first["a"].min() < 39 < first["a"].max() <= 40 and (first["a"] == second["a"]).all()
    assert first["b"][-1] == 65535 and instance.plan({"GROUP": 8, "ITEMS": 1}).launches[0].global_size == (40,)


def test_keys_in_another_case_are_read_and_a_misspelt_one_is_not_ignored():
    hashed = variant(lambda *_: None).source_hash
    Path("add.json").write_text(EXAMPLE.replace("KernelSpec", "kernelSpec").replace('"Values', '"values'), "utf-16")
    assert tunefleet.load_workload("add.json").source_hash == hashed
    Path("add.json").write_text(EXAMPLE.replace("Conditions", "Condition"))
    with pytest.raises(tunefleet.InputError, match="Did you mean 'Conditions'"):
        tunefleet.load_workload("add.json")


def test_a_mangled_file_gives_a_workload_or_our_own_error():
    variant(lambda *_: None)

    @given(mangled_json(EXAMPLE))
    def check(text):
        Path("add.json").write_text(text)
        with contextlib.suppress(tunefleet.InputError):
            instance = Instance(tunefleet.load_workload("add.json"), {})
            config, _ = default_config(instance, space := build_space(instance))
            assert config in space and instance.plan(config)

    check()
