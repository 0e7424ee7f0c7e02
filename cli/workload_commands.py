"""Commands that start a workload of one's own, and list the built-in ones."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tunefleet.cli import options
from tunefleet.cli.output import say, say_json


def init(folder: Annotated[Path, Argument(help="Where to write it.")] = Path(), as_json: options.Json = False) -> None:
    """Write a small, commented workload that tunes as it stands."""
    from tunefleet.workloads.readers.load import write_starter

    files = [str(path) for path in write_starter(folder)]
    if as_json:
        say_json({"workload": files[0], "files": files})
    else:
        say(f"Wrote {', '.join(files)}\nNext: tune submit {shlex.quote(files[0])}")


def workloads(as_json: options.Json = False) -> None:
    """List the built-in workloads."""
    from tunefleet.core.values import format_config
    from tunefleet.workloads.readers.load import builtin_files, load_workload

    loaded = [(load_workload(path), path) for path in builtin_files().values()]
    listed: list[dict[str, Any]] = [
        {
            "name": w.name,
            "language": w.kernel.language,
            "description": w.description,
            "problem": w.problem,
            "file": str(path),
        }
        for w, path in loaded
    ]
    if as_json:
        say_json(listed)
        return
    for each in listed:
        say(f"{each['name']} ({each['language']}): {each['description']}\n  --problem {format_config(each['problem'])}")


COMMANDS = (init, workloads)
