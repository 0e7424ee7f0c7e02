"""The problems that a user asks for, and how far apart two problems are."""

import itertools
import math
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.values import Problem, Value, Wanted
from tunefleet.workloads.assignments import known_name, like, split_assignments
from tunefleet.workloads.model import Workload

_RANGE = re.compile(r"(?P<first>-?\d{1,18})\s*\.\.\s*(?P<last>-?\d{1,18})(?::(?P<step>\d{1,18}))?")
_UNLIKE = 8
"""The distance, in doublings, between two values that differ and are not sizes."""


def require_mapping(given: object) -> None:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(
            f"problem is one mapping from names to values, unlike {reprlib.repr(given)}. "
            'Write {"n": 1024}, or {"n": [1024, 2048]} for several.'
        )


def expand_range(item: Value, option: str) -> list[Value]:
    """Return the values that `1..130` or `8..128:8` stands for, both ends included. Anything else stands for itself."""
    if not isinstance(item, str):
        return [item]
    match = _RANGE.fullmatch(item)
    if not match:
        return [item]
    step = int(match["step"] or 1)
    if step:
        values = range(int(match["first"]), int(match["last"]) + 1, step)
        if 0 < len(values) <= limits.STUDIES_PER_JOB:
            return list(values)
    raise InputError(f"{option}: {item} must ascend, and give at most {limits.STUDIES_PER_JOB:,} values")


def _values_like(model: Value, given: Value | Sequence[Value], where: str) -> list[Value]:
    """Return one value or several as a list, in the type of `model`."""
    items = np.atleast_1d(np.array(given, object)).tolist()
    if isinstance(model, str):
        return [str(item) for item in items]
    values: dict[Value, None] = {}
    for item in items:
        values |= dict.fromkeys(like(value, model, where) for value in expand_range(item, where))
        if len(values) > limits.STUDIES_PER_JOB:  # Each short range can add thousands.
            raise InputError(f"{where}: a name may have at most {limits.STUDIES_PER_JOB:,} values")
    return list(values)


def parse_problems(texts: Iterable[str], option: str = "--problem") -> dict[str, list[Value]]:
    """Read `--problem` options. A name may have several values, also in several options."""
    values: dict[str, list[Value]] = {}
    for text in texts:
        for name, listed in split_assignments(text, option):
            items = [item.strip() for item in listed.split(",")]
            # Such an item is likely part of a number, as in 1,000,000.
            if any(re.fullmatch(r"0\d\d", item) for item in items[1:]):
                raise InputError(f"{option} {text}: commas separate values. Write a number as 1000000 or 1e6.")
            values.setdefault(name, []).extend(items)
    return values


def looks_like_a_list(texts: Sequence[str]) -> bool:
    """Whether `--problem` options may be meant as a problem each: several set two or more of the same names."""
    groups = [frozenset(name.lower() for name, _ in split_assignments(text, "--problem")) for text in texts]
    return any(len(first & second) > 1 for first, second in itertools.combinations(groups, 2))


def count_combinations(texts: Sequence[str]) -> int:
    """Return how many combinations the values of these `--problem` options have."""
    values = defaultdict[str, set[str]](set)
    for name, items in parse_problems(texts).items():
        for item in items:
            values[name].update(map(str, expand_range(item, "--problem")))
    return math.prod(map(len, values.values()))


def expand_problems(
    workload: Workload,
    given: Wanted,
    base: Problem | None = None,
    option: str = "--problem",
) -> list[Problem]:
    """Return every combination of the given values, each completed from `base` or with the workload's own."""
    require_mapping(given)
    choices: dict[str, list[Value]] = {}
    for typed, values in given.items():
        name = known_name(typed, workload.problem, option)
        converted = _values_like(workload.problem[name], values, f"{option} {name}")
        earlier = choices.get(name, [])
        choices[name] = list(dict.fromkeys(earlier + converted))
    defaults = {**workload.problem, **(base or {})}  # A problem from the store has its names in another order.
    lists = [choices.get(name, [value]) for name, value in defaults.items()]
    count = math.prod(map(len, lists))
    if not 0 < count <= limits.STUDIES_PER_JOB:
        raise InputError(f"{option}: {count:,} combinations; the limit is 1 to {limits.STUDIES_PER_JOB:,}")
    return [dict(zip(workload.problem, values, strict=True)) for values in itertools.product(*lists)]


def rows_of(workload: Workload, rows: Iterable[Mapping[str, Value]], where: str) -> list[Problem]:
    """Return each row of a list of problems with the names and the types that the workload has."""
    return [row_of(workload, row, f"{where}, row {number}") for number, row in enumerate(rows, 1)]


def row_of(workload: Workload, row: Mapping[str, Value], where: str) -> Problem:
    if not isinstance(row, Mapping):
        raise InputError(f"{where}: each problem maps names to values, unlike {reprlib.repr(row)}")
    problem: Problem = {}
    for typed, given in row.items():
        name = known_name(str(typed), workload.problem, where)
        value = given.item() if isinstance(given, np.generic) else given
        if name in problem or not isinstance(value, bool | int | float | str):
            raise InputError(f"{where}: {name} must have one value, a number or a string")
        problem[name] = like(value, workload.problem[name], f"{where}: {name}")
    return problem


def listed_problems(workload: Workload, rows: Sequence[Problem], given: Wanted) -> list[Problem]:
    """Return each row with every combination of the given values. A problem that comes twice counts once."""
    problems = {}
    for row in rows or [{}]:
        for problem in expand_problems(workload, given, row):
            problems[repr(problem)] = problem
        if len(problems) > limits.STUDIES_PER_JOB:
            raise InputError(f"a job may have at most {limits.STUDIES_PER_JOB:,} problems")
    return list(problems.values())


def one_problem(workload: Workload, given: Wanted) -> Problem:
    problems = expand_problems(workload, given)
    if len(problems) > 1:
        raise InputError("--problem: this command takes one value for each name")
    return problems[0]


def problem_distance(a: Problem, b: Problem) -> float:
    """Return the doublings between two problems' sizes, summed. Values that are not sizes count 8 if they differ."""
    total = 0.0
    for name in a.keys() | b.keys():
        total += _value_distance(a.get(name, ""), b.get(name, ""))
    return total


def _value_distance(x: Value, y: Value) -> float:
    if x == y:
        return 0
    if isinstance(x, str | bool) or isinstance(y, str | bool) or min(x, y) < 0:
        return _UNLIKE
    # Zero has no logarithm. It counts as half of 1, and as one doubling from any fraction.
    if min(x, y) == 0 and max(x, y) < 1:
        return 1
    return abs(math.log2(x or 0.5) - math.log2(y or 0.5))


def matches_problem(problem: Mapping[str, Value], wanted: Wanted) -> bool:
    """Whether the problem has each of the wanted names, with one of its wanted values."""
    require_mapping(wanted)
    for typed, values in wanted.items():
        if typed.lower() not in map(str.lower, problem):
            return False
        name = known_name(typed, problem, "--problem")
        if problem[name] not in _values_like(problem[name], values, f"--problem {name}"):
            return False
    return True
