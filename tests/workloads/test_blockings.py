import json
from pathlib import Path

import pytest

from tunefleet import Generator, InputError, load_workload
from tunefleet.core import limits
from tunefleet.search.strategies import STRATEGIES
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.named_config import dictated_config
from tunefleet.workloads.spaces import build_space

GEMM = "ls:[k],T:[m,n],i:[m,n,k]"


def write(blocking=f'schemes = ["{GEMM}"]', space="", m=16):
    Path("k.cl").write_text("__kernel void k(__global int *y) { y[0] = ITER_M > 0; }")
    Path("w.toml").write_text(f"""
arguments = [{{ name = "y", type = "int", shape = [1], access = "out" }}]
kernel = {{ source = "k.cl", function = "k" }}
launch = {{ global = [1] }}
problem = {{ m = {m}, k = 16 }}
[space]
{space}
[space.blocking]
shape = {{ m = "m", n = 16, k = "k" }}
simd = 8
{blocking}
""")
    return "w.toml"


def load(*arguments, **options):
    workload = load_workload(write(*arguments, **options))
    instance = Instance(workload, dict(workload.problem))
    return instance, build_space(instance)


def test_blockings_become_parameters_in_id_order_with_their_twins():
    _, space = load(f'schemes = ["{GEMM}"]\ntune_level = 1', "parameters = { V = [0, 1] }")
    assert space.names == ("SIMD", "ITER_M", "ITER_N", "ITER_K", "GROUP_M", "GROUP_N", "LOOP_K", "BUFS", "V")
    generated = Generator.enumerate({"m": 16, "n": 16, "k": 16}, 8, [GEMM], tune_level=1)
    expected = [(each.blocking.iter.get("m"), each.blocking.loop.get("k"), each.bufs) for each in generated]
    assert [(each["ITER_M"], each["LOOP_K"], each["BUFS"]) for each in space if each["V"]] == expected


@pytest.mark.parametrize(("level", "expected"), [(0, {(8, 1), (16, 1)}), (1, {(8, 1), (16, 1), (1, 8), (1, 16)})])
def test_unsuitable_schemes_wait_for_a_higher_tune_level(level, expected):
    _, space = load(f'schemes = ["i:[m]", {{ scheme = "i:[k]", when = "k > 64" }}]\ntune_level = {level}')
    assert {(each["ITER_M"], each["ITER_K"]) for each in space} == expected


def test_rules_checks_and_listed_blockings():
    _, space = load("""schemes = [{ scheme = "i:[m]", rules = { m = { max_iter = 8 } } }]
rules = { m = { min_iter = 2, max_iter = 64, extra_iter = [6] } }
checks = [{ require = "ITER_M > 99", optional = true }, "ITER_M != 4"]
extra = ["i=m5", "i=m6"]""")
    assert [each["ITER_M"] for each in space] == [2, 5, 6, 8]


def test_units_combine_by_least_common_multiple():
    _, space = load('schemes = ["li:[k],i:[m]"]\nrules = { k = { unroll_unit = [4, 6] } }')
    assert space.values("LOOP_K") == [12]


def test_ranked_is_score_times_efficiency():
    _, space = load('schemes = ["i:[m]"]', 'score = "min(ITER_M, 16)"\nconstraints = ["efficiency > 0.7"]', m=24)
    assert [each["ITER_M"] for each in STRATEGIES["ranked"](space, 0).ask(9)] == [24, 12, 16, 32, 8, 6]


def test_too_many_blockings_are_sampled(monkeypatch):
    exact = load()[1]
    monkeypatch.setattr(limits, "ENUMERATED_BLOCKINGS", 10)
    monkeypatch.setattr("tunefleet.search.blocking.enumeration._SAMPLED_BLOCKINGS", 10)
    sampled = load()[1]
    assert (sampled.exact, sampled.size) == (False, exact.size)
    assert 0 < sampled.count <= 10
    assert all(config in exact for config in sampled)


def test_a_dictated_blocking_need_not_be_generated_but_must_pass_the_checks():
    instance, space = load(f'schemes = ["{GEMM}"]\nchecks = ["ITER_M < 20"]', "parameters = { V = [0, 1] }")
    config = dictated_config(instance, space, "simd=4 l=k3 T=n2 i=n16m6, V=1")
    assert list(config.values()) == [4, 6, 16, 1, 1, 2, 3, 1]
    for text, cause in [
        ("l=x i=m32", "ITER_M < 20"),
        ("i=m8n", "not a tile"),
        ("l=m2", "LOOP_M"),
        ("i=m8 bufs=0", "bufs"),
    ]:
        with pytest.raises(InputError, match=cause):
            dictated_config(instance, space, text)


@pytest.mark.parametrize(
    ("blocking", "cause"),
    [
        ('schemes = ["i:[m]"]\nrules = { m = { iter_unit = 3 } }', "iter_unit = 3 admits only"),
        ('schemes = ["i:[m]"]\nchecks = ["ITER_M > 99"]', 'no blocking passes the check "ITER_M > 99"'),
        ('schemes = [{ scheme = "i:[m]", when = "k > 64" }]', "no scheme's `when` holds"),
        ('schemes = ["i:[z]"]', "the shape has no 'z'"),
        ('schemes = ["i:[m]"]\nrules = { m = { min_itr = 3 } }', "Did you mean 'min_iter'"),
        ('schemes = ["i:[m]"]\nrules = { m = { min_pow2_iter = 3 } }', "power of two"),
        ('schemes = ["i:[m]"]\nchecks = ["ITER_N > 1"]', "unknown name 'ITER_N'"),
    ],
)
def test_errors_name_the_cause(blocking, cause):
    with pytest.raises(InputError) as error:
        load(blocking)
    assert str(error.value).startswith("w.toml: space.blocking")
    assert cause in str(error.value)


@pytest.mark.slow
def test_check_runs_the_jth_config(tune_here):
    _, space = load()
    report = json.loads(tune_here("check", "w.toml", "--index", 7, "--json").stdout)
    assert (report["config"], report["status"]) == (space[7], "ok")
    with pytest.raises(InputError, match="from 0 to 17"):
        tune_here("check", "w.toml", "--index", 18)


def test_units_whose_multiple_passes_64_bits_are_refused():
    with pytest.raises(InputError, match="unroll_unit must be below"):
        load('schemes = ["li:[m]"]\nrules = { m = { unroll_unit = ["2 ** 62", 3] } }')


@pytest.mark.parametrize("text", ["ITER_M=0", "GROUP_N=-2", "SIMD=0"])
def test_dictated_sizes_start_at_one(text):
    with pytest.raises(InputError, match="whole numbers from 1 up"):
        dictated_config(*load(), text)


def test_gemm_refuses_sizes_that_its_kernels_cannot_count():
    with pytest.raises(InputError, match=r"2 \*\* 30"):
        Instance(load_workload("gemm"), {"m": 2**31, "n": 1, "k": 1, "style": "cpu"})


def test_the_space_report_says_when_the_default_is_replaced(tune_here):
    assert "stands in" in tune_here("space", write(space="default = { ITER_M = 7 }")).stderr
