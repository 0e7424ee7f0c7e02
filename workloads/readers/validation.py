"""Checks that a workload's parts fit together, without running any of its code."""

import graphlib
from collections import Counter
from dataclasses import replace
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.search.objectives import PLAIN
from tunefleet.workloads.aims import check_objective
from tunefleet.workloads.data_files import parameters_of_file, sized_by_file
from tunefleet.workloads.dtypes import parse_dtype
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.model import Workload, expressions_in
from tunefleet.workloads.problems import expand_problems, rows_of
from tunefleet.workloads.templates import PLACEHOLDER


def validate_workload(workload: Workload) -> None:
    """Raises InputError for the first mistake."""
    origin = workload.origin
    parameters = workload.space.names
    _check_distinct_names(workload)
    _check_known_names(workload)
    _check_derived(workload)
    _check_all_placeholders(workload)
    _check_dependencies(workload)
    _check_outputs(workload)
    _check_verify(workload)
    _check_launches(workload)
    check_objective(workload, f"{origin}: objective.")
    for name in workload.space.default:
        if name not in parameters:
            raise InputError(f"{origin}: space.default: unknown parameter {name!r}. {suggest(name, parameters)}")
    _check_edge_sizes(workload)
    rows_of(workload, workload.problems, f"{origin}: problems")


def _check_outputs(workload: Workload) -> None:
    origin = workload.origin
    if not workload.command and not any(argument.access in ("out", "inout") for argument in workload.arguments):
        raise InputError(f'{origin}: arguments: none has access = "out" or "inout", so there is no result to check')
    by_name = {argument.name: argument for argument in workload.arguments}
    for argument in workload.arguments:
        where = f"{origin}: arguments.{argument.name}"
        if isinstance(argument.valid, str) and not by_name[argument.valid].is_output:
            raise InputError(f"{where}.valid: {argument.valid} decides what is compared, so it must be checked too")


def _check_verify(workload: Workload) -> None:
    if not workload.check.verify:
        return
    given: dict[str, Any] = {"check.rtol": workload.check.rtol, "check.atol": workload.check.atol}
    for each in workload.arguments:
        where = f"arguments.{each.name}"
        given |= {f"{where}.rtol": each.rtol, f"{where}.atol": each.atol, f"{where}.compare": each.is_unordered}
    for key, value in given.items():
        if value:
            cause = "`verify` takes the place of the comparison, so this would have no effect"
            raise InputError(f"{workload.origin}: {key}: {cause}. Remove it, and say it in that function.")


def _check_launches(workload: Workload) -> None:
    where = f"{workload.origin}: launch"
    by_name = {argument.name: argument for argument in workload.arguments}
    written = [name for name, each in by_name.items() if each.access in ("out", "inout", "scratch")]
    for launch in workload.launches:
        scalars = [name for name in launch.arguments if by_name[name].value]
        for name in launch.values:
            if name not in scalars:
                raise InputError(f"{where}.values: {name!r} is no scalar that it is passed. {suggest(name, scalars)}")
        for name in launch.defines:
            if name in workload.space.names:
                raise InputError(f"{where}.defines: {name!r} is a parameter, and so has one value in all launches")
        if launch.swap and (len(launch.swap) != 2 or len({*launch.swap} & {*written}) != 2):
            cause = f"name two of the arrays that are out, inout or scratch: {', '.join(written)}"
            raise InputError(f"{where}.swap: {cause}")


def _check_all_placeholders(workload: Workload) -> None:
    origin = workload.origin
    known = [*workload.problem, *workload.derived, *workload.space.names]
    with_each_kernel = [workload]
    if workload.check.kernel:
        with_each_kernel.append(workload.as_reference())
    for each in with_each_kernel:
        _check_placeholders(" ".join(each.kernel.flags), known, f"{origin}: kernel.flags")
        _check_placeholders(" ".join(each.kernel.sources), known, f"{origin}: kernel.source")
        _check_placeholders(each.kernel.compiler, known, f"{origin}: kernel.compiler")
        _check_placeholders(" ".join(launch.function for launch in each.launches), known, f"{origin}: function")
    if unknown := workload.named_by_command.difference(known):
        name = min(unknown)
        braces = f"For the braces themselves, write {{{{{name}}}}}."
        raise InputError(f"{origin}: command: unknown name {{{name}}}. {suggest(name, known)} {braces}")
    for struct in workload.structs:
        parse_dtype(struct, origin, workload.structs)
    for argument in workload.arguments:
        where = f"{origin}: arguments.{argument.name}"
        _check_placeholders(argument.type, known, f"{where}.type")
        if not PLACEHOLDER.search(argument.type):
            parse_dtype(argument.type, f"{where}.type", workload.structs)
    for name, file in workload.file_fills.items():
        where = f"{origin}: arguments.{name}.fill"
        _check_placeholders(file, known, where)
        for parameter in parameters_of_file(workload, name):
            if not isinstance(workload.space.parameters.get(parameter), tuple):
                raise InputError(f"{where}: {parameter} names a file, so its values must be a plain list")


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
    known = {*_names_of_problem(workload), *DeviceFacts().names(), *workload.space.names, *workload.derived}
    fills = [argument.fill for argument in workload.arguments]
    for fill in expressions_in(fills):
        # A single unknown word, such as "zeros", was hardly meant as an expression.
        if fill.names - known and fill.text.isidentifier():
            raise fill.error('a fill is "random", a number such as 0, a .npy file or "inputs.py:make"')
    in_repeats = list(expressions_in([launch.values for launch in workload.launches]))
    for expression in expressions_in(replace(workload, metrics={}, objective=PLAIN)):
        expression.require_names(known | {"i"} if expression in in_repeats else known)


def _names_of_problem(workload: Workload) -> set[str]:
    of_files = [f"{name}.{fact}" for name in sized_by_file(workload) for fact in ("shape", "size")]
    return {*workload.problem, *of_files}


def _check_dependencies(workload: Workload) -> None:
    """Some expressions are evaluated before there is a config, or before there is a device."""

    def restrict(part: Any, allowed: set[str], cause: str) -> None:
        for expression in expressions_in(part):
            forbidden = workload.inputs_of(expression) - allowed
            if forbidden:
                raise expression.error(cause.format(min(forbidden)))

    problem = _names_of_problem(workload)
    problem_and_config = problem.union(workload.space.names)
    problem_and_device = problem.union(DeviceFacts().names())
    shapes = [argument.shape for argument in workload.arguments if not argument.is_workspace]
    restrict(shapes, problem_and_config, "only scratch and local arguments may have sizes that depend on {}")
    of_data = [(each.fill, each.align, each.overread, each.valid, each.rtol, each.atol) for each in workload.arguments]
    of_check = [workload.check.rtol, workload.check.atol]
    restrict([of_data, of_check], problem_and_config, "only problem values and parameters can be used here, not {}")
    restrict(workload.problem_constraints, problem, "only problem values can be used here, not {}")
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
