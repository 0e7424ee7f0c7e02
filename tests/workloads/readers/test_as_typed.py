"""Files as people save and type them give what clean ones do, and mangled ones give our own error."""

import contextlib
import json
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import tomli_w
from hypothesis import assume, given
from hypothesis import strategies as st
from mangling import mangled_document, mangled_text

import tunefleet
from tunefleet.search.blocking.schemes import Scheme
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.dtypes import parse_dtype
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.named_config import dictated_config
from tunefleet.workloads.problems import expand_problems, parse_problems
from tunefleet.workloads.readers.starter import write_starter
from tunefleet.workloads.spaces import build_space, default_config


def meaning(path):
    workload = tunefleet.load_workload(path)
    instance = Instance(workload, dict(workload.problem))
    space = build_space(instance)
    space.require_configs()
    default, _ = default_config(instance, space)
    plan = replace(instance.plan(default), instance=None)
    return repr((instance.problem, space.count, space[space.count // 2], plan))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1_000_000", "1e6"),
        ("1_000_000", "1.0E+06"),
        ("1_000_000", '"1e6"'),
        ("1_000_000", '"15625 << 6"'),
        ("[1, 16, 64, 256]", '["1", "16", 64, "256"]'),
        ('"int32"', '"const signed int"'),
        ('"int32"', '"np.int32"'),
        ('"float32"', '"cl_float"'),
        ("[kernel]\nsource", "[Kernel]\nSOURCE"),
        ('"int32"', '"Int"'),
        ('"inout"', '"InOut"'),
        ("[1, 16, 64, 256]", "[1, 16, 16, 64, 256, 1]"),
        ('"BLOCK * WORK <= 2048"', '"!(BLOCK * WORK > 2048u) && (true || !WORK)"'),
        ('"BLOCK * WORK <= 2048"', '"BLOCK * WORK <= 2.048e3 AND NOT false"'),
    ],
)
def test_another_spelling_means_the_same(old, new):
    path = write_starter(Path())[0]
    clean, text = meaning(path), path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    assert meaning(path) == clean


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("!2 == 1", False),
        ("!0 + 1", 2),
        ("1 != 2", True),
        ("!!5", True),
        ("'a&&!b' == 'a&&' + '!b'", True),
        ("0x1e3", 483),
        ("1e-1f", 0.1),
    ],
)
def test_c_operators_keep_their_precedence_and_stay_out_of_strings(text, value):
    assert Expression(text).evaluate({}) == value


@pytest.mark.parametrize(
    ("typed", "sized"),
    [
        ("__global const float * __restrict__", "float32"),
        ("long unsigned int", "uint64"),
        ("short int", "int16"),
        ("std::uint8_t", "uint8"),
        ("double _Complex", "complex128"),
        ("_Float16", "float16"),
        ("long long", "int64"),
    ],
)
def test_c_type_names(typed, sized):
    assert parse_dtype(typed, "") == sized


def test_booleans_in_quotes_are_booleans_and_a_parameter_may_be_named_like_a_key():
    parameters = {"FAST": ["True", "false"], "blocking": ["rows"]}
    arguments = {"y": {"type": "int", "shape": [1]}}
    workload = tunefleet.build_workload(
        "", "f", arguments, parameters, outputs="y", problem={"exact": "false"}, constraints=["FAST == exact"]
    )
    instance = Instance(workload, dict(workload.problem))
    assert [instance.plan(each).defines for each in build_space(instance)] == [{"FAST": "0", "blocking": "rows"}]


