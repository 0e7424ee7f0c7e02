"""The arrays that arguments are filled from. A problem or a config may name their files, and take its sizes there."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.values import Problem
from tunefleet.search.expressions.parse import Scope
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.command_files import files_named_for
from tunefleet.workloads.model import Workload
from tunefleet.workloads.npy_files import read_shape
from tunefleet.workloads.templates import fill_placeholders, placeholders_in


def file_of(workload: Workload, argument: str, scope: Scope) -> str:
    """Take an argument's file into the bundle, and return its name there."""
    path = fill_placeholders(workload.file_fills[argument], scope)
    return workload.bundle.require(path, f"{workload.origin}: arguments.{argument}.fill")


def shape_in_file(workload: Workload, argument: str, scope: Scope) -> tuple[int, ...]:
    name = file_of(workload, argument, scope)
    where = f"{workload.origin}: arguments.{argument}.fill: {name}"
    shape = read_shape(workload.bundle.files[name], where)
    if not math.prod(shape):
        raise InputError(f"{where} has no elements")
    return shape


def parameters_of_file(workload: Workload, argument: str) -> list[str]:
    inputs = Scope(derived=workload.derived).inputs(placeholders_in([workload.file_fills[argument]]))
    return [name for name in workload.space.names if name in inputs]


def sized_by_file(workload: Workload) -> list[str]:
    """Return the arguments whose `shape` and `size` expressions can read."""
    return [name for name in workload.file_fills if not parameters_of_file(workload, name)]


def file_facts(workload: Workload, scope: Scope) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for name in sized_by_file(workload):
        shape = shape_in_file(workload, name, scope)
        facts[f"{name}.shape"] = list(shape)
        facts[f"{name}.size"] = math.prod(shape)
    return facts


def files_of_problem(workload: Workload, problem: Problem) -> list[str]:
    """Take in the files that any config may need for a problem, and return their names."""
    scope = Scope(problem, workload.derived)
    names = files_named_for(workload, problem)
    for argument, template in workload.file_fills.items():
        parameters = parameters_of_file(workload, argument)
        if not parameters:
            names.append(file_of(workload, argument, scope))
            continue
        lists: list[Any] = [workload.space.parameters[name] for name in parameters]
        for values in itertools.product(*lists):
            path = fill_placeholders(template, scope.bind(dict(zip(parameters, values, strict=True))))
            names += filter(None, [workload.bundle.find(path)])
    return names


def hashes_of_problem(workload: Workload, problem: Problem) -> dict[str, str]:
    """Return those of its files, if they are not the same for every problem."""
    if not workload.common_files:
        return {}
    return {name: workload.bundle.sha256(name) for name in files_of_problem(workload, problem)}


def with_only_files_of(workload: Workload, problems: Iterable[Problem]) -> Workload:
    """Return a copy with these problems' files. The workload itself may have taken in those of others."""
    bundle = Bundle(workload.bundle.files, workload.bundle.folder)
    copy = replace(workload, bundle=bundle)
    needed = set(workload.common_files or bundle.files)
    for problem in problems:
        needed.update(files_of_problem(copy, problem))
    for name in bundle.files.keys() - needed:
        del bundle.files[name]
    return copy
