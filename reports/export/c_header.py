"""A C header that picks the config and the launch sizes by device and problem."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunefleet.core.values import Config, Value
from tunefleet.reports.export.c_expressions import Code, Translator, UntranslatableError, c_number, c_string
from tunefleet.reports.templating import render
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.storage.standing import Won
from tunefleet.workloads.instance import Instance, Plan, c_text
from tunefleet.workloads.languages import quote_spaces
from tunefleet.workloads.model import PLACEHOLDER, Workload, expressions_in

_KEYWORDS = re.compile(
    "auto|bool|break|case|char|class|const|continue|default|delete|do|double|else|enum|extern|false|float|for|goto|if"
    "|inline|int|long|new|private|public|register|restrict|return|short|signed|sizeof|static|struct|switch|template"
    "|this|true|typedef|union|unsigned|void|volatile|while"
)
# Each is spelt so that a name can follow it directly.
_STRING = "const char *"
_DOUBLE = "double "
_INTEGER = "long long "
_INTEGER_CHARACTERS = 24
"""Room for any long long that is printed into the options."""


@dataclass(frozen=True)
class Offer:
    """A config for a winner's problem and, where `open_sizes` has names, for other values of those."""

    won: Won
    config: Config
    open_sizes: frozenset[str]


@dataclass(frozen=True)
class _Types:
    """The C type of each problem value and each parameter."""

    problem: dict[str, str]
    parameters: dict[str, str]


@dataclass(frozen=True)
class _Entry:
    """One offer as C code.

    It serves the devices that have one of its `names`, and the problems for which all of `holds` is true. The product
    of `distance` says how far a problem is from its own. `options` is a printf format for `option_values`.
    """

    names: list[str]
    holds: list[str]
    distance: list[str]
    config: dict[str, str]
    options: str
    option_values: list[str]
    launches: list[dict[str, Any]]


def c_header(workload: Workload, offers: Sequence[Offer]) -> str:
    """Of offers that are equally near a problem, the first is taken."""
    types = _Types(
        problem=_c_types(workload.problem, [offer.won.problem for offer in offers]),
        parameters=_c_types(workload.space.names, [offer.config for offer in offers]),
    )
    entries = []
    for offer in offers:
        try:
            entries.append(_entry(workload, offer, types))
        except UntranslatableError:  # Then it serves its own problem alone.
            entries.append(_entry(workload, replace(offer, open_sizes=frozenset()), types))
    return render(
        "header.h",
        prefix=_identifier(workload.name),
        problem=types.problem,
        fields={_member(name): c_type for name, c_type in types.parameters.items()},
        entries=entries,
        most_launches=max(len(entry.launches) for entry in entries),
        options_size=max(len(entry.options) + _INTEGER_CHARACTERS * len(entry.option_values) for entry in entries),
    )


def _identifier(name: str) -> str:
    identifier = re.sub(r"\W", "_", name, flags=re.ASCII).strip("_")
    if identifier[:1].isalpha():
        return identifier
    return f"tuned_{identifier}"


def _member(name: str) -> str:
    if _KEYWORDS.fullmatch(name):
        return f"{name}_"
    return name


def _c_types(names: Iterable[str], examples: Sequence[Mapping[str, Value]]) -> dict[str, str]:
    """Return for each name the type that holds all of its values."""
    types = {}
    for name in names:
        values = [example[name] for example in examples]
        if any(isinstance(value, str) for value in values):
            types[name] = _STRING
        elif any(isinstance(value, float) for value in values):
            types[name] = _DOUBLE
        else:
            types[name] = _INTEGER
    return types


def _literal(value: Value, c_type: str) -> str:
    if c_type == _STRING:
        return c_string(c_text(value))
    return c_number(value).text


