import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import tune_json
from folders import ROOT, SHARED
from hypothesis import given
from mangling import mangled_json

import tunefleet
from tunefleet.workloads.dataset import make_dataset
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.parts import Budget, Tolerance
from tunefleet.workloads.spaces import build_space, default_config

EXAMPLE = (ROOT / "examples/t1/add.t1.json").read_text()
SAMPLES = Path(__file__).with_name("t1")
KTT = "scale_ktt.t1.json"
KERNEL_TUNER = "scale_kernel_tuner.t1.json"


def sample(name, old="", new=""):
    """Copy the samples here, with some text replaced in the named one, and return that."""
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    path = Path(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


def variant(edit):
    shutil.copy(ROOT / "examples/t1/add.cl", ".")
    document = json.loads(EXAMPLE)
    edit(document, document["KernelSpecification"])
    Path("add.json").write_text(json.dumps(document))
    return tunefleet.load_workload("add.json")


@pytest.mark.parametrize(("name", "size", "product"), [(KTT, 25, 36), (KERNEL_TUNER, 22, 36)])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"Language": "OpenCL"', '"Language": "Vulkan"', "OpenCL, CUDA.* not Vulkan"),
        ('scale.cl"', 'absent.cl"', r"KernelFile: there is no file '.*absent\.cl'"),
        ('"KernelName": "scale",', "", "KernelName: this is missing"),
        ('"MemoryType": "Scalar"', '"MemoryType": "Symbol"', "cannot pass a float symbol"),
        ('"Name": "x"', '"Name": "y"', "'y' is defined twice among the arguments"),
    ],
)
def test_a_file_that_cannot_run_has_its_space_and_says_why(name, size, product, old, new, cause, tune_here):
    path = sample(name, old, new)
    space = json.loads(tune_here("space", path, "--json").stdout)
    assert (space["size"], space["product"]) == (size, product)
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.submit(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        (KTT, '"X": "GROUP_X"', '"X": "block_size_x"', "LocalSize: .* unknown name 'block_size_x'"),
        (KERNEL_TUNER, '["block_size_y", "ROWS"]', '["tile_size_y"]', "GlobalSize: .* unknown name 'tile_size_y'"),
    ],
)
def test_a_launch_may_name_only_parameters(name, old, new, cause):
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.submit(sample(name, old, new))


def test_a_file_as_ktt_writes_it():
    workload = tunefleet.load_workload(sample(KTT))
    instance = Instance(workload, {})
    plan = instance.plan({"GROUP_X": 8, "GROUP_Y": 2, "ROWS": 4, "FAST": True})
    (launch,) = plan.launches
    assert (launch.global_size, launch.local_size, plan.flags) == ((48, 8), (8, 2), ("-cl-mad-enable",))
    assert plan.scalars == {"argument2": 1.5, "argument3": 48, "argument4": 32}
    assert (workload.name, workload.budget) == ("scale_ktt", Budget(count=5, fraction=None, seconds=30))
    assert workload.check.tolerances == {"y": Tolerance(rtol=0.01, atol=1e-4)}
    data = make_dataset(instance, 0)
    assert (data.inputs["x"] == np.arange(1536) % 7).all()
    assert (data.expected["y"] == 1.5 * data.inputs["x"]).all()


def test_a_file_as_kernel_tuner_writes_it():
    workload = tunefleet.load_workload(sample(KERNEL_TUNER))
    instance = Instance(workload, {})
    default, _ = default_config(instance, build_space(instance))
    assert default == {"block_size_x": 16, "block_size_y": 2, "ROWS": 3, "STYLE": "plain"}
    plan = instance.plan(default)
    (launch,) = plan.launches
    assert (launch.global_size, launch.local_size, plan.flags) == ((48, 8), (16, 2), ("-DEXTRA=1",))
    assert (plan.defines["block_size_z"], plan.defines["kernel_tuner"]) == ("1", "1")
    assert plan.elements == {"x": 40 * 23, "y": 40 * 20}
    assert workload.unreferenced == ["y"]  # Only it is marked as an output, though x may be written too.


def test_a_default_in_quotes_is_that_number():
    workload = tunefleet.load_workload(sample(KERNEL_TUNER, '"Default": 16', '"Default": "24"'))
    assert workload.space.default["block_size_x"] == 24


def test_a_threshold_must_be_finite():
    with pytest.raises(tunefleet.InputError, match="ValidationThreshold: Input should be a finite number"):
        tunefleet.load_workload(sample(KTT, "0.01", "NaN"))


def test_a_default_that_breaks_a_condition_is_dropped():
    workload = tunefleet.load_workload(sample(KERNEL_TUNER, '"Default": 16', '"Default": 1'))
    assert workload.space.default == {}


@pytest.mark.skipif(not (SHARED / "formats").is_dir(), reason="needs the published T1 files in ../shared/formats")
@pytest.mark.parametrize(
    ("name", "size", "product", "cause"),
    [
        ("gemm_milo", 116_928, 663_552, "unknown name 'block_size_x'"),
        ("hotspot_milo", 82_984, 4_440_000, "no file 'hotspot_milo.cu'"),
        ("convolution_milo", 4362, 10_240, "no file 'convolution_milo.cu'"),
        ("coulomb2d", 14_784, 16_128, "no file 'CoulombSum2d.cl'"),
    ],
)
def test_the_published_samples_have_their_spaces_and_say_why_they_cannot_run(name, size, product, cause, tune_here):
    path = SHARED / "formats" / f"{name}.t1.json"
    space = json.loads(tune_here("space", path, "--json").stdout)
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


def write_kernel_that_changes_b():
    """Several tests run this same text, so that it is built once."""
    source = Path("add.cl").read_text().replace("const float *b", "float *b")
    Path("add.cl").write_text(source.replace("b[i];", "b[i], b[i] += ITEMS;"))


@pytest.mark.slow
@pytest.mark.parametrize(("method", "code"), [("SideBySideComparison", 0), ("AbsoluteDifference", 1)])
def test_a_threshold_bounds_each_error_or_their_sum_and_unchecked_arrays_may_change(method, code, tune_here):
    def edit(document, kernel):
        kernel["ReferenceArguments"][0] |= {
            "DataSource": "2 * i + 3.25",
            "ValidationThreshold": 0.5,
            "ValidationMethod": method,
        }
        kernel["Arguments"][1]["AccessType"] = "ReadWrite"

    variant(edit)
    write_kernel_that_changes_b()
    assert ("errors sum to" in tune_here("check", "add.json", code=code).stdout) == bool(code)


@pytest.mark.slow
def test_an_output_with_no_reference_is_compared_with_the_default_configs(tune_here):
    def edit(document, kernel):
        kernel["Arguments"][1]["AccessType"] = "ReadWrite"

    variant(edit)
    write_kernel_that_changes_b()
    assert "b: 65,536 of 65,536 elements differ" in tune_here("check", "add.json", "--config=ITEMS=4", code=1).stdout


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
    plan = instance.plan({"GROUP": 16, "ITEMS": 4})
    a = make_dataset(instance, 0).inputs["a"]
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
    first, second = (make_dataset(instance, seed).inputs for seed in (0, 1))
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
            space = build_space(instance)
            config, _ = default_config(instance, space)
            assert config in space and instance.plan(config)

    check()
