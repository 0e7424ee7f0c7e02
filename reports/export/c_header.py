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
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.languages import quote_spaces
from tunefleet.workloads.model import Launch, Workload, expressions_in
from tunefleet.workloads.plan import Plan, macros_of
from tunefleet.workloads.templates import c_text, fill_placeholders, placeholders_in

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
    """A config for a winner's problem and, where `open_sizes` has names, for other values of those.

    `generated` is its source, where a generator gives that.
    """

    won: Won
    config: Config
    open_sizes: frozenset[str]
    generated: str = ""


@dataclass(frozen=True)
class _Types:
    """The C type of each problem value and each parameter."""

    problem: dict[str, str]
    parameters: dict[str, str]


@dataclass(frozen=True)
class _Option:
    """One option for the compiler as a printf format, with the C code of its value if it follows the problem."""

    format: str
    value: str = ""

    @property
    def room(self) -> int:
        """Enough characters for it when it is printed, with quotes and with whatever ends it."""
        return len(self.format.encode()) + _INTEGER_CHARACTERS

    @property
    def printf_arguments(self) -> str:
        # With an empty string after it, no compiler complains of a format that has no arguments.
        if not self.value:
            return f'{c_string(self.format + "%s")}, ""'
        return f"{c_string(self.format)}, {self.value}"


