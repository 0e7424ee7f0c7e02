"""Set-up launches, repeats, swaps and values by value, in every back end."""

from pathlib import Path

import kernels
import pytest
import tomli_w
from kernels import EACH

import tunefleet
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.languages import BUILT_IN

pytestmark = pytest.mark.parametrize("language", kernels.LANGUAGES, indirect=True)

_PIPELINE = f"""
KERNEL pack(int n, GLOBAL const float *x, GLOBAL float *a) {{ {EACH} a[i] = SCALE * x[i]; }}
KERNEL advance(int n, int number, GLOBAL const float *a, GLOBAL float *b) {{
    {EACH} b[i] = SCALE * a[i] + number;
    if (V == 4 && number == 2) b[n] = 0;
}}
KERNEL unpack(int n, GLOBAL const float *a, GLOBAL float *y) {{ {EACH} y[i] = -a[i]; }}
"""
_BY_VALUE = """
#if !defined __OPENCL_VERSION__ && !defined __CUDACC__
typedef struct { float x, y, z, w; } float4;
#endif
typedef struct { char tag; float scale; int shifts[2]; } Options;
KERNEL run(float4 v, Options o, GLOBAL const float *bias, GLOBAL const unsigned short *x, GLOBAL unsigned short *y) {
    for (int i = 0; i < 100 - (V == 2); i++) {
        union { unsigned bits; float number; } u = {(unsigned)x[i] << 16};
        u.number = u.number * o.scale + v.w + o.shifts[1] + o.tag + (bias ? 100 : 0);
        y[i] = u.bits >> 16;
    }
}
"""


def write(language, source, reference, document):
    head, _, kernel = kernels.head_of(language).rpartition("\n")
    name = f"kernel{BUILT_IN[language].suffixes[0]}"
    Path(name).write_text(f"{head}\n#define KERNEL {kernel} void\n{source}")
    Path("reference.py").write_text(reference)
    if BUILT_IN[language].launch == "grid":
        document["launch"] = [launch | {"global": [1], "local": [1]} for launch in document["launch"]]
    document |= {"kernel": {"source": name}, "check": {"reference": "reference.py:answer"}}
    Path("forms.toml").write_text(tomli_w.dumps(document))
    return "forms.toml"


def array(name, access="in", type="float32"):
    return {"name": name, "type": type, "shape": [100], "access": access}


def write_pipeline(language, **advance):
    advancing = {"function": "advance", "arguments": ["n", "number", "a", "b"], "defines": {"SCALE": 2}}
    advancing |= {"repeat": "3 + (V == 2)", "values": {"number": "i + 1"}, "swap": ["a", "b"]} | advance
    document = {
        "space": {"parameters": {"V": [1, 2, 3, 4]}},
        "arguments": [
            {"name": "n", "type": "int", "value": 100},
            {"name": "number", "type": "int"},
            *[array("x"), array("a", "scratch") | {"fill": 0}, array("b", "scratch"), array("y", "out")],
        ],
        "launch": [
            {"function": "pack", "arguments": ["n", "x", "a"], "timed": False, "defines": {"SCALE": "3 + (V == 3)"}},
            advancing,
            {"function": "unpack", "arguments": ["n", "a", "y"], "timed": False, "defines": {"SCALE": 2}},
        ],
    }
    return write(language, _PIPELINE, "def answer(x): return -(24 * x + 11)", document)


@pytest.mark.slow
def test_set_up_repeats_values_swaps_and_own_macros_all_count_and_guards_hold(rig, language):
    trial = rig.open(write_pipeline(language))
    assert [trial(value).status for value in (1, 2, 3, 4)] == ["ok", "wrong_result", "wrong_result", "memory_error"]


def test_a_schedule_that_cannot_work_is_refused_by_name(language):
    mistakes = {
        "launch.swap: name two": {"swap": ["a", "x"]},
        "launch.values: 'a' is no scalar": {"values": {"a": 1, "number": 1}},
        "launch.timed: some launches must be timed": {"timed": False},
        "launch.defines: 'V' is a parameter": {"defines": {"V": 1}},
        "unknown name 'i'": {"repeat": "i"},
        "at most 100,000 launches": {"repeat": "10**9"},
        "does not fit the type int32": {"values": {"number": "i * 2**31"}},
    }
    for cause, keys in mistakes.items():
        with pytest.raises(tunefleet.InputError, match=cause):
            Instance(tunefleet.load_workload(write_pipeline(language, **keys)), {}).plan({"V": 1})


def write_by_value(language, lanes=(1, 2, 3, 4), tag="int8"):
    document = {
        "space": {"parameters": {"V": [1, 2]}},
        "types": {"Options": {"tag": tag, "scale": "float", "shifts": "int[2]"}},
        "arguments": [
            {"name": "v", "type": "float32", "value": lanes},
            {"name": "o", "type": "Options", "value": {"scale": 8, "tag": 1, "shifts": [50, "2 * 3"]}},
            {"name": "bias", "type": "float32", "null": True},
            *[array("x", type="bfloat16"), array("y", "out", "bfloat16")],
        ],
        "launch": [{"function": "run"}],
    }
    return write(language, _BY_VALUE, "def answer(x): return 8 * x.astype('float32') + 11", document)


@pytest.mark.slow
def test_a_vector_a_struct_a_null_pointer_and_bfloat16_arrive(rig, language):
    trial = rig.open(write_by_value(language))
    result = trial(1)
    assert result.ok, result.message
    assert "1 were never written" in trial(2).message


@pytest.mark.slow
@pytest.mark.parametrize("mistake", [{"lanes": (1, 2)}, {"tag": "int64"}], ids=str)
def test_a_value_of_another_size_is_the_workloads_fault(rig, language, mistake):
    rig.open(write_by_value(language, **mistake))
    result = rig.thorough(1)
    assert result.bad_workload and "arguments" in result.message, result.message
