"""`tune best`: the config to use."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from tunefleet.cli import options
from tunefleet.cli.output import format_launch, note, say, say_fields, say_json, say_table, stdout_reserved
from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import read_file, text_of
from tunefleet.core.values import format_config
from tunefleet.reports.units import beside_time, format_metrics, format_ms

if TYPE_CHECKING:
    from tunefleet.lookup.choice import Choice


def best(
    context: Context,
    workload: Annotated[
        str | None,
        Argument(
            metavar="[WORKLOAD]",
            help="A workload's name or file. A winners file as --store needs none.",
            autocompletion=options.complete_workload,
        ),
    ] = None,
    problem: options.Problem = None,
    device: options.StoredDevice = None,
    verify: Annotated[
        bool | None, Option("--verify/--no-verify", help="Run even an exact winner first, or run nothing.")
    ] = None,
    portable: Annotated[bool, Option("--portable", help="Best worst case over the stored devices and sizes.")] = False,
    exact: Annotated[bool, Option("--exact", help="Exit with 1 unless the winner is exact and fresh.")] = False,
    minimise: options.Minimise = None,
    maximise: options.Maximise = None,
    require: options.Require = None,
    cache: options.Cache = "warm",
    only_options: Annotated[bool, Option("--options", help="Print only the compiler's options.")] = False,
    only_source: Annotated[bool, Option("--source", help="Print only the source that it is built from.")] = False,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Show the stored winner, with its defines and launch sizes."""
    import tunefleet
    from tunefleet.workloads.languages import find_language
    from tunefleet.workloads.problems import parse_problems

    with stdout_reserved():
        values = parse_problems(problem or [])
        choice = tunefleet.best(
            workload,
            values,
            device=device,
            store=store,
            verify=verify,
            portable=portable,
            cache=cache,
            exact=exact,
            **options.aims_of(context),
        )
    if not (as_json or only_options or only_source):
        _show(choice)
        return
    if not as_json and any("run" in launch for launch in choice.launches):
        raise InputError("--options and --source are for kernels. With --json, `launches` has a command's words.")
    if only_options and not as_json and find_language(choice.language).imports_modules:
        raise InputError("--options: a Python kernel has no compiler. With --json, `config` has its keywords.")
    if choice.note:
        note(choice.note)
    if as_json:
        say_json(choice.as_json())
    elif only_source:
        say(_source_text(choice, store))
    else:
        say(choice.as_json()["options"])


def _source_text(choice: "Choice", store: str | None) -> str:
    """A winners file has paths from the workload's folder, which is usually its own."""
    from tunefleet.naming import winners_file_named

    paths = list(map(Path, choice.sources))
    if file := winners_file_named(store):
        paths = [Path(file).expanduser().parent / path for path in paths]
        for path in paths:
            if not path.is_file():
                raise InputError(f"--source: there is no {path}. Name the workload's file too.")
    texts = [text_of(read_file(path, limits.SOURCE_FILE_BYTES), str(path)) for path in paths]
    return (choice.generated or "\n".join(texts)).removesuffix("\n")


def _show(choice: "Choice") -> None:
    rejected = [f"{format_config(wrong['config'])}: {wrong['status']}" for wrong in choice.rejected]
    files = " ".join([*choice.sources, *choice.link])
    say_fields(
        {
            "workload": f"{choice.workload} {format_config(choice.problem)}",
            "device": choice.device_class or choice.device,
            "config": format_config(choice.config),
            "compiler": choice.compiler,
            "files": "generated; --source prints it" if choice.generated else files,
            "options": choice.as_json()["options"],
            "launch": "\n".join(map(format_launch, choice.launches)),
            "time": _time_text(choice),
            "metrics": format_metrics(beside_time(choice.metrics)),
            "exact": _exact_text(choice),
            "verified": _verified_text(choice),
            "rejected": "\n".join(rejected),
        }
    )
    if choice.costs:
        say()
        say_table(["slowdown", "time", "problem", "device"], map(_cost_row, choice.costs))


def _time_text(choice: "Choice") -> str:
    if not choice.time_ms:
        return ""
    text = format_ms(choice.time_ms)
    if choice.speedup:
        text += f", {choice.speedup:.2f} times as fast as the default"
    return text


def _exact_text(choice: "Choice") -> str:
    text = "yes" if choice.exact else "no"
    if choice.note:
        text += f"; {choice.note}"
    return text


def _verified_text(choice: "Choice") -> str:
    if choice.unchecked:
        return "none"
    if choice.verified:
        return "it is correct here"
    if choice.exact:  # Its job has checked it, so a "no" would mislead.
        return ""
    return "no"


def _cost_row(cost: dict[str, Any]) -> list[str]:
    return [f"{cost['slowdown']:.2f}", format_ms(cost["time_ms"]), format_config(cost["problem"]), cost["device_class"]]


COMMANDS = (best,)