@dataclass(frozen=True)
class _Entry:
    """One offer as C code.

    It serves the devices that have one of its `names`, and the problems for which all of `holds` is true. The product
    of `distance` says how far a problem is from its own. `options` is a printf format for `option_values`,
    and `option_list` has the same options one by one. `texts` and `elements` have what only some workloads need: the
    compiler and the source, and the sizes of the arrays that depend on the config.
    """

    names: list[str]
    holds: list[str]
    distance: list[str]
    config: dict[str, str]
    options: str
    option_values: list[str]
    option_list: list[_Option]
    launches: list[dict[str, Any]]
    texts: dict[str, str]
    elements: dict[str, str]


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
    options = [option for entry in entries for option in entry.option_list]
    return render(
        "header.h",
        prefix=_identifier(workload.name),
        problem=types.problem,
        fields={_member(name): c_type for name, c_type in types.parameters.items()},
        entries=entries,
        counts_blocks=workload.language.counts_blocks,
        has_schedule=any(each.is_untimed or each.repeat or each.defines for each in workload.launches),
        most_options=max(1, *(len(entry.option_list) for entry in entries)),
        option_size=max((option.room for option in options), default=1),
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
    open_names = offer.open_sizes - names_that_must_match(workload)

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
    launches = _Launches(instance, scope, translator)
    plan = instance.plan(config)
    options = _options(workload, plan, translator)
    elements = _elements(workload, translator)
    device_names = dict.fromkeys([won.row["device"], won.device_class, won.row["device_class"]])
    return _Entry(
        names=list(map(c_string, device_names)),
        holds=holds + launches.holds,
        distance=distance,
        config={_member(name): _literal(config[name], c_type) for name, c_type in types.parameters.items()},
        options=c_string(" ".join(quote_spaces(option.format) for option in options)),
        option_values=[option.value for option in options if option.value],
        option_list=options,
        launches=launches.active,
        texts=_texts(plan, offer.generated),
        elements=elements,
    )


def _texts(plan: Plan, generated: str) -> dict[str, str]:
    kernel = plan.instance.workload.kernel
    texts = {}
    if kernel.compiler:
        texts["compiler"] = plan.compiler
    if kernel.family:
        texts["source_files"] = " ".join(plan.sources)
    if kernel.generator:
        texts["source_text"] = generated
    return {name: c_string(text) for name, text in texts.items()}


def _elements(workload: Workload, translator: Translator) -> dict[str, str]:
    elements = {}
    for argument in workload.arguments:
        inputs = {name for extent in argument.shape for name in workload.inputs_of(extent)}
        if inputs.intersection(workload.space.names):
            extents = [f"(size_t){translator.code(extent.tree).text}" for extent in argument.shape]
            elements[_member(argument.name)] = " * ".join(extents)
    return elements


def names_that_must_match(workload: Workload) -> set[str]:
    """Return what texts and lists of values depend on. A header cannot work those out again."""
    kernel = workload.kernel
    texts = [*kernel.flags, *kernel.sources, kernel.compiler, *workload.file_fills.values()]
    names = set(placeholders_in([*texts, *(launch.function for launch in workload.launches)]))
    if kernel.generator:
        taken = workload.takes[kernel.generator]
        names.update(workload.problem if "**" in taken or not taken else taken)
    for expression in expressions_in([workload.space.parameters, [launch.defines for launch in workload.launches]]):
        names.update(expression.names)
    return set(Scope(derived=workload.derived).inputs(frozenset(names)))


class _Launches:
    """The launches that are `active` for the tuned problem, as C code.

    Another problem can use them if all of `holds` is true: the same ones are active, and their sizes are valid.
    """

    def __init__(self, instance: Instance, scope: Scope, translator: Translator) -> None:
        self.active: list[dict[str, Any]] = []
        self.holds: list[str] = []
        self._translator = translator
        self._most_shared_bytes = instance.facts.local_mem_size
        for launch in instance.workload.launches:
            if launch.when and not self._is_active(launch.when, scope):
                continue
            self.active.append(self._code(launch, scope))

    def _code(self, launch: Launch, scope: Scope) -> dict[str, Any]:
        global_size = list(map(self._size, launch.global_size))
        local_size = list(map(self._size, launch.local_size))
        if launch.grid:
            axes = zip(launch.grid, local_size, strict=True)
            global_size = [f"{self._size(blocks)} * {threads}" for blocks, threads in axes]
        return {
            "function": c_string(fill_placeholders(launch.function, scope)),
            "global": global_size,
            "local": local_size,
            "shared_bytes": self._shared_bytes(launch.shared_bytes),
            "timed": int(not launch.is_untimed),
            "repeat": self._size(launch.repeat, least=0) if launch.repeat else "1",
            "options": c_string(
                " ".join(quote_spaces(f"-D{name}={text}") for name, text in macros_of(launch.defines, scope).items())
            ),
        }

    def _is_active(self, when: Expression, scope: Scope) -> bool:
        is_active = bool(when.evaluate(scope))
        if not self._translator.is_fixed(when.tree):
            condition = self._translator.code(when.tree).text
            if not is_active:
                condition = f"!{condition}"
            self.holds.append(condition)
        return is_active

    def _shared_bytes(self, expression: Expression | None) -> str:
        if expression is None:
            return "0"
        size = self._size(expression, least=0)
        if not self._translator.is_fixed(expression.tree):
            self.holds.append(f"{size} <= {self._most_shared_bytes}u")
        return size

    def _size(self, expression: Expression, least: int = 1) -> str:
        size = self._translator.code(expression.tree)
        if not self._translator.is_fixed(expression.tree):
            self.holds.append(f"{size.text} >= {least}")
            if size.is_double:
                self.holds.append(f"{size.text} == (double)(long long){size.text}")
        return f"(size_t){size.text}"


def _options(workload: Workload, plan: Plan, translator: Translator) -> list[_Option]:
    """Return the defines, and then the flags."""
    options = []
    for name, text in plan.defines.items():
        define = workload.kernel.defines.get(name)
        if not define or translator.is_fixed(define.tree):
            options.append(_fixed_option(f"-D{name}={text}"))
            continue
        value = translator.code(define.tree)
        if value.is_double:
            raise UntranslatableError
        options.append(_Option(f"-D{name}=%lld", f"(long long){value.text}"))
    return [*options, *map(_fixed_option, plan.flags)]


def _fixed_option(text: str) -> _Option:
    return _Option(text.replace("%", "%%"))
