"""Turns a T1 file, as KTT or Kernel Tuner reads it, into the model."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tunefleet.core.errors import InputError
from tunefleet.core.values import Config, Value
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.workloads.assignments import like
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.languages import usual_language
from tunefleet.workloads.model import Workload
from tunefleet.workloads.parts import Budget, Check, Kernel, SpaceRules
from tunefleet.workloads.readers.t1_kernel import with_kernel
from tunefleet.workloads.readers.t1_tables import Limit, Parameter, SpacePart, parse_t1
from tunefleet.workloads.readers.validation import validate_workload
from tunefleet.workloads.spaces import checked_values, gather_values

_EXAMPLE_OF_TYPE: dict[str | None, Value] = {"int": 0, "uint": 0, "float": 0.0, "bool": False, "string": ""}


def read_t1(bundle: Bundle, entry: str, origin: str) -> Workload:
    """A file whose kernel cannot be run still gives its space."""
    file = parse_t1(bundle.text(entry), origin)
    where = f"{origin}: ConfigurationSpace"
    parameters = _parameters(file.ConfigurationSpace.TuningParameters, f"{where}.TuningParameters")
    values = gather_values(parameters, f"{where}.TuningParameters")
    space_only = Workload(
        name=re.sub(r"(?i)([._-]t1)?\.\w+$", "", entry) or entry,
        origin=origin,
        entry=entry,
        bundle=bundle,
        kernel=Kernel(usual_language(has_grid=True).name, sources=(), files=()),
        space=_space(file.ConfigurationSpace, values, where),
        launches=(),
        arguments=(),
        check=Check(),
        budget=_budget(file.Budget),
    )
    try:
        workload = with_kernel(space_only, file.KernelSpecification, values)
        validate_workload(workload)
    except InputError as error:
        return replace(space_only, unrunnable=str(error))
    return workload


def _parameters(parameters: list[Parameter], where: str) -> Iterator[tuple[str, list[Value]]]:
    """Yield each one's name and values, in its declared type."""
    counts = Counter(parameter.Name for parameter in parameters)
    for parameter in parameters:
        place = f"{where}: {parameter.Name}"
        is_identifier = re.fullmatch(r"[A-Za-z_]\w*", parameter.Name, re.ASCII)
        if counts[parameter.Name] > 1 or not is_identifier:
            raise InputError(f"{place}: a parameter needs a name of its own, made of letters, digits and _")
        listed = Expression(parameter.Values, place).evaluate(Scope())
        values = []
        for value in checked_values(listed, place):
            example = _EXAMPLE_OF_TYPE.get(parameter.Type, value)
            values.append(like(value, example, place))
        yield parameter.Name, values


def _space(part: SpacePart, values: Mapping[str, list[Value]], where: str) -> SpaceRules:
    constraints = tuple(Expression(condition.Expression, f"{where}.Conditions") for condition in part.Conditions)
    for constraint in constraints:
        constraint.require_names(values)
    default = _listed_defaults(part.TuningParameters, values)
    # Published files have defaults that break their own conditions.
    decided = [constraint for constraint in constraints if constraint.names <= default.keys()]
    if not all(constraint.evaluate(default) for constraint in decided):
        default = {}
    parameters = {name: tuple(listed) for name, listed in values.items()}
    return SpaceRules(parameters, constraints, default=default)


def _listed_defaults(parameters: list[Parameter], values: Mapping[str, list[Value]]) -> Config:
    """Return the defaults that are among their parameters' values. Of several for one parameter, the first counts."""
    defaults = {}
    for parameter in parameters:
        if not parameter.Default:
            continue
        default = parameter.Default[0]
        for value in values[parameter.Name]:
            # A file that has its `Values` in quotes may well have its `Default` so too.
            if default in (value, str(value)):
                defaults[parameter.Name] = value
    return defaults


def _budget(limits: list[Limit]) -> Budget | None:
    if not limits:
        return None
    amounts = {limit.Type: limit.BudgetValue for limit in limits}
    count = None
    if "configurationcount" in amounts:
        count = math.ceil(amounts["configurationcount"])
    return Budget(count, fraction=amounts.get("configurationfraction"), seconds=amounts.get("tuningduration"))