def _entry(workload: Workload, offer: Offer, types: _Types) -> _Entry:
    won = offer.won
    config = {name: offer.config[name] for name in types.parameters}
    instance = Instance(workload, won.problem, won.facts)
    scope = instance.scope.bind(config)
    open_names = offer.open_sizes - _names_that_must_match(workload, scope)

    variables = {}
    distance = []
    holds = []
    for name, c_type in types.problem.items():
        argument = f"problem_{name}"
        tuned = won.problem[name]
        if name in open_names:
            variables[name] = Code(argument, is_double=c_type == _DOUBLE)
            distance.append(f"tunefleet_ratio((double){argument}, (double){c_number(tuned).text})")
        elif c_type == _STRING:
            holds.append(f"!strcmp({argument}, {_literal(tuned, c_type)})")
        else:
            holds.append(f"{argument} == {_literal(tuned, c_type)}")

    translator = Translator(scope, variables)
    conditions = [*workload.problem_constraints, *workload.space.conditions, *workload.space.requires]
    holds += [translator.code(rule.tree).text for rule in conditions if not translator.is_fixed(rule.tree)]
    launches = _Launches(workload, scope, translator)
    options, option_values = _options(workload, instance.plan(config), translator)
    device_names = dict.fromkeys([won.row["device"], won.device_class, won.row["device_class"]])
    return _Entry(
        names=list(map(c_string, device_names)),
        holds=holds + launches.holds,
        distance=distance,
        config={_member(name): _literal(config[name], c_type) for name, c_type in types.parameters.items()},
        options=options,
        option_values=option_values,
        launches=launches.active,
    )


def _names_that_must_match(workload: Workload, scope: Scope) -> set[str]:
    """Return what the flags and the parameters' lists of values depend on. The header cannot work those out again."""
    placeholders = PLACEHOLDER.findall(" ".join(workload.kernel.flags))
    names = set(scope.inputs(frozenset(placeholders)))
    for expression in expressions_in(workload.space.parameters):
        names.update(workload.inputs_of(expression))
    return names


class _Launches:
    """The launches that are `active` for the tuned problem, as C code.

    Another problem can use them if all of `holds` is true: the same ones are active, and their sizes are valid.
    """

    def __init__(self, workload: Workload, scope: Scope, translator: Translator) -> None:
        self.active: list[dict[str, Any]] = []
        self.holds: list[str] = []
        self._translator = translator
        for launch in workload.launches:
            if launch.when and not self._is_active(launch.when, scope):
                continue
            self.active.append(
                {
                    "function": c_string(launch.function),
                    "global": [self._size(size) for size in launch.global_size],
                    "local": [self._size(size) for size in launch.local_size],
                }
            )

    def _is_active(self, when: Expression, scope: Scope) -> bool:
        is_active = bool(when.evaluate(scope))
        if not self._translator.is_fixed(when.tree):
            condition = self._translator.code(when.tree).text
            if not is_active:
                condition = f"!{condition}"
            self.holds.append(condition)
        return is_active

    def _size(self, expression: Expression) -> str:
        size = self._translator.code(expression.tree)
        if not self._translator.is_fixed(expression.tree):
            self.holds.append(f"{size.text} >= 1")
            if size.is_double:
                self.holds.append(f"{size.text} == (double)(long long){size.text}")
        return f"(size_t){size.text}"


def _options(workload: Workload, plan: Plan, translator: Translator) -> tuple[str, list[str]]:
    """Return a printf format for the compiler's options, and the values of the defines that follow the problem."""
    words = []
    values = []
    for name, text in plan.defines.items():
        define = workload.kernel.defines.get(name)
        if not define or translator.is_fixed(define.tree):
            words.append(_format_word(f"-D{name}={text}"))
            continue
        value = translator.code(define.tree)
        if value.is_double:
            raise UntranslatableError
        words.append(f"-D{name}=%lld")
        values.append(f"(long long){value.text}")
    words += map(_format_word, plan.flags)
    return c_string(" ".join(words)), values


def _format_word(option: str) -> str:
    """Return part of a printf format. The options form one string in every language, so spaces need quotes."""
    return quote_spaces(option).replace("%", "%%")
