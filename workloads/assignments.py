"""Reads the `NAME=VALUE` lists of `--problem` and `--config`."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from tunefleet.search import limits
from tunefleet.search.axes import Value
from tunefleet.search.errors import InputError, suggest
from tunefleet.workloads.model import Problem, Workload

_ASSIGNMENT = re.compile(r"(?:^|[,\s])\s*([A-Za-z_]\w*)\s*=(?!=)")


def split_assignments(text: str, option: str) -> list[tuple[str, str]]:
    """Split `A=1,B=2,3` into (A, 1) and (B, 2,3)."""
    lead, *parts = _ASSIGNMENT.split(text.strip())
    if lead or not parts:
        raise InputError(f"{option}: write {text!r} as NAME=VALUE")
    return [(name, value.strip().rstrip(",")) for name, value in zip(parts[::2], parts[1::2], strict=True)]


def known_name(name: str, names: Collection[str], option: str) -> str:
    """Return the declared spelling of a name, which may be typed in another letter case if that is unambiguous."""
    matches = [name] if name in names else [known for known in names if known.lower() == name.lower()]
    if len(matches) != 1:
        raise InputError(f"{option}: unknown name {name!r}. {suggest(name, names)}")
    return matches[0]


def parse_number(text: str) -> int | float | None:
    for convert in (int, lambda digits: int(digits, 0), float):
        try:
            number: int | float = convert(text)
        except ValueError:
            continue
        return number if isinstance(number, int) or math.isfinite(number) else None
    return None


def like(given: Value, model: Value, where: str) -> Value:
    """Return a given value, or its text, in the type of `model`."""
    if isinstance(model, str):
        return str(given)
    words = {"true": True, "false": False}
    number = words.get(given.lower(), parse_number(given)) if isinstance(given, str) else given
    if number is None or number != number or abs(number) == math.inf:
        raise InputError(f"{where}: {given!r} is not a number")
    if isinstance(model, bool):
        if number not in (0, 1):
            raise InputError(f"{where}: {given!r} is neither true nor false")
        return bool(number)
    if isinstance(model, float):
        return float(number)
    return int(number) if number == int(number) else float(number)


def expand_range(item: Value, option: str) -> list[Value]:
    """Return the values that `1..130` or `8..128:8` stands for, both ends included. Anything else stands for itself."""
    if not isinstance(item, str) or not (
        match := re.fullmatch(r"(-?\d{1,18})\s*\.\.\s*(-?\d{1,18})(?::(\d{1,18}))?", item)
    ):
        return [item]
    first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
    if not step or not 0 < len(range(first, last + 1, step)) <= limits.STUDIES_PER_JOB:
        raise InputError(f"{option}: {item} must ascend, and give at most {limits.STUDIES_PER_JOB:,} values")
    return list(range(first, last + 1, step))


def parse_problems(texts: Iterable[str], option: str = "--problem") -> dict[str, list[Value]]:
    """Read `--problem` options. A name may have several values, also in several options."""
    values: dict[str, list[Value]] = {}
    for text in texts:
        for name, listed in split_assignments(text, option):
            items = [item.strip() for item in listed.split(",")]
            if any(re.fullmatch(r"0\d\d", item) for item in items[1:]):
                raise InputError(f"{option} {text}: commas separate values. Write a number as 1000000 or 1e6.")
            values.setdefault(name, []).extend(items)
    return values


def expand_problems(
    workload: Workload,
    given: Mapping[str, Value | Sequence[Value]],
    base: Problem | None = None,
    option: str = "--problem",
) -> list[Problem]:
    """Return every combination of the given values, each completed from `base` or with the workload's own."""
    choices: dict[str, list[Value]] = {}
    for typed, values in given.items():
        name = known_name(typed, workload.problem, option)
        listed = np.atleast_1d(np.array(values, object)).tolist()
        if not isinstance(workload.problem[name], str):
            listed = [value for item in listed for value in expand_range(item, option)]
        converted = [like(value, workload.problem[name], f"{option} {name}") for value in listed]
        choices[name] = list(dict.fromkeys([*choices.get(name, []), *converted]))
    lists = [choices.get(name, [value]) for name, value in (base or workload.problem).items()]
    if not 0 < (count := math.prod(map(len, lists))) <= limits.STUDIES_PER_JOB:
        raise InputError(f"{option}: {count:,} combinations; the limit is 1 to {limits.STUDIES_PER_JOB:,}")
    return [dict(zip(workload.problem, values, strict=True)) for values in itertools.product(*lists)]


def one_problem(workload: Workload, given: Mapping[str, Value | Sequence[Value]]) -> Problem:
    problems = expand_problems(workload, given)
    if len(problems) > 1:
        raise InputError("--problem: this command takes one value for each name")
    return problems[0]


def problem_distance(a: Problem, b: Problem) -> float:
    """Return the doublings between two problems' sizes, summed. Values that are not sizes count 8 if they differ."""
    total = 0.0
    for name in a.keys() | b.keys():
        x, y = a.get(name, ""), b.get(name, "")
        if isinstance(x, str | bool) or isinstance(y, str | bool) or min(x, y) < 0:
            total += 8 * (x != y)
        elif x != y:
            total += abs(math.log2(x or 0.5) - math.log2(y or 0.5)) if min(x, y) or max(x, y) >= 1 else 1
    return total