def test_text_that_looks_like_a_number_stays_text_where_that_matters():
    workload = tunefleet.build_workload(
        "",
        "f",
        {"y": {"type": "int", "shape": [1]}},
        {"MIXED": ["4", "auto"], "DOUBLE": ["1e3", "0x10"], "COMPARED": ["1", "2"], "ORDER": ["12", "21"]},
        outputs="y",
        problem=(text := {"day": "2026-12-25", "arch": "80", "pointer": "float*", "w": "4", "v": "1.10", "x": "4*2^3"})
        | {"n": "4 * 1024"},
        constraints=["arch != '90' and COMPARED in ['2']", "MIXED != w", "ORDER[0] == '1'"],
        flags="-DV={v}",
    )
    assert workload.problem == text | {"n": 4096}
    space = build_space(Instance(workload, dict(workload.problem)))
    assert list(space) == [
        {"MIXED": "auto", "DOUBLE": each, "COMPARED": "2", "ORDER": "12"} for each in ("1e3", "0x10")
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "mark"), [("utf-8-sig", ""), ("utf-16", ""), ("utf-16-be", "\ufeff"), ("cp1252", "")]
)
def test_files_saved_on_windows_run_from_a_folder_with_spaces_and_accents(encoding, mark, tune_here):
    clean = tunefleet.load_workload(write_starter(Path("clean"))[0])
    files = write_starter(Path("Mes noyaux é"))
    for path in files:
        comment = "// größer\n" if path.suffix == ".cl" else "# größer\n"
        text = mark + path.read_text() + comment
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert meaning(files[0]) == meaning(clean.path)
    if encoding == "cp1252":
        report = json.loads(tune_here("check", files[0], "--problem", "N=1e3", "--json").stdout)
        assert report["status"] == "ok"


def test_a_toml_error_shows_its_line_and_a_likely_cause():
    path = write_starter(Path())[0]
    path.write_text(path.read_text().replace('value = "n"', "value = n"))
    with pytest.raises(tunefleet.InputError, match="value = n\nNames and expressions go in quotes"):
        tunefleet.load_workload(path)


def test_command_line_values(tune_here):
    listed = tune_here("Space", "GEMM", "--LIST", "--limit", "1e1", "--seed", "1_0", "--json")
    assert len(json.loads(listed.stdout)) == 10
    workload = tunefleet.load_workload(write_starter(Path())[0])
    instance = Instance(workload, dict(workload.problem))
    forms = ["block = 16, WORK=2", '{"BLOCK": 16, "WORK": 2.0}']
    assert [dictated_config(instance, build_space(instance), each) for each in forms] == [{"BLOCK": 16, "WORK": 2}] * 2
    for twice in ("BLOCK=16,BLOCK=32", '{"BLOCK": 16, "BLOCK": 32}'):
        with pytest.raises(tunefleet.InputError, match="BLOCK is given twice"):
            dictated_config(instance, build_space(instance), twice)
    sizes = expand_problems(workload, parse_problems(["n=2**10, 1<<11,3 * 1024,2**12-1"]))
    assert [each["n"] for each in sizes] == [1024, 2048, 3072, 4095]
    for typed in ("2^20", "4*2^20", "2*2>1", "2**2000"):
        with pytest.raises(tunefleet.InputError, match=r"not a number.*2\*\*20"):
            expand_problems(workload, parse_problems([f"n={typed}"]))
    assert "not a whole number from 1 up" in tune_here("submit", "gemm", "--cores_per_worker", "1.5", code=2).stderr


@given(
    st.sampled_from(
        ["a * (b + 2) <= 64 && !c", "[2**i for i in range(a) if i % b]", "min(a, b) / c in [1.5, 'x']"]
    ).flatmap(mangled_text)
)
def test_a_mangled_expression_gives_a_value_or_our_own_error(text):
    with contextlib.suppress(tunefleet.InputError):
        assert isinstance(Expression(text).evaluate({"a": 4, "b": 3, "c": 2}), int | float | str | list)


@given(mangled_text("ls:[k],T:[m,n],i:[#m,n,k]"), mangled_text("simd=16 l=k4 T=m2n4 i=k16m8n16 bufs=0"))
def test_a_mangled_scheme_or_blocking_is_read_or_refused(scheme, blocking):
    with contextlib.suppress(tunefleet.InputError):
        assert all(name in "".join(scheme.split()) for name in Scheme.parse(scheme).flags)
    with contextlib.suppress(tunefleet.InputError):
        assert tunefleet.Candidate.parse(blocking).blocking.simd > 0


@pytest.mark.slow
def test_a_mangled_workload_file_is_read_or_refused():
    path = write_starter(Path())[0]

    @given(mangled_document(tomllib.loads(path.read_text())))
    def check(document):
        try:
            path.write_text(tomli_w.dumps(document))
        except TypeError:
            assume(False)
        with contextlib.suppress(tunefleet.InputError):
            assert meaning(path)

    check()
