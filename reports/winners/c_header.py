"""A C header that picks the config and the launch sizes by device and problem."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.values import Value
from tunefleet.reports.templating import render
from tunefleet.reports.winners.c_expressions import Code, Translator, UntranslatableError, c_number, c_string
from tunefleet.reports.winners.entries import Define, Entry, ShippedLaunch, Size, Winners
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import COMMAND, find_language, quote_spaces
from tunefleet.workloads.templates import c_text

_KEYWORDS = re.compile(
    "alignas|alignof|asm|auto|bool|break|case|catch|char|class|compl|concept|const|constexpr|continue|default|delete|do"
    "|double|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new"
    "|operator|private|protected|public|register|requires|restrict|return|short|signed|sizeof|static|struct|switch"
    "|template|this|throw|true|try|typedef|typeid|typename|union|unsigned|using|virtual|void|volatile|while|xor"
)
# Each is spelt so that a name can follow it directly.
_STRING = "const char *"
_DOUBLE = "double "
_INTEGER = "long long "
_INTEGER_CHARACTERS = 24
"""Room for any long long that is printed into the options."""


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


class _EntryCode:
    """One entry as C code.

    It serves the devices that have one of its `names`, and the problems for which all of `holds` is true. The product
    of `distance` says how far a problem is from its own. `options` is a printf format for `option_values`, and
    `option_list` has the same options one by one.
    """

    def __init__(self, entry: Entry, problem_types: Mapping[str, str], config_types: Mapping[str, str]) -> None:
        arguments = {name: f"problem_{name}" for name in problem_types}
        variables = {name: Code(arguments[name], is_double=problem_types[name] == _DOUBLE) for name in entry.open}
        self._translator = Translator(variables)
        self.names = [c_string(entry.device), c_string(entry.device_class)]
        self.won = entry.won
        self.config = {_member(name): _literal(entry.config[name], c_type) for name, c_type in config_types.items()}

        self.distance = []
        self.holds = []
        for name, tuned in sorted(entry.problem.items()):
            literal = _literal(tuned, problem_types[name])
            if name in entry.open:
                self.distance.append(f"tunefleet_ratio((double){arguments[name]}, (double){literal})")
            elif problem_types[name] == _STRING:
                self.holds.append(f"!strcmp({arguments[name]}, {literal})")
            else:
                self.holds.append(f"{arguments[name]} == {literal}")
        self.holds += map(self._code, entry.holds)

        self.option_list = [*map(self._define, entry.defines), *map(_fixed_option, entry.flags)]
        self.options = c_string(" ".join(quote_spaces(option.format) for option in self.option_list))
        self.option_values = [option.value for option in self.option_list if option.value]
        self.launches = list(map(self._launch, entry.launches))
        texts = {"compiler": entry.compiler, "source_files": " ".join(entry.sources), "source_text": entry.generated}
        self.texts = {name: c_string(text) for name, text in texts.items()}
        tuned_arrays = {name: array for name, array in entry.arrays.items() if array.depends_on_config}
        self.elements = {
            _member(name): " * ".join(map(self._size, array.shape)) for name, array in tuned_arrays.items()
        }

    def _code(self, expression: Size) -> str:
        return self._translator.code(Expression(str(expression)).tree).text

    def _size(self, size: Size) -> str:
        return f"(size_t){self._code(size)}"

    def _define(self, define: Define) -> _Option:
        if define.expression:
            return _Option(f"-D{define.name}=%lld", f"(long long){self._code(define.expression)}")
        return _fixed_option(f"-D{define.name}={define.text}")

    def _launch(self, launch: ShippedLaunch) -> dict[str, Any]:
        return {
            "function": c_string(launch.function),
            "global": list(map(self._size, launch.threads)),
            "local": list(map(self._size, launch.local)),
            "shared_bytes": self._size(launch.shared_bytes),
            "timed": int(launch.timed),
            "repeat": self._size(launch.repeat),
            "options": c_string(" ".join(quote_spaces(f"-D{each.name}={each.text}") for each in launch.defines)),
        }


def _fixed_option(text: str) -> _Option:
    return _Option(text.replace("%", "%%"))


def require_header_for(language: Language) -> None:
    if language is COMMAND:
        raise InputError("a C header launches a kernel, and this is a command. Export --format winners or python.")
    if language.imports_modules:
        raise InputError("a C header cannot call a Python kernel. Export --format winners or python.")


def c_header(winners: Winners) -> str:
    """Of entries that are equally near a problem, the first is taken."""
    language = find_language(winners.language)
    require_header_for(language)
    problem_types = _c_types(winners.in_order(winners.problem), [entry.problem for entry in winners.entries])
    config_types = _c_types(winners.in_order(winners.entries[0].config), [entry.config for entry in winners.entries])
    try:
        entries = [_EntryCode(entry, problem_types, config_types) for entry in winners.entries]
    except (UntranslatableError, UnicodeEncodeError):  # `entry_for` makes no such entry.
        raise InputError("the winners file has been edited, and has a value or an expression with no C form") from None
    options = [option for entry in entries for option in entry.option_list]
    return render(
        "header.h",
        prefix=_identifier(winners.workload),
        problem=problem_types,
        fields={_member(name): c_type for name, c_type in config_types.items()},
        entries=entries,
        counts_blocks=language.counts_blocks,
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
        if any(map(_needs_text, values)):
            types[name] = _STRING
        elif any(isinstance(value, float) for value in values):
            types[name] = _DOUBLE
        else:
            types[name] = _INTEGER
    return types


def _needs_text(value: Value) -> bool:
    """An integer that no long long holds, such as a mask of 64 bits, is given by its digits."""
    return isinstance(value, str) or (isinstance(value, int) and abs(value) >= 2**63)


def _literal(value: Value, c_type: str) -> str:
    if c_type == _STRING:
        return c_string(c_text(value))
    return c_number(value).text
