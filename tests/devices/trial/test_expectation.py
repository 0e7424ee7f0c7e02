"""What an output must hold, for every type and form of check. No kernel runs: the tests write the outputs."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from forms import write_form

from tunefleet.core.errors import InputError
from tunefleet.devices.protocol import Case, TimeLimits
from tunefleet.devices.trial.adequacy import why_useless
from tunefleet.devices.trial.expectation import Expectation
from tunefleet.workloads.dataset import make_dataset
from tunefleet.workloads.dtypes import widened
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload

BODY = '[types.Body]\ntag = "int8"\nmass = "float64"\nat = "float32[3]"\nspin = "bfloat16"'
COUNT = '{ name = "count", type = "int", shape = [1], access = "out" }'


def case_of(answer, type, shape, keys="", others=(), tables="", access="out"):
    """`answer` is what the reference returns, or a function of the inputs that gives that."""
    y = f'{{ name = "y", type = "{type}", shape = {json.dumps(shape)}, access = "{access}" {keys and ","} {keys} }}'
    tables += '\n[check]\nreference = "code.py:answer"'
    workload = load_workload(write_form({"ANY": ""}, [y, *others], code="def answer(): ...", tables=tables))
    instance = Instance(workload, dict(workload.problem))
    code = SimpleNamespace(call=lambda _, where, offered, derived: answer(offered) if callable(answer) else answer)
    dataset = make_dataset(instance, 0, code=code)
    dataset.save(Path())
    return Case(instance, Path(), TimeLimits(), dataset.scales)


def expecting(*arguments, **options):
    return Expectation(case_of(*arguments, **options), "y")


def faults(expectation, got):
    return "\n".join(expectation.judge(np.ravel(got), measure=True).faults)


def poison_for(case):
    values = np.zeros_like(case.expected("y"))
    Expectation(case, "y").write_poison(values)
    return values


@pytest.mark.parametrize(
    ("type", "passes", "fails"),
    [
        ("bfloat16", 1.03125, 1.0625),
        ("float8_e4m3fn", 1.125, 1.375),
        ("float8_e5m2", 1.25, 1.75),
        ("complex64", 1 + 1e-4j, 1 + 3e-4j),
        ("complex128", 1 + 1e-10j, 1 + 3e-10j),
        ("bool", True, False),
    ],
)
def test_each_type_has_its_tolerance_and_its_poison(type, passes, fails):
    case = case_of(np.ones(20), type, [20])
    expectation = Expectation(case, "y")
    got = case.expected("y").copy()
    got[7] = passes
    judgement = expectation.judge(got, measure=True)
    assert not judgement.faults and judgement.max_error == pytest.approx(abs(passes - 1))
    got[7] = fails
    assert "y: 1 of 20 elements differ; first at [7]" in faults(expectation, got)
    got.view(np.uint8)[: 3 * got.itemsize] = poison_for(case)[:3].view(np.uint8)
    assert "4 of 20" in faults(expectation, got) and "3 were never written" in faults(expectation, got)


@pytest.mark.parametrize("type", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"])
def test_poison_fails_even_where_the_answer_is_nan(type):
    case = case_of(np.array([1, np.nan, 2]), type, [3])
    assert not faults(Expectation(case, "y"), case.expected("y"))
    assert "3 of 3 elements differ" in faults(Expectation(case, "y"), poison_for(case))


def test_a_boolean_is_0_or_1():
    assert "got 255, expected True" in faults(expecting([True], "bool", [1]), np.uint8([255]).view(bool))


def test_half_of_a_small_update_to_narrow_floats_fails():
    def updated(inputs, share=1):
        return widened(inputs["y"]) + share * 0.016

    case = case_of(updated, "bfloat16", [200], access="inout")
    dtype = case.instance.dtypes["y"]
    assert not faults(Expectation(case, "y"), case.expected("y"))
    assert "of the change" in faults(Expectation(case, "y"), updated({"y": case.input("y")}, 0.5).astype(dtype))


def bodies():
    return {"tag": [1, 2, 3], "mass": [1.0, 2, 3], "at": np.arange(1.0, 10).reshape(3, 3), "spin": [0.5, 1, 2]}


def test_structs_are_compared_field_by_field_and_their_padding_never():
    case = case_of({"y": bodies()}, "Body", [3], tables=BODY)
    expectation = Expectation(case, "y")
    got = case.expected("y").copy()
    assert got.itemsize == 32
    got.view(np.uint8).reshape(3, 32)[:, [1, 7, 30, 31]] = 99
    got["at"][1, 2] *= 1 + 1e-5
    assert not faults(expectation, got)
    got["mass"][2] *= 1 + 1e-5
    got["at"][1, 2] = 0
    got["tag"][0] += 1
    found = [fault.split(": got")[0] for fault in faults(expectation, got).splitlines()]
    assert found == [
        "y.tag: 1 of 3 elements differ; first at [0]",
        "y.mass: 1 of 3 elements differ; first at [2]",
        "y.at: 1 of 9 elements differ; first at [1, 2]",
    ]
    assert faults(expectation, poison_for(case)).count("never written") == 4


def test_a_column_major_answer_lies_by_columns():
    answer = np.arange(6.0).reshape(2, 3)
    expectation = expecting(answer, "float64", [2, 3], 'order = "F"')
    assert not faults(expectation, answer.T)
    assert "first at [1, 0]: got 1.0, expected 3.0" in faults(expectation, answer)


@pytest.mark.parametrize(
    ("type", "keys", "passes", "fails"),
    [
        ("float64", "rtol = 0.1, atol = 0", 109, 111),
        ("float64", "rtol = 0, atol = 2", 102, 103),
        ("uint8", "atol = 2", 98, 97),
        ("int32", "rtol = 0.5", 100, 101),
    ],
)
def test_an_argument_has_its_own_tolerances(type, keys, passes, fails):
    expectation = expecting([100], type, [1], keys)
    assert not faults(expectation, np.array([passes], type))
    assert faults(expectation, np.array([fails], type))


@pytest.mark.parametrize(("atol", "is_refused"), [(1, False), (255, True)])
def test_an_atol_that_lets_poison_pass_is_refused(atol, is_refused):
    case = case_of([164, 165, 90], "uint8", [3], f"atol = {atol}")
    assert bool(why_useless(case.instance, {"y": Expectation(case, "y")}, {}, True)) == is_refused


def test_unordered_elements_count_as_often_as_they_come():
    expectation = expecting([1, 2, 2, 3], "int32", [4], 'compare = "unordered"')
    assert not faults(expectation, np.int32([2, 3, 2, 1]))
    assert "compared in any order" in faults(expectation, np.int32([2, 3, 3, 1]))


@pytest.mark.parametrize("distinct_firsts", [3, 20_000])
@pytest.mark.parametrize("copies", [1, 100])
def test_many_unordered_rows_pass_although_rounding_changes_how_they_sort(distinct_firsts, copies):
    random = np.random.default_rng(0)
    rows = random.uniform(1, 2, (20_000 // copies, 3))
    rows[:, 0] = random.choice(random.uniform(1, 2, distinct_firsts), len(rows))
    rows = rows.repeat(copies, axis=0).astype(np.float32)
    expectation = expecting(rows, "float32", rows.shape, 'compare = "unordered"')
    got = random.permutation(rows * random.uniform(1 - 5e-5, 1 + 5e-5, rows.shape)).astype(np.float32)
    assert not faults(expectation, got)
    got[[0, 1], 2] = got[[1, 0], 2]  # Each column still has the right values.
    assert faults(expectation, got)


def test_unordered_structs_stay_whole():
    case = case_of({"y": bodies()}, "Body", [3], 'compare = "unordered"', tables=BODY)
    got = case.expected("y")[[2, 0, 1]]
    assert not faults(Expectation(case, "y"), got)
    got["spin"] = got["spin"][::-1].copy()
    assert faults(Expectation(case, "y"), got).startswith("y.spin: 2 of 3")


@pytest.mark.parametrize("valid", ['"count"', '"n // 50"'])
@pytest.mark.parametrize("answer", [[5, 6], [5, 6, 7, 8]])
def test_only_the_valid_part_counts(valid, answer):
    expectation = expecting({"y": answer, "count": 2}, "int32", [4], f"valid = {valid}", [COUNT])
    assert not faults(expectation, np.int32([5, 6, 0, 1]))
    assert "1 of 2 elements differ" in faults(expectation, np.int32([5, 0, 7, 8]))


@pytest.mark.parametrize("order", "CF")
def test_valid_counts_the_rows_of_an_unordered_output(order):
    rows = np.int32([[1, 2, 3], [4, 5, 6]])
    answer, shape = (rows, [4, 3]) if order == "C" else (rows.T, [3, 4])
    expectation = expecting(answer, "int32", shape, f'valid = 2, compare = "unordered", order = "{order}"')
    assert not faults(expectation, np.int32([4, 5, 6, 1, 2, 3, *[9] * 6]))
    assert faults(expectation, np.int32([4, 5, 3, 1, 2, 6, *[9] * 6]))


@pytest.mark.parametrize(
    ("answer", "count", "cause"),
    [
        ([[1, 2], [3, 4]], 2, "it gives 4 elements of y, but `valid` makes 2 of them count"),
        ([1], 2, "it gives 1 elements of y, but `valid` makes 2 of them count"),
        ([1], 9, "it is 9, and y has room for 8"),
    ],
)
def test_a_reference_whose_count_is_not_that_of_its_answer_is_refused(answer, count, cause):
    with pytest.raises(InputError, match=cause):
        case_of({"y": answer, "count": count}, "int32", [4, 2], 'valid = "count"', [COUNT])


def test_an_empty_valid_part_is_no_check():
    case = case_of({"y": [], "count": 0}, "int32", [4], 'valid = "count"', [COUNT])
    assert "`valid` is 0" in why_useless(case.instance, {"y": Expectation(case, "y")}, {}, True)


@pytest.mark.parametrize(
    ("answer", "type", "cause"),
    [
        (np.full(20, np.nan), "bfloat16", "every expected value is NaN"),
        (np.ones(20), "bool", "the constant True"),
        (np.full(20, 1j), "complex64", "the constant 1j"),
    ],
)
def test_an_answer_that_tells_nothing_is_refused(answer, type, cause):
    case = case_of(answer, type, [20])
    assert cause in why_useless(case.instance, {"y": Expectation(case, "y")}, {}, True)


@pytest.mark.parametrize(("type", "value"), [("float8_e4m3fn", 1000.0), ("float8_e5m2", 1e6), ("bool", 2)])
def test_an_answer_that_does_not_fit_is_refused(type, value):
    with pytest.raises(InputError, match="does not fit its type"):
        case_of([value], type, [1])


def test_an_unordered_array_that_is_only_shuffled_would_pass_untouched():
    case = case_of(lambda inputs: inputs["y"][::-1], "float32", [20], 'compare = "unordered"', access="inout")
    assert "does nothing" in why_useless(case.instance, {"y": Expectation(case, "y")}, {"y": case.input("y")}, True)
