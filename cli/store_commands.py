"""Commands that look after a store."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit

from tunefleet.cli import options
from tunefleet.cli.output import note, say, say_json


def merge(
    sources: Annotated[list[str], Argument(metavar="SRC...", help="The stores to copy from. They stay as they are.")],
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Copy into a store what it lacks of others."""
    import tunefleet

    done = tunefleet.merge(sources, store=store)
    if as_json:
        say_json(asdict(done))
    else:
        rows = f"{done.jobs:,} job(s), {done.trials:,} trial(s), {done.winners:,} winner(s)"
        say(f"Copied {rows} and {done.files:,} workload file(s).")
    _fail_if_skipped(done.skipped)


def compact(store: options.StoreName = None, as_json: options.Json = False) -> None:
    """Rewrite the jobs that have ended into few large files."""
    import tunefleet

    done = tunefleet.compact(store=store)
    if as_json:
        say_json(asdict(done))
    else:
        say(f"{done.files_before:,} file(s) are now {done.files_after:,}.")
        if done.repeats:
            say(f"{done.repeats:,} row(s) lay in two files, and now lie in one.")
    _fail_if_skipped(done.skipped)


def _fail_if_skipped(skipped: dict[str, str]) -> None:
    for name, why in skipped.items():
        note(f"error: {name} was left out: {why}")
    if skipped:
        raise Exit(1)


COMMANDS = (merge, compact)
