"""`tune command`: tunes a program, with no workload file."""

import inspect
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tunefleet.cli.job_commands import submit
from tunefleet.cli.output import note
from tunefleet.core.errors import InputError
from tunefleet.core.spelling import parse_number
from tunefleet.core.values import Value

_SCRIPT = re.compile(r"[\w./-]+\.(py|sh|js|rb|pl|jl|R|lua|jar)")


def command(
    words: Annotated[list[str], Argument(metavar="-- PROGRAM [WORD...]", help="{NAME} in a word stands for a value.")],
    parameter: Annotated[
        list[str] | None,
        Option("--parameter", "-p", metavar="NAME=V[,V...]", help="A parameter's values, or 1..8. Repeatable."),
    ] = None,
    constraint: Annotated[
        list[str] | None, Option(metavar="EXPRESSION", help="Only configs for which this holds. Repeatable.")
    ] = None,
    expect: Annotated[str | None, Option(metavar="REGEX", help="What a right run prints.")] = None,
    output: Annotated[
        list[str] | None, Option(metavar="FILE", help="A file that must equal the default config's. Repeatable.")
    ] = None,
    build: Annotated[str | None, Option(metavar="'WORD...'", help="Run this first. No shell reads it.")] = None,
    file: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Files to copy into its private folder. Repeatable.")
    ] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=V", help="An environment variable. Repeatable.")] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME=REGEX", help="A number that it prints, such as time_ms. Repeatable.")
    ] = None,
    format_: Annotated[
        str | None, Option("--format", metavar="google-benchmark", help="Take the metrics from that library's JSON.")
    ] = None,
    name: Annotated[str | None, Option(help="Its name in the store. Default: PROGRAM-command.")] = None,
    **job: Any,
) -> None:
    """Tune any program, as in: tune command -p T=1..4 --expect ok -- ./bench {T}"""
    import tomli_w

    from tunefleet.workloads.bundle import Bundle
    from tunefleet.workloads.readers.load import read_workload

    table = {
        "run": words,
        "build": _split(build or ""),
        "env": _assignments(env, "--env"),
        "files": file,
        "metrics": _assignments(metric, "--metric"),
        "expect": expect,
        "outputs": output,
        "format": format_,
    }
    name = name or _name_of(words)
    parameters = {key: _values(text, key) for key, text in _assignments(parameter, "-p").items()}
    document = {
        "name": name,
        "command": {key: value for key, value in table.items() if value is not None},
        "problem": _problem(job["problem"], job["problems"]),
        "space": {"parameters": parameters, "constraints": constraint or []},
    }
    try:
        text = tomli_w.dumps(document).encode()
    except UnicodeEncodeError:
        raise InputError("the command's words and options must be UTF-8") from None
    entry = f"{name.replace('/', '-')}.tune-command"
    workload = read_workload(Bundle({entry: text}, Path.cwd()), entry, name)
    for unused in sorted(parameters.keys() - workload.named_by_command):
        note(f"warning: {{{unused}}} is nowhere in the command, so its values change nothing")
    job["workload"] = workload
    submit(**job)


def _with_options_of_submit(signature: inspect.Signature) -> inspect.Signature:
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    context, _, *shared = inspect.signature(submit).parameters.values()
    return signature.replace(parameters=[context, *own, *shared])


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"--build: {error}") from None


def _assignments(texts: list[str] | None, option: str) -> dict[str, str]:
    """All after the first = is the value."""
    assigned = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{option}: write {text!r} as NAME=VALUE")
        if name in assigned:
            raise InputError(f"{option}: {name} is given twice")
        assigned[name] = value
    return assigned


def _values(text: str, name: str) -> list[Value]:
    r"""Commas separate them, and `\,` is a comma."""
    from tunefleet.workloads.problems import expand_range

    items = [item.replace("\\,", ",") for item in re.split(r"(?<!\\), *", text)]
    return [_typed(value) for item in items for value in expand_range(item, f"-p {name}")]


def _typed(value: Value) -> Value:
    """A number is one only if the program then gets it as it was typed."""
    number = parse_number(value) if isinstance(value, str) else None
    if number is not None and str(number) == value:
        return number
    return value


def _problem(texts: list[str] | None, file: str | None) -> dict[str, Value]:
    """The first problem that is asked for gives the names and their types."""
    from tunefleet.workloads.assignments import calculate
    from tunefleet.workloads.problems import expand_range, parse_problems
    from tunefleet.workloads.readers.problem_list import first_row

    problem = first_row(file) if file else {}
    for name, values in parse_problems(texts or []).items():
        problem[name] = expand_range(values[0], f"--problem {name}")[0]
    numbers = {name: calculate(value) for name, value in problem.items() if isinstance(value, str)}
    return problem | {name: number for name, number in numbers.items() if number is not None}


def _name_of(words: list[str]) -> str:
    """A script says more than its interpreter. The ending keeps the name from being taken for the program's file."""
    program = next((word for word in words[:3] if _SCRIPT.fullmatch(word)), words[0])
    stem = re.sub(r"[^\w-]", "", Path(program).stem).strip("-")
    return f"{stem or 'any'}-command"


command.__signature__ = _with_options_of_submit(inspect.signature(command))  # type: ignore[attr-defined]
COMMANDS = (command,)
