"""The `tune` program: its commands, signals and exit codes. Commands import what they need when they run."""

import os
import signal
import sys
import warnings
from importlib.abc import MetaPathFinder
from types import FrameType
from typing import Annotated

import typer

from tunefleet.cli import (
    check_command,
    compare_command,
    data_commands,
    gate_command,
    history_command,
    job_commands,
    lookup_command,
    machine_commands,
    program_command,
    replay_command,
    space_command,
    store_commands,
    workload_commands,
)
from tunefleet.cli.help import Grouped
from tunefleet.cli.output import note, outlive_terminal
from tunefleet.core.errors import InputError, TuneError

app = typer.Typer(
    cls=Grouped,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda word: word.lower().replace("_", "-"),
    },
)
for module in (
    job_commands,
    program_command,
    check_command,
    space_command,
    workload_commands,
    lookup_command,
    data_commands,
    compare_command,
    gate_command,
    store_commands,
    history_command,
    replay_command,
    machine_commands,
):
    for command in module.COMMANDS:
        app.command(command.__name__.rstrip("_"))(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tunefleet {version('tunefleet')}")
        raise typer.Exit


@app.callback()
def _tune(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """Find the fastest correct configuration of a compute kernel. Start with `tune submit gemm` or `tune init`."""


def _stop_signals() -> list[signal.Signals]:
    """`nohup` starts a command with SIGHUP ignored, and so it must stay."""
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def _interrupt(number: int, frame: FrameType | None) -> None:
    """The first signal stops the job in good order, and later ones must not cut that short."""
    for stop_signal in _stop_signals():
        signal.signal(stop_signal, lambda *_: None)
    raise KeyboardInterrupt


class _WithoutPandas(MetaPathFinder):
    """Where pandas is installed, Arrow imports it to look at any list. That takes as long as several trials."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def main() -> None:
    if "replay" not in sys.argv:  # It alone runs users' code in this process.
        sys.meta_path.insert(0, _WithoutPandas())
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    outlive_terminal()
    for stop_signal in _stop_signals():
        signal.signal(stop_signal, _interrupt)
    program = "tunefleet" if os.path.basename(sys.argv[0]) == "tunefleet" else "tune"
    try:
        app(prog_name=program)
    except InputError as error:
        note(f"error: {error}")
        sys.exit(2)
    except TuneError as error:
        note(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
