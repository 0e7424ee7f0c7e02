"""A mistake in a workload gets the file, the key, the cause and, where there is one, a likely mend."""

from pathlib import Path

import pytest
from kernels import dataset_of

import tunefleet
from tunefleet.core.errors import InputError
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload
from tunefleet.workloads.spaces import build_space, default_config


def complaint():
    with pytest.raises(InputError) as caught:
        workload = load_workload("w.toml")
        instance = Instance(workload, dict(workload.problem))
        instance.plan(default_config(instance, build_space(instance))[0])
        dataset_of(instance, 0)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        ("[problem]", "[problem", ["not valid TOML", "line 7"]),
        ("constraints =", "constriants =", ["space.constriants", "unknown key", "'constraints'"]),
        ("global =", "globl =", ["launch", "globl: unknown key", "'global'"]),
        ('source = "k.cl"', "", ["kernel.source", "give this key"]),
        ('"k.cl"', '"kk.cl"', ["kernel.source", "no file 'kk.cl'", "'k.cl'"]),
        ('"float32"', '"flaot32"', ["arguments.y.type", "'float32'"]),
        ('"float32"', '"float4"', ["arguments.y.type", "is a vector", "array of float, with 4"]),
        ('"float32"', '"cl_float16"', ["arguments.y.type", "array of float, with 16"]),
        ('"float32"', '"__global int8 *"', ["arguments.y.type", "array of int, with 8"]),
        ('"float32"', '"cl_bool"', ["arguments.y.type", "uint32"]),
        ('"float32"', '"long double"', ["arguments.y.type", "no type 'long double'"]),
        ("-Iinclude", "-Iv{BLOCK}", ["kernel.flags", "-Iv{BLOCK}", "#include HEADER"]),
        ("[1, 2]", '["n // 2", "n // 4"]', ["space.parameters.BLOCK", "starts a comment", '"[n // 2, ...]"']),
        ("[space.parameters]", '[space.parameters]\nrequires = ["1"]', ["requires belongs under [space]"]),
        ("[space.parameters]", "[parameters]", ["Did you mean space.parameters?"]),
        ('name = "x"', 'name = "x"\nfill = "zeros"', ["arguments.x.fill", '"random", a number']),
        ("[check]", "[check]\nrtol = -1", ["check.rtol", "from 0 up"]),
        ('"out"', '"output"', ["access", "'inout'", "'output'"]),
        ('access = "out"', "", ["arguments", "no result to check"]),
        ('access = "out"', 'access = "out"\nfill = 0', ["arguments.y.fill", "inout"]),
        ("BLOCK <= n", "BLOK <= n", ["space.constraints", "BLOK <= n", "'BLOCK'"]),
        ("BLOCK <= n", "BLOCK > n", ["BLOCK > n"]),
        ("[space]", "[space]\ndefault = { BLOCK = 3 }", ["space.default", "3 is not a value of BLOCK"]),
        ("[1, 2]", "[]", ["space.parameters.BLOCK", "no values"]),
        ("{STEP}", "{STPE}", ["kernel.flags", "'STEP'"]),
        ('global = ["n"]', 'global = ["n / 5"]', ["launch.global", "12.8", "ceil_div"]),
        ('local = ["BLOCK"]', "local = [1, 1]", ["launch.local", "as many"]),
        ('shape = ["n"]', 'shape = ["device.vector_width"]', ["arguments.x.shape", "only scratch and local"]),
        ('shape = ["n"]', 'shape = ["2**50"]', ["arguments.x.shape", "limit"]),
        ("n // 2", "2^5", ["derived.half", "exclusive or", "2 ** n"]),
        ("n // 2", "half + 1", ["derived.half", "depend on each other"]),
        ("py:scale", "py:scael", ["check.reference", "no function 'scael'", "'scale'"]),
    ],
)
def test_a_mistake_in_the_workload_file(edit, old, new, parts):
    edit("w.toml", old, new)
    message = complaint()
    assert [part for part in ["w.toml", *parts] if part not in message] == [], message


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        ("def scale", "def def", ["not valid Python", "line 3"]),
        ("x, factor):", "x, factr):", ["asks for 'factr'", "'factor'"]),
        ("helper.times(x, factor)", "1 / 0", ["ZeroDivisionError at line 4"]),
        ("helper.times(x, factor)", "x[1:]", ["(64,)", "(63,)"]),
        ("'y'", "'z'", ["['y']", "['z']"]),
    ],
)
def test_a_mistake_in_the_reference(edit, old, new, parts):
    edit("reference.py", old, new)
    message = complaint()
    assert [part for part in ["w.toml: check.reference", *parts] if part not in message] == [], message


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 torn", b"\x93NUMPY\x01\x00\x04\x00{'a\n"])
def test_a_damaged_array_file(edit, content):
    Path("x.npy").write_bytes(content)
    edit("w.toml", 'shape = ["n"]', 'shape = ["n"]\nfill = "x.npy"')
    assert "x.npy is not a plain .npy array" in complaint()


@pytest.mark.parametrize("read", [load_workload, tunefleet.import_results, tunefleet.replay])
def test_a_tilde_with_its_slash_forgotten(read):
    with pytest.raises(InputError, match="~kernels"):
        read("~kernels/w.toml")


def test_a_key_may_have_dashes_as_stored_jobs_files_do(edit):
    edit("w.toml", "[kernel]", '[kernel]\ninclude-dirs = "other"')
    assert "other" in load_workload("w.toml").kernel.include_dirs
