"""Checks and data that depend on more than a reference function, in real trials of C kernels."""

from pathlib import Path

import numpy as np
import pytest
from forms import TWICE, X, Y, write_form
from kernels import EACH

from tunefleet.devices.worker.cases import UnanswerableError
from tunefleet.search.messages import Effort, Lease, Task

pytestmark = pytest.mark.parametrize("language", ["c"], indirect=True)

REFERENCE = '[check]\nreference = "code.py:answer"'
VERIFY = '[check]\nverify = "code.py:ok"'
Z = '{ name = "z", type = "float", shape = ["n"], access = "out" }'


def evaluate(rig, effort=Effort.RACE, **config):
    return rig.study_state.evaluate(Lease("study", (), None, None), Task(0, config, effort))


@pytest.mark.parametrize(
    ("type", "c_type"),
    [
        ("bfloat16", "unsigned short"),
        ("float8_e5m2", "unsigned char"),
        ("bool", "_Bool"),
        ("complex64", "float _Complex"),
        ("Pair", "Pair"),
    ],
)
def test_every_type_has_guards_poison_and_unchanged_inputs(rig, type, c_type):
    arguments = [each.replace('"float"', f'"{type}"') for each in (X, Y)]
    copy = f"{EACH} y[i] = x[i];"
    bodies = {
        "GOOD": copy,
        "PAST": f"{copy} y[n] = x[0];",
        "SHORT": f"n--; {copy}",
        "CHANGES": f"{copy} *(char *)x ^= 1;",
    }
    head = "typedef struct { char tag; double mass; } Pair;"
    tables = '[types.Pair]\ntag = "int8"\nmass = "double"'
    trial = rig.open(
        write_form(bodies, arguments, f"{c_type} *x, {c_type} *y", head=head, tables=tables), must_tell=True
    )
    assert trial("GOOD").extra["metrics"] == {"max_error": 0}
    assert "1 were never written" in trial("SHORT").message
    assert "x: the input was changed" in trial("CHANGES").message
    assert trial("PAST").status == "memory_error"


def test_with_no_reference_the_default_config_gives_the_count(rig):
    kept = '{ name = "y", type = "float", shape = ["n"], access = "out", valid = "count", compare = "unordered" }'
    count = '{ name = "count", type = "int", shape = [1], access = "inout", fill = 0 }'
    forwards = f"{EACH} if (x[i] > 0) y[(*count)++] = x[i];"
    bodies = {
        "GOOD": forwards,
        "BACKWARDS": "while (n--) if (x[n] > 0) y[(*count)++] = x[n];",
        "HUGE": f"{forwards} *count = 1 << 30;",
    }
    trial = rig.open(write_form(bodies, [X, kept, count], "float *x, float *y, int *count"), must_tell=True)
    assert trial("BACKWARDS").ok
    assert trial("HUGE").message.startswith("count: 1 of 1 elements differ")


def test_an_unchecked_output_keeps_its_guards(rig):
    bodies = {"GOOD": TWICE, "SCRIBBLES": f"{TWICE} z[3] = 1;", "BEFORE": f"{TWICE} z[-1] = 1;"}
    unchecked = Z.replace("}", ", check = false }")
    trial = rig.open(write_form(bodies, [X, Y, unchecked], "float *x, float *y, float *z"), must_tell=True)
    assert trial("SCRIBBLES").ok
    assert trial("BEFORE").message.startswith("z: written up to 4 bytes before its start")


def test_what_verify_returns_or_raises_decides(rig):
    code = """
import os
def ok(x, y, n, before, expected, R):
    assert np.array_equal(y, expected["y"]) and np.array_equal(y, 2 * before["x"]) and y.shape == (n,)
    chosen = globals().get(R)
    return chosen() if callable(chosen) else chosen
yes, metrics, empty = np.True_, {"psnr": np.float32(1.5)}, {}
no, zero, text, rows, words = False, 0, "fine", np.ones(2, bool), {"a": "b"}
def fails(): raise ValueError("no such luck")

def crashes(): os.abort()
"""
    rig.open(write_form({"GOOD": TWICE}, code=code, tables=VERIFY, space='R = ["None"]'), must_tell=True, build_s=60)

    def returning(name):
        return evaluate(rig, V="GOOD", R=name)

    assert all(returning(name).ok for name in ["None", "yes", "empty"])
    assert returning("metrics").extra["metrics"] == {"psnr": 1.5}
    causes = {
        "no": "returned False",
        "zero": "returned 0",
        "text": "Only True, None and a dict",
        "rows": "Only True",
        "words": "a metric is a name with a number",
        "fails": "no such luck",
        "crashes": "SIGABRT",
    }
    for name, cause in causes.items():
        result = returning(name)
        assert result.status == "wrong_result" and cause in result.message, name
    assert returning("None").ok


@pytest.mark.slow
def test_a_verify_that_hangs_fails_only_its_config(rig):
    code = "import time\ndef ok(x, y, V):\n    time.sleep(600 * (V == 'HANGS'))\n    return np.array_equal(y, 2 * x)"
    trial = rig.open(write_form({"GOOD": TWICE, "HANGS": TWICE}, code=code, tables=VERIFY), build_s=3)
    assert "code.py:ok took more than 3 s" in trial("HANGS").message
    assert trial("GOOD").ok


