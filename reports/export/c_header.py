"""A C header that picks the config and the launch sizes by device and problem."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tunefleet.core.values import Config, Value
from tunefleet.reports.export.c_expressions import Code, Translator, UntranslatableError, c_number, c_string
from tunefleet.reports.templating import render
from tunefleet.search.expressions.parse import Expression
from tunefleet.storage.standing import Won
from tunefleet.workloads.instance import Instance, c_text
from tunefleet.workloads.languages import quote_spaces
from tunefleet.workloads.model import PLACEHOLDER, Workload, expressions_in

_KEYWORDS = re.compile(
    "auto|bool|break|case|char|class|const|continue|default|delete|do|double|else|enum|extern|false|float|for|goto|if"
    "|inline|int|long|new|private|public|register|restrict|return|short|signed|sizeof|static|struct|switch|template"
    "|this|true|typedef|union|unsigned|void|volatile|while"
)


@dataclass(frozen=True)
class Offer:
    """A config for a winner's problem and, where `open_sizes` has names, for other values of those."""

    won: Won
    config: Config
    open_sizes: frozenset[str]


@dataclass
class _Entry:
    """One winner as C code. `holds` says for which problems it may be used."""

    names: list[str]
    holds: list[str]
    distance: list[str]
    config: dict[str, str]
    options: str = ""
    option_values: list[str] = field(default_factory=list)
    launches: list[dict[str, Any]] = field(default_factory=list)


def _member(name: str) -> str:
    return f"{name}_" if _KEYWORDS.fullmatch(name) else name


def _c_type(values: Sequence[Value]) -> str:
    if any(isinstance(each, str) for each in values):
        return "const char *"
    return "double " if any(isinstance(each, float) for each in values) else "long long "


def _literal(value: Value, c_type: str) -> str:
    return c_string(c_text(value)) if "char" in c_type else c_number(value)[0]


def c_header(workload: Workload, offers: Sequence[Offer]) -> str:
    """Of offers that are equally near a problem, the first is taken."""
    problem = {name: _c_type([each.won.problem[name] for each in offers]) for name in workload.problem}
    fields = {name: _c_type([each.config[name] for each in offers]) for name in workload.space.names}
    entries = []
    for offer in offers:
        sizes = {
            name: (f"problem_{name}", "double" in kind) for name, kind in problem.items() if name in offer.open_sizes
        }
        try:
            entries.append(_entry(workload, offer, problem, fields, sizes))
        except UntranslatableError:  # Then it serves its own problem alone.
            entries.append(_entry(workload, offer, problem, fields, {}))
    prefix = re.sub(r"\W", "_", workload.name, flags=re.ASCII).strip("_")
    return render(
        "header.h",
        prefix=prefix if prefix[:1].isalpha() else f"tuned_{prefix}",
        problem=problem,
        fields={_member(name): kind for name, kind in fields.items()},
        entries=entries,
        most_launches=max(len(each.launches) for each in entries),
        options_size=max(len(each.options) + 24 * len(each.option_values) for each in entries),
    )


def _entry(
    workload: Workload, offer: Offer, problem: dict[str, str], fields: dict[str, str], open_sizes: dict[str, Code]
) -> _Entry:
    won, config = offer.won, {name: offer.config[name] for name in fields}
    instance = Instance(workload, won.problem, won.facts)
    scope, plan = instance.scope.bind(config), instance.plan(config)
    in_flags = scope.inputs(frozenset(PLACEHOLDER.findall(" ".join(workload.kernel.flags))))
    in_lists = {name for each in expressions_in(workload.space.parameters) for name in workload.inputs_of(each)}
    open_sizes = {name: code for name, code in open_sizes.items() if name not in in_flags | in_lists}
    translator = Translator(scope, open_sizes)

    def whole(expression: Expression) -> str:
        code, is_double = translator.code(expression.tree)
        if not translator.is_fixed(expression.tree):
            entry.holds.append(f"{code} >= 1")
            if is_double:
                entry.holds.append(f"{code} == (double)(long long){code}")
        return f"(size_t){code}"

    entry = _Entry(
        names=list(map(c_string, dict.fromkeys([won.row["device"], won.device_class, won.row["device_class"]]))),
        holds=[
            f"!strcmp(problem_{name}, {literal})" if "char" in kind else f"problem_{name} == {literal}"
            for name, kind in problem.items()
            if name not in open_sizes and (literal := _literal(won.problem[name], kind))
        ],
        distance=[
            f"tunefleet_ratio((double)problem_{name}, (double){c_number(won.problem[name])[0]})" for name in open_sizes
        ],
        config={_member(name): _literal(config[name], kind) for name, kind in fields.items()},
    )
    conditions = [*workload.problem_constraints, *workload.space.conditions, *workload.space.requires]
    entry.holds += [translator.code(each.tree)[0] for each in conditions if not translator.is_fixed(each.tree)]
    for launch in workload.launches:
        active = not launch.when or launch.when.evaluate(scope)
        if launch.when and not translator.is_fixed(launch.when.tree):
            entry.holds.append(("" if active else "!") + translator.code(launch.when.tree)[0])
        if active:
            sizes = {"global": list(map(whole, launch.global_size)), "local": list(map(whole, launch.local_size))}
            entry.launches.append({"function": c_string(launch.function), **sizes})
    words = []
    for name, text in plan.defines.items():
        if (define := workload.kernel.defines.get(name)) and not translator.is_fixed(define.tree):
            code, is_double = translator.code(define.tree)
            if is_double:
                raise UntranslatableError
            entry.option_values.append(f"(long long){code}")
            words.append(f"-D{name}=%lld")
        else:
            words.append(_word(f"-D{name}={text}"))
    entry.options = c_string(" ".join([*words, *map(_word, plan.flags)]))
    return entry


def _word(option: str) -> str:
    """Return part of a printf format."""
    return quote_spaces(option).replace("%", "%%")
