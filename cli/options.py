"""Options that several commands share."""

import glob
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from tunefleet.cli.values import parse_count
from tunefleet.core.aims import Aims


def complete_workload(incomplete: str) -> list[str]:
    """Return the built-in names, and then the folders and workload files, that start with what has been typed."""
    from importlib import resources

    package = Path(str(resources.files("tunefleet.workloads")))
    builtins = [path.stem for path in package.glob("builtin/*/*.toml")]
    completions = sorted(name for name in builtins if name.startswith(incomplete))
    for path in glob.glob(f"{glob.escape(incomplete)}*"):
        if os.path.isdir(path):
            completions.append(f"{path}/")
        elif path.endswith((".toml", ".json")):
            completions.append(path)
    return completions


def count(least: int | None, metavar: str, help: str, *names: str) -> Any:
    """Return an option that takes a whole number."""
    expected = "a whole number"
    if least is not None:
        expected += f" from {least} up"

    def parse(text: str) -> int:
        number = parse_count(str(text))
        if number is None or (least is not None and number < least):
            raise BadParameter(f"{text!r} is not {expected}")
        return number

    return Option(*names, parser=parse, metavar=metavar, help=help)


WorkloadName = Annotated[
    str,
    Argument(
        metavar="WORKLOAD", help="A built-in workload's name, or a workload file.", autocompletion=complete_workload
    ),
]
JobId = Annotated[
    str | None, Argument(metavar="[JOB]", help="A job's id, or its start or end. Default: the store's latest.")
]
Problem = Annotated[list[str] | None, Option("--problem", metavar="NAME=V", help="Set a problem value. Repeatable.")]
Devices = Annotated[
    list[str] | None,
    Option("--device", metavar="WHICH", help="cpu, gpu, all, part of a name, or a node's KEY=VALUE."),
]
StoredDevice = Annotated[str | None, Option("--device", metavar="WHICH", help="cpu, gpu, or part of a stored name.")]
Cores = Annotated[int, count(1, "N", "Physical cores for each CPU worker.", "--cores-per-worker")]
Timeout = Annotated[str, Option("--timeout", metavar="SECONDS", help="The limit on one launch.")]
BuildTimeout = Annotated[
    str, Option("--build-timeout", metavar="SECONDS", help="The limit on one build, or one call of your Python code.")
]
StoreName = Annotated[
    str | None,
    Option("--store", metavar="PATH|URL", help="Where results lie. Default: TUNE_STORE, else ./tune-results."),
]
StrategyName = Annotated[
    str, Option("--strategy", metavar="NAME", help="guided, random, exhaustive, ranked, nearest, or FILE.py:CLASS.")
]
Cache = Annotated[str, Option("--cache", metavar="warm|cold", help="Whether a timed launch finds its data in cache.")]
Address = Annotated[
    str | None,
    Option("--address", metavar="auto|HOST:PORT|URL", help="A Ray cluster, or its Jobs URL. Default: TUNE_ADDRESS."),
]
NewLabels = Annotated[
    list[str] | None, Option("--label", metavar="K=V", help="Tag the job, on top of TUNE_LABELS. Repeatable.")
]
WantedLabels = Annotated[
    list[str] | None, Option("--label", metavar="K=V", help="Only jobs that have this label. Repeatable.")
]
NoCheck = Annotated[bool, Option("--no-check", help="Compare no output, so that a wrong config may win.")]
Detach = Annotated[bool, Option("--detach", help="Print the job's id once it runs, and leave it running.")]
NoRay = Annotated[bool, Option("--no-ray", help="Use local processes in place of Ray actors.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value on stdout, and nothing else there.")]
Minimise = Annotated[
    list[str] | None,
    Option("--minimise", "--minimize", metavar="METRIC", help="An objective. Several give a front. Default: time_ms."),
]
Maximise = Annotated[list[str] | None, Option("--maximise", "--maximize", metavar="METRIC", help="Likewise.")]
Require = Annotated[
    list[str] | None, Option("--require", metavar="CONDITION", help='What a winner must meet: "max_error < 1e-3".')
]


def aims_of(context: Context) -> Any:
    """Return those three as keywords. The context has them in the order in which they were typed."""
    return {name: list(given) for name, given in context.params.items() if name in Aims.__annotations__ and given}