def test_only_an_assertion_makes_the_default_config_wrong(rig):
    trial = rig.open(write_form({"GOOD": TWICE}, code="def ok(y): assert y.min() > 9", tables=VERIFY))
    assert trial("GOOD").message.endswith("AssertionError at line 2: def ok(y): assert y.min() > 9")
    trial = rig.open(write_form({"GOOD": TWICE}, code="def ok(y): y.mean(axes=0)", tables=VERIFY))
    with pytest.raises(UnanswerableError, match=r'(?s)Traceback.*"code.py", line 2, in ok.*TypeError'):
        trial("GOOD")


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ("not (abs(y - 2 * x) > 1e-3).any()", "passes outputs that are still poison"),
        ("np.allclose(y, 2 * x) and not (abs(z - x) > 1e-3).any()", "passes z when that is still poison"),
    ],
)
def test_a_verify_that_passes_poison_is_refused(rig, test, cause):
    bodies = {"GOOD": f"{TWICE} {EACH} z[i] = x[i];"}
    path = write_form(
        bodies, [X, Y, Z], "float *x, float *y, float *z", code=f"def ok(x, y, z): return {test}", tables=VERIFY
    )
    with pytest.raises(UnanswerableError, match=cause):
        rig.open(path, must_tell=True)("GOOD")


def test_a_reference_kernel_outranks_the_default_config(rig):
    Path("plain.c").write_text(f"void plain(int n, float *x, float *y) {{ {TWICE} }}")
    tables = '[check.kernel]\nsource = "plain.c"\nfunction = "plain"'
    trial = rig.open(write_form({"WRONG": f"{EACH} y[i] = x[i];", "GOOD": TWICE}, tables=tables), must_tell=True)
    assert (trial("WRONG").status, trial("GOOD").status) == ("wrong_result", "ok")

    Path("plain.c").write_text(f"void plain(int n, float *x, float *y) {{ n--; {TWICE} }}")
    with pytest.raises(UnanswerableError, match=r"check\.kernel ends in wrong_result: y: 1 of 100 .* never written"):
        rig.open("form.toml")("GOOD")


@pytest.mark.parametrize(
    ("types", "fill"),
    [
        (["float", "double"], '"random"'),
        (["short", "int", "char"], '"random"'),
        (["char", "long"], "{ low = -9, high = 9 }"),
    ],
)
def test_with_no_reference_every_type_is_held_to_the_default_configs_answer(rig, types, fill):
    arguments = [X.replace('"float"', f'"{{T}}", fill = {fill}'), Y.replace('"float"', '"{T}"')]
    bodies = {"GOOD": f"{EACH} y[i] = x[i] / 3;", "WRONG": f"{EACH} y[i] = x[i] / 2;"}
    rig.open(write_form(bodies, arguments, "T *x, T *y", space=f"T = {types}"), must_tell=True)
    assert [evaluate(rig, V="GOOD", T=each).message for each in types] == [""] * len(types)
    assert evaluate(rig, V="WRONG", T=types[-1]).status == "wrong_result"


def test_a_fill_that_fails_for_one_value_fails_only_those_configs_also_at_an_edge_size(rig):
    code = """
def make(rng, n, PAD):
    assert PAD != 1 and (PAD, n) != (2, 3), "no such padding"
    return np.pad(rng.random(n), (PAD, 0))
def answer(x, PAD): return 2 * x[PAD:]
"""
    padded = '{ name = "x", type = "float", shape = ["n + PAD"], fill = "code.py:make" }'
    tables = '[check]\nreference = "code.py:answer"\nsizes = [{ n = 3 }]'
    bodies = {"GOOD": f"x += PAD; {TWICE}"}
    rig.open(write_form(bodies, [padded, Y], code=code, tables=tables, space="PAD = [0, 1, 2, 3]"), must_tell=True)
    assert [evaluate(rig, V="GOOD", PAD=pad).status for pad in (1, 2)] == ["launch_error", "ok"]
    assert "no such padding" in evaluate(rig, Effort.AUDIT, V="GOOD", PAD=2).message
    assert evaluate(rig, Effort.AUDIT, V="GOOD", PAD=3).ok


def test_a_config_that_keeps_structs_from_a_file_between_calls_fails_the_audit(rig):
    np.save("x.npy", np.array([(i, i / 7) for i in range(100)], [("id", "i4"), ("mass", "f4")]))
    arguments = ['{ name = "x", type = "Body", fill = "x.npy" }', Y]
    keeps = f"static float kept[100], calls; if (!calls++) {EACH} kept[i] = x[i].mass; {EACH} y[i] = kept[i];"
    bodies = {"GOOD": f"{EACH} y[i] = x[i].mass;", "KEEPS": keeps}
    head = "typedef struct { int id; float mass; } Body;"
    rig.open(
        write_form(bodies, arguments, "Body *x, float *y", head=head, tables='[types.Body]\nid = "int"\nmass = "float"')
    )
    assert evaluate(rig, Effort.AUDIT, V="GOOD").ok
    assert "on new inputs" in evaluate(rig, Effort.AUDIT, V="KEEPS").message


def test_a_worker_drops_the_data_that_it_used_longest_ago_and_gets_it_again(rig, monkeypatch):
    monkeypatch.setattr("tunefleet.devices.worker.cases._KEPT_BYTES", 1)
    arguments = [X.replace("}", ', fill = { low = 0, high = "HIGH" } }'), Y]
    path = write_form(
        {"GOOD": TWICE}, arguments, code="def answer(x): return 2 * x", tables=REFERENCE, space="HIGH = [1, 2, 3, 4]"
    )
    rig.open(path)
    assert all(evaluate(rig, V="GOOD", HIGH=high).ok for high in (1, 2, 3, 4, 1, 2))
    assert len(list(rig.study_state.folder.iterdir())) <= 3
