"""Commands that start a workload of one's own, and list the built-in ones."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tunefleet.cli import options
from tunefleet.cli.output import say, say_json
from tunefleet.core.values import format_config


def init(
    folder: Annotated[Path, Argument(help="Where to write it.")] = Path(),
    language: Annotated[
        str | None, Option(metavar="NAME", help="The kernel's language: opencl (the default), c, cuda or hip.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a small, commented workload that tunes as it stands."""
    from tunefleet.workloads.readers.starter import write_starter

    files = [str(path) for path in write_starter(folder, language)]
    if as_json:
        say_json({"workload": files[0], "files": files})
    else:
        say(f"Wrote {', '.join(files)}\nNext: tune submit {shlex.quote(files[0])} --budget auto")


def workloads(as_json: options.Json = False) -> None:
    """List the built-in workloads."""
    from tunefleet.workloads.builtin_files import builtin_files

    listed = [_describe(path) for path in builtin_files().values()]
    if as_json:
        say_json(listed)
        return
    for workload in listed:
        say(f"{workload['name']} ({workload['language']}): {workload['description']}")
        say(f"  --problem {format_config(workload['problem'])}")


def _describe(path: Path) -> dict[str, Any]:
    from tunefleet.workloads.readers.load import load_workload

    workload = load_workload(path)
    return {
        "name": workload.name,
        "language": workload.kernel.language,
        "description": workload.description,
        "problem": workload.problem,
        "file": str(path),
    }


COMMANDS = (init, workloads)
