"""Checks that a workload's parts fit together, without running any of its code."""

import graphlib
from collections import Counter
from itertools import accumulate
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.workloads.dtypes import parse_dtype
from tunefleet.workloads.model import PLACEHOLDER, DeviceFacts, Workload, expressions_in
from tunefleet.workloads.problems import expand_problems


def validate_workload(workload: Workload) -> None:
    _check_distinct_names(workload)
    _check_expressions(workload)
    origin, parameters = workload.origin, workload.space.names
    if not any(argument.is_output for argument in workload.arguments):
        raise InputError(f'{origin}: arguments: none has access = "out" or "inout", so there is no result to check')
    for name in workload.space.default:
        if name not in parameters:
            raise InputError(f"{origin}: space.default: unknown parameter {name!r}. {suggest(name, parameters)}")
    counts = (len(expand_problems(workload, each, option=f"{origin}: check.sizes")) for each in workload.edge_sizes)
    if any(count > limits.STUDIES_PER_JOB for count in accumulate(counts)):
        raise InputError(f"{origin}: check.sizes: together they may give at most {limits.STUDIES_PER_JOB:,} problems")
    values = [*workload.problem, *workload.derived]
    _check_placeholders(" ".join(workload.kernel.flags), [*values, *parameters], f"{origin}: kernel.flags")
    for argument in workload.arguments:
        where = f"{origin}: arguments.{argument.name}.type"
        if not _check_placeholders(argument.type, values, where):
            parse_dtype(argument.type, where)


def _check_placeholders(text: str, known: list[str], where: str) -> bool:
    names = PLACEHOLDER.findall(text)
    for name in names:
        if name not in known:
            raise InputError(f"{where}: unknown name {{{name}}}. {suggest(name, known)}")
    return bool(names)


def _check_distinct_names(workload: Workload) -> None:
    parameters = workload.space.names
    for names, places in (
        ([*workload.problem, *parameters, *workload.derived], "problem values, parameters and derived names"),
        ([*parameters, *workload.kernel.defines], "parameters and kernel.defines"),
        ([argument.name for argument in workload.arguments], "arguments"),
    ):
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"{workload.origin}: {name!r} is defined twice among the {places}; rename one")


def _check_expressions(workload: Workload) -> None:
    problem, facts = set(workload.problem), set(DeviceFacts().names())
    known = {*problem, *facts, *workload.space.names, *workload.derived}
    for fill in expressions_in([argument.fill for argument in workload.arguments]):
        if fill.names - known and fill.text.isidentifier():
            raise fill.error('a fill is "random", a number such as 0, a .npy file or "inputs.py:make"')
    for expression in expressions_in(workload):
        expression.require_names(known)
    _check_derived(workload)
    fixed = [argument.shape for argument in workload.arguments if argument.access not in ("scratch", "local")]
    filled = [(argument.fill, argument.align, argument.overread) for argument in workload.arguments]
    restricted: list[tuple[Any, set[str], str]] = [
        (fixed, problem, "only scratch and local arguments may have sizes that depend on {}"),
        (
            [filled, workload.problem_constraints, workload.check],
            problem,
            "only problem values can be used here, not {}",
        ),
        (workload.space.parameters, problem | facts, "a list of values cannot depend on {}; use a constraint"),
    ]
    if blocking := workload.space.blocking:
        sizes: list[Any] = [blocking.shape, blocking.simd, blocking.tune_level, blocking.rules]
        sizes += [(entry.when, entry.rules) for entry in blocking.schemes]
        generated = set(blocking.names) - {"BUFS"}
        restricted += [
            (sizes, problem | facts, "blockings are generated first, so they cannot depend on {}"),
            (blocking.all_checks, problem | facts | generated, "a check cannot depend on {}; use a constraint"),
        ]
    for part, allowed, cause in restricted:
        for expression in expressions_in(part):
            if forbidden := sorted(workload.inputs_of(expression) - allowed):
                raise expression.error(cause.format(forbidden[0]))


def _check_derived(workload: Workload) -> None:
    graph = {name: expression.names & workload.derived.keys() for name, expression in workload.derived.items()}
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise workload.derived[cycle[0]].error(f"these depend on each other: {' -> '.join(cycle)}") from None
    depth: dict[str, int] = {}
    for name in order:
        depth[name] = workload.derived[name].depth + max((depth[each] for each in graph[name]), default=0)
        if depth[name] > limits.EXPRESSION_DEPTH:
            raise workload.derived[name].error(f"derived names may be nested at most {limits.EXPRESSION_DEPTH} deep")
