"""Checks that a workload's parts fit together, without running any of its code."""

import graphlib
from collections import Counter
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.workloads.dtypes import parse_dtype
from tunefleet.workloads.model import PLACEHOLDER, DeviceFacts, Workload, expressions_in
from tunefleet.workloads.problems import expand_problems


def validate_workload(workload: Workload) -> None:
    """Raises InputError for the first mistake."""
    origin = workload.origin
    parameters = workload.space.names
    _check_distinct_names(workload)
    _check_known_names(workload)
    _check_derived(workload)
    _check_dependencies(workload)
    if not any(argument.is_output for argument in workload.arguments):
        raise InputError(f'{origin}: arguments: none has access = "out" or "inout", so there is no result to check')
    for name in workload.space.default:
        if name not in parameters:
            raise InputError(f"{origin}: space.default: unknown parameter {name!r}. {suggest(name, parameters)}")
    _check_edge_sizes(workload)
    values = [*workload.problem, *workload.derived]
    _check_placeholders(" ".join(workload.kernel.flags), [*values, *parameters], f"{origin}: kernel.flags")
    for launch in workload.launches:
        _check_placeholders(launch.function, [*values, *parameters], f"{origin}: function")
    for argument in workload.arguments:
        where = f"{origin}: arguments.{argument.name}.type"
        if PLACEHOLDER.search(argument.type):
            _check_placeholders(argument.type, values, where)
        else:
            parse_dtype(argument.type, where)


def _check_edge_sizes(workload: Workload) -> None:
    where = f"{workload.origin}: check.sizes"
    count = 0
    for table in workload.edge_sizes:
        count += len(expand_problems(workload, table, option=where))
        if count > limits.STUDIES_PER_JOB:
            raise InputError(f"{where}: together they may give at most {limits.STUDIES_PER_JOB:,} problems")


def _check_placeholders(text: str, known: list[str], where: str) -> None:
    for name in PLACEHOLDER.findall(text):
        if name not in known:
            raise InputError(f"{where}: unknown name {{{name}}}. {suggest(name, known)}")


def _check_distinct_names(workload: Workload) -> None:
    parameters = workload.space.names
    namespaces = {
        "problem values, parameters and derived names": [*workload.problem, *parameters, *workload.derived],
        "parameters and kernel.defines": [*parameters, *workload.kernel.defines],
        "arguments": [argument.name for argument in workload.arguments],
    }
    for namespace, names in namespaces.items():
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"{workload.origin}: {name!r} is defined twice among the {namespace}; rename one")


def _check_known_names(workload: Workload) -> None:
    known = {*workload.problem, *DeviceFacts().names(), *workload.space.names, *workload.derived}
    fills = [argument.fill for argument in workload.arguments]
    for fill in expressions_in(fills):
        # A single unknown word, such as "zeros", was hardly meant as an expression.
        if fill.names - known and fill.text.isidentifier():
            raise fill.error('a fill is "random", a number such as 0, a .npy file or "inputs.py:make"')
    for expression in expressions_in(workload):
        expression.require_names(known)


def _check_dependencies(workload: Workload) -> None:
    """Some expressions are evaluated before there is a config, or before there is a device."""

    def restrict(part: Any, allowed: set[str], cause: str) -> None:
        for expression in expressions_in(part):
            forbidden = workload.inputs_of(expression) - allowed
            if forbidden:
                raise expression.error(cause.format(min(forbidden)))

    problem = set(workload.problem)
    problem_and_device = problem.union(DeviceFacts().names())
    shapes = [argument.shape for argument in workload.arguments if not argument.is_workspace]
    restrict(shapes, problem, "only scratch and local arguments may have sizes that depend on {}")
    array_keys = [(argument.fill, argument.align, argument.overread) for argument in workload.arguments]
    per_problem = [array_keys, workload.problem_constraints, workload.check]
    restrict(per_problem, problem, "only problem values can be used here, not {}")
    restrict(workload.space.parameters, problem_and_device, "a list of values cannot depend on {}; use a constraint")

    blocking = workload.space.blocking
    if not blocking:
        return
    settings: list[Any] = [blocking.shape, blocking.simd, blocking.tune_level, blocking.rules]
    settings += [(entry.when, entry.rules) for entry in blocking.schemes]
    restrict(settings, problem_and_device, "blockings are generated first, so they cannot depend on {}")
    generated = set(blocking.names) - {"BUFS"}
    restrict(blocking.all_checks, problem_and_device | generated, "a check cannot depend on {}; use a constraint")


def _check_derived(workload: Workload) -> None:
    """Refuse cycles, and chains that are too deep to evaluate."""
    graph = {name: expression.names & workload.derived.keys() for name, expression in workload.derived.items()}
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise workload.derived[cycle[0]].error(f"these depend on each other: {' -> '.join(cycle)}") from None
    depth: dict[str, int] = {}
    for name in order:
        deepest_input = max((depth[used] for used in graph[name]), default=0)
        depth[name] = workload.derived[name].depth + deepest_input
        if depth[name] > limits.EXPRESSION_DEPTH:
            raise workload.derived[name].error(f"derived names may be nested at most {limits.EXPRESSION_DEPTH} deep")
