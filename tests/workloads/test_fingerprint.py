import shutil

import pytest
from kernels import dataset_of

from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload, restore_workload


def instance(path="w.toml"):
    workload = load_workload(path)
    return Instance(workload, dict(workload.problem))


def fingerprint(path="w.toml", compiler="cc 1", block=1):
    return instance(path).fingerprint(compiler, {"BLOCK": block, "WORK": 1})


@pytest.mark.parametrize(
    "change",
    [
        ("k.cl", "{}", "{ *y = 1; }"),
        ("outer.h", "\n", "\n#define TWO 2\n"),
        ("include/inner.h", "1", "2"),
        ("reference.py", "(x, factor)}", "(x, 2)}"),
        ("helper.py", "*", "+"),
        ("w.toml", '"-Iinclude"', '"-Iinclude", "-cl-mad-enable"'),
        ("w.toml", 'function = "scale"', 'function = "other"'),
        ("w.toml", "n = 64", "n = 32"),
        ("w.toml", 'global = ["n"]', 'global = ["2 * n"]'),
        ("w.toml", 'name = "x"', 'name = "x"\nfill = 0'),
        ("w.toml", "[check]", "[check]\nrtol = 0"),
        pytest.param(("w.toml", "n // 2", "n // 3"), id="derived value in a define"),
        pytest.param(("w.toml", "n // 4", "n // 3"), id="derived value in a flag"),
        pytest.param(("w.toml", "n // 8", "n // 3"), id="derived value in the reference"),
        pytest.param(("w.toml", "'float'", "'double'"), id="derived value in a type"),
    ],
)
def test_an_edit_that_could_change_a_result_changes_the_fingerprint(edit, change):
    before = fingerprint()
    edit(*change)
    assert fingerprint() != before


@pytest.mark.parametrize(
    "change",
    [
        ("[1, 2]", "[1, 2, 4]"),
        ("n // 16", "n // 5"),
        ("BLOCK <= n", "True"),
        ("1 * n", "2 * n"),
        ("[check]", "[check] # !"),
    ],
)
def test_widening_the_space_or_describing_it_keeps_the_fingerprint(edit, change):
    before = fingerprint()
    edit("w.toml", *change)
    assert fingerprint() == before


def test_the_compiler_counts_and_the_default_only_where_it_is_the_answer(edit):
    assert fingerprint(block=2) == fingerprint() != fingerprint(compiler="cc 2")
    edit("w.toml", 'reference = "reference.py:scale"', "")
    assert fingerprint(block=2) != fingerprint()


def test_a_moved_or_stored_workload_is_the_same(edit, tmp_path_factory):
    moved = shutil.copytree(".", tmp_path_factory.mktemp("moved"), dirs_exist_ok=True)
    assert fingerprint(moved / "w.toml") == fingerprint()
    workload = load_workload("w.toml")
    assert restore_workload(workload.bundle.files, workload.entry, "elsewhere").source_hash == workload.source_hash


def test_an_edit_of_a_module_that_the_reference_imports_is_seen_in_the_same_process(edit):
    before = dataset_of(instance(), 0)
    edit("helper.py", "a * b", "a / b")
    assert (dataset_of(instance(), 0).expected["y"] * 64 == before.expected["y"]).all()
